//! The one table from errors to errno.

use cairn_client::{Error, Refusal};
use fuser::Errno;

#[derive(Debug)]
pub enum Failure {
    Client(Error),
    /// Decided by the mount itself.
    Errno(i32),
}

impl Failure {
    pub const APPEND_ONLY: Failure = Failure::Client(Error::Refused(Refusal::AppendOnly));

    pub fn is(&self, refusal: &Refusal) -> bool {
        matches!(self, Failure::Client(Error::Refused(own)) if own == refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Client(error)
    }
}

impl From<Failure> for Errno {
    fn from(failure: Failure) -> Errno {
        let error = match failure {
            Failure::Errno(code) => return Errno::from_i32(code),
            Failure::Client(error) => error,
        };
        Errno::from_i32(match &error {
            Error::Refused(Refusal::NotFound) => libc::ENOENT,
            Error::Refused(Refusal::Exists) => libc::EEXIST,
            Error::Refused(Refusal::NotDirectory) => libc::ENOTDIR,
            Error::Refused(Refusal::IsDirectory) => libc::EISDIR,
            Error::Refused(Refusal::NotEmpty) => libc::ENOTEMPTY,
            Error::Refused(Refusal::NameTooLong) => libc::ENAMETOOLONG,
            Error::Refused(Refusal::TooManyLinks) => libc::EMLINK,
            Error::Refused(Refusal::TooLarge) => libc::EFBIG,
            Error::Refused(Refusal::NoXattr) => libc::ENODATA,
            Error::Refused(Refusal::NoSpace) => libc::ENOSPC,
            Error::Refused(Refusal::OverQuota) => libc::EDQUOT,
            Error::Refused(
                Refusal::AppendOnly | Refusal::Immutable | Refusal::NotOwner | Refusal::NotGranted,
            ) => libc::EPERM,
            Error::Refused(Refusal::Denied) => libc::EACCES,
            Error::Refused(Refusal::Revoked) => {
                tracing::warn!("EACCES: {error}");
                libc::EACCES
            }
            Error::Refused(Refusal::ReadOnly | Refusal::ReadOnlyGrant) => libc::EROFS,
            Error::Refused(Refusal::Mapped) => libc::EBUSY,
            Error::Refused(Refusal::Busy(_)) => {
                tracing::warn!("EBUSY: {error}");
                libc::EBUSY
            }
            Error::Refused(Refusal::Locked) => libc::EAGAIN,
            Error::Refused(Refusal::TooManyLocks) => libc::ENOLCK,
            Error::Refused(Refusal::Invalid(_)) => libc::EINVAL,
            // EIO says nothing, so the log must.
            _ => {
                tracing::warn!("EIO: {error}");
                libc::EIO
            }
        })
    }
}

pub type Result<T> = std::result::Result<T, Failure>;
