//! The tables that make up the state. Their tags and types are a stored format.

use super::{clock::SteadyClock, history::History, totals::Totals};
use crate::storage::{
    kv::Table,
    log::{Members, Point},
};
use bytes::Bytes;
use cairn_wire::{
    backup::BackupRecord,
    draft::DraftLease,
    grant::Grant,
    ids::{ChunkId, ClientId, Era, GrantId, Inode, ServerId, SessionId},
    master_api::{Changed, Mark, RequestId, Role},
    mount_record::MountRecord,
    node::{Attr, Kind, Lock, Place},
    quota::Quota,
    redundancy::{Code, Redundancy},
    refusal::Refusal,
    status::{Coding, Schedule},
    time::Time,
    trash::{ItemId, Loss},
    version::Level,
};
use serde::{Deserialize, Serialize};

/// What an empty file with a short name takes in the database, whose pages are about half full.
pub const NODE_BYTES: u64 = 512;

/// One row, written with each checkpoint.
pub const META: Table<u64, Meta> = Table::new(0);
pub const NODES: Table<Inode, Node> = Table::with_past(1);
pub const NAMES: Table<(Inode, Bytes), (Inode, Kind)> = Table::with_past(2);
/// A small file's blocks, or a link's target.
pub const INLINE: Table<u64, Bytes> = Table::new(3);
/// How many nodes beyond the first share a row of `INLINE`.
pub const INLINE_SHARERS: Table<u64, u64> = Table::new(4);
/// By where they end in their file, so that a scan from an offset begins with the slice that holds it.
pub const SLICES: Table<(Inode, u64), SliceRow> = Table::with_past(5);
pub const MARKS: Table<(Inode, ClientId), Mark> = Table::new(6);
pub const XATTRS: Table<Inode, Vec<(Bytes, Bytes)>> = Table::with_past(7);
/// Nodes without a name, which go once nobody has them open.
pub const ORPHANS: Table<Inode, ()> = Table::new(8);
pub const CHUNKS: Table<ChunkId, Chunk> = Table::new(9);
/// Index of `CHUNKS`: the replicas and shards on each chunkd. A shard has its own id here, and its chunk's as the value.
pub const HOLDS: Table<(ServerId, ChunkId), Option<ChunkId>> = Table::new(10);
/// Index of `CHUNKS`: those that are open.
pub const OPEN: Table<ChunkId, ()> = Table::new(11);
/// Index of `CHUNKS`: sealed ones with a damaged replica or shard, too few or too many.
pub const NEEDY: Table<ChunkId, ()> = Table::new(12);
/// Index of `CHUNKS`: those with extra replicas.
pub const HOT: Table<ChunkId, ()> = Table::new(13);
/// Replicas and shards to delete. Nothing else lets a chunkd delete one. From `Level::RECOVERY` on, each has the step at which it
/// became garbage.
pub const GARBAGE: Table<(ServerId, ChunkId), Option<u64>> = Table::new(14);
/// Files whose slices may be worth merging.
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
/// Index of `SLICES`, but for its `Whole` rows: each slice's length, by its chunk and offset, and its key there.
pub const USERS: Table<(ChunkId, UserKey), u32> = Table::new(22);
/// Chunks that may have dead bytes, or more replicas than their files want, with `Meta::last_review` as it
/// was at their last change.
pub const TO_REVIEW: Table<ChunkId, u64> = Table::new(23);
/// Directories of deleted snapshots that still have names, and deleted files that still have slices.
pub const TO_DISMANTLE: Table<Inode, ()> = Table::new(24);
/// The twins in the unfinished snapshot that still lack names or slices, with the original and the first key
/// that is left.
pub const TO_COPY: Table<Inode, (Inode, Bytes)> = Table::new(25);
/// The twins in the unfinished snapshot of files that have several names.
pub const TWINS: Table<Inode, Inode> = Table::new(26);
/// What the unfinished snapshot may yet need, and so counts as a sharer of.
pub const HELD_CHUNKS: Table<ChunkId, ()> = Table::new(27);
pub const HELD_INLINE: Table<u64, ()> = Table::new(28);
pub const TRASH: Table<ItemId, Trashed> = Table::new(29);
/// Index of `TRASH`: each item's length of keeping, by its path and number. See `trash::key_of`.
pub const TRASH_PATHS: Table<Bytes, u64> = Table::new(30);
/// The tops of the hidden trees, each with the client that holds it.
pub const HIDDEN: Table<Inode, ClientId> = Table::new(50);
/// The snapshots that hidden copies have borrowed, each with the directory that names it there.
pub const BORROWED: Table<(Inode, Inode), ()> = Table::new(51);
/// The instant that each snapshot is of, by its top.
pub const SNAPSHOT_TIMES: Table<Inode, Time> = Table::new(52);
/// One row: the last good backup of each directory.
pub const BACKUPS: Table<u64, Vec<BackupRecord>> = Table::new(53);
/// For each era in which a backup began, when the first did.
pub const DATED_ERAS: Table<u64, Time> = Table::new(54);
/// Read and written only through `State::account` and its kin.
pub const ACCOUNTS: Table<Inode, Account> = Table::new(60);
pub const QUOTAS: Table<Inode, QuotaRow> = Table::new(61);
/// By their marks.
pub const GRANTS: Table<u64, Grant> = Table::new(62);
/// By the log and its edition: the file that the content was moved to, and how long it was.
pub const ROTATIONS: Table<(Inode, u64), (Inode, u64)> = Table::new(70);
/// Index of `CHUNKS`: those that await conversion, each with the step since which it has.
pub const TO_CONVERT: Table<ChunkId, u64> = Table::new(80);
/// The mounts that may hold writes.
pub const MOUNTS: Table<ClientId, MountRow> = Table::new(90);

