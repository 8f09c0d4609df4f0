//! What can go wrong with a log.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a call on a log.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call on a log failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// A file call failed. If it was a write or a sync, the record may or may not be in the log.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// The file holds something that no writer wrote.
    #[error("{} is damaged at byte {offset}, or is not a journal: {why}", path.display())]
    Damaged { path: PathBuf, offset: u64, why: &'static str },
    /// A later release wrote the file.
    #[error("{} has journal format version {version}, which this release cannot read; upgrade", path.display())]
    UnknownVersion { path: PathBuf, version: u8 },
    /// The record is over [`MAX_RECORD`](crate::MAX_RECORD). Nothing was written.
    #[error("a record of {0} bytes is over the limit of {max}", max = crate::MAX_RECORD)]
    TooLarge(usize),
    /// An earlier write or sync failed, which is final for that writer. Nothing was written.
    #[error("an earlier write to {} failed; open it again", .0.display())]
    Failed(PathBuf),
    /// Another process owns the journal now. The records of this commit may or may not be in it.
    #[error("the journal was taken over in epoch {0}")]
    Deposed(crate::Epoch),
    /// The state machine refused a record.
    #[error("cannot replay {} up to byte {offset}: {cause}", path.display())]
    Rejected { path: PathBuf, offset: u64, cause: Box<dyn std::error::Error + Send + Sync> },
}

impl Error {
    /// Whether a file or directory was missing.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io { action, path: path.to_owned(), cause }
    }
}
