//! The calls that a chunkd takes.

use crate::{
    ids::{ChunkId, ClientId, ServerId},
    kept::{self, Shelf},
    location::Peer,
    pass::Pass,
    redundancy::Code,
    rpc::{Pool, RpcError},
    stripe::Stripe,
    time::Time,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// Who is meant. Another chunkd that has since taken the address refuses the call.
    pub server: ServerId,
    pub chunk: ChunkId,
    pub op: Op,
    /// A granted client's. Only a read needs more than one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<Pass>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    /// Makes an empty, open replica. With `overdraw`, it may go into the chunkd's reserve, since its
    /// writers have accepted writes and no chunkd has room for them.
    Create { overdraw: bool },
    /// To the primary: orders the payload's blocks, all of one writer, and answers `Tail` once
    /// every replica has them. Without blocks, it asks for the committed length.
    Append {
        /// The rest of the chain.
        chain: Vec<Peer>,
        /// The number of the writer's block that these must follow, if it sent any to this chunk.
        after: Option<u64>,
        /// Where in the chunk they must land, if it matters.
        at: Option<u32>,
        sync: bool,
    },
    /// As `Append` with `sync`, for blocks whose order does not matter and which may land twice.
    Pack { chain: Vec<Peer> },
    /// Down the chain: placed blocks, which start at `at`.
    Forward {
        chain: Vec<Peer>,
        at: u32,
        sync: bool,
        hop: u8,
        /// Whether the sender is on the same machine, and so has the blocks in the same memory.
        #[serde(default)]
        from_neighbour: bool,
    },
    /// Answers with the blocks that overlap the range. They may stop short, and are not checked.
    Read { range: Range<u32> },
    /// Answers `Located`, for a client on the same machine.
    Locate,
    /// Stops appends for good. With `verify`, the answer rests on the disk and not on memory.
    Freeze { verify: bool },
    /// Makes the replica hold the first `len` bytes, stably, taking what it lacks from `sources`.
    Fill {
        len: u32,
        sources: Vec<Peer>,
        verify: bool,
        /// Whether the chunk's seal is committed, so that nothing past `len` can ever be a part of it.
        #[serde(default)]
        sealed: bool,
        /// The source, if the chunk is kept as shards.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stripe: Option<Box<Stripe>>,
    },
    /// Cuts the first `len` bytes into shards, and answers `Encoded` once each is stable on its holder.
    Encode(Box<Encoding>),
    /// As `Read`, for bytes whose data shard is of no use. They are rebuilt from the other shards.
    Recover { range: Range<u32>, stripe: Box<Stripe> },
    /// About one of the chunk's shards.
    Shard { id: ChunkId, call: ShardCall },
    /// Makes a sealed replica of the data of other chunks, in full-sized blocks.
    Repack { parts: Vec<Part> },
    /// Rereads the replica, and answers `Holding`.
    Verify,
    /// Answers with those of `chunks` that are not here.
    FindMissing { chunks: Vec<ChunkId> },
    /// About the masters' state, and no chunk.
    Kept(kept::Call),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoding {
    pub len: u32,
    /// Where the chunk is now: in replicas, or in a stripe of another code.
    pub sources: Vec<Peer>,
    pub stripe: Option<Stripe>,
    pub code: Code,
    /// See `Stripe::first`.
    pub first: ChunkId,
    pub holders: Vec<Peer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShardCall {
    /// As `Op::Read`, for a data shard.
    Read { range: Range<u32> },
    /// As `Op::Locate`, for a data shard.
    Locate,
    /// Answers with the stripe's manifest.
    Manifest,
    /// Answers with a range of the shard's body, which is not checked.
    Body { range: Range<u32> },
    /// Makes the shard, stably, from the chunkd that is encoding it.
    Take { from: Peer },
    /// Makes the shard, stably, from its present file or the other shards, and answers `Rebuilt`. With
    /// `accepts_gaps`, a chunkd that has no such file keeps what can be had of it.
    Rebuild { stripe: Box<Stripe>, accepts_gaps: bool },
    /// Rereads the shard, and answers `Verified`.
    Verify,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub chunk: ChunkId,
    pub len: u32,
    pub sources: Vec<Peer>,
    /// Where in the chunk it starts.
    #[serde(default)]
    pub offset: u32,
    /// Whether it must not share a block with the part before, which is another file's.
    #[serde(default)]
    pub starts_block: bool,
    /// The source, if the chunk is kept as shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stripe: Option<Stripe>,
}

/// The end of an open chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    pub len: u32,
    /// When its last block was written.
    pub time: Time,
}

/// What a replica holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// The sound ranges, in order.
    pub ranges: Vec<Range<u32>>,
    /// This much is known to have been synced, whether or not it can still be read.
    pub synced: u32,
    /// Set if damage has taken that knowledge: how much was probably synced.
    #[serde(default)]
    pub presumed_synced: Option<u32>,
    /// Whether the replica is sure to have all that it ever acknowledged.
    pub trusted: bool,
    /// Whether it has been open in one process from its start. A trusted one that has not may have been
    /// made so by a seal that was never logged.
    #[serde(default)]
    pub unbroken: bool,
    /// Whether the disk gave a read error, so that the replica may hold more than this says.
    #[serde(default)]
    pub unread: bool,
}

