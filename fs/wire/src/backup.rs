//! What backing up and restoring ask of the masters.
//!
//! Both work in a *hidden tree*, which has no name, so no user meets it. It belongs to the client that asked
//! for it, and the masters take it apart once that client lets go of it or falls silent.

use crate::{
    ids::{ChunkId, Era, Inode},
    node::{Attr, AttrChange},
    time::Time,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The most files in one `BackupQuestion::Small`. Their blocks then fill half of a message.
pub const SMALL_FILES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackupChange {
    /// Makes a hidden copy of a tree at one instant. Unlike a snapshot, it shows which files are sealed, and
    /// keeps the snapshots that are nested in the tree.
    HideCopy { inode: Inode },
    /// Makes a hidden directory that is empty, and can be written to.
    HideScratch,
    /// Deletes a hidden tree, if it is still there.
    LetGo { tree: Inode },
    /// As `Change::WriteInline`, but the blocks are stored once if `like` has the same.
    WriteInlineLike { inode: Inode, blocks: Bytes, like: Inode, change: AttrChange },
    /// Gives a snapshot the time of the one that it was restored from.
    DateSnapshot { inode: Inode, taken: Time },
    /// Notes a good backup, for the status.
    Record(BackupRecord),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupRecord {
    /// From the root of the cluster.
    pub source: String,
    /// As `HOST:PATH`.
    pub destination: String,
    pub taken: Time,
}

/// The last good backup of one directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupStatus {
    pub source: String,
    pub destination: String,
    pub age_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BackupQuestion {
    /// Where a node is, and what a backup must know of the whole cluster.
    Outline { inode: Inode },
    /// The next page of a walk. It is refused once the hidden `tree` is gone, so no page lacks a name.
    Walk { tree: Inode, cursor: Cursor },
    /// The blocks that the masters keep of each file.
    Small { inodes: Vec<Inode> },
    /// The snapshots at or below `under`, among some of the nodes from `from` on.
    Snapshots { under: Inode, from: Inode },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BackupReply {
    Outline(Outline),
    /// The walk is over when `next` is `None`.
    Walk {
        steps: Vec<Step>,
        next: Option<Cursor>,
    },
    Small(Vec<Bytes>),
    Snapshots {
        found: Vec<SnapshotEntry>,
        next: Option<Inode>,
    },
}

/// Paths start at the root of the cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    /// Tells this cluster's files from those of any other, even one with the same cluster file.
    pub namespace: u64,
    pub path: Bytes,
    pub schedules: Vec<ScheduleByPath>,
    /// Each era in which a backup began, in order, with the time at which the first did.
    pub dated_eras: Vec<(Era, Time)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleByPath {
    pub source: Bytes,
    pub directory: Bytes,
    pub every_seconds: u64,
    pub keep: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotEntry {
    /// From the root of the cluster.
    pub path: Bytes,
    pub inode: Inode,
    pub taken: Time,
}

/// Where a walk has got to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cursor {
    /// At the top of the hidden tree, or of a snapshot in it.
    Top(Inode),
    /// In these nodes, outermost first.
    Inside(Vec<Entered>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entered {
    Directory { inode: Inode, after: Bytes },
    File { inode: Inode, offset: u64 },
}

/// A walk goes depth first, in the order of the names' bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// A directory's names, or a file's slices, follow until the matching `Leave`.
    Enter(Box<WalkedNode>),
    Slice {
        start: u64,
        chunk: ChunkId,
        offset: u32,
        len: u32,
    },
    Leave,
    /// A snapshot that is nested in the tree. The walk does not enter it.
    Snapshot(SnapshotName),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotName {
    pub name: Bytes,
    pub inode: Inode,
    pub taken: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WalkedNode {
    /// Empty at the top.
    pub name: Bytes,
    pub attr: Attr,
    pub xattrs: Vec<(Bytes, Bytes)>,
    /// Where a symbolic link points.
    pub target: Bytes,
    /// The number of the blocks that the masters keep of a file, if they keep any.
    pub small: Option<u64>,
}
