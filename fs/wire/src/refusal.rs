//! Why the master said no.

use crate::block::Unreadable;
use serde::{Deserialize, Serialize};

/// The request changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error("no such file or directory")]
    NotFound,
    #[error("the name is taken")]
    Exists,
    #[error("not a directory")]
    NotDirectory,
    #[error("is a directory")]
    IsDirectory,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("the name is too long")]
    NameTooLong,
    #[error("too many links")]
    TooManyLinks,
    #[error("the file would be too large")]
    TooLarge,
    #[error("no such extended attribute")]
    NoXattr,
    #[error("no space is left")]
    NoSpace,
    #[error("stored bytes never change: a file grows at its end, or is replaced whole")]
    AppendOnly,
    #[error("the file is sealed")]
    Immutable,
    #[error("a snapshot is read-only")]
    ReadOnly,
    #[error("someone else holds a lock on that range")]
    Locked,
    #[error("too many locks on one file")]
    TooManyLocks,
    #[error("this client was silent for too long, and has lost its locks")]
    SessionExpired,
    #[error("every replica of the data is damaged or on a dead chunkd")]
    Unreadable,
    #[error("a write to the file was lost, so it cannot be sealed, be named or take another's place")]
    LostWrite,
    #[error("the file was changed while this mount was silent, and its draft is lost")]
    DraftLost,
    #[error("a program has the file open as a draft that it can map")]
    Mapped,
    #[error("the bytes that were to be shared are gone")]
    SourceGone,
    #[error("permission denied")]
    Denied,
    #[error("it is no longer in the trash")]
    NotInTrash,
    #[error(
        "the master has been rebuilt, and may lack what was done through this handle; open the file again"
    )]
    Rebuilt,
    #[error("the quota is used up")]
    OverQuota,
    #[error("only its owner may do that")]
    NotOwner,
    #[error("a grant does not allow this; it needs the operator's cluster file")]
    NotGranted,
    #[error("this client's grant is read-only")]
    ReadOnlyGrant,
    #[error("this client's grant has been revoked")]
    Revoked,
    /// The client lands what it has accepted for the file, and asks again.
    #[error("the file is about to leave this client's grant")]
    Departing,
    #[error("{0}")]
    Invalid(String),
    /// One of the processes involved is too old for it, as the text says.
    #[error("{0}")]
    NeedsNewer(String),
    /// It cannot be done now, for the reason given, but asking again may work.
    #[error("{0}")]
    Later(String),
    /// Another client is in the way, as the text says. A client before 0.8.0 takes it for `NeedsNewer`.
    #[error("{0}")]
    Busy(String),
}

impl From<Unreadable> for Refusal {
    fn from(why: Unreadable) -> Refusal {
        match why {
            Unreadable::Damaged => Refusal::Unreadable,
            Unreadable::UnknownCodec(_) => Refusal::NeedsNewer(why.to_string()),
        }
    }
}
