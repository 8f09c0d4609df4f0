//! Why a call failed.

use std::error::Error as _;

use cairn_edge::grpc::transport;
use tonic::{Code, Status};

use crate::proto::Call;
use crate::proto::etcd::{CampaignRequest, LockRequest};
use crate::proto::lockd::EnqueueRequest;
use crate::refusal;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It had no effect, unless this is [`Error::Unknown`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No answer came. The call may or may not have had its effect.
    #[error("{0}")]
    Unknown(String),
    /// The session's lease has ended, and its locks and ephemeral files are gone.
    #[error("the session has ended")]
    SessionEnded,
    /// The wait could never end. The text names the cycle.
    #[error("{0}")]
    Deadlock(String),
    /// There is no such file, directory or claim.
    #[error("{0}")]
    NotFound(String),
    /// The name is taken.
    #[error("{0}")]
    Exists(String),
    /// The file is not at the generation that the write was made for.
    #[error("{0}")]
    Conflict(String),
    /// The login failed, or an access list forbids the call.
    #[error("{0}")]
    Denied(String),
    /// The revision has been compacted. Read the present state, and watch from there.
    #[error("the revision has been compacted")]
    Compacted,
    /// Any other refusal, or a bad setting.
    #[error("{0}")]
    Invalid(String),
}

pub(super) fn describe(status: &Status) -> String {
    match status.source() {
        Some(source) => transport::root_cause(source),
        None => status.message().trim_start_matches("etcdserver: ").to_owned(),
    }
}

impl Error {
    /// A deadlock and a conflict have the same code. The calls that join a queue can meet only the first.
    pub(super) fn in_call<C: Call>(self) -> Error {
        let joins_a_queue =
            [EnqueueRequest::PATH, LockRequest::PATH, CampaignRequest::PATH].contains(&C::PATH);
        match self {
            Error::Conflict(text) if joins_a_queue => Error::Deadlock(text),
            other => other,
        }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Error {
        let text = describe(&status);
        match status.code() {
            _ if refusal::BUSY.is(&status) || refusal::NO_OWNER.is(&status) => Error::Invalid(text),
            _ if super::is_transient(&status) => Error::Unknown(text),
            _ if refusal::LEASE_NOT_FOUND.is(&status) => Error::SessionEnded,
            _ if refusal::COMPACTED.is(&status) => Error::Compacted,
            _ if refusal::WRONG_PASSWORD.is(&status) => Error::Denied(text),
            _ if refusal::NO_USER.is(&status) => {
                Error::Denied("the server needs a user and a password".to_owned())
            }
            _ if refusal::TOO_LARGE.is(&status) => {
                Error::Invalid(format!("{text}: a value may have 1.5 MiB"))
            }
            Code::DataLoss | Code::DeadlineExceeded => Error::Unknown(text),
            Code::Aborted => Error::Conflict(text),
            Code::NotFound => Error::NotFound(text),
            Code::AlreadyExists => Error::Exists(text),
            Code::PermissionDenied | Code::Unauthenticated => Error::Denied(text),
            _ => Error::Invalid(text),
        }
    }
}
