//! `cairn backup` and `cairn restore`.

use super::{Node, attribute, snapshot::moment_in_json};
use crate::{
    moment,
    output::{self, Table, count, printable, say},
    process,
    units::show_size,
};
use anyhow::{Context, Result, bail};
use cairn_backup::{Cluster, Event, Listed, Made, Onto, Stage, Tally, Verified, Watch};
use serde_json::{Value, json};
use std::{
    ffi::OsStr,
    io::{self, Write},
    num::NonZeroUsize,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

/// Copy a directory of a mount, as it is at one instant, into a directory anywhere else
#[derive(clap::Args)]
#[command(
    override_usage = "cairn backup SRC DEST [--keep N] [--verify]\n       cairn backup --verify DEST\n       cairn backup --list DEST"
)]
#[command(
    after_help = "Examples:\n  cairn backup mnt /backups/cairn --keep 30\n  cairn backup --list /backups/cairn"
)]
pub struct Backup {
    /// The directory to back up; with --list or --verify alone, the backup directory
    src: PathBuf,
    /// The backup directory, which is made if it is absent; only what it lacks is copied
    #[arg(required_unless_present_any = ["list", "verify"])]
    dest: Option<PathBuf>,
    /// Afterwards, drop all but the last N backups
    #[arg(long, value_name = "N", requires = "dest")]
    keep: Option<NonZeroUsize>,
    /// Read all of the backup directory back, and name the files that are damaged
    #[arg(long)]
    verify: bool,
    /// Show the backups that a directory has
    #[arg(long, conflicts_with_all = ["dest", "verify"])]
    list: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        watched(move |watch| {
            let src = self.src.display();
            match &self.dest {
                Some(dest) => self
                    .back_up(dest, watch)
                    .with_context(|| format!("cannot back up {src} to {}", dest.display())),
                None if self.list => self.list().with_context(|| format!("cannot list the backups in {src}")),
                None => self.verify(watch).with_context(|| format!("the backups in {src} do not verify")),
            }
        })
        .await
    }

    fn back_up(&self, destination: &Path, watch: &Watch) -> Result<()> {
        let source = Node::find(&self.src)?;
        if !source.metadata.is_dir() {
            bail!("it is not a directory");
        }
        let settings = cluster_of(&source)?;
        let cluster = Cluster::connect(&settings, watch)?;
        if let Some(nearest) = nearest_on_cairn(destination)
            && cluster_of(&nearest).is_ok_and(|other| other.id == settings.id)
        {
            if cluster.path(nearest.inode())?.starts_with(cluster.path(source.inode())?) {
                bail!("the backup would be inside what it is of; put it on another disk or cluster");
            }
            output::warn("the backup is on the same cluster, and would be lost with it");
        }
        let (keep, verify) = (self.keep, self.verify);
        let made =
            cairn_backup::Backup { cluster: &cluster, source: source.inode(), destination, keep, verify }
                .run()?;
        output::progress("");
        self.show_made(&made);
        match &made.verified {
            Some(verified) => {
                check_verified(verified).context("the new backup is good, but older ones are not")
            }
            None => Ok(()),
        }
    }

    fn show_made(&self, made: &Made) {
        if self.json {
            let mut report = to_json(&made.backup);
            report["added_bytes"] = json!(made.added_bytes);
            report["dropped"] = json!(made.dropped);
            report["freed_bytes"] = json!(made.freed_bytes);
            report["verified"] = json!(made.verified.as_ref().map(verified_to_json));
            return say!("{report:#}");
        }
        let Listed { number, taken, names, bytes, .. } = made.backup;
        let (taken, has) = (moment::show(taken), show_tally(Tally { names, bytes }));
        say!("Backup {number}, of {taken}, has {has}. It added {}.", show_size(made.added_bytes));
        if let Some(verified) = made.verified.as_ref().filter(|verified| verified.damaged.is_empty()) {
            show_verified(verified);
        }
        if made.dropped + made.freed_bytes > 0 {
            say!(
                "Dropped {}, and freed {}.",
                count(made.dropped, "older backup"),
                show_size(made.freed_bytes)
            );
        }
    }

    fn verify(&self, watch: &Watch) -> Result<()> {
        let verified = cairn_backup::verify(&self.src, watch)?;
        output::progress("");
        if verified.backups == 0 {
            bail!("it has no finished backup");
        } else if self.json {
            say!("{:#}", verified_to_json(&verified));
        } else if verified.damaged.is_empty() {
            show_verified(&verified);
        }
        check_verified(&verified)
    }

    fn list(&self) -> Result<()> {
        let (mut backups, mut failure) = (Vec::new(), None);
        for backup in cairn_backup::list(&self.src)? {
            match backup {
                Ok(backup) => backups.push(backup),
                Err(error) => failure = Some(error),
            }
        }
        if self.json {
            say!("{:#}", Value::from_iter(backups.iter().map(to_json)));
        } else {
            let row = |backup: &Listed| {
                vec![
                    backup.number.to_string(),
                    moment::show(backup.taken),
                    backup.names.to_string(),
                    show_size(backup.bytes),
                    backup.source.display().to_string(),
                ]
            };
            let rows = backups.iter().map(row).collect();
            Table { headings: &["Backup", "Taken", "Names", "Size", "Of"], rows }.print();
        }
        failure.map_or(Ok(()), Err)
    }
}