pub type UserKey = (u64, (Inode, u64));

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
    #[serde(default)]
    pub last_review: u64,
    #[serde(default)]
    pub snapshot: Option<Unfinished>,
    /// The items in the trash, and the number of the last that went in.
    #[serde(default)]
    pub trashed: u64,
    #[serde(default)]
    pub last_trashed: u64,
    #[serde(default)]
    pub history: History,
    #[serde(default)]
    pub sharing: Sharing,
    #[serde(default)]
    pub coding: Coding,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sharing {
    pub counting: Counting,
    pub grants: u64,
    /// The exclusive or of their ids.
    pub grants_digest: u64,
    pub quotas: u64,
    pub has_had_fences: bool,
}

impl Sharing {
    pub fn has_fences(&self) -> bool {
        self.grants > 0 || self.quotas > 0
    }
}

/// Which names the accounts have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Counting {
    #[default]
    NotBegun,
    Before(Place),
    Done,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    /// The directories that name the node, each with its number of names for it.
    pub parents: Vec<(Inode, u32)>,
    /// Of the node and all that is below it.
    pub totals: Totals,
    /// What one copy of a file's slices takes.
    pub slice_bytes: u64,
    /// The row of `INLINE` that a file has, and its length.
    pub inline: Option<(u64, u64)>,
    /// A directory's owner, group and mode.
    pub gate: Option<(u32, u32, u16)>,
    /// Whether a directory has ever had a grant or a quota.
    pub is_fence: bool,
    /// While it has no name: the fences that it was last below, and the closed directories on the way.
    pub last_line: Vec<Above>,
    /// The grant under which a pack was made, or a directory's schedule was set.
    pub maker: Option<GrantId>,
}

/// A directory on the way up from a node.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Above {
    pub gate: Gate,
    pub is_fence: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QuotaRow {
    pub quota: Quota,
    pub totals_when_set: Totals,
}

/// The snapshot that is being made. There is one at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Unfinished {
    Copying(Copying),
    /// It has been given its name, or given up. What was kept for it is being let go.
    Clearing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copying {
    pub id: Option<RequestId>,
    pub root: Inode,
    pub to: Place,
    /// The newest node when it began.
    pub last_inode: Inode,
    /// Whether it is a copy of another snapshot.
    pub is_of_snapshot: bool,
    /// The cluster's default.
    pub replicas: Redundancy,
    /// Whether it is a backup's, which gets no name.
    #[serde(default)]
    pub is_hidden: bool,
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
    #[serde(default)]
    pub authors: Authors,
    #[serde(default)]
    pub draft: Option<DraftLease>,
    /// See `Change::CreatePack`.
    #[serde(default)]
    pub is_pack: bool,
    /// The items in the trash that hold it, and the last of them if that is still there.
    #[serde(default)]
    pub trash_items: u32,
    #[serde(default)]
    pub last_trashed: Option<ItemId>,
    /// See `Item::made`.
    #[serde(default)]
    pub made: Option<Time>,
}

impl Node {
    /// What it weighs, if a copy of its bytes takes `stored`.
    pub fn totals(&self, stored: u64) -> Totals {
        Totals::of(&self.attr, self.stored_len(), self.open.is_some(), stored)
    }

