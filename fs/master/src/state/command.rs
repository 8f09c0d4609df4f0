//! What the Raft log holds. These types are a stored format.

use super::rows::{Server, Shard, Shards, Slice};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::Summary,
    ids::{ChunkId, ClientId, Era, GrantId, Inode, ServerId, SessionId},
    master_api::{Change, Changed, Guard, RequestId},
    mount_record::MountRecord,
    node::Place,
    redundancy::Redundancy,
    refusal::Refusal,
    time::Time,
    trash::ItemId,
    version::Level,
};
use serde::{Deserialize, Serialize};

/// One log entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Batch {
    /// Opens a leader's era. The first also makes the namespace, with a root of this owner.
    Begin { time: Time, namespace: u64, owner: (u32, u32) },
    /// Encoded commands. They are void in any other era, since they rest on what its leader knew.
    Commands { era: Era, time: Time, commands: Vec<Bytes> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Without an id, it is the master's own. `replicas` is the cluster's default.
    Change {
        id: Option<RequestId>,
        guard: Guard,
        change: Change,
        replicas: Redundancy,
        /// Whether what it takes away goes to the trash.
        #[serde(default)]
        to_trash: bool,
    },
    AddChunk {
        inode: Inode,
        chunk: ChunkId,
        replicas: Vec<ServerId>,
        wanted: Redundancy,
    },
    /// `replicas` hold the chunk stably; unless it is `whole`, with gaps.
    Seal {
        chunk: ChunkId,
        summary: Summary,
        replicas: Vec<ServerId>,
        whole: bool,
        #[serde(default)]
        in_doubt: bool,
    },
    /// Makes replicas garbage, unless their chunk counts on them. It comes before a replica is
    /// copied, so that one which is never recorded does not stay for ever.
    Discard {
        replicas: Vec<(ServerId, ChunkId)>,
    },
    Deleted {
        server: ServerId,
        chunks: Vec<ChunkId>,
    },
    Damaged {
        server: ServerId,
        chunks: Vec<ChunkId>,
    },
    /// Counts `whole` as sound replicas, then lets go of `dropped` if enough others remain.
    Repaired {
        chunk: ChunkId,
        whole: Vec<ServerId>,
        dropped: Vec<ServerId>,
    },
    SetExtra {
        chunk: ChunkId,
        extra: u8,
    },
    /// Puts one chunk in the place of the run that ends at each of `parts`, if the file still has it. Only
    /// earlier releases log it.
    Merge {
        inode: Inode,
        parts: Vec<(u64, ChunkId)>,
        chunk: ChunkId,
        blocks: u32,
        replicas: Vec<ServerId>,
    },
    /// The file has nothing left to merge.
    Merged {
        inode: Inode,
    },
    /// Records where a chunkd is. Its role stays.
    Register {
        id: ServerId,
        server: Server,
    },
    /// Forgets a chunkd that no chunk counts on.
    Forget {
        id: ServerId,
    },
    Reap {
        inodes: Vec<Inode>,
    },
    Expire {
        session: SessionId,
    },
    /// Frees an expired session's locks on a file or, without one, ends a session that has none left.
    Release {
        session: SessionId,
        inode: Option<Inode>,
    },
    ForgetSlots {
        slots: Vec<(ClientId, u64)>,
    },
    /// Turns on the commands and stored formats of a level that every server has.
    RaiseLevel {
        level: Level,
    },
    /// Adds a replica that has all that could be found of the chunk, which is not all of it.
    Salvaged {
        chunk: ChunkId,
        server: ServerId,
    },
    /// Several in a row may name one chunk. `replicas` is the cluster's default.
    Move {
        to: NewChunk,
        moves: Vec<Move>,
        replicas: Redundancy,
    },
    /// The chunk may stay as it is, with `wanted` replicas, unless it has changed since it got `number`.
    Reviewed {
        chunk: ChunkId,
        number: u64,
        wanted: Redundancy,
    },
    /// The outcome is remembered under `id` once the snapshot is finished.
    BeginSnapshot {
        id: Option<RequestId>,
        inode: Inode,
        to: Place,
        replicas: Redundancy,
    },
    /// The next step of the unfinished snapshot or, with `why_not`, its end.
    ContinueSnapshot {
        why_not: Option<Refusal>,
    },
    /// The next step in taking apart what has been deleted.
    Dismantle,
    /// Lets go of items in the trash.
    Purge {
        items: Vec<ItemId>,
    },
    /// As `BeginSnapshot`, for a backup's hidden copy.
    BeginHiddenCopy {
        id: Option<RequestId>,
        inode: Inode,
        replicas: Redundancy,
    },
    /// The next step in giving accounts to the files from before `Level::SHARING`.
    CountNames,
    /// Puts shards, which are all stable, in the place of the chunk's replicas or earlier shards.
    Encoded {
        chunk: ChunkId,
        shards: Shards,
    },
    /// Puts replicas, which are all stable, in the place of its shards.
    Decoded {
        chunk: ChunkId,
        replicas: Vec<ServerId>,
    },
    /// Says where the shard with this id is now.
    Rebuilt {
        chunk: ChunkId,
        id: ChunkId,
        shard: Shard,
    },
    /// Makes or renews a mount's record.
    RecordMount {
        client: ClientId,
        grant: Option<GrantId>,
        record: MountRecord,
    },
    ForgetMounts {
        clients: Vec<ClientId>,
    },
}

/// A sealed chunk that `replicas` hold stably.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewChunk {
    pub chunk: ChunkId,
    pub len: u32,
    pub blocks: u32,
    pub replicas: Vec<ServerId>,
    #[serde(default)]
    pub stored: u32,
}

/// The slice that ends at `end` in a file is also at `offset` in a new chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub inode: Inode,
    pub end: u64,
    pub from: Slice,
    pub offset: u32,
}

impl Command {
    /// The level that a cluster must be at before this is logged.
    pub fn level(&self) -> Level {
        match self {
            Command::Change { change, .. } => change.rules().level,
            Command::AddChunk { .. }
            | Command::Seal { .. }
            | Command::Discard { .. }
            | Command::Deleted { .. }
            | Command::Damaged { .. }
            | Command::Repaired { .. }
            | Command::SetExtra { .. }
            | Command::Merge { .. }
            | Command::Merged { .. }
            | Command::Register { .. }
            | Command::Forget { .. }
            | Command::Reap { .. }
            | Command::Expire { .. }
            | Command::Release { .. }
            | Command::ForgetSlots { .. }
            | Command::RaiseLevel { .. }
            | Command::Salvaged { .. } => Level::FIRST,
            Command::Move { .. }
            | Command::Reviewed { .. }
            | Command::BeginSnapshot { .. }
            | Command::ContinueSnapshot { .. }
            | Command::Dismantle => Level::SLICES,
            Command::Purge { .. } | Command::BeginHiddenCopy { .. } => Level::RECOVERY,
            Command::CountNames => Level::SHARING,
            Command::Encoded { .. } | Command::Decoded { .. } | Command::Rebuilt { .. } => Level::CODING,
            Command::RecordMount { .. } | Command::ForgetMounts { .. } => Level::MOUNTS,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    pub changed: Changed,
    /// The nodes of which a leased view is now out of date.
    pub affected: Vec<Inode>,
}

impl From<Changed> for Applied {
    fn from(changed: Changed) -> Applied {
        Applied { changed, affected: Vec::new() }
    }
}

pub type Outcome = Result<Applied, Refusal>;
