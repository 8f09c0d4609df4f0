//! The changes that a program can make to the content of a file.

use crate::errno::{Failure, Result};
use cairn_client::File;

#[derive(Clone, Copy)]
pub struct Write {
    /// `None` appends.
    pub at: Option<u64>,
    pub drop_privileges: bool,
    /// `O_SYNC` or `O_DSYNC`. With direct I/O the kernel sends no `fsync` for them.
    pub sync: bool,
    /// Whether the kernel has put the bytes into its page cache as well.
    pub is_cached: bool,
}

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Bytes(&'a [u8]),
    /// An append that the kernel may have cut off.
    StartOfRecord(&'a [u8]),
    /// Some or all of a range of another file.
    Copy {
        from: &'a File,
        offset: u64,
        len: u64,
    },
}

impl Payload<'_> {
    /// Returns how many bytes were written.
    pub async fn put(self, file: &File, at: Option<u64>) -> Result<u64> {
        match (self, at) {
            (Payload::Bytes(data), _) => Ok(file.write_from(at, data).await.map(|()| data.len() as u64)?),
            (Payload::StartOfRecord(data), _) => {
                Ok(file.begin_record(data).await.map(|()| data.len() as u64)?)
            }
            (Payload::Copy { from, offset, len }, Some(at)) => {
                Ok(file.copy_from(from, offset, at, len).await?)
            }
            (Payload::Copy { .. }, None) => Err(Failure::Errno(libc::EBADF)),
        }
    }
}

/// A change to a file's content.
#[derive(Clone, Copy)]
pub enum Edit<'a> {
    Put(Payload<'a>, Option<u64>),
    Resize(u64),
}

impl Edit<'_> {
    /// Returns how many bytes were written.
    pub async fn apply(self, file: &File) -> Result<u64> {
        match self {
            Edit::Put(payload, at) => payload.put(file, at).await,
            Edit::Resize(size) => Ok(file.truncate(size).await.map(|()| 0)?),
        }
    }
}
