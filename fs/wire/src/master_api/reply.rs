//! What a master answers.

use super::{Changed, Stamp};
use crate::{
    backup::BackupReply,
    draft::DraftCall,
    grant::ListedGrant,
    ids::{ChunkId, ClientId, Era, GrantId, Inode},
    kept::Position,
    mount_record::MountRecord,
    node::{Entry, Extent, Lock, Place, View},
    quota::{Held, Limits, Scope, Usage},
    refusal::Refusal,
    rotation::Rotation,
    status::{Room, Space, Status},
    trash::Item,
    version::Version,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A writer's last block in a file's sealed chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub seq: u64,
    /// Where in the file it ended.
    pub end: u64,
}

/// Leases that a client must give up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recall {
    pub number: (Era, u64),
    pub inodes: Vec<Inode>,
    /// Whether any is a directory or a sealed file. Mounts below `Level::CACHING` tell their kernel only of those.
    pub directories: bool,
    /// Every master's address, so that a client outlives the masters in its cluster file.
    pub masters: Vec<String>,
    /// These are not acknowledged with `number`. Each is sent again until it is answered.
    #[serde(default)]
    pub drafts: Vec<DraftCall>,
    /// The directories whose entries are recalled.
    #[serde(default)]
    pub listings: Vec<Inode>,
    #[serde(default)]
    pub all_listings: bool,
    /// See `Scope::epoch`.
    #[serde(default)]
    pub quota_epoch: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub id: u64,
    pub pid: u32,
    pub version: Version,
    /// Whether it has ever been part of the group.
    pub joined: bool,
    #[serde(default)]
    pub room: Room,
    /// How often the masters had been rebuilt, as far as its state goes.
    #[serde(default)]
    pub generation: u64,
    /// See `Pace::sync_micros`.
    #[serde(default)]
    pub sync_micros: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    View(Box<View>),
    Page {
        entries: Vec<Entry>,
        more: bool,
        parent: Inode,
        /// Whether the asker will be told before the entries change, for the length of a lease.
        #[serde(default)]
        leased: bool,
        #[serde(default)]
        described: Vec<(Place, View)>,
    },
    Described(Vec<(Place, View)>),
    Xattrs(Vec<(Bytes, Bytes)>),
    Cuts(Vec<(ChunkId, u32)>),
    Rotation(Option<Rotation>),
    Conflict(Option<Lock>),
    Path(Bytes),
    Space(Space),
    /// `stale` are the nodes on which the caller's own leases have ended. `view` is of a node that
    /// the caller is likely to ask about next.
    Changed {
        changed: Box<Changed>,
        stale: Vec<Inode>,
        view: Option<Box<View>>,
        /// The caller has a new lease on the entries of these: of a directory that it has just made, which is
        /// empty, and of one whose lease it already had.
        #[serde(default)]
        listings: Vec<Inode>,
    },
    /// The mark is given even if no chunk can be, so that a writer knows what landed.
    Chunk {
        mark: Mark,
        open: Result<Extent, Refusal>,
    },
    Mark(Mark),
    /// With `hurry`, space is short, and the master wants the next keep-alive soon.
    Alive {
        stamp: Stamp,
        hurry: bool,
        /// See `Scope::epoch`.
        #[serde(default)]
        quota_epoch: u64,
    },
    /// How far `Wish::taken` may go. It replaces the promise before.
    Promised {
        limit: u64,
    },
    /// How much more the client may accept. It is 0 unless the file's `scope` has the key that was claimed.
    Allowed {
        bytes: u64,
        scope: Scope,
    },
    Recall(Recall),
    Orders {
        namespace: u64,
        delete: Vec<ChunkId>,
        masters: Vec<String>,
        /// How far the masters have got.
        #[serde(default)]
        position: Position,
        /// Every grant, and the digest of that list, unless the chunkd has it.
        #[serde(default)]
        grants: Option<(Vec<GrantId>, u64)>,
    },
    Status(Box<Status>),
    Identity(Identity),
    Backup(BackupReply),
    /// It is empty only if no item is left.
    Trash(Vec<Item>),
    Usage(Usage),
    Held(Held),
    Limits(Limits),
    Grants(Vec<ListedGrant>),
    /// Other mounts on the asker's host, which may have died.
    Suspects(Vec<(ClientId, MountRecord)>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Failure {
    Refused(Refusal),
    /// Ask the leader, which may be at this address. A change may yet take effect.
    NotLeader(Option<String>),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        Failure::Refused(refusal)
    }
}

impl Reply {
    /// The refusal that stands for getting this reply to a call that has no such answer.
    pub fn unexpected(&self) -> Refusal {
        Refusal::Invalid(format!("the master answered with {self:?}"))
    }
}

pub type Answer = Result<Reply, Failure>;
