//! `cairn trash`. It speaks to the mount, so it needs the files' permissions and not the cluster's token.

mod choice;
mod line;
mod restore;

use crate::{
    files::{attribute, set_attribute},
    moment,
    output::{Table, count, printable, say},
    units::{self, show_duration, show_size},
};
use anyhow::{Context, Result, bail};
use cairn_wire::{
    node::Kind,
    refusal::Refusal,
    trash::{Action, DEFAULT_KEEP_SECONDS, ITEMS_AT_ONCE, Item, Loss},
};
use line::Line;
use serde_json::json;
use std::{
    collections::HashMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

/// Get back what was deleted, renamed over, emptied or replaced
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rm -rf mnt/data\n  cairn trash restore mnt/data")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List what the trash holds of yours, oldest first
    #[command(after_help = "Example:\n  cairn trash list mnt/data")]
    List {
        /// Only what was at this path or below it [default: the whole mount]
        path: Option<PathBuf>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    Restore(restore::Args),
    /// Delete for good what the trash holds of yours
    #[command(after_help = "Example:\n  cairn trash empty mnt/secrets")]
    Empty {
        /// Only what was at this path or below it [default: the whole mount]
        path: Option<PathBuf>,
    },
    /// Show or set for how long the trash keeps what is deleted below a directory
    #[command(after_help = "Example:\n  cairn trash keep mnt/data 7d\n  cairn trash keep mnt/scratch 0")]
    Keep {
        /// A directory of yours
        dir: PathBuf,
        /// It holds for later deletions; 0 keeps nothing, and `inherit` follows the directory above
        #[arg(value_name = "DURATION", value_parser = keeping)]
        duration: Option<Keeping>,
    },
}

#[derive(Clone, Copy)]
enum Keeping {
    Seconds(u64),
    Inherit,
}

fn keeping(text: &str) -> Result<Keeping, String> {
    if text.trim().eq_ignore_ascii_case("inherit") {
        return Ok(Keeping::Inherit);
    }
    Ok(Keeping::Seconds(units::duration(text)?.as_secs_f64().ceil() as u64))
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self.command {
            Command::List { path, json } => list(path.as_deref(), json).context("cannot list the trash"),
            Command::Restore(args) => args.run(),
            Command::Empty { path } => empty(path.as_deref()).context("cannot empty the trash"),
            Command::Keep { dir, duration } => keep(&dir, duration),
        }
    }
}

fn how(loss: Loss) -> &'static str {
    match loss {
        Loss::Deleted => "deleted",
        Loss::RenamedOver => "renamed over",
        Loss::Emptied => "emptied",
        Loss::Replaced => "replaced",
    }
}

fn kind(item: &Item) -> &'static str {
    match item.kind {
        Kind::File => "file",
        Kind::Directory => "directory",
        Kind::Symlink => "symlink",
        Kind::Fifo | Kind::Socket | Kind::CharDevice | Kind::BlockDevice => "special",
    }
}

fn user_name(uid: u32) -> String {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}

fn list(path: Option<&Path>, json: bool) -> Result<()> {
    let (line, path) = Line::for_path_or_mount(path)?;
    let mut items = line.list(&path, true)?;
    items.sort_by_key(|item| item.id.number);
    let mut names = HashMap::new();
    let mut owner = |item: &Item| names.entry(item.uid).or_insert_with(|| user_name(item.uid)).clone();
    if json {
        // One object to a line, so that millions of them are never in memory as text.
        say!("[");
        for (index, item) in items.iter().enumerate() {
            let time = moment::show_exactly(item.time.into());
            let object = json!({
                "path": line.whole(&item.path).to_string_lossy(), "time": time, "how": how(item.loss),
                "kind": kind(item), "size": item.size, "owner": owner(item), "uid": item.uid, "gid": item.gid,
                "mode": format!("{:o}", item.mode), "keep_seconds": item.id.keep_seconds,
            });
            say!("  {object}{}", if index + 1 < items.len() { "," } else { "" });
        }
        say!("]");
    } else if items.is_empty() {
        say!("The trash has nothing of yours from {}.", line.show(&path));
    } else {
        let row = |item: &Item| {
            let size = if item.kind == Kind::File { show_size(item.size) } else { kind(item).into() };
            vec![
                moment::show(item.time.into()),
                how(item.loss).into(),
                owner(item),
                size,
                line.show(&item.path),
            ]
        };
        Table { headings: &["Time", "How", "Owner", "Size", "Path"], rows: items.iter().map(row).collect() }
            .print();
    }
    Ok(())
}

fn empty(path: Option<&Path>) -> Result<()> {
    let is_whole_mount = path.is_none();
    let (line, path) = Line::for_path_or_mount(path)?;
    let here = std::env::current_dir().unwrap_or_default();
    if is_whole_mount && here != line.top() && here.starts_with(line.top()) {
        bail!("name what to empty: . for this directory, or {} for the whole mount", line.show(&path));
    }
    let (items, mut denied) = (line.list(&path, true)?, 0);
    for batch in items.chunks(ITEMS_AT_ONCE) {
        let skipped = line.change(Action::Discard(batch.iter().map(|item| item.id).collect()))?;
        denied += skipped.iter().filter(|(_, why)| *why == Refusal::Denied).count() as u64;
    }
    say!("Deleted {} from {} for good.", count(items.len() as u64 - denied, "item"), line.show(&path));
    if denied > 0 {
        say!("Left {} that other users own.", count(denied, "item"));
    }
    Ok(())
}

fn keep(dir: &Path, keeping: Option<Keeping>) -> Result<()> {
    let shown = printable(dir.as_os_str().as_bytes());
    if !dir.metadata().with_context(|| shown.clone())?.is_dir() {
        bail!("{shown} is not a directory");
    }
    let (line, path) = Line::for_path(&dir.canonicalize()?)?;
    let set = match keeping {
        Some(Keeping::Seconds(seconds)) => set_attribute(dir, "trash", &seconds.to_string()),
        Some(Keeping::Inherit) => rustix::fs::removexattr(dir, "user.cairn.trash").map_err(Into::into),
        None => Ok(()),
    };
    if let Err(error) = set {
        // An older mount or cluster is the likelier cause, and this says so.
        line.list(&path, false)?;
        return Err(error)
            .with_context(|| format!("cannot set the keeping of {shown}, which only its owner may"));
    }
    let whole = line.whole(&path);
    let mut upwards = whole.ancestors().take_while(|above| above.starts_with(line.top()));
    let setting = |above: &Path| String::from_utf8(attribute(above, "trash").ok()?).ok()?.parse::<u64>().ok();
    match upwards.find_map(setting).unwrap_or(DEFAULT_KEEP_SECONDS) {
        0 => say!("The trash keeps nothing that is deleted below {shown}."),
        seconds => {
            say!(
                "The trash keeps what is deleted below {shown} for {}.",
                show_duration(Duration::from_secs(seconds))
            )
        }
    }
    Ok(())
}
