//! Why a call failed.

use cairn_edge::grpc::refusal;
use tonic::{Code, Status};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It had no effect, unless this is [`Error::Unknown`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No answer came. The call may or may not have had its effect.
    #[error("{0}")]
    Unknown(String),
    /// The transaction has been undone because of another. It may succeed if it is begun again.
    #[error("{0}")]
    Conflict(String),
    /// There is no such table or family.
    #[error("{0}")]
    NotFound(String),
    /// The name is taken.
    #[error("{0}")]
    Exists(String),
    /// The login failed, or an access list forbids the call.
    #[error("{0}")]
    Denied(String),
    /// Any other refusal, or a bad setting.
    #[error("{0}")]
    Invalid(String),
}

impl From<Status> for Error {
    fn from(status: Status) -> Error {
        let text = status.message().trim_start_matches("etcdserver: ").to_owned();
        match status.code() {
            Code::Unavailable => Error::Unknown(text),
            Code::Aborted => Error::Conflict(text),
            Code::NotFound => Error::NotFound(text),
            Code::AlreadyExists => Error::Exists(text),
            Code::PermissionDenied | Code::Unauthenticated => Error::Denied(text),
            _ if refusal::WRONG_PASSWORD.is(&status) => Error::Denied(text),
            _ => Error::Invalid(text),
        }
    }
}

impl Error {
    pub(crate) fn with_text(mut self, new: String) -> Error {
        let (Error::Unknown(text)
        | Error::Conflict(text)
        | Error::NotFound(text)
        | Error::Exists(text)
        | Error::Denied(text)
        | Error::Invalid(text)) = &mut self;
        *text = new;
        self
    }
}