    /// Whether only open handles can still reach it.
    pub fn is_abandoned(&self) -> bool {
        self.attr.links == 0 && self.trash_items == 0
    }

    /// The copies or the code that its chunks must have.
    pub fn wanted(&self, default: Redundancy) -> Redundancy {
        self.attr.replicas.or(default)
    }

    pub fn inline_len(&self) -> u64 {
        self.inline.map_or(0, |inline| inline.len.into())
    }
}

/// An item in the trash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trashed {
    /// From the root, with no slash in front.
    pub path: Bytes,
    pub inode: Inode,
    /// The file that had the content. It differs from `inode` if that was emptied or replaced.
    pub original: Inode,
    pub loss: Loss,
    pub time: Time,
    /// By `Meta::clock`.
    pub steady_time: Time,
    /// See `Item::deleter`.
    pub deleter: u64,
    /// Its directory, and then those further up that not everyone could pass. Of two that are alike, the lower.
    pub gates: Vec<Gate>,
    /// Its directory's, just before.
    pub parent_mtime: Time,
    /// The directories above it that had grants or quotas.
    #[serde(default)]
    pub fences: Vec<Inode>,
}

/// Whom a directory let in.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gate {
    pub inode: Inode,
    pub uid: u32,
    pub gid: u32,
    pub mode: u16,
}

/// Who has stored bytes in a file since it was last empty. Only a sole author may go on to revise it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authors {
    #[default]
    Nobody,
    Only(ClientId),
    Several,
}

/// A part of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub chunk: ChunkId,
    pub offset: u32,
    pub len: u32,
}

impl Slice {
    pub fn end(&self) -> u32 {
        self.offset + self.len
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SliceRow {
    /// The only kind below `Level::SLICES`.
    Whole(ChunkId),
    Part(Slice),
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
    /// Its slices, and one more while it is open or a snapshot holds it.
    pub sharers: u32,
    pub wanted: Redundancy,
    /// More replicas, while it is read heavily.
    pub extra: u8,
    /// While it is open, in the order of the chain. It has none if it has `shards`.
    pub replicas: Vec<ServerId>,
    /// Those of `replicas` that are not known to be whole.
    pub damaged: Vec<ServerId>,
    /// Those of `sharers` that are in `USERS`.
    #[serde(default)]
    pub users: u32,
    /// How far slices reached into it while it was open. It is never sealed shorter.
    #[serde(default)]
    pub published: u32,
    /// What one replica's blocks take. 0 if it is open, or was sealed below `Level::RECOVERY`.
    #[serde(default)]
    pub stored: u32,
    #[serde(default)]
    pub shards: Option<Shards>,
}

/// See `cairn_wire::stripe::Stripe`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shards {
    pub code: Code,
    pub first: ChunkId,
    pub ends: Vec<u32>,
    /// Each is on a chunkd of its own.
    pub all: Vec<Shard>,
    /// What their files take together.
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub server: ServerId,
    /// Whether it is not known to be whole.
    pub is_damaged: bool,
}

impl Chunk {
    pub fn is_open(&self) -> bool {
        self.len == 0
    }

    fn each_shard(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().flat_map(|shards| &shards.all)
    }

    /// The chunkds that have a replica or a shard of it.
    pub fn holders(&self) -> impl Iterator<Item = ServerId> {
        self.replicas.iter().copied().chain(self.each_shard().map(|shard| shard.server))
    }

    /// Those of them that are not known to have it damaged.
    pub fn sound(&self) -> impl Iterator<Item = ServerId> {
        let replicas = self.replicas.iter().copied().filter(|server| !self.damaged.contains(server));
        replicas.chain(self.each_shard().filter(|shard| !shard.is_damaged).map(|shard| shard.server))
    }

    /// How many of them it takes to read all of it.
    pub fn needed(&self) -> usize {
        self.code().map_or(1, Code::data)
    }

    /// One more than the losses that it must be able to bear.
    pub fn copies_wanted(&self) -> usize {
        self.wanted.copies().into()
    }

    /// How many replicas it should have now, unless it has shards.
    pub fn target(&self) -> usize {
        self.copies_wanted() + usize::from(self.extra)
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MountRow {
    pub record: MountRecord,
    pub grant: Option<GrantId>,
    /// By `Meta::clock`.
    pub renewed: Time,
}

/// The last change that a client made in one of its slots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub seq: u64,
    /// By `Meta::clock`.
    pub time: Time,
    pub outcome: Result<Changed, Refusal>,
}
