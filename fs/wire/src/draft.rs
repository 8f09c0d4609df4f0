//! Drafts and publishing: how bytes that are stored elsewhere become a part of a file.

use crate::ids::{ClientId, Inode};
use serde::{Deserialize, Serialize};

/// A range of a file, and what it is to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub at: u64,
    pub len: u64,
    /// The file that has the bytes now, and where. `None` makes a hole.
    pub from: Option<(Inode, u64)>,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.at.saturating_add(self.len)
    }
}

/// What allows a publisher to put its pieces where they go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Right {
    /// They go into holes, or after the end. The first writer wins.
    Vacancy,
    /// It holds the lease on a draft, which had `old_size` bytes and is to have `size`.
    Revision { old_size: u64, size: u64 },
    /// They were stored through a mapping of a draft that has ended, below the length at which it ended.
    Mapping,
}

/// A client's right to revise a file. It is kept with the file, so it outlasts a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DraftLease {
    pub holder: ClientId,
    /// Whether a program may have the draft mapped, and so may have stores that its mount has not heard of.
    pub is_mappable: bool,
    /// Set once someone else may write. Only `Right::Mapping` is then left to the holder.
    pub ended_at: Option<u64>,
    /// The start and end of the range in which others have filled holes since. The first writer wins there too.
    pub filled: Option<(u64, u64)>,
}

impl DraftLease {
    /// Whether it has to end before `writer` may change the file.
    pub fn excludes(&self, writer: Option<ClientId>) -> bool {
        self.ended_at.is_none() && Some(self.holder) != writer
    }
}

/// What the master wants of a draft's holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Demand {
    /// If the last handle has just been released, finish that.
    CatchUp,
    /// Publish the draft, and end it.
    End,
    /// Publish the draft and give its lease up altogether, unless it can be mapped.
    Surrender,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DraftCall {
    /// The answer repeats it.
    pub number: u64,
    pub inode: Inode,
    pub demand: Demand,
}
