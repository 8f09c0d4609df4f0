//! Which Cairn a process is, and what it can take part in.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The release that this program belongs to. It is for people: programs compare levels.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A set of commands and stored formats, which includes those of every lower level. A cluster uses
/// those of the level that its masters have logged, and they log one only once every server has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level(pub u32);

impl Level {
    /// Where every cluster starts.
    pub const FIRST: Level = Level(1);
    /// Drafts, files that share parts of chunks, and snapshots that are made in steps.
    pub const SLICES: Level = Level(2);
    /// The trash, the masters' state on the chunkds, and the record of backups.
    pub const RECOVERY: Level = Level(3);
    /// Leases on a directory's entries, and on many nodes in one answer.
    pub const CACHING: Level = Level(4);
    /// Grants, quotas, each directory's totals, and the record of rotations.
    pub const SHARING: Level = Level(5);
    /// Chunks that are kept as shards.
    pub const CODING: Level = Level(6);
    /// The records of mounts.
    pub const MOUNTS: Level = Level(7);
    /// The highest that this program has.
    pub const OWN: Level = Level::MOUNTS;

    /// Why a server whose level is `self` cannot be in a cluster of this level, if it cannot.
    pub fn check_joining(self, cluster: Level) -> Result<(), String> {
        if self >= cluster {
            return Ok(());
        }
        Err(format!(
            "the cluster is at level {cluster}, and this server has only level {self}; install a newer Cairn"
        ))
    }
}

impl Default for Level {
    fn default() -> Level {
        Level::FIRST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a process says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub release: String,
    pub level: Level,
}

impl Version {
    pub fn own() -> Version {
        Version { release: RELEASE.into(), level: Level::OWN }
    }
}
