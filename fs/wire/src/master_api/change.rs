//! The changes that a client can ask for. They are logged as they are, so these types are a stored format.

use crate::{
    backup::BackupChange,
    draft::{Piece, Right},
    grant::Grant,
    ids::{ClientId, Inode, ServerId, SessionId},
    node::{Attr, AttrChange, Lock, NewNode, Place, RenameMode},
    quota::Quota,
    redundancy::Redundancy,
    status::Schedule,
    trash::{Action, Asker, Skipped},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// `Change::rules` says what each touches and needs.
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
