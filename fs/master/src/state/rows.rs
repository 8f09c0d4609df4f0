//! The tables that make up the state. Their tags and types are a stored format.

use super::clock::SteadyClock;
use crate::storage::{
    kv::Table,
    log::{Members, Point},
};
use bytes::Bytes;
use cairn_wire::{
    ids::{ChunkId, ClientId, Era, Inode, ServerId, SessionId},
    master_api::{Changed, Mark, Role},
    node::{Attr, Kind, Lock, Place},
    refusal::Refusal,
    status::Schedule,
    time::Time,
    version::Level,
};
use serde::{Deserialize, Serialize};

/// One row, written with each checkpoint.
/// What an empty file with a short name takes in the database, whose pages are about half full.
pub const NODE_BYTES: u64 = 512;

pub const META: Table<u64, Meta> = Table::new(0);
pub const NODES: Table<Inode, Node> = Table::new(1);
pub const NAMES: Table<(Inode, Bytes), (Inode, Kind)> = Table::new(2);
/// A small file's blocks, or a link's target.
pub const INLINE: Table<u64, Bytes> = Table::new(3);
/// How many nodes beyond the first share a row of `INLINE`.
pub const INLINE_SHARERS: Table<u64, u64> = Table::new(4);
/// By where they end, so that a scan from an offset begins with the extent that holds it.
pub const EXTENTS: Table<(Inode, u64), ChunkId> = Table::new(5);
pub const MARKS: Table<(Inode, ClientId), Mark> = Table::new(6);
pub const XATTRS: Table<Inode, Vec<(Bytes, Bytes)>> = Table::new(7);
/// Nodes without a name, which go once nobody has them open.
pub const ORPHANS: Table<Inode, ()> = Table::new(8);
pub const CHUNKS: Table<ChunkId, Chunk> = Table::new(9);
/// Index of `CHUNKS`: the replicas on each chunkd.
pub const HOLDS: Table<(ServerId, ChunkId), ()> = Table::new(10);
/// Index of `CHUNKS`: those that are open.
pub const OPEN: Table<ChunkId, ()> = Table::new(11);
/// Index of `CHUNKS`: sealed ones with a damaged replica, too few or too many.
pub const NEEDY: Table<ChunkId, ()> = Table::new(12);
/// Index of `CHUNKS`: those with extra replicas.
pub const HOT: Table<ChunkId, ()> = Table::new(13);
/// Replicas to delete. Nothing else lets a chunkd delete one.
pub const GARBAGE: Table<(ServerId, ChunkId), ()> = Table::new(14);
/// Files whose chunks may be worth merging.
pub const FRAGMENTED: Table<Inode, ()> = Table::new(15);
pub const SERVERS: Table<ServerId, Server> = Table::new(16);
/// Whether each session still lives. One that has expired stays until its locks are gone.
pub const SESSIONS: Table<SessionId, bool> = Table::new(17);
pub const LOCKS: Table<Inode, Vec<Lock>> = Table::new(18);
/// Index of `LOCKS`: the files on which each session has any.
pub const LOCKED: Table<(SessionId, Inode), ()> = Table::new(19);
pub const SLOTS: Table<(ClientId, u64), Slot> = Table::new(20);
/// By the directory that they fill.
pub const SCHEDULES: Table<Inode, Schedule> = Table::new(21);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Meta {
    pub applied: Option<Point>,
    pub members: (Option<Point>, Members),
    /// Drawn at random when the root was made.
    pub namespace: u64,
    pub era: Era,
    pub last_inode: u64,
    pub last_inline: u64,
    pub nodes: u64,
    pub chunks: u64,
    #[serde(default)]
    pub level: Level,
    #[serde(default)]
    pub clock: SteadyClock,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub attr: Attr,
    /// See `Attr::add_tail`.
    pub stamped: Option<u64>,
    /// A directory's place. For anything else, the last name that it was given, if it still has it.
    pub place: Option<Place>,
    /// The names in a directory.
    pub entries: u64,
    pub inline: Option<Inline>,
    /// The chunk that follows `attr.size`.
    pub open: Option<ChunkId>,
    /// Tiny chunks sealed since the last look for some to merge.
    pub tiny_chunks: u32,
    /// The last few chunks that were sealed with no replica unbroken, and their lengths. Only those
    /// can lack bytes that were once read.
    #[serde(default)]
    pub cuts: Vec<(ChunkId, u32)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Inline {
    pub id: u64,
    /// How much of the file it holds.
    pub len: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The file that it was written to, or moved to.
    pub inode: Inode,
    /// 0 while it is open.
    pub len: u32,
    pub blocks: u32,
    /// The files that have it: more than one after a snapshot.
    pub sharers: u32,
    pub wanted: u8,
    /// More replicas, while it is read heavily.
    pub extra: u8,
    /// While it is open, in the order of the chain.
    pub replicas: Vec<ServerId>,
    /// Those of `replicas` that are not known to be whole.
    pub damaged: Vec<ServerId>,
}

impl Chunk {
    pub fn is_open(&self) -> bool {
        self.len == 0
    }

    pub fn sound(&self) -> impl Iterator<Item = ServerId> {
        self.replicas.iter().copied().filter(|server| !self.damaged.contains(server))
    }

    /// How many replicas it should have now.
    pub fn target(&self) -> usize {
        usize::from(self.wanted) + usize::from(self.extra)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub address: String,
    pub host: String,
    pub rack: String,
    pub dir: String,
    pub role: Role,
}

/// The last change that a client made in one of its slots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub seq: u64,
    /// By `Meta::clock`.
    pub time: Time,
    pub outcome: Result<Changed, Refusal>,
}
