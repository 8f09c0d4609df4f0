//! Standard output, and how much of it has been taken: read from a pipe or a socket, or made stable in a file.
//!
//! A pipe gets one message at a time, or a program such as `head` would take more than it uses.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::pipe::{PIPE_BUF, fcntl_getpipe_size, fcntl_setpipe_size};

use crate::state::Position;

const BUFFER_BYTES: usize = 64 << 10;
const LONGEST_NAP: Duration = Duration::from_millis(10);
const WAIT_FOR_ROOM: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pipe,
    /// It is followed as a pipe is, but says only whether anything is unread.
    Socket,
    File,
    /// What is written to it counts as taken.
    Other,
}

pub struct Outlet {
    out: File,
    kind: Kind,
    /// The size that a pipe had.
    pipe_bytes: Option<usize>,
    pub buffer: Vec<u8>,
    /// How much of the buffer has been written, and how many bytes were before it.
    written: (usize, u64),
    /// For each event that may not have been taken, where it ends in the output and in the topic.
    marks: VecDeque<(u64, Position)>,
    taken: Option<Position>,
    last_write: u64,
    wrote_at: Instant,
}

fn has_queued(socket: &File) -> io::Result<bool> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the call writes one `int` through the pointer.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(bytes > 0)
}

impl Outlet {
    /// Without `is_followed` it is a plain buffer.
    pub fn new(is_followed: bool) -> io::Result<Outlet> {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let kind = match out.metadata()?.file_type() {
            kind if is_followed && kind.is_fifo() => Kind::Pipe,
            kind if is_followed && kind.is_socket() => Kind::Socket,
            kind if is_followed && kind.is_file() => Kind::File,
            _ => Kind::Other,
        };
        let mut pipe_bytes = None;
        if kind == Kind::Pipe {
            pipe_bytes = Some(fcntl_getpipe_size(&out)?);
            // A pipe of one page has room only when it is empty, so `poll` can wait for that. It fails if others fill it.
            let _ = fcntl_setpipe_size(&out, PIPE_BUF);
        }
        Ok(Outlet {
            out,
            kind,
            pipe_bytes,
            buffer: Vec::new(),
            written: (0, 0),
            marks: VecDeque::new(),
            taken: None,
            last_write: 0,
            wrote_at: Instant::now(),
        })
    }

    /// All before `position` is done once what is in the buffer now has been taken.
    pub fn mark(&mut self, position: Position) {
        let end = self.written.1 + self.buffer.len() as u64;
        self.marks.pop_back_if(|(last, _)| *last == end);
        self.marks.push_back((end, position));
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= BUFFER_BYTES
    }

    /// Writes some of the buffer. It does not wait long for a pipe, so that a slow reader's progress can be saved.
    pub fn write_some(&mut self) -> io::Result<()> {
        let mut len = self.buffer.len() - self.written.0;
        if self.has_reader() {
            if self.poll(&WAIT_FOR_ROOM)?.is_empty() {
                return Ok(());
            }
            if self.drop_taken_marks()? > 0 {
                return self.await_reader();
            }
            let next = self.marks.front().map_or(u64::MAX, |(end, _)| end - self.sent());
            len = len.min(next.min(PIPE_BUF as u64) as usize);
        }
        self.out.write_all(&self.buffer[self.written.0..][..len])?;
        (self.last_write, self.wrote_at) = (len as u64, Instant::now());
        self.written.0 += len;
        if self.written.0 == self.buffer.len() {
            self.written = (0, self.written.1 + self.buffer.len() as u64);
            self.buffer.clear();
            self.drop_taken_marks()?;
        }
        Ok(())
    }

    fn poll(&self, wait: &Timespec) -> io::Result<PollFlags> {
        let mut pipe = [PollFd::new(&self.out, PollFlags::OUT)];
        match poll(&mut pipe, Some(wait)) {
            Ok(_) | Err(Errno::INTR) => Ok(pipe[0].revents()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn sent(&self) -> u64 {
        self.written.1 + self.written.0 as u64
    }

    /// Gives the bytes that lie unread.
    fn drop_taken_marks(&mut self) -> io::Result<u64> {
        let unread = match self.kind {
            Kind::Pipe => rustix::io::ioctl_fionread(&self.out)?,
            // A socket that is closed drops what it has not read, and reports an error.
            Kind::Socket if has_queued(&self.out)? || self.is_broken()? => self.last_write,
            Kind::Socket | Kind::File | Kind::Other => 0,
        };
        let taken = self.sent().saturating_sub(unread);
        while let Some((_, position)) = self.marks.pop_front_if(|(end, _)| *end <= taken) {
            self.taken = Some(position);
        }
        Ok(unread)
    }

    fn has_reader(&self) -> bool {
        matches!(self.kind, Kind::Pipe | Kind::Socket)
    }

    fn is_broken(&self) -> io::Result<bool> {
        Ok(self.has_reader() && self.poll(&Timespec::default())?.contains(PollFlags::ERR))
    }

    /// Waits a little, and less for a reader that is quick. It fails if the reader has gone and left something.
    pub fn await_reader(&mut self) -> io::Result<()> {
        if self.is_broken()? && self.drop_taken_marks()? > 0 {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        std::thread::sleep(self.wrote_at.elapsed().min(LONGEST_NAP));
        Ok(())
    }

    /// The last mark that has been taken.
    pub fn taken(&mut self) -> io::Result<Option<Position>> {
        self.drop_taken_marks()?;
        if self.kind == Kind::File {
            self.out.sync_data()?;
        }
        Ok(self.taken)
    }

    pub fn is_all_taken(&mut self) -> io::Result<bool> {
        self.drop_taken_marks()?;
        Ok(self.marks.is_empty())
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        if let Some(bytes) = self.pipe_bytes {
            let _ = fcntl_setpipe_size(&self.out, bytes);
        }
    }
}
