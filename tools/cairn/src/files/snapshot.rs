//! `cairn snapshot` and `cairn rotate`: the changes that no system call can ask for.

use super::Node;
use crate::{
    moment,
    output::{Table, say},
    units::{self, show_duration},
};
use anyhow::{Context, Result, bail};
use cairn_wire::{
    backup::{BackupQuestion, BackupReply},
    ids::Inode,
    master_api::{Change, Question, Reply, Request},
    status::Schedule,
};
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
    pub async fn run(self) -> Result<()> {
        if let Some(path) = &self.delete {
            return delete(path)
                .await
                .with_context(|| format!("cannot delete the snapshot {}", path.display()));
        }
        if let Some(path) = &self.list {
            let listed = list(path, self.json).await;
            return listed.with_context(|| format!("cannot list the snapshots in {}", path.display()));
        }
        if let Some(path) = &self.stop {
            let directory = Node::find(path)?;
            let stopped = directory
                .connect()?
                .change(Change::SetSchedule { directory: directory.inode(), schedule: None })
                .await;
            return stopped.with_context(|| format!("cannot end the schedule of {}", path.display()));
        }
        let (src, dst) = self.src.zip(self.dst).context("name SRC and DST")?;
        let taken = match self.every.zip(self.keep) {
            Some((every, keep)) => schedule(&src, &dst, every, keep).await,
            None => take(&src, &dst).await,
        };
        taken.with_context(|| format!("cannot snapshot {} to {}", src.display(), dst.display()))
    }
}

async fn take(src: &Path, dst: &Path) -> Result<()> {
    let (source, (parent, to)) = (Node::find(src)?, Node::parent_of(dst)?);
    source.connect_with(&parent)?.change(Change::Snapshot { inode: source.inode(), to }).await
}

async fn delete(path: &Path) -> Result<()> {
    let (parent, place) = Node::parent_of(path)?;
    parent.connect()?.change(Change::DeleteSnapshot { place }).await
}

async fn list(path: &Path, as_json: bool) -> Result<()> {
    let top = Node::find(path)?;
    let admin = top.connect()?;
    let ask = async |question| match admin.call(&Request::Ask(Question::Backup(question))).await? {
        Reply::Backup(reply) => anyhow::Ok(reply),
        other => Err(other.unexpected().into()),
    };
    let BackupReply::Outline(outline) = ask(BackupQuestion::Outline { inode: top.inode() }).await? else {
        bail!("the master answered another question");
    };
    let (mut snapshots, mut next) = (Vec::new(), Some(Inode::ROOT));
    while let Some(from) = next {
        let reply = ask(BackupQuestion::Snapshots { under: top.inode(), from }).await?;
        let BackupReply::Snapshots { found, next: more } = reply else {
            bail!("the master answered another question");
        };
        for snapshot in found {
            // As the caller would type it.
            let in_cluster = Path::new(OsStr::from_bytes(&snapshot.path));
            let below = in_cluster.strip_prefix(OsStr::from_bytes(&outline.path)).unwrap_or(in_cluster);
            let shown: PathBuf = path.join(below).components().collect();
            snapshots.push((SystemTime::from(snapshot.taken), shown.to_string_lossy().into_owned()));
        }
        next = more;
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

async fn schedule(src: &Path, dst: &Path, every: Duration, keep: u32) -> Result<()> {
    if every.subsec_nanos() != 0 {
        bail!("--every must be a whole number of seconds");
    }
    let source = Node::find(src)?;
    if !dst.exists() {
        source.connect_with(&Node::parent_of(dst)?.0)?;
        fs::create_dir(dst)?;
    }
    let directory = Node::find(dst)?;
    let schedule = Some(Schedule { source: source.inode(), every_seconds: every.as_secs(), keep });
    source
        .connect_with(&directory)?
        .change(Change::SetSchedule { directory: directory.inode(), schedule })
        .await?;
    say!(
        "A snapshot goes into {} every {}, and the last {keep} are kept.",
        dst.display(),
        show_duration(every)
    );
    Ok(())
}

/// Move a file's content to a new file in one step, while appenders go on in the old one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn rotate mnt/app.log mnt/app.log.1")]
pub struct Rotate {
    /// The file to empty
    log: PathBuf,
    /// The new file, which must not exist
    dst: PathBuf,
}

impl Rotate {
    pub async fn run(self) -> Result<()> {
        let rotate = async {
            let (log, (parent, to)) = (Node::file(&self.log)?, Node::parent_of(&self.dst)?);
            log.connect_with(&parent)?.change(Change::Rotate { inode: log.inode(), to }).await
        };
        rotate
            .await
            .with_context(|| format!("cannot rotate {} to {}", self.log.display(), self.dst.display()))
    }
}
