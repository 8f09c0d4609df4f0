//! The trash: what it holds, and what a user can ask of it.
//!
//! Paths here are relative to the directory through which the user asks, and have no slash at either end.

use crate::{ids::Inode, node::Kind, refusal::Refusal, time::Time};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// For how long things are kept where no directory says otherwise.
pub const DEFAULT_KEEP_SECONDS: u64 = 24 * 3600;
/// The longest that a directory may ask for: a hundred years.
pub const LONGEST_KEEP_SECONDS: u64 = 100 * 365 * 24 * 3600;
/// As `PATH_MAX`. What is deleted at a longer path from the cluster's root is not kept.
pub const PATH_BYTES: usize = 4095;
/// The items in one change, which then takes a few milliseconds.
pub const ITEMS_AT_ONCE: usize = 256;

/// Numbers count up over the whole trash, so the items that are kept equally long expire in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ItemId {
    pub keep_seconds: u64,
    pub number: u64,
}

/// How something came to be in the trash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Deleted,
    RenamedOver,
    Emptied,
    Replaced,
}

/// A user, as the mount knows them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asker {
    /// The directory through which they ask. They reach nothing outside it.
    pub top: Inode,
    pub uid: u32,
    pub groups: Vec<u32>,
    /// Set by the master: the directory of their grant. They have only what was deleted below that very directory,
    /// and nothing from another that once had its path.
    #[serde(default)]
    pub fence: Option<Inode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub id: ItemId,
    pub path: Bytes,
    pub time: Time,
    /// When it was created, or last emptied or replaced. It is not known for what is older than the trash.
    pub made: Option<Time>,
    pub loss: Loss,
    /// The same for all that one program deleted.
    pub deleter: u64,
    pub kind: Kind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    /// It leaves out what was written in the last half minute, if the file's chunk is still open.
    pub size: u64,
}

/// Items come by path, a directory before what it held, and then in the order of their deletion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub path: Bytes,
    /// Whether to list what lay below the path too.
    pub is_deep: bool,
    /// The path and number of the last item of the page before.
    pub after: Option<(Bytes, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restoring {
    pub id: ItemId,
    pub to: Bytes,
    /// Whether its directory was restored too, and so gets back the time that it had before this was deleted.
    pub rewinds_parent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Gives each item a name that is free. Those that cannot have it are skipped.
    Restore(Vec<Restoring>),
    /// Puts what a file held back into it, if it is still empty.
    Refill { id: ItemId, inode: Inode },
    /// Lets go of items for good. Those that are not the asker's are skipped.
    Discard(Vec<ItemId>),
}

/// The items of an action that were skipped, each by its place in the list.
pub type Skipped = Vec<(u32, Refusal)>;

/// The size of the trash. The bytes are from the leader's last count, which may be some seconds old.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrashStatus {
    pub items: u64,
    /// As the files were written.
    pub bytes: u64,
    /// What only the trash holds on the chunkds, with every replica counted.
    pub stored_bytes: u64,
    pub oldest: Option<Time>,
}