/// A writer's last block in a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LastBlock {
    pub seq: u64,
    pub end: u32,
}

/// What a seal records about a chunk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub tail: Tail,
    pub blocks: u32,
    pub writers: BTreeMap<ClientId, LastBlock>,
    /// What its blocks take on a disk.
    #[serde(default)]
    pub stored: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Tail(Tail),
    /// The payload has what the replica holds of the range, up to `end`.
    Blocks {
        end: u32,
    },
    /// The replica's file. The payload is its index, which is empty if it has over `LOCATED_BLOCKS`.
    Located {
        path: String,
    },
    Holding(Holding),
    /// `whole` is false if some range was sound nowhere.
    Filled {
        summary: Summary,
        whole: bool,
    },
    /// See `Stripe::ends`. `bytes` is what the shards' files take together.
    Encoded {
        ends: Vec<u32>,
        bytes: u32,
    },
    Rebuilt {
        whole: bool,
    },
    /// The pages of a shard that fail their check. The payload is the manifest.
    Verified {
        damaged: BTreeSet<u32>,
    },
    Missing(Vec<ChunkId>),
    Shelf(Shelf),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    /// Nothing was written, and the chunk is still open.
    #[error("the chunk's length is {len}, not the offset asked for")]
    WrongOffset { len: u32 },
    #[error("the chunk takes no more appends")]
    Closed,
    #[error("the replica is missing")]
    Missing,
    #[error("the replica is damaged")]
    Damaged,
    #[error("the disk is full")]
    NoSpace,
    /// The call, the replica or a block is of a later release. Nothing was done, and nothing is damaged.
    #[error("{0}")]
    NeedsNewer(String),
    /// The call may have had an effect.
    #[error("{0}")]
    Failed(String),
}

impl From<RpcError> for Fault {
    fn from(error: RpcError) -> Fault {
        Fault::Failed(error.to_string())
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Fault {
        match error.kind() {
            std::io::ErrorKind::NotFound => Fault::Missing,
            _ if crate::disk::is_full(&error) => Fault::NoSpace,
            _ if crate::codec::is_unknown_version(&error) => Fault::NeedsNewer(error.to_string()),
            _ => Fault::Failed(error.to_string()),
        }
    }
}

impl From<crate::block::Damaged> for Fault {
    fn from(_: crate::block::Damaged) -> Fault {
        Fault::Damaged
    }
}

impl From<crate::block::Unreadable> for Fault {
    fn from(why: crate::block::Unreadable) -> Fault {
        match why {
            crate::block::Unreadable::Damaged => Fault::Damaged,
            crate::block::Unreadable::UnknownCodec(_) => Fault::NeedsNewer(why.to_string()),
        }
    }
}

impl Reply {
    /// The fault of getting this reply to a call that has no such answer.
    pub fn unexpected(&self) -> Fault {
        Fault::Failed(format!("a chunkd answered with {self:?}"))
    }
}

/// Queues a call to a chunkd at once, and returns its answer later.
pub fn call(
    pool: &Pool,
    peer: &Peer,
    chunk: ChunkId,
    op: Op,
    payload: Bytes,
) -> impl Future<Output = Result<(Reply, Bytes), Fault>> + use<> {
    call_with_passes(pool, peer, (chunk, &[]), op, payload)
}

/// The same, for a caller that may have a grant.
pub fn call_with_passes(
    pool: &Pool,
    peer: &Peer,
    (chunk, passes): (ChunkId, &[Pass]),
    op: Op,
    payload: Bytes,
) -> impl Future<Output = Result<(Reply, Bytes), Fault>> + use<> {
    // Each hop has a lane of its own: otherwise two chains that run opposite ways could fill each
    // other's connections with calls that wait for the next hop.
    let lane = match op {
        Op::Read { .. } | Op::Locate => 0,
        Op::Shard { call: ShardCall::Read { .. } | ShardCall::Locate, .. } => 0,
        Op::Shard { call: ShardCall::Manifest | ShardCall::Body { .. }, .. } => 0,
        // It waits for reads on other chunkds.
        Op::Recover { .. } => u8::MAX,
        Op::Append { .. } | Op::Pack { .. } => 2,
        Op::Forward { hop, .. } => hop.saturating_add(2),
        _ => 1,
    };
    let request = Request { server: peer.server, chunk, op, passes: passes.to_vec() };
    let answer = pool.call::<Result<Reply, Fault>, _>(&peer.address, lane, &request, payload);
    async move {
        let (reply, payload) = answer.await?;
        Ok((reply?, payload))
    }
}
