//! Tells whether an input is still what it was when the job began, and whether it is still being written.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use cairn_records::HEAD_BYTES;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::xattr;

const TAIL_BYTES: u64 = 4 << 10;
/// A file that ends in the middle of a line must have been left alone for this long before that line counts.
const SETTLED: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(25);

/// What an append leaves as it is, and a replacement does not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Original {
    inode: u64,
    /// Of the first and the last bytes that the job reads.
    hash: u64,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    /// It ended in the middle of a line, and a program had it open for writing.
    pub unfinished: bool,
}

/// The first bytes of a file that had this length.
pub fn head(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut head = vec![0; length.min(HEAD_BYTES as u64) as usize];
    file.read_exact_at(&mut head, 0)?;
    Ok(head)
}

/// The last bytes, less those of the head.
fn tail(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let count = length.saturating_sub(HEAD_BYTES as u64).min(TAIL_BYTES);
    let mut tail = vec![0; count as usize];
    file.read_exact_at(&mut tail, length - count)?;
    Ok(tail)
}

impl Original {
    pub fn of(file: &File, length: u64, head: &[u8]) -> io::Result<Original> {
        let (metadata, tail) = (file.metadata()?, tail(file, length)?);
        Ok(Original {
            inode: metadata.ino(),
            hash: xxh3_64_with_seed(&tail, xxh3_64(head)),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            unfinished: tail.last().or(head.last()).is_some_and(|&last| last != b'\n') && has_writer(file),
        })
    }

    pub fn matches(&self, path: &Path, file: &File, length: u64, head: &[u8]) -> io::Result<bool> {
        let metadata = file.metadata()?;
        // On a mount, the time also moves when a chunk that was written earlier is sealed.
        let is_rewritten = metadata.len() == length
            && (metadata.mtime(), metadata.mtime_nsec()) != self.modified
            && xattr::host(path).is_none();
        let hash = xxh3_64_with_seed(&tail(file, length)?, xxh3_64(head));
        Ok(metadata.ino() == self.inode && hash == self.hash && !is_rewritten)
    }
}

/// Whether a program on this machine has the file open for writing. The kernel then refuses a read lease. It tells only
/// root and the file's owner.
fn has_writer(file: &File) -> bool {
    /// The libc crate lacks it on some targets. It is the same on all that Linux runs Cairn on.
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: The descriptor is open, and each of these commands takes an integer.
    let control =
        |command, argument: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    // A writer that comes while the lease is held raises a signal. The usual one would end this process.
    if control(F_SETSIG, libc::SIGURG) != 0 {
        return false;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) != 0 {
        return io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
    }
    control(libc::F_SETLEASE, libc::F_UNLCK);
    false
}

/// Whether the file gets more than `length` bytes. One that was written a moment ago has some time to.
pub fn is_growing(file: &File, length: u64) -> io::Result<bool> {
    let mut quiet = file.metadata()?.modified()?.elapsed().unwrap_or(Duration::ZERO);
    while file.read_at(&mut [0], length)? == 0 {
        if quiet >= SETTLED {
            return Ok(false);
        }
        std::thread::sleep(LOOK_EVERY);
        quiet += LOOK_EVERY;
    }
    Ok(true)
}
