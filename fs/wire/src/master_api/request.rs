//! What a master can be asked.

use super::{Change, Heartbeat};
use crate::{
    backup::BackupQuestion,
    ids::{ChunkId, ClientId, Era, Inode, ServerId, SessionId},
    mount_record::Birth,
    node::{Lock, Place},
    pass::Pass,
    quota::Claim,
    redundancy::Redundancy,
    status::MountStatus,
    trash::{Asker, Listing},
    version::Level,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Lets a change that is sent again take effect once. A client runs one change at a time in each
/// of its slots, and the master remembers the outcome of each slot's last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId {
    pub client: ClientId,
    pub slot: u32,
    pub seq: u64,
    /// The program for which a mount asks, by which the trash tells one deletion from another.
    #[serde(default)]
    pub program: u32,
}

/// If set, the request is refused unless that session still lives. A client sets it for files that
/// it has locked, which is what keeps a mount that lost its locks from writing.
pub type Guard = Option<SessionId>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered from the state as it is now.
    Ask(Question),
    /// Answered once it is in Raft.
    Change {
        id: RequestId,
        guard: Guard,
        change: Change,
        /// The caller's last write to each file that the change takes for finished, if that may not be stable.
        #[serde(default)]
        unsynced: Vec<Unsynced>,
    },
    /// Seals `after` if it is still open, then answers with the file's open chunk, made if need be.
    NextChunk {
        inode: Inode,
        after: Option<ChunkId>,
        writer: ClientId,
        host: String,
        guard: Guard,
    },
    /// Seals `chunk` if it is still open, and answers with the writer's mark in the file.
    Seal {
        inode: Inode,
        chunk: ChunkId,
        writer: ClientId,
    },
    /// Waits until the client must give up leases, or a while has passed. `done` acknowledges the
    /// last `Recall`.
    AwaitRecall {
        client: ClientId,
        done: (Era, u64),
    },
    /// The holder has done what a `DraftCall` of this era demanded, or cannot because the draft can be mapped.
    DraftAnswer {
        number: (Era, u64),
        is_mapped: bool,
    },
    /// Waits a moment for a draft's holder to publish, if its last handle has just been released. The kernel
    /// says so only after `munmap` has returned.
    AwaitDraft {
        inode: Inode,
    },
    /// Keeps the session, and any open file that has lost its last name. `open` was listed after
    /// the client was given the stamp `as_of`.
    KeepAlive {
        client: ClientId,
        session: Guard,
        open: Vec<Inode>,
        as_of: Stamp,
    },
    /// Asks for space for writes that the client has yet to accept.
    Promise(Wish),
    /// The same for room in a quota.
    Allow(Claim),
    /// A granted client has landed all the writes that it accepted before it heard of this `Scope::epoch`.
    Landed {
        client: ClientId,
        epoch: u64,
    },
    /// A descriptor with a `flock` was closed, so the lock may be about to go. The kernel says
    /// whether it was the last one only after `close` has returned.
    Closing {
        inode: Inode,
    },
    /// A reader found a replica damaged or missing.
    Suspect {
        chunk: ChunkId,
        server: ServerId,
        #[serde(default)]
        passes: Vec<Pass>,
        /// Set if it was a shard of the chunk.
        #[serde(default)]
        shard: Option<ChunkId>,
    },
    Heartbeat(Box<Heartbeat>),
    /// Whether an empty directory may become a new chunkd. It changes nothing, so it can be asked before the
    /// chunkd has an id.
    Admit {
        address: String,
        host: String,
        dir: String,
    },
    Status,
    /// Keeps a mount in the status, and keeps its record. One that gives its `birth` may get `Reply::Suspects`.
    Mounted {
        client: ClientId,
        mount: MountStatus,
        #[serde(default)]
        birth: Option<Birth>,
    },
    /// Makes a master a member, in place of any other at its address.
    AddMaster {
        id: u64,
        address: String,
    },
    /// Succeeds too if no member has that address.
    RemoveMaster {
        address: String,
    },
    /// Any master answers this one, leader or not.
    Identify,
    /// From another master, with a Raft message as the payload.
    Raft {
        to: u64,
    },
    /// A mount has found that the processes of these are gone.
    MountsDied {
        clients: Vec<ClientId>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Lookup {
        place: Place,
        lease: Option<ClientId>,
        /// The asker's.
        #[serde(default)]
        level: Level,
    },
    /// The node, with the extents from `offset` on.
    View {
        inode: Inode,
        offset: u64,
        lease: Option<ClientId>,
        guard: Guard,
        #[serde(default)]
        level: Level,
    },
    /// A page of a directory, in the order of the names' bytes.
    List {
        inode: Inode,
        after: Bytes,
        /// Asks for a lease on the entries, which is granted only if they fit in one page.
        #[serde(default)]
        lease: Option<ClientId>,
        /// With `lease`, the first of the entries are described as well.
        #[serde(default)]
        detail: Option<Detail>,
    },
    /// Looks up the first `limits::DESCRIBED` of these. Those that are missing or cannot be leased are left out.
    Describe {
        places: Vec<Place>,
        lease: ClientId,
        detail: Detail,
    },
    Xattrs {
        inode: Inode,
    },
    /// The file's chunks that may have been sealed shorter than they once were, each with its length.
    Cuts {
        inode: Inode,
    },
    /// The file's first rotation that is remembered, of this edition or a later one.
    Rotation {
        inode: Inode,
        edition: u64,
    },
    /// A lock that stands in this one's way. With `wait`, gives it a moment to go.
    Conflict {
        inode: Inode,
        lock: Lock,
        wait: bool,
    },
    /// One of the node's paths, for messages.
    Path {
        inode: Inode,
    },
    Space,
    Backup(BackupQuestion),
    Trash {
        asker: Asker,
        listing: Listing,
    },
    Usage {
        inode: Inode,
    },
    /// It takes as long as there are snapshots and trash below the node.
    Held {
        inode: Inode,
    },
    Limits {
        inode: Inode,
    },
    Grants,
}

/// How much a view is to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Its `covers` is empty.
    Attributes,
    /// The extents from the start on, and what the master keeps of the content.
    Content,
}

/// A writer's last block in a file, which has landed but which power loss could still take back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsynced {
    pub inode: Inode,
    pub chunk: ChunkId,
    pub seq: u64,
}

/// A moment in one leader's time.
pub type Stamp = (Era, u64);

/// A client's account of its writes to files with some number of replicas. The counts are of the bytes
/// of one copy, since the client began.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Wish {
    pub client: ClientId,
    pub replicas: Redundancy,
    /// What it has accepted.
    pub taken: u64,
    /// What has landed of that.
    pub settled: u64,
    /// How much more a write is waiting for. The master makes room for this if it can.
    pub need: u64,
    /// How much more it would like to be promised.
    pub want: u64,
}
