//! The files of a journal's directory.
//!
//! Segment 0 is never deleted and never holds data. If it could go, a process that saw an empty
//! directory and then paused might create it again, and own a second journal beside the real one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::{Epoch, Error, Result, discard};

/// A log, the checkpoint that it starts from, and the mark that the last segment's pointer to it is valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub number: u64,
    /// Of the owner that made it. A deposed owner may have made another with the same number.
    pub epoch: Epoch,
}

impl Segment {
    pub fn is_first(self) -> bool {
        self.number == 0
    }

    /// The segment that a pointer written in `epoch` leads to.
    pub fn next(self, epoch: Epoch) -> Segment {
        Segment { number: self.number + 1, epoch }
    }

    pub fn log(self, dir: &Path) -> PathBuf {
        self.file(dir, "log")
    }

    pub fn checkpoint(self, dir: &Path) -> PathBuf {
        self.file(dir, "checkpoint")
    }

    fn file(self, dir: &Path, extension: &str) -> PathBuf {
        dir.join(format!("{:010}-{}.{extension}", self.number, self.epoch))
    }

    /// Where a cold start begins.
    pub fn highest_confirmed(dir: &Path) -> Result<Segment> {
        let confirmed =
            list(dir)?.into_iter().filter(|(_, path)| path.extension() == Some("confirmed".as_ref()));
        Ok(confirmed.map(|(segment, _)| segment).max().unwrap_or_default())
    }

    /// Marks this segment confirmed, then deletes the older ones and its failed rivals.
    pub fn confirm(self, dir: &Path) -> Result<()> {
        let mark = self.file(dir, "confirmed");
        File::create(&mark).map_err(Error::io("create", &mark))?;
        sync_directory(dir)?;
        for (other, path) in list(dir)? {
            if !other.is_first() && other != self && other.number <= self.number {
                // What cannot be deleted now does no harm, and the next roll-over tries again.
                let _ = discard(&path);
            }
        }
        Ok(())
    }
}

pub(crate) fn sync_directory(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(Error::io("sync", dir))
}

fn list(dir: &Path) -> Result<Vec<(Segment, PathBuf)>> {
    let parse = |path: PathBuf| {
        let (number, epoch) = path.file_stem()?.to_str()?.split_once('-')?;
        let ours =
            number.len() >= 10 && matches!(path.extension()?.to_str()?, "log" | "checkpoint" | "confirmed");
        let segment = Segment { number: number.parse().ok()?, epoch: Epoch(epoch.parse().ok()?) };
        ours.then_some((segment, path))
    };
    fs::read_dir(dir)
        .and_then(|entries| {
            entries.filter_map(|entry| entry.map(|entry| parse(entry.path())).transpose()).collect()
        })
        .map_err(Error::io("list", dir))
}
