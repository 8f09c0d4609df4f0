//! Keeps a log file within a size.
//!
//! A full log is copied to `NAME.1` and emptied in place. Unlike a rename, that works for a file that is known
//! only as standard error, and other processes that append to it need not be told.

use parking_lot::Mutex;
use rustix::fs::{FileType, FlockOperation, SeekFrom};
use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    thread,
    time::Duration,
};

/// Some 80,000 lines: months of a healthy server, or hours of one that logs as fast as it may.
const LOG_BYTES: u64 = 8 << 20;
/// How often, and at what pause, to look whether another process has finished emptying the log.
/// After that the line is dropped, so that a process that was stopped meanwhile holds up no other.
const WAITS: (u32, Duration) = (20, Duration::from_millis(10));

/// A file, or else standard error.
pub struct Output(pub Mutex<Option<File>>);

impl Write for &Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (file, stderr) = (self.0.lock(), io::stderr());
        let log = file.as_ref().map_or(stderr.as_fd(), File::as_fd);
        make_room(log, line.len())?;
        Ok(rustix::io::write(log, line)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_full(log: BorrowedFd<'_>, more: usize) -> io::Result<bool> {
    let stat = rustix::fs::fstat(log)?;
    Ok(FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size as u64 + more as u64 > LOG_BYTES)
}

fn make_room(log: BorrowedFd<'_>, more: usize) -> io::Result<()> {
    for _ in 0..WAITS.0 {
        if !is_full(log, more)? {
            return Ok(());
        }
        // Unlike `flock`, this lock tells apart processes that inherited the same descriptor.
        if rustix::fs::fcntl_lock(log, FlockOperation::NonBlockingLockExclusive).is_ok() {
            let emptied = if is_full(log, more).unwrap_or(false) { empty(log) } else { Ok(()) };
            rustix::fs::fcntl_lock(log, FlockOperation::NonBlockingUnlock)?;
            return emptied;
        }
        thread::sleep(WAITS.1);
    }
    Err(io::ErrorKind::WouldBlock.into())
}

fn empty(log: BorrowedFd<'_>) -> io::Result<()> {
    let link = format!("/proc/self/fd/{}", log.as_raw_fd());
    // Closing any descriptor of the file ends the lock, so this one stays open until the log is empty.
    let full = File::open(&link);
    if let Ok(full) = &full {
        // The bound matters more than the old lines, not least on a full disk.
        drop(keep_copy(full, &link));
    }
    rustix::fs::ftruncate(log, 0)?;
    // For a descriptor that does not append.
    rustix::fs::seek(log, SeekFrom::Start(0))?;
    Ok(())
}

fn keep_copy(mut full: &File, link: &str) -> io::Result<u64> {
    let path = fs::read_link(link)?.with_added_extension("1");
    cairn_wire::disk::if_found(fs::remove_file(&path))?;
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    full.seek(io::SeekFrom::Start(full.metadata()?.len().saturating_sub(LOG_BYTES)))?;
    io::copy(&mut full.take(LOG_BYTES), &mut copy)
}
