//! Replays and follows a log.
//!
//! A reader on a machine that stays up can outlive bytes that it has read: power loss on every replica takes back
//! what was not synced, and others then append in its place. Reading on from the old offset would skip their
//! records. So after each read the reader makes sure that the last frame that it took is still where it was.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::frame::{self, HEADER, Header, MAX_FRAME, VERSION};
use crate::{Epoch, Error, MAX_RECORD, Result, WriterId};

/// Holds the largest frame wherever it starts, and makes reads large enough for a mount's full speed.
const MAX_READ: usize = 2 * MAX_FRAME;
/// A read at the end asks for little, since FUSE pins every page of the buffer that it is given.
const MIN_READ: usize = 16 << 10;
/// An idle follower looks again after a pause that doubles from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(10));

/// One record, whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// What was appended.
    pub data: Vec<u8>,
    /// Who appended it.
    pub writer: WriterId,
    /// Its writer's epoch.
    pub epoch: Epoch,
    /// The offset just past its last frame. It grows with each record, and is the same for all readers.
    pub end: u64,
    pub(crate) kind: u8,
}

/// Reads a log from its start. Records come in the order of their last frames.
#[derive(Debug)]
pub struct Reader {
    file: File,
    path: PathBuf,
    /// `buffer[start..filled]` is the file from `offset` on.
    buffer: Vec<u8>,
    start: usize,
    filled: usize,
    offset: u64,
    read_size: usize,
    /// The offset and header of the last frame, unless all up to `offset` is known to be stable.
    anchor: Option<(u64, [u8; HEADER])>,
    unfinished: HashMap<WriterId, Vec<u8>>,
}

enum Next {
    Frame(Header),
    Torn {
        length: usize,
    },
    /// The last frame was torn, and the start of this one happened to be just the bytes that it lacked.
    Overlapped {
        borrowed: &'static [u8],
    },
    Incomplete,
}

impl Reader {
    /// Opens the log at `path`, which must exist.
    pub fn open(path: impl AsRef<Path>) -> Result<Reader> {
        let path = path.as_ref();
        Ok(Reader {
            file: File::open(path).map_err(Error::io("open", path))?,
            path: path.to_owned(),
            buffer: Vec::new(),
            start: 0,
            filled: 0,
            offset: 0,
            read_size: MIN_READ,
            anchor: None,
            unfinished: HashMap::new(),
        })
    }

    /// The next record, or `None` at the present end of the file. Call again to follow the file.
    pub fn read(&mut self) -> Result<Option<Record>> {
        let mut at_end = false;
        loop {
            let next = match self.peek() {
                // The header that shows this frame to be torn may lie just past the buffer.
                Err(_) if self.filled - self.start < MAX_FRAME + HEADER && self.fill()? => continue,
                next => next?,
            };
            match next {
                Next::Frame(header) => {
                    if let Some(record) = self.take(header)? {
                        return Ok(Some(record));
                    }
                }
                // A whole frame can look like this too, until all of it has been read.
                Next::Torn { length: ..HEADER } if !at_end && self.filled - self.start < MAX_FRAME => {
                    at_end = !self.fill()?;
                }
                Next::Torn { length } => self.advance(length),
                Next::Overlapped { borrowed } => {
                    self.buffer.splice(self.start..self.start, borrowed.iter().copied());
                    self.filled += borrowed.len();
                    self.offset -= borrowed.len() as u64;
                }
                Next::Incomplete if at_end => return Ok(None),
                Next::Incomplete => at_end = !self.fill()?,
            }
        }
    }

