//! Quotas, and where the space went.
//!
//! A quota counts bytes as they were written, times the file's replicas over the cluster's default.

use crate::ids::{ClientId, Inode};
use bytes::Buf;
use serde::{Deserialize, Serialize};

/// The leader looks at each every two seconds.
pub const MOST_QUOTAS: u64 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub bytes: Option<u64>,
    pub files: Option<u64>,
}

/// Which quotas a file's writes count against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// It grows whenever any file may have come under another quota. It is 0 in a cluster that never had one.
    pub epoch: u64,
    /// The same for files whose writes count alike, and 0 for those under no quota.
    pub key: u64,
}

impl Scope {
    /// For a file under quotas, which `terms` describe.
    pub fn of(epoch: u64, terms: &impl Serialize) -> Scope {
        let hash = blake3::hash(&crate::codec::encode(terms));
        Scope { epoch, key: (&hash.as_bytes()[..]).get_u64().max(1) }
    }
}

/// A client's account of its writes to the files of one `Scope::key`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub client: ClientId,
    pub key: u64,
    /// What it has accepted or may still accept, and is not yet a part of any file.
    pub outstanding: u64,
    /// One of those files, if any is open, and how many more bytes a write to it is waiting for.
    pub file: Option<Inode>,
    pub need: u64,
}

/// What lies in a file, or below a directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Names of any kind. This and the next two leave snapshots out.
    pub files: u64,
    pub bytes: u64,
    /// After compression, with every replica counted.
    pub stored_bytes: u64,
    /// Its own.
    pub quota: Quota,
    /// What a quota on it counts.
    pub counted_files: u64,
    pub counted_bytes: u64,
}

/// Stored bytes that no file with a name has, with every replica counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub snapshot_bytes: u64,
    pub trash_bytes: u64,
}

/// Of the quotas on and above a node, the one that has least left of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub bytes: Option<Limit>,
    pub files: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub most: u64,
    pub used: u64,
}

impl Limit {
    pub fn left(self) -> u64 {
        self.most.saturating_sub(self.used)
    }
}