/// Bring back what a backup holds, onto a Cairn mount or any other directory
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cairn restore /backups/cairn mnt\n  cairn restore /backups/cairn old.log --at 2d --path logs/app.log"
)]
pub struct Restore {
    /// The directory that `cairn backup` wrote to
    backup: PathBuf,
    /// What to make: a new name, or an empty directory
    dest: PathBuf,
    /// Take the last backup up to this date or age [default: the last of all]
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    at: Option<SystemTime>,
    /// Restore only this file or directory, given from the directory that was backed up
    #[arg(long)]
    path: Option<PathBuf>,
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let failure = format!("cannot restore {} to {}", self.backup.display(), self.dest.display());
        watched(move |watch| self.restore(watch)).await.context(failure)
    }

    fn restore(&self, watch: &Watch) -> Result<()> {
        let cluster = match nearest_on_cairn(&self.dest).as_ref().map(cluster_of) {
            Some(Ok(settings)) => Some(Cluster::connect(&settings, watch)?),
            Some(Err(error)) => {
                output::warn(format!(
                    "{error:#}; so these are ordinary files, without seals, replica counts, trash settings, snapshots or schedules"
                ));
                None
            }
            None => None,
        };
        let restore = cairn_backup::Restore {
            backup: &self.backup,
            destination: &self.dest,
            onto: cluster.as_ref().map_or(Onto::Plain, Onto::Cairn),
            at: self.at,
            path: self.path.as_deref().unwrap_or(Path::new("")),
        };
        let restored = restore.run(watch)?;
        output::progress("");
        if restored.faults > 0 {
            bail!("{} could not be restored whole; all the others are", count(restored.faults, "file"));
        }
        let Listed { number, taken, .. } = restored.backup;
        say!("Restored {} from backup {number}, of {}.", show_tally(restored.tally), moment::show(taken));
        Ok(())
    }
}

/// Runs a job on a thread of its own, shows what it reports, and stops it on SIGTERM or Ctrl-C.
async fn watched(job: impl FnOnce(&Watch) -> Result<()> + Send + 'static) -> Result<()> {
    let (stop, stop_requested) = (Arc::new(AtomicBool::new(false)), process::stop_requested()?);
    let seen_by_job = stop.clone();
    tokio::spawn(async move {
        stop_requested.await;
        stop.store(true, Relaxed);
    });
    let outcome = tokio::task::spawn_blocking(move || job(&Watch::new(seen_by_job, show_event))).await;
    output::progress("");
    outcome?
}

fn show_event(event: Event) {
    output::progress("");
    match event {
        Event::Progress(stage, tally) => output::progress(&match stage {
            Stage::TakingSnapshot => "Taking a snapshot".to_owned(),
            Stage::Copying => format!("Backing up: {}", show_tally(tally)),
            Stage::Verifying => format!("Verifying: {}", show_size(tally.bytes)),
            Stage::Freeing => format!("Freeing space: {}", show_size(tally.bytes)),
            Stage::RestoringData => format!("Restoring data: {}", show_size(tally.bytes)),
            Stage::RestoringNames => format!("Restoring names: {}", tally.names),
        }),
        Event::Warning(text) => output::warn(text),
        Event::Fault { path, why } => {
            drop(writeln!(io::stderr(), "{}: {}", printable(path.as_os_str().as_bytes()), printable(why)));
        }
    }
}

fn cluster_of(node: &Node) -> Result<cairn_wire::cluster::Cluster> {
    let file = attribute(&node.path, "cluster")?;
    Ok(cairn_wire::cluster::Cluster::load(Path::new(OsStr::from_bytes(&file)))?)
}

/// The path or, if it does not exist, its directory, if that is on a Cairn mount.
fn nearest_on_cairn(path: &Path) -> Option<Node> {
    if path.exists() { Node::find(path).ok() } else { Node::parent_of(path).ok().map(|(parent, _)| parent) }
}

fn check_verified(verified: &Verified) -> Result<()> {
    if verified.damaged.is_empty() {
        return Ok(());
    }
    bail!(
        "damage was found in {} of {}; the next backup copies anew what the cluster still has",
        verified.damaged.len(),
        count(verified.backups, "backup")
    )
}

fn show_verified(verified: &Verified) {
    say!(
        "Read back {} in {}, and found no damage.",
        show_size(verified.bytes),
        count(verified.backups, "backup")
    );
}

fn show_tally(tally: Tally) -> String {
    format!("{} and {}", count(tally.names, "name"), show_size(tally.bytes))
}

fn to_json(backup: &Listed) -> Value {
    json!({
        "number": backup.number,
        "taken": moment_in_json(backup.taken),
        "source": backup.source.to_string_lossy(),
        "names": backup.names,
        "bytes": backup.bytes,
    })
}

fn verified_to_json(verified: &Verified) -> Value {
    json!({ "backups": verified.backups, "bytes": verified.bytes, "damaged": verified.damaged })
}
