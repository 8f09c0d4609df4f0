//! `cairn trash restore`: giving the chosen items their names, directories first.

use super::{
    choice::{self, directories_of},
    line::{Line, resolve},
};
use crate::{
    moment,
    output::{count, progress, say, warn},
};
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use cairn_wire::{
    control,
    ids::Inode,
    node::Kind,
    refusal::Refusal,
    trash::{Action, ITEMS_AT_ONCE, Item, Loss, Restoring},
};
use std::{
    collections::{HashMap, HashSet},
    fs::DirBuilder,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
    time::SystemTime,
};

/// Further items that could not be restored are only counted.
const FAILURES_NAMED: usize = 20;

/// Put back a file or a tree; nothing is overwritten
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cairn trash restore mnt/data\n  cairn trash restore mnt/report.csv --at 2h --to mnt/report.old.csv"
)]
pub struct Args {
    /// Where it was
    path: PathBuf,
    /// Bring back what was there at this date or age, such as '2026-03-01 14:05' or 2h [default: the latest deletion]
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    at: Option<SystemTime>,
    /// Put it here instead, on the same mount
    #[arg(long, value_name = "DEST")]
    to: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.restore().with_context(|| format!("cannot restore {}", self.path.display()))
    }

    /// Asking for a time before all that was lost is no mistake: it gets the nearest thing that is of any use.
    fn choose<'a>(&self, items: &'a [Item]) -> Vec<&'a Item> {
        let Some(time) = self.at.map(Into::into) else { return choice::latest(items) };
        let chosen = choice::as_of(items, time);
        let later: Vec<&Item> = items.iter().filter(|item| item.time >= time).collect();
        if !chosen.is_empty() || later.is_empty() {
            chosen
        } else if later.iter().all(|item| item.path == later[0].path) {
            say!("It was made after that time, so this is its first version.");
            vec![later[0]]
        } else {
            say!("All that was lost there was made after that time, so this undoes the latest deletion.");
            choice::latest(items)
        }
    }

    fn restore(&self) -> Result<()> {
        let (line, from) = Line::for_path(&self.path)?;
        let items = line.list(&from, true)?;
        let Some(latest) = items.iter().map(|item| item.time).max() else {
            bail!("the trash has nothing of yours from there; cairn trash list shows what it has");
        };
        let chosen = self.choose(&items);
        let Some(earliest) = chosen.iter().map(|item| item.time).min() else {
            bail!(
                "nothing there was lost since then; the latest deletion was at {}",
                moment::show(latest.into())
            );
        };
        let to = match &self.to {
            Some(to) => {
                let ends_in_slash = to.as_os_str().as_encoded_bytes().ends_with(b"/");
                let mut to = resolve(to)?;
                // As for `cp`, a file goes into a directory that is there or is written as one.
                if (to.is_dir() || ends_in_slash)
                    && chosen[0].path == from
                    && chosen[0].kind != Kind::Directory
                {
                    to.extend(line.whole(&from).file_name());
                }
                line.relative(&to)?
            }
            None => from.clone(),
        };
        let mut job = Job {
            line: &line,
            from,
            to,
            directories: HashMap::new(),
            batch: Vec::new(),
            restored: 0,
            failures: Vec::new(),
        };
        for item in &chosen {
            job.add(item)?;
        }
        job.send()?;
        progress("");

        if job.restored > 0 {
            let (items, since) = (count(job.restored, "item"), moment::show(earliest.into()));
            say!("Restored {items} to {}, lost at {since} or after.", line.show(&job.to));
        }
        let earlier = items.iter().filter(|item| item.time < earliest).count() as u64;
        if earlier > 0 {
            say!(
                "The trash also has {} from there, which cairn trash list shows.",
                count(earlier, "earlier item")
            );
        }
        if let Some(time) = self.at.map(Into::into) {
            let taken: HashSet<_> = chosen.iter().map(|item| item.id.number).collect();
            let newer = items.iter().filter(|item| item.time >= time && !taken.contains(&item.id.number));
            if let newer @ 1.. = newer.count() as u64 {
                say!("The trash also has {} from there, made after that time.", count(newer, "item"));
            }
        }
        job.report()
    }
}

/// How a directory that items go into came to be there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Directory {
    Restored,
    Other,
}

struct Job<'a> {
    line: &'a Line,
    from: Bytes,
    to: Bytes,
    /// By the path that it has now. One that was restored may be in `batch` still.
    directories: HashMap<Bytes, Directory>,
    batch: Vec<(Restoring, Item)>,
    restored: u64,
    failures: Vec<(Bytes, Refusal)>,
}

/// What `path` becomes when the tree `from` moves to `to`. `None` if it is not in that tree.
fn moved(path: &[u8], from: &[u8], to: &[u8]) -> Option<Bytes> {
    let below = match path.strip_prefix(from)? {
        below if from.is_empty() || below.is_empty() => below,
        below => below.strip_prefix(b"/")?,
    };
    let slash: &[u8] = if to.is_empty() || below.is_empty() { b"" } else { b"/" };
    Some([to, slash, below].concat().into())
}

