//! Why a call failed.

use cairn_wire::{master_api::Reply, masters::CallError, refusal::Refusal};
use std::sync::{Arc, OnceLock};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call did not take effect.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The call did not take effect: the masters do not accept this client's cluster file.
    #[error("{0}")]
    Denied(String),
    /// The call may yet take effect.
    #[error("the cluster did not answer in time: {0}")]
    TimedOut(String),
    /// Writes that had landed but were not synced are gone, so the handle takes no more.
    #[error("every replica lost power, and with it writes that were not synced")]
    WritesLost,
    /// The handle belonged to a process that has ended, and it takes no more writes.
    #[error("the handle lost writes or a lock before the mount's present process took it up")]
    Orphaned,
    /// The write was not taken.
    #[error("the mount is ending")]
    Leaving,
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Error {
        match error {
            CallError::Refused(refusal) => Error::Refused(refusal),
            CallError::Denied(why) => Error::Denied(why),
        }
    }
}

/// For a reply that does not fit its call.
impl From<Reply> for Error {
    fn from(reply: Reply) -> Error {
        reply.unexpected().into()
    }
}

/// The first failure of a handle's accepted writes. All its later ones fail with it, so none follows a gap.
pub type Fate = Arc<OnceLock<Error>>;
