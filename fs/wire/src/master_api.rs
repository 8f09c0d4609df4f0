//! The calls that a master takes.

use crate::{
    backup::{BackupChange, BackupQuestion, BackupReply},
    draft::{DraftCall, Piece, Right},
    grant::{Grant, ListedGrant},
    ids::{ChunkId, ClientId, Era, GrantId, Inode, ServerId, SessionId},
    kept::Position,
    node::{Attr, AttrChange, Entry, Extent, Lock, NewNode, Place, RenameMode, View},
    pass::Pass,
    quota::{Claim, Held, Limits, Quota, Scope, Usage},
    redundancy::Redundancy,
    refusal::Refusal,
    rotation::Rotation,
    status::{MountStatus, Room, Schedule, Space, Status},
    trash::{Action, Asker, Item, Listing, Skipped},
    version::{Level, Version},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub use crate::heartbeat::{Heartbeat, Load};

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
    /// Keeps a mount in the status, and keeps files from leaving its grant while it may hold writes.
    Mounted {
        client: ClientId,
        mount: MountStatus,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Create {
        place: Place,
        node: NewNode,
    },
    /// Makes a file without a name, with as many replicas as `like`. It lasts while it is open.
    CreateUnnamed {
        like: Inode,
        node: NewNode,
    },
    Link {
        inode: Inode,
        place: Place,
    },
    /// As `Link`, for a file from `CreateUnnamed`.
    GiveName {
        inode: Inode,
        place: Place,
    },
    Unlink {
        place: Place,
    },
    RemoveDirectory {
        place: Place,
    },
    Rename {
        from: Place,
        to: Place,
        mode: RenameMode,
    },
    /// `size` is the file's size as the caller knows it, open chunk included.
    SetAttr {
        inode: Inode,
        change: AttrChange,
        size: u64,
    },
    /// Fills an empty file with blocks that the master keeps.
    WriteInline {
        inode: Inode,
        blocks: Bytes,
        change: AttrChange,
    },
    /// Empties a file, or grows it by a hole. Any other size but the present one is refused.
    Truncate {
        inode: Inode,
        size: u64,
    },
    /// Gives a file the content of `with`, which is left empty. With `must_cover`, only if that is
    /// no shorter.
    Replace {
        inode: Inode,
        with: Inode,
        must_cover: bool,
    },
    /// `None` removes it. `exists` says what must be true beforehand, if anything.
    SetXattr {
        inode: Inode,
        name: Bytes,
        value: Option<Bytes>,
        exists: Option<bool>,
    },
    SetReplicas {
        inode: Inode,
        replicas: Redundancy,
    },
    MakeImmutable {
        inode: Inode,
    },
    /// Moves a file's content to a new file.
    Rotate {
        inode: Inode,
        to: Place,
    },
    Snapshot {
        inode: Inode,
        to: Place,
    },
    DeleteSnapshot {
        place: Place,
    },
    /// Sets the schedule that fills `directory` with snapshots, or ends it.
    SetSchedule {
        directory: Inode,
        schedule: Option<Schedule>,
    },
    OpenSession {
        session: SessionId,
    },
    Lock {
        inode: Inode,
        lock: Lock,
    },
    SetRole {
        server: ServerId,
        role: Role,
    },
    /// Records that a write to the file was lost, or that its owner accepts the file as it is.
    SetLostWrite {
        inode: Inode,
        lost: bool,
    },
    /// Makes a pack: a file without a name, to whose one chunk a client writes what it will publish in others.
    CreatePack {
        replicas: Redundancy,
    },
    /// Frees a pack at once. What was published from it stays.
    ReleasePack {
        inode: Inode,
    },
    /// Gives the caller the lease on a draft that `author` began, which is the caller or the process before it.
    /// It is refused if anyone else has written to the file, or if that does not have `size`.
    ClaimDraft {
        inode: Inode,
        author: ClientId,
        size: Option<u64>,
        is_mappable: bool,
        /// Whether the caller is about to write, so that another client's draft must end.
        is_writing: bool,
    },
    /// Ends `holder`'s lease, if it has one. With `keeps_mapping`, that is left with `Right::Mapping`.
    EndDraft {
        inode: Inode,
        holder: ClientId,
        keeps_mapping: bool,
    },
    /// Puts pieces into a file in one step, and copies no data. They are in order, and do not overlap.
    Publish {
        inode: Inode,
        pieces: Arc<[Piece]>,
        right: Right,
        change: AttrChange,
    },
    Backup(BackupChange),
    Trash {
        asker: Asker,
        action: Action,
    },
    /// Sets `Attr::keep`.
    SetKeep {
        inode: Inode,
        seconds: Option<u64>,
    },
    /// The default takes the quota away.
    SetQuota {
        inode: Inode,
        quota: Quota,
    },
    /// It is refused with `Exists` if another grant has the same mark.
    Grant(Grant),
    Revoke {
        name: String,
    },
}

impl Change {
    /// The level that a cluster must be at before this is logged.
    pub fn level(&self) -> Level {
        match self {
            Change::SetReplicas { replicas, .. } | Change::CreatePack { replicas }
                if replicas.code().is_some() =>
            {
                Level::CODING
            }
            Change::Create { .. }
            | Change::CreateUnnamed { .. }
            | Change::Link { .. }
            | Change::GiveName { .. }
            | Change::Unlink { .. }
            | Change::RemoveDirectory { .. }
            | Change::Rename { .. }
            | Change::SetAttr { .. }
            | Change::WriteInline { .. }
            | Change::Truncate { .. }
            | Change::Replace { .. }
            | Change::SetXattr { .. }
            | Change::SetReplicas { .. }
            | Change::MakeImmutable { .. }
            | Change::Rotate { .. }
            | Change::Snapshot { .. }
            | Change::DeleteSnapshot { .. }
            | Change::SetSchedule { .. }
            | Change::OpenSession { .. }
            | Change::Lock { .. }
            | Change::SetLostWrite { .. }
            | Change::SetRole { .. } => Level::FIRST,
            Change::CreatePack { .. }
            | Change::ReleasePack { .. }
            | Change::ClaimDraft { .. }
            | Change::EndDraft { .. }
            | Change::Publish { .. } => Level::SLICES,
            Change::Backup(_) | Change::Trash { .. } | Change::SetKeep { .. } => Level::RECOVERY,
            Change::SetQuota { .. } | Change::Grant(_) | Change::Revoke { .. } => Level::SHARING,
        }
    }

    /// The names that it may take away.
    pub fn places_left(&self) -> Vec<&Place> {
        match self {
            Change::Unlink { place }
            | Change::RemoveDirectory { place }
            | Change::DeleteSnapshot { place } => vec![place],
            Change::Rename { from, to, .. } => vec![from, to],
            _ => Vec::new(),
        }
    }

    /// The directories in which it may add a name or take one away.
    pub fn entries_altered(&self) -> Directories {
        match self {
            Change::Create { place, .. }
            | Change::Link { place, .. }
            | Change::GiveName { place, .. }
            | Change::Unlink { place }
            | Change::RemoveDirectory { place }
            | Change::DeleteSnapshot { place }
            | Change::Rotate { to: place, .. }
            | Change::Snapshot { to: place, .. } => Directories::These(vec![place.parent]),
            Change::Rename { from, to, .. } => Directories::These(vec![from.parent, to.parent]),
            // It names them by paths, which are followed only when it is applied.
            Change::Trash { action: Action::Restore(_), .. } => Directories::Any,
            Change::CreateUnnamed { .. }
            | Change::SetAttr { .. }
            | Change::WriteInline { .. }
            | Change::Truncate { .. }
            | Change::Replace { .. }
            | Change::SetXattr { .. }
            | Change::SetReplicas { .. }
            | Change::MakeImmutable { .. }
            | Change::SetSchedule { .. }
            | Change::OpenSession { .. }
            | Change::Lock { .. }
            | Change::SetRole { .. }
            | Change::SetLostWrite { .. }
            | Change::CreatePack { .. }
            | Change::ReleasePack { .. }
            | Change::ClaimDraft { .. }
            | Change::EndDraft { .. }
            | Change::Publish { .. }
            | Change::Backup(_)
            | Change::Trash { action: Action::Refill { .. } | Action::Discard(_), .. }
            | Change::SetQuota { .. }
            | Change::Grant(_)
            | Change::Revoke { .. }
            | Change::SetKeep { .. } => Directories::These(Vec::new()),
        }
    }

    /// The nodes that it alters, besides those at `places_left`. A directory that merely gains or loses
    /// a name is not one of them: its entries have a lease of their own, and its times may be a second old.
    pub fn nodes_altered(&self) -> Vec<Inode> {
        match self {
            Change::Replace { inode, with, .. } => vec![*inode, *with],
            Change::Backup(change) => change.nodes_altered(),
            Change::Link { inode, .. }
            | Change::GiveName { inode, .. }
            | Change::SetAttr { inode, .. }
            | Change::WriteInline { inode, .. }
            | Change::Truncate { inode, .. }
            | Change::SetXattr { inode, .. }
            | Change::SetReplicas { inode, .. }
            | Change::MakeImmutable { inode }
            | Change::SetLostWrite { inode, .. }
            | Change::ClaimDraft { inode, .. }
            | Change::EndDraft { inode, .. }
            | Change::Publish { inode, .. }
            | Change::SetKeep { inode, .. }
            | Change::Trash { action: Action::Refill { inode, .. }, .. }
            | Change::Rotate { inode, .. } => vec![*inode],
            Change::Create { .. }
            | Change::CreateUnnamed { .. }
            | Change::Unlink { .. }
            | Change::RemoveDirectory { .. }
            | Change::Rename { .. }
            | Change::Snapshot { .. }
            | Change::DeleteSnapshot { .. }
            | Change::SetSchedule { .. }
            | Change::OpenSession { .. }
            | Change::Lock { .. }
            | Change::CreatePack { .. }
            | Change::ReleasePack { .. }
            | Change::Trash { action: Action::Restore(_) | Action::Discard(_), .. }
            | Change::SetQuota { .. }
            | Change::Grant(_)
            | Change::Revoke { .. }
            | Change::SetRole { .. } => Vec::new(),
        }
    }
}

pub enum Directories {
    These(Vec<Inode>),
    Any,
}

impl Directories {
    pub fn include(&self, directory: Inode) -> bool {
        match self {
            Directories::These(these) => these.contains(&directory),
            Directories::Any => true,
        }
    }
}

/// What the operator has said of a chunkd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Serving,
    /// Its replicas move elsewhere, and it gets no new ones.
    Draining,
    /// It is dead for good, so nothing waits for what it may hold.
    GivenUp,
}

/// What a change left.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    /// The node that was made or changed.
    pub node: Option<Attr>,
    /// The directory in which a name came or went.
    pub parent: Option<Attr>,
    #[serde(default)]
    pub skipped: Skipped,
}

impl Changed {
    pub fn of(node: Attr) -> Changed {
        Changed { node: Some(node), ..Changed::default() }
    }
}

/// A writer's last block in a file's sealed chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub seq: u64,
    /// Where in the file it ended.
    pub end: u64,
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