impl Job<'_> {
    fn add(&mut self, item: &Item) -> Result<()> {
        let to =
            moved(&item.path, &self.from, &self.to).context("the mount listed an item from elsewhere")?;
        for directory in directories_of(&to) {
            if !self.directories.contains_key(directory) {
                self.provide(to.slice_ref(directory), item)?;
            }
        }
        if item.kind == Kind::Directory && self.is_there(&to) {
            self.directories.insert(to, Directory::Other);
            return Ok(());
        }
        self.queue(item, to)
    }

    /// Nothing is in a directory that was just restored, which saves asking.
    fn is_there(&self, directory: &[u8]) -> bool {
        !self.is_in_restored(directory)
            && self.line.whole(directory).symlink_metadata().is_ok_and(|found| found.is_dir())
    }

    fn is_in_restored(&self, path: &[u8]) -> bool {
        directories_of(path).last().and_then(|parent| self.directories.get(parent))
            == Some(&Directory::Restored)
    }

    fn queue(&mut self, item: &Item, to: Bytes) -> Result<()> {
        let rewinds_parent = self.is_in_restored(&to);
        if item.kind == Kind::Directory {
            self.directories.insert(to.clone(), Directory::Restored);
        }
        self.batch.push((Restoring { id: item.id, to, rewinds_parent }, item.clone()));
        if self.batch.len() >= ITEMS_AT_ONCE { self.send() } else { Ok(()) }
    }

    /// Sees to a directory that an item needs and that is not among the chosen. If it was deleted after the item,
    /// it is restored too.
    fn provide(&mut self, directory: Bytes, needed_by: &Item) -> Result<()> {
        if self.line.whole(&directory).symlink_metadata().is_ok() && !self.is_in_restored(&directory) {
            self.directories.insert(directory, Directory::Other);
            return Ok(());
        }
        let original = moved(&directory, &self.to, &self.from).unwrap_or_else(|| directory.clone());
        let versions = if original == directory { self.line.list(&directory, false)? } else { Vec::new() };
        let held_it = |item: &&Item| item.kind == Kind::Directory && item.id.number > needed_by.id.number;
        if let Some(deleted) = versions.iter().find(held_it) {
            return self.queue(deleted, directory);
        }
        // Unless it is known whom the original let in, only the user may enter.
        self.send()?;
        let original = self.line.whole(&original).symlink_metadata().ok().filter(|found| found.is_dir());
        let (path, mode) =
            (self.line.whole(&directory), original.as_ref().map_or(0o700, |found| found.mode() | 0o700));
        if DirBuilder::new().mode(mode).create(&path).is_ok()
            && let Some(original) = original
        {
            // Only root can give it away.
            drop(std::os::unix::fs::chown(&path, Some(original.uid()), Some(original.gid())));
        }
        // If it could not be made, its items say why.
        self.directories.insert(directory, Directory::Other);
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let (batch, items): (Vec<Restoring>, Vec<Item>) = std::mem::take(&mut self.batch).into_iter().unzip();
        let mut sent = 0;
        while sent < batch.len() {
            let part = &batch[sent..][..control::how_many_fit(&batch[sent..]).max(1)];
            let skipped = self.line.change(Action::Restore(part.to_vec()))?;
            self.restored += (part.len() - skipped.len()) as u64;
            for (index, why) in skipped {
                let (to, item) = (&part[index as usize].to, &items[sent + index as usize]);
                if why == Refusal::Exists && self.refill(item, to) {
                    self.restored += 1;
                } else {
                    self.failures.push((to.clone(), why));
                }
            }
            sent += part.len();
            progress(&format!("Restored {}", count(self.restored, "item")));
        }
        Ok(())
    }

    /// A file that was emptied, and has stayed empty, takes its content back. Says whether it did.
    fn refill(&self, item: &Item, to: &[u8]) -> bool {
        match self.line.whole(to).symlink_metadata() {
            Ok(file) if item.loss == Loss::Emptied && file.is_file() && file.len() == 0 => {
                self.line.change(Action::Refill { id: item.id, inode: Inode(file.ino()) }).is_ok()
            }
            _ => false,
        }
    }

    fn report(&self) -> Result<()> {
        let advice = |why: &Refusal| match why {
            Refusal::Exists => "that name is taken, so move what is there or use --to".into(),
            Refusal::Denied => "you may not write to its directory, so give another with --to".into(),
            Refusal::NotFound => "its directory is missing, and could not be made".into(),
            other => other.to_string(),
        };
        match &self.failures[..] {
            [] if self.restored == 0 => bail!("the latest deletion was of directories that are there again"),
            [] => Ok(()),
            [(path, why)] => bail!("{}: {}", self.line.show(path), advice(why)),
            failures => {
                for (path, why) in failures.iter().take(FAILURES_NAMED) {
                    warn(format!("{}: {}", self.line.show(path), advice(why)));
                }
                bail!("{} could not be restored", count(failures.len() as u64, "item"))
            }
        }
    }
}
