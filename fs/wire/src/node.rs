//! Files and directories, as the master describes them.

use crate::{
    draft::DraftLease,
    ids::{ChunkId, Inode, SessionId},
    limits::NAME_BYTES,
    location::Location,
    pass::Pass,
    quota::Scope,
    redundancy::Redundancy,
    refusal::Refusal,
    stripe::Stripe,
    time::Time,
    version::Level,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    CharDevice,
    BlockDevice,
}

/// What may still change about a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mutability {
    #[default]
    Open,
    /// A file whose content is final. It can still be renamed or deleted.
    Sealed,
    /// Part of a snapshot, which can only be deleted whole.
    Snapshot,
}

/// What `stat` shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attr {
    pub inode: Inode,
    pub kind: Kind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub device: u32,
    pub size: u64,
    /// How much of `size` is holes.
    pub holes: u64,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
    /// The copies or the code of each chunk; for a directory, of what is made in it.
    pub replicas: Redundancy,
    pub mutability: Mutability,
    pub has_xattrs: bool,
    /// Whether a write to it returned and was then lost. Such a file cannot pass for finished.
    #[serde(default)]
    pub lost_write: bool,
    /// For how many seconds the trash keeps it, and what is below it. `None` leaves that to its directory.
    #[serde(default)]
    pub keep: Option<u64>,
    /// How often a file has lost all its content. See `rotation`.
    #[serde(default)]
    pub edition: u64,
}

impl Attr {
    /// Accounts for `len` bytes at the end, the last of them written at `time`. A modification time
    /// that was set by hand when the file had `stamped` bytes holds until the file outgrows them.
    pub fn add_tail(&mut self, len: u32, time: Time, stamped: Option<u64>) {
        if len > 0 {
            self.size += u64::from(len);
            self.ctime = self.ctime.max(time);
            if stamped.is_none_or(|stamped| self.size > stamped) {
                self.mtime = time;
            }
        }
    }
}

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub parent: Inode,
    pub name: Bytes,
}

impl Place {
    pub fn new(parent: Inode, name: impl AsRef<[u8]>) -> Place {
        Place { parent, name: Bytes::copy_from_slice(name.as_ref()) }
    }

    /// Refuses a name that no file can have.
    pub fn check_name(&self) -> Result<(), Refusal> {
        let name = &self.name[..];
        if name.len() > NAME_BYTES {
            return Err(Refusal::NameTooLong);
        }
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(Refusal::Invalid("a name cannot be empty, . or .., or hold / or NUL".into()));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: Bytes,
    pub inode: Inode,
    pub kind: Kind,
}

/// What to make.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewNode {
    pub kind: Kind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub device: u32,
    /// Where a symbolic link points.
    pub target: Bytes,
}

/// The attributes to set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttrChange {
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Option<Time>,
    pub mtime: Option<Time>,
}

impl AttrChange {
    pub fn apply_to(&self, attr: &mut Attr) {
        attr.mode = self.mode.map_or(attr.mode, |mode| mode & 0o7777);
        attr.uid = self.uid.unwrap_or(attr.uid);
        attr.gid = self.gid.unwrap_or(attr.gid);
        attr.atime = self.atime.unwrap_or(attr.atime);
        attr.mtime = self.mtime.unwrap_or(attr.mtime);
    }

    /// This change followed by `later`, as one.
    pub fn then(&self, later: &AttrChange) -> AttrChange {
        AttrChange {
            mode: later.mode.or(self.mode),
            uid: later.uid.or(self.uid),
            gid: later.gid.or(self.gid),
            atime: later.atime.or(self.atime),
            mtime: later.mtime.or(self.mtime),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RenameMode {
    Replace,
    NoReplace,
    Exchange,
}

/// A slice of a chunk, and its place in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    /// 0 for an open chunk, whose length only its replicas know.
    pub len: u32,
    pub chunk: ChunkId,
    /// For an open chunk, in the order of the chain.
    pub replicas: Vec<Location>,
    /// Where in the chunk it starts.
    #[serde(default)]
    pub offset: u32,
    /// What a granted client shows the chunkds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<Pass>,
    /// Set if the chunk is kept as shards. It then has no replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stripe: Option<Arc<Stripe>>,
}

impl Extent {
    /// Where its replicas or shards are.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        let shards = self.stripe.iter().flat_map(|stripe| &stripe.shards);
        self.replicas.iter().chain(shards.map(|shard| &shard.location))
    }

    pub fn end(&self) -> u64 {
        self.start + u64::from(self.len)
    }

    /// The part of the chunk that it is.
    pub fn in_chunk(&self) -> std::ops::Range<u32> {
        self.offset..self.offset.saturating_add(self.len)
    }
}

/// The chunk that blocks kept in the master are placed in. No real chunk has this id.
pub const INLINE_CHUNK: ChunkId = ChunkId(0);

/// A node, and where some of its content is. What no extent covers is a hole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// Size and times leave out the open chunk; see `Attr::add_tail`.
    pub attr: Attr,
    pub stamped: Option<u64>,
    /// A link's target, or the blocks that a small file starts with.
    pub inline: Bytes,
    /// Every sealed extent in `covers`.
    pub extents: Vec<Extent>,
    pub covers: std::ops::Range<u64>,
    pub open: Option<Extent>,
    /// Whether the asker will be told before any of this changes, for the length of a lease.
    pub leased: bool,
    /// Whether nobody but the asker has been given `open` to write to. The lease covers this too.
    #[serde(default)]
    pub sole_writer: bool,
    #[serde(default)]
    pub draft: Option<DraftLease>,
    /// The cluster's.
    #[serde(default)]
    pub level: Level,
    /// The default if it is not told.
    #[serde(default)]
    pub scope: Scope,
    /// Whether the content is left out, because the asker's grant may not read it.
    #[serde(default)]
    pub is_unreadable: bool,
}

impl View {
    /// Roughly what it takes, in memory or in a message.
    pub fn bytes(&self) -> usize {
        const VIEW_BYTES: usize = 512;
        const LOCATION_BYTES: usize = 192;
        let locations: usize =
            self.extents.iter().chain(&self.open).map(|extent| extent.locations().count()).sum();
        VIEW_BYTES + self.inline.len() + locations * LOCATION_BYTES
    }

    /// How much of the file `inline` holds, if the view has it.
    pub fn inline_len(&self) -> u64 {
        let last = crate::block::headers(&self.inline).ok().and_then(|mut headers| headers.pop());
        last.map_or(0, |(_, header)| header.end().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockMode {
    Shared,
    Exclusive,
    Unlocked,
}

/// `flock` and `fcntl` locks do not see each other, as on a local filesystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockFamily {
    Flock,
    Fcntl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub session: SessionId,
    /// Tells one holder in a session from another.
    pub owner: u64,
    pub family: LockFamily,
    pub mode: LockMode,
    pub first: u64,
    pub last: u64,
    pub pid: u32,
}
