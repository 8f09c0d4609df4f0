//! Members, and how the dead ones leave.
//!
//! A member keeps a file locked. The lock goes with its process or its mount, so no heartbeats are needed:
//! whoever finds the file unlocked appends the leave.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cairn_journal::WriterId;

use crate::appender::Appender;
use crate::error::check_name;
use crate::record::Record;
use crate::{Error, Result, View, group, segment};

const MEMBERS: &str = "members";
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A place in the view. If it is dropped, or its process dies, another publisher or subscriber makes it leave.
pub struct Member {
    dir: PathBuf,
    id: u64,
    /// The number of the view that its joining began.
    view: u64,
    _lock: File,
}

fn path(dir: &Path, id: u64) -> PathBuf {
    dir.join(MEMBERS).join(format!("{id:016x}"))
}

impl Member {
    pub(crate) fn join(dir: &Path, name: &str) -> Result<Member> {
        check_name(name)?;
        segment::make_directory(&dir.join(MEMBERS))?;
        sweep(dir)?;
        let (id, lock) = loop {
            let id = WriterId::random().0;
            let path = path(dir, id);
            let file = File::create_new(&path).map_err(Error::io("create", &path))?;
            // A sweep may have come between the two.
            if group::try_lock(&file, &path)? && File::open(&path).is_ok() {
                break (id, file);
            }
        };
        segment::sync_directory(&dir.join(MEMBERS))?;
        let mut appender = Appender::open(dir)?;
        appender.append(&[Record::Join { id, name: name.to_owned() }.encode()])?;
        let view = &appender.state().view;
        if view.members.get(name) != Some(&id) {
            segment::remove(&path(dir, id))?;
            return Err(Error::CannotJoin(name.to_owned()));
        }
        Ok(Member { dir: dir.to_owned(), id, view: view.number, _lock: lock })
    }

    /// Whether `view` shows that others took this member for dead, as they do when its mount is cut off.
    pub fn is_evicted(&self, view: &View) -> bool {
        view.number >= self.view && !view.members.values().any(|&id| id == self.id)
    }

    /// Leaves the view now.
    pub fn leave(self) -> Result<()> {
        leave(&self.dir, self.id)
    }
}

fn leave(dir: &Path, id: u64) -> Result<()> {
    Appender::open(dir)?.append(&[Record::Leave { id }.encode()])?;
    segment::remove(&path(dir, id))
}

fn sweep(dir: &Path) -> Result<()> {
    for id in segment::names(&dir.join(MEMBERS))?.iter().filter_map(|name| u64::from_str_radix(name, 16).ok())
    {
        let path = path(dir, id);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file.map_err(Error::io("open", &path))?,
        };
        if group::try_lock(&file, &path)? {
            leave(dir, id)?;
        }
    }
    Ok(())
}

/// Looks for dead members now and then.
pub(crate) struct Sweeper {
    dir: PathBuf,
    due: Instant,
}

impl Sweeper {
    pub fn new(dir: &Path) -> Sweeper {
        Sweeper { dir: dir.to_owned(), due: Instant::now() }
    }

    /// Returns the time until the next sweep.
    pub fn sweep_if_due(&mut self) -> Duration {
        if Instant::now() >= self.due {
            // A subscriber may have no right to write. Then it is left to the others.
            let _ = sweep(&self.dir);
            self.due = Instant::now() + SWEEP_INTERVAL;
        }
        self.due.saturating_duration_since(Instant::now())
    }
}
