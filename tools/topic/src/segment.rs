//! The files of a topic's directory.
//!
//! A segment is made before the seal that names it, and under a name of its own. Nobody creates a file because
//! a seal names it, so a process that was paused cannot bring back one that has expired. For the same reason
//! segment 0 holds only seals and is never deleted.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::record::MAX_COUNT;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub number: u64,
    /// Tells it from those of publishers who lost the race to seal. They stay empty.
    pub id: u64,
}

impl Segment {
    pub const FIRST: Segment = Segment { number: 0, id: 0 };

    pub fn next(self, id: u64) -> Segment {
        Segment { number: self.number + 1, id }
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("{:010}-{:016x}.segment", self.number, self.id))
    }

    /// All but the first, oldest first.
    pub fn list(dir: &Path) -> Result<Vec<Segment>> {
        let parse = |name: &String| {
            let (number, id) = name.strip_suffix(".segment")?.split_once('-')?;
            let segment = Segment { number: number.parse().ok()?, id: u64::from_str_radix(id, 16).ok()? };
            ((1..MAX_COUNT).contains(&segment.number) && segment.path(dir).ends_with(name)).then_some(segment)
        };
        let mut segments: Vec<_> = names(dir)?.iter().filter_map(parse).collect();
        segments.sort();
        Ok(segments)
    }
}

/// The names in a directory. One that is missing has none.
pub(crate) fn names(dir: &Path) -> Result<Vec<String>> {
    let names = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect()),
    };
    let names: Vec<_> = names.map_err(Error::io("list", dir))?;
    Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
}

/// Makes a directory in a topic's, but never the topic's own: if that is missing, its mount may be.
pub(crate) fn make_directory(path: &Path) -> Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result.map_err(Error::io("create", path)),
    }
}

/// Deletes a file, unless someone else has.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match cairn_journal::discard(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.map_err(Error::io("delete", path)),
    }
}

pub(crate) fn sync_directory(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(Error::io("sync", dir))
}
