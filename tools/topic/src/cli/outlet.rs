//! Standard output, and how much of it has been taken: read from a pipe, or made stable in a file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;

use crate::state::Position;

const BUFFER_BYTES: usize = 64 << 10;
const WAIT_FOR_ROOM: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pipe,
    File,
    /// What is written to it counts as taken.
    Other,
}

pub struct Outlet {
    out: File,
    kind: Kind,
    pub buffer: Vec<u8>,
    /// How much of the buffer has been written, and how many bytes were before it.
    written: (usize, u64),
    /// For each event that may not have been taken, where it ends in the output and in the topic.
    marks: VecDeque<(u64, Position)>,
    taken: Option<Position>,
}

impl Outlet {
    /// Without `is_followed` it is a plain buffer.
    pub fn new(is_followed: bool) -> io::Result<Outlet> {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let kind = match out.metadata()?.file_type() {
            kind if is_followed && kind.is_fifo() => Kind::Pipe,
            kind if is_followed && kind.is_file() => Kind::File,
            _ => Kind::Other,
        };
        Ok(Outlet { out, kind, buffer: Vec::new(), written: (0, 0), marks: VecDeque::new(), taken: None })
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
        let mut rest = &self.buffer[self.written.0..];
        if self.kind == Kind::Pipe {
            if self.poll(&WAIT_FOR_ROOM)?.is_empty() {
                return Ok(());
            }
            rest = &rest[..rest.len().min(PIPE_BUF)];
        }
        self.out.write_all(rest)?;
        self.written.0 += rest.len();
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

    fn drop_taken_marks(&mut self) -> io::Result<()> {
        let unread = if self.kind == Kind::Pipe { rustix::io::ioctl_fionread(&self.out)? } else { 0 };
        let taken = (self.written.1 + self.written.0 as u64).saturating_sub(unread);
        while let Some((_, position)) = self.marks.pop_front_if(|(end, _)| *end <= taken) {
            self.taken = Some(position);
        }
        Ok(())
    }

    /// The last mark that has been taken. It fails if the reader has left something in the pipe: it may well have read
    /// more than it used, too.
    pub fn taken(&mut self) -> io::Result<Option<Position>> {
        let has_no_reader =
            self.kind == Kind::Pipe && self.poll(&Timespec::default())?.contains(PollFlags::ERR);
        self.drop_taken_marks()?;
        if has_no_reader && !self.is_all_taken() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if self.kind == Kind::File {
            self.out.sync_data()?;
        }
        Ok(self.taken)
    }

    /// As of the last call of `taken`.
    pub fn is_all_taken(&self) -> bool {
        self.marks.is_empty()
    }
}
