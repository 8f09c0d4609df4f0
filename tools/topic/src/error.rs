//! What can go wrong with a topic.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a call on a topic.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call on a topic failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// Reading or writing a segment failed. Any prefix of the messages of that call may have been published.
    #[error(transparent)]
    Log(#[from] cairn_journal::Error),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("there is no topic in {}", .0.display())]
    NoTopic(PathBuf),
    #[error("cannot read {}: {why}", path.display())]
    Unreadable { path: PathBuf, why: String },
    /// A message is over [`MAX_MESSAGE`](crate::MAX_MESSAGE). Nothing of that call was published.
    #[error("a message of {0} bytes is over the limit of 16 MiB")]
    TooLarge(usize),
    #[error("a name has 1 to 128 letters, digits and ._-@: and does not start with a dot, unlike {0:?}")]
    BadName(String),
    #[error("the group {0} already has a subscriber")]
    GroupBusy(String),
    #[error("cannot join as {0}: the name is taken, or the topic has 1000 members")]
    CannotJoin(String),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io { action, path: path.to_owned(), cause }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Error::Log(error) if error.is_not_found())
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "._-@:".contains(c));
    match plain && (1..=128).contains(&name.len()) && !name.starts_with('.') {
        true => Ok(()),
        false => Err(Error::BadName(name.to_owned())),
    }
}
