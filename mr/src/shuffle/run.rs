//! The file that a map writes: sorted runs, one for each spill, then an index.
//!
//! ```text
//! MAGIC | run 0: partition 0, 1, … | run 1: … | for each partition, for each run: start u64, end u64, CRC u32
//!       | number of runs u32 | MAGIC
//! ```
//!
//! Runs are not merged here. The reducer has to merge anyway, and so each record is written once.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Extent, prefix};
use crate::task::{Meter, ScratchFile};

/// The last byte is the version.
const MAGIC: &[u8; 5] = b"CRNS\x01";
const SPAN_BYTES: usize = 20;
const TRAILER_BYTES: usize = 4 + MAGIC.len();
/// The mount is fastest in calls of about this size.
const WRITE_BYTES: usize = 1000 << 10;

/// One partition of one run.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    checksum: u32,
}

pub struct RunWriter<'a> {
    file: ScratchFile<'a>,
    pending: Vec<u8>,
    written: u64,
    /// Of the open span, up to `hashed` in `pending`.
    hasher: crc32fast::Hasher,
    hashed: usize,
    open: Option<usize>,
    /// Run by run, with `partitions` spans in each.
    spans: Vec<Span>,
    partitions: usize,
}

impl<'a> RunWriter<'a> {
    pub fn create(path: &Path, partitions: usize, meter: &'a Meter) -> Result<RunWriter<'a>> {
        Ok(RunWriter {
            file: ScratchFile::create(path, meter)?,
            pending: MAGIC.to_vec(),
            written: 0,
            hasher: crc32fast::Hasher::new(),
            hashed: 0,
            open: None,
            spans: Vec::new(),
            partitions,
        })
    }

    pub fn begin_run(&mut self) {
        self.close_span();
        self.spans.resize(self.spans.len() + self.partitions, Span::default());
    }

    /// Adds a stored record to the run. Partitions must come in order.
    #[inline]
    pub fn put(&mut self, partition: usize, record: &[u8]) -> Result<()> {
        if self.pending.len() + record.len() > WRITE_BYTES {
            self.flush()?;
        }
        let span = self.spans.len() - self.partitions + partition;
        if self.open != Some(span) {
            self.close_span();
            self.spans[span].start = self.written + self.pending.len() as u64;
            self.open = Some(span);
        }
        self.pending.extend_from_slice(record);
        Ok(())
    }

    fn close_span(&mut self) {
        self.hasher.update(&self.pending[self.hashed..]);
        self.hashed = self.pending.len();
        let checksum = std::mem::take(&mut self.hasher).finalize();
        if let Some(open) = self.open.take() {
            self.spans[open].end = self.written + self.pending.len() as u64;
            self.spans[open].checksum = checksum;
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.hasher.update(&self.pending[std::mem::take(&mut self.hashed)..]);
        self.file.write(&self.pending)?;
        self.written += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }

    /// Returns the file's length. It is not synced: a reader that finds it damaged has it made again.
    pub fn finish(mut self) -> Result<u64> {
        self.close_span();
        for partition in 0..self.partitions {
            for span in self.spans.iter().skip(partition).step_by(self.partitions) {
                self.pending.extend(span.start.to_le_bytes());
                self.pending.extend(span.end.to_le_bytes());
                self.pending.extend(span.checksum.to_le_bytes());
            }
        }
        self.pending.extend(((self.spans.len() / self.partitions) as u32).to_le_bytes());
        self.pending.extend(MAGIC);
        self.flush()?;
        Ok(self.written)
    }
}

/// The spans of one partition that hold records, in the order of their runs.
pub fn spans(path: &Path, length: u64, partition: usize, partitions: usize) -> Result<Vec<Span>> {
    let file = File::open(path)?;
    let mut trailer = [0; TRAILER_BYTES];
    let index_end = length.saturating_sub(TRAILER_BYTES as u64);
    file.read_exact_at(&mut trailer, index_end)?;
    ensure!(trailer[4..8] == MAGIC[..4], "its index is damaged");
    ensure!(
        trailer[8] == MAGIC[4],
        "it has shuffle format version {}, which this release cannot read",
        trailer[8]
    );
    let row = u32::from_le_bytes(trailer[..4].try_into()?) as usize * SPAN_BYTES;
    let at =
        index_end.checked_sub((row * (partitions - partition)) as u64).context("its index is damaged")?;
    let mut index = vec![0; row];
    file.read_exact_at(&mut index, at)?;
    let mut spans = Vec::new();
    for bytes in index.chunks(SPAN_BYTES) {
        let span = Span {
            start: u64::from_le_bytes(bytes[..8].try_into()?),
            end: u64::from_le_bytes(bytes[8..16].try_into()?),
            checksum: u32::from_le_bytes(bytes[16..].try_into()?),
        };
        ensure!(span.start <= span.end && span.end <= at, "its index is damaged");
        spans.extend(Some(span).filter(|span| span.start < span.end));
    }
    Ok(spans)
}

/// Reads one span's records.
pub struct Cursor {
    /// Opened for each read. On a handle that stays open the mount reads ahead, into other reducers' spans.
    path: PathBuf,
    unread: Span,
    hasher: crc32fast::Hasher,
    buffer: Vec<u8>,
    filled: usize,
    record: Extent,
    /// The key's first bytes. All ones after the last record, so that most comparisons need no other test.
    pub prefix: u128,
    pub ended: bool,
}

impl Cursor {
    /// The cursor starts before the first record.
    pub fn new(path: &Path, span: Span, buffer: usize) -> Cursor {
        Cursor {
            path: path.to_owned(),
            unread: span,
            hasher: crc32fast::Hasher::new(),
            buffer: vec![0; buffer.min((span.end - span.start) as usize)],
            filled: 0,
            record: Extent::default(),
            prefix: 0,
            ended: false,
        }
    }

    #[inline]
    pub fn record(&self) -> (&[u8], &[u8]) {
        self.record.of(&self.buffer)
    }

    /// Moves to the next record, and returns how many bytes it had to read.
    #[inline]
    pub fn advance(&mut self) -> Result<usize> {
        let mut read = 0;
        loop {
            match Extent::at(&self.buffer[..self.filled], self.record.end) {
                Some(next) if next.end <= self.filled => {
                    self.record = next;
                    self.prefix = prefix(self.record().0);
                    return Ok(read);
                }
                _ if self.unread.start < self.unread.end => read += self.fill()?,
                _ => {
                    let whole = self.hasher.clone().finalize() == self.unread.checksum;
                    ensure!(whole && self.record.end == self.filled, "a checksum does not match");
                    (self.prefix, self.ended) = (u128::MAX, true);
                    return Ok(read);
                }
            }
        }
    }

    fn fill(&mut self) -> Result<usize> {
        self.buffer.copy_within(self.record.end..self.filled, 0);
        self.filled -= std::mem::take(&mut self.record).end;
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        let length = (self.buffer.len() - self.filled).min((self.unread.end - self.unread.start) as usize);
        let space = &mut self.buffer[self.filled..][..length];
        File::open(&self.path)?.read_exact_at(space, self.unread.start)?;
        self.hasher.update(space);
        self.filled += length;
        self.unread.start += length as u64;
        Ok(length)
    }
}
