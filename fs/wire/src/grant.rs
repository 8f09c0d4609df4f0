//! Grants: what a client may do that has a key of its own, and not the cluster's.

use crate::{
    ids::{ClientId, GrantId, Inode},
    node::{Attr, AttrChange},
    refusal::Refusal,
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Every chunkd is sent the list of them.
pub const MOST_GRANTS: u64 = 4096;
pub const GRANT_NAME_BYTES: usize = 64;
/// A chunkd serves a grant for this long after it has asked the masters which there are.
pub const LIST_LIFE: Duration = Duration::from_secs(7);

pub const READ: u16 = 0o4;
pub const WRITE: u16 = 0o2;
pub const SEARCH: u16 = 0o1;
pub const STICKY: u16 = 0o1000;
const PRIVILEGES: u16 = 0o6000;

/// The ids of clients and sessions have their grant's mark above these bits.
const RANDOM_BITS: u32 = 48;
const GRANTED: u64 = 1 << 63;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: GrantId,
    pub name: String,
    /// The directory that its holder sees as the root.
    pub root: Inode,
    pub read_only: bool,
    /// Whose every call is. Without one, the holder's kernel is trusted to tell its users apart.
    pub user: Option<User>,
    /// The id of the certificate that signed it. It works only while that is the cluster's.
    pub issuer: GrantId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedGrant {
    pub grant: Grant,
    /// `None` if its directory has been deleted.
    pub path: Option<String>,
}

impl GrantId {
    /// No two grants have the same. It keeps a holder from using the id of another's client or session.
    pub fn mark(self) -> u64 {
        mark_of(self.0 | GRANTED)
    }

    /// The ids that it owns follow each other, from this one on.
    pub fn first_client(self) -> ClientId {
        ClientId(marked_id(Some(self), 0))
    }

    pub fn owns(self, id: u64) -> bool {
        mark_of(id) == self.mark()
    }
}

pub fn mark_of(id: u64) -> u64 {
    id >> RANDOM_BITS
}

/// An id for a client or a session, under a grant or else the operator's.
pub fn marked_id(grant: Option<GrantId>, random: u64) -> u64 {
    match grant {
        Some(grant) => grant.mark() << RANDOM_BITS | random >> (u64::BITS - RANDOM_BITS),
        None => random & !GRANTED,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// The kernel's rule for whether a node with this owner, group and mode gives a user all the `wanted` bits.
pub fn mode_allows((owner, group, mode): (u32, u32, u16), uid: u32, groups: &[u32], wanted: u16) -> bool {
    let granted = if uid == owner {
        mode >> 6
    } else if groups.contains(&group) {
        mode >> 3
    } else {
        mode
    };
    uid == 0 || granted & wanted == wanted
}

/// The kernel's rules for a user with one group.
impl User {
    pub fn is_root(self) -> bool {
        self.uid == 0
    }

    pub fn owns(self, node: &Attr) -> bool {
        self.is_root() || self.uid == node.uid
    }

    pub fn may(self, node: &Attr, wanted: u16) -> bool {
        self.passes((node.uid, node.gid, node.mode), wanted)
    }

    pub fn passes(self, gate: (u32, u32, u16), wanted: u16) -> bool {
        mode_allows(gate, self.uid, &[self.gid], wanted)
    }

    /// For a user who may write to the directory.
    pub fn may_take_name(self, directory: &Attr, node: &Attr) -> bool {
        directory.mode & STICKY == 0 || self.owns(directory) || self.owns(node)
    }

    /// Whoever may write to a file may also set its times, and take its privileges away, as a write does.
    pub fn check_change(self, node: &Attr, change: &AttrChange) -> Result<(), Refusal> {
        let keeps_owner = change.uid.is_none_or(|uid| uid == node.uid);
        let is_allowed = if self.is_root() {
            true
        } else if self.uid == node.uid {
            keeps_owner && change.gid.is_none_or(|gid| gid == node.gid || gid == self.gid)
        } else {
            let only_drops = |mode: u16| mode & 0o7777 | node.mode & PRIVILEGES == node.mode;
            let keeps_group = change.gid.is_none_or(|gid| gid == node.gid);
            self.may(node, WRITE) && keeps_owner && keeps_group && change.mode.is_none_or(only_drops)
        };
        if is_allowed { Ok(()) } else { Err(Refusal::NotOwner) }
    }
}