    /// The next record, or `None` if none comes within `timeout`. Looks at least every 10 ms.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Record>> {
        let began = Instant::now();
        let mut pause = PAUSES.0;
        loop {
            let record = self.read()?;
            let left = timeout.saturating_sub(began.elapsed());
            if record.is_some() || left.is_zero() {
                return Ok(record);
            }
            std::thread::sleep(pause.min(left));
            pause = (pause * 2).min(PAUSES.1);
        }
    }

    /// Returns once all that was read so far is stable, so that power loss cannot take it back.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(Error::io("sync", &self.path))?;
        self.check_anchor()
    }

    /// How many bytes of the file have been consumed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Skips `length` bytes that the caller appended and synced, if they are all that is new, and says whether so.
    ///
    /// The file is longer by at least those bytes, so if it ends after them nobody else has appended.
    pub(crate) fn skip_own(&mut self, length: u64) -> Result<bool> {
        if self.start < self.filled || read_at(&self.file, &self.path, &mut [0], self.offset + length)? > 0 {
            return Ok(false);
        }
        self.check_anchor()?;
        self.offset += length;
        if length > 0 {
            self.anchor = None;
        }
        Ok(true)
    }

    /// Fails if any record that was read has been taken back.
    ///
    /// A header names its writer, and a writer that has lost bytes writes no more. So none comes back by chance.
    pub(crate) fn check_anchor(&self) -> Result<()> {
        let Some((offset, header)) = self.anchor else { return Ok(()) };
        let mut found = [0; HEADER];
        if read_at(&self.file, &self.path, &mut found, offset)? == HEADER && found == header {
            return Ok(());
        }
        let cause =
            io::Error::other("records that were read before they were synced are gone, as after a power cut");
        Err(Error::io("follow", &self.path)(cause))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn peek(&self) -> Result<Next> {
        let bytes = &self.buffer[self.start..self.filled];
        let header = Header::parse(bytes);
        let extent = HEADER + header.map_or(0, |header| header.length);
        if let Some(header) = header.filter(|header| header.version == VERSION)
            && bytes.get(HEADER..extent).is_some_and(|payload| crc32fast::hash(payload) == header.checksum)
        {
            return Ok(Next::Frame(header));
        }
        let inside = bytes.get(1..bytes.len().min(extent + HEADER - 1)).unwrap_or_default();
        if let Some(at) = frame::find_header(inside) {
            return Ok(Next::Torn { length: at + 1 });
        }
        if self.offset > HEADER as u64
            && let Some(borrowed) = frame::missing_start(bytes)
        {
            return Ok(Next::Overlapped { borrowed });
        }
        match frame::claimed_version(bytes) {
            Some(version) if version != VERSION => {
                Err(Error::UnknownVersion { path: self.path.clone(), version })
            }
            _ if !frame::may_begin_header(bytes) => Err(self.damaged("no frame starts here")),
            _ if bytes.len() < extent => Ok(Next::Incomplete),
            _ => Err(self.damaged("a checksum does not match")),
        }
    }

    fn take(&mut self, header: Header) -> Result<Option<Record>> {
        let stamp = header.stamp;
        let mut data = match self.unfinished.remove(&stamp.writer) {
            _ if header.first => Vec::new(),
            Some(data) if data.len() + header.length <= MAX_RECORD => data,
            Some(_) => return Err(self.damaged("a record is over the size limit")),
            None => return Err(self.damaged("a record lacks its first frame")),
        };
        data.extend_from_slice(&self.buffer[self.start + HEADER..][..header.length]);
        self.anchor = self.buffer[self.start..].first_chunk().map(|header| (self.offset, *header));
        self.advance(HEADER + header.length);
        if !header.last {
            self.unfinished.insert(stamp.writer, data);
            return Ok(None);
        }
        Ok(Some(Record {
            data,
            writer: stamp.writer,
            epoch: stamp.epoch,
            end: self.offset,
            kind: stamp.kind,
        }))
    }

    fn advance(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }

    /// Reads more of the file, and says whether there was any. No anchor vouches for the start of an unfinished
    /// frame, so that is read again.
    fn fill(&mut self) -> Result<bool> {
        let had = std::mem::take(&mut self.filled) - std::mem::take(&mut self.start);
        let wanted = had + self.read_size;
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        let read = read_at(&self.file, &self.path, &mut self.buffer[..wanted], self.offset)?;
        if read > 0 {
            self.check_anchor()?;
        }
        self.filled = read;
        self.read_size = (read.saturating_sub(had) * 8).clamp(MIN_READ, MAX_READ);
        Ok(read > had)
    }

    pub(crate) fn damaged(&self, why: &'static str) -> Error {
        Error::Damaged { path: self.path.clone(), offset: self.offset, why }
    }
}

fn read_at(file: &File, path: &Path, buffer: &mut [u8], offset: u64) -> Result<usize> {
    loop {
        match file.read_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map_err(Error::io("read", path)),
        }
    }
}
