//! `cairn snapshot`. It speaks to the mount, so it needs the files' permissions and not the cluster's token.

use super::Node;
use crate::{
    control::{self, ticket_for},
    moment,
    output::{Table, printable, say},
    units::{self, show_duration},
};
use anyhow::{Context, Result, bail};
use cairn_wire::control::{Call, Reply};
use serde_json::{Value, json};
use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// Take an atomic, read-only copy of a file or tree, without copying data
#[derive(clap::Args)]
#[command(
    override_usage = "cairn snapshot SRC DST [--every DURATION --keep N]\n       cairn snapshot --delete PATH\n       cairn snapshot --stop DST\n       cairn snapshot --list [PATH] [--json]"
)]
#[command(
    after_help = "Examples:\n  cairn snapshot mnt/data mnt/data.before\n  cairn snapshot mnt/data mnt/hourly --every 1h --keep 24"
)]
pub struct Args {
    /// What to copy
    #[arg(required_unless_present_any = ["delete", "stop", "list"], conflicts_with_all = ["delete", "stop", "list"], requires = "dst")]
    src: Option<PathBuf>,
    /// The copy's name; with --every, a directory for copies named by UTC time
    dst: Option<PathBuf>,
    /// Have the master take one this often
    #[arg(long, value_name = "DURATION", requires_all = ["keep", "src"], value_parser = units::period)]
    every: Option<Duration>,
    /// How many of them to keep; the oldest go
    #[arg(long, value_name = "N", requires = "every", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    /// Delete a snapshot, which `rm` cannot
    #[arg(long, value_name = "PATH", conflicts_with = "stop")]
    delete: Option<PathBuf>,
    /// End the schedule that fills a directory; its snapshots stay
    #[arg(long, value_name = "DST")]
    stop: Option<PathBuf>,
    /// Show the snapshots at or below a path, oldest first, with their times [default: the working directory]
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = ".", conflicts_with_all = ["delete", "stop"])]
    list: Option<PathBuf>,
    /// With --list, print a JSON array
    #[arg(long, conflicts_with_all = ["src", "delete", "stop"])]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some(path) = &self.delete {
            return delete(path).with_context(|| format!("cannot delete the snapshot {}", path.display()));
        }
        if let Some(path) = &self.list {
            let listed = list(path, self.json);
            return listed.with_context(|| format!("cannot list the snapshots in {}", path.display()));
        }
        if let Some(path) = &self.stop {
            return stop(path).with_context(|| format!("cannot end the schedule of {}", path.display()));
        }
        let (src, dst) = self.src.zip(self.dst).context("name SRC and DST")?;
        let taken = match self.every.zip(self.keep) {
            Some((every, keep)) => schedule(&src, &dst, every, keep),
            None => take(&src, &dst),
        };
        taken.with_context(|| format!("cannot snapshot {} to {}", src.display(), dst.display()))
    }
}

fn take(src: &Path, dst: &Path) -> Result<()> {
    let (source, (parent, name)) = (Node::find(src)?, Node::parent_of(dst)?);
    source.check_same_mount(&parent)?;
    control::change(&source.open()?, || Ok(Call::TakeSnapshot { to: parent.name(&name)? }))
}

fn delete(path: &Path) -> Result<()> {
    let (parent, name) = Node::parent_of(path)?;
    control::change(&parent.open_at_or_above()?, || Ok(Call::DeleteSnapshot(parent.name(&name)?)))
}

fn list(path: &Path, as_json: bool) -> Result<()> {
    let top = Node::find(path)?.open()?;
    let (mut snapshots, mut from) = (Vec::new(), None);
    loop {
        let Reply::Snapshots { found, next } = control::call(&top, || Ok(Call::ListSnapshots { from }))?
        else {
            bail!("the mount answered another question");
        };
        for snapshot in found {
            // As the caller would type it.
            let shown: PathBuf = path.join(OsStr::from_bytes(&snapshot.path)).components().collect();
            snapshots.push((SystemTime::from(snapshot.taken), shown.to_string_lossy().into_owned()));
        }
        if next.is_none() {
            break;
        }
        from = next;
    }
    snapshots.sort_by_key(|(taken, _)| *taken);
    if as_json {
        let entry = |(taken, path)| json!({ "path": path, "taken": moment_in_json(taken) });
        say!("{:#}", Value::from_iter(snapshots.into_iter().map(entry)));
    } else {
        let rows = snapshots.into_iter().map(|(taken, path)| vec![moment::show(taken), path]).collect();
        Table { headings: &["Taken", "Snapshot"], rows }.print();
    }
    Ok(())
}

/// In UTC, to the second.
pub fn moment_in_json(time: SystemTime) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

fn schedule(src: &Path, dst: &Path, every: Duration, keep: u32) -> Result<()> {
    if every.subsec_nanos() != 0 {
        bail!("--every must be a whole number of seconds");
    }
    let source = Node::find(src)?;
    let is_new = !dst.exists();
    if is_new {
        source.check_same_mount(&Node::parent_of(dst)?.0)?;
        fs::create_dir(dst)?;
    }
    let start = || {
        source.check_same_mount(&Node::find(dst)?)?;
        control::change(&source.open()?, || {
            Ok(Call::StartSchedule { directory: ticket_for(dst)?, every_seconds: every.as_secs(), keep })
        })
    };
    if let Err(error) = start() {
        if is_new {
            drop(fs::remove_dir(dst));
        }
        return Err(error);
    }
    say!(
        "A snapshot goes into {} every {}, and the last {keep} are kept.",
        printable(dst.as_os_str().as_encoded_bytes()),
        show_duration(every)
    );
    Ok(())
}

fn stop(dst: &Path) -> Result<()> {
    let line = Node::find(dst)?.open_at_or_above()?;
    control::change(&line, || Ok(Call::StopSchedule { directory: ticket_for(dst)? }))
}
