//! The file that a map writes: sorted runs, one for each spill, then an index.
//!
//! ```text
//! MAGIC | run 0: partition 0, 1, … | run 1: … | for each partition, for each run: start u64, end u64, CRC u32
//!       | number of runs u32 | MAGIC
//! a record: shared u8 | length of the key's rest | length of the value | the key's rest | value
//! ```
//!
//! `shared` counts the bytes that a key has in common with the start of the one before it in its span. Version 1 lacks it.
//!
//! Runs are not merged here. The reducer has to merge anyway, and so each record is written once.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::buffer::Buffer;
use super::{Extent, prefix_within, put_lengths};
use crate::meter::Meter;
use crate::task::ScratchFile;

/// The last byte is the version.
const MAGIC: &[u8; 5] = b"CRNS\x02";
const SPAN_BYTES: usize = 20;
const TRAILER_BYTES: usize = 4 + MAGIC.len();
/// The mount is fastest in calls of about this size.
const WRITE_BYTES: usize = 1000 << 10;
const MAX_SHARED: usize = u8::MAX as usize;

/// One partition of one run.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    checksum: u32,
    /// As in version 1.
    has_whole_keys: bool,
}

/// How many bytes two keys have in common at their start, up to `MAX_SHARED`.
#[inline]
fn shared_bytes(first: &[u8], second: &[u8]) -> usize {
    let most = first.len().min(second.len()).min(MAX_SHARED);
    let mut shared = 0;
    for (ours, theirs) in first[..most].as_chunks().0.iter().zip(second[..most].as_chunks().0) {
        let difference = u64::from_le_bytes(*ours) ^ u64::from_le_bytes(*theirs);
        if difference != 0 {
            return shared + difference.trailing_zeros() as usize / 8;
        }
        shared += 8;
    }
    shared + first[shared..most].iter().zip(&second[shared..most]).take_while(|(a, b)| a == b).count()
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

    /// Sorts the buffer's records into a run of their own, and empties it. `stored` gives what is kept of a value.
    pub fn spill(&mut self, buffer: &mut Buffer, stored: impl Fn(&[u8]) -> &[u8]) -> Result<()> {
        buffer.sort();
        self.begin_run();
        let (mut partition_before, mut before): (usize, &[u8]) = (0, &[]);
        buffer.for_each(|partition, key, value| {
            if partition != partition_before {
                assert!(partition_before < partition, "a run's partitions are out of order");
                (partition_before, before) = (partition, &[]);
            }
            let shared = self.put(partition, before, key, stored(value))?;
            // One byte decides, unless the keys share more than `MAX_SHARED`.
            assert!(before.get(shared) <= key.get(shared), "a run's keys are out of order");
            before = key;
            Ok(())
        })?;
        buffer.clear();
        Ok(())
    }

    /// Adds a record to the run. Partitions must come in order. `before` is the last record's key, or any start of it.
    /// Returns how many bytes of the key were left out.
    ///
    /// It does not assert the order of keys: a merge learns only at the end of a span that what it read was damaged.
    #[inline(always)]
    pub fn put(&mut self, partition: usize, before: &[u8], key: &[u8], value: &[u8]) -> Result<usize> {
        if self.pending.len() + key.len() + value.len() > WRITE_BYTES {
            self.flush()?;
        }
        let span = self.spans.len() - self.partitions + partition;
        let shared = if self.open == Some(span) {
            shared_bytes(before, key)
        } else {
            assert!(partition < self.partitions, "a record would land in another run");
            self.close_span();
            self.spans[span].start = self.written + self.pending.len() as u64;
            self.open = Some(span);
            0
        };
        self.pending.push(shared as u8);
        put_lengths(&mut self.pending, key.len() - shared, value.len());
        self.pending.extend_from_slice(&key[shared..]);
        self.pending.extend_from_slice(value);
        Ok(shared)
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
        (1..=MAGIC[4]).contains(&trailer[8]),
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
            has_whole_keys: trailer[8] == 1,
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
    /// Goes round the kernel's cache, which would cost a copy of what is read only once.
    direct: bool,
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
    /// The cursor starts before the first record. `direct` is for a mount, where direct reads need no alignment.
    pub fn new(path: &Path, span: Span, buffer: usize, direct: bool) -> Cursor {
        Cursor {
            path: path.to_owned(),
            direct,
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
        let (mut read, has_whole_keys) = (0, self.unread.has_whole_keys);
        loop {
            match Extent::at(&self.buffer[..self.filled], self.record.end + usize::from(!has_whole_keys)) {
                Some(next) if next.end <= self.filled => {
                    let before = self.record;
                    let shared = if has_whole_keys { 0 } else { usize::from(self.buffer[before.end]) };
                    ensure!(shared <= before.value - before.key, "a record is damaged");
                    // The key is made whole where it lies, over the record before it.
                    self.record = Extent { key: next.key - shared, ..next };
                    self.buffer.copy_within(before.key..before.key + shared, self.record.key);
                    if shared < 16 {
                        self.prefix = prefix_within(&self.buffer, self.record.key, self.record.value);
                    }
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
        // Of the current record, only what the next key may share is kept.
        let Extent { key, value, end } = self.record;
        let kept = (value - key).min(MAX_SHARED);
        self.buffer.copy_within(key..key + kept, 0);
        self.buffer.copy_within(end..self.filled, kept);
        self.filled -= end - kept;
        self.record = Extent { key: 0, value: kept, end: kept };
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        let length = (self.buffer.len() - self.filled).min((self.unread.end - self.unread.start) as usize);
        let space = &mut self.buffer[self.filled..][..length];
        let flags = if self.direct { libc::O_DIRECT } else { 0 };
        let file = File::options().read(true).custom_flags(flags).open(&self.path)?;
        file.read_exact_at(space, self.unread.start)?;
        self.hasher.update(space);
        self.filled += length;
        self.unread.start += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::super::prefix;
    use super::*;

    /// Keys that share from nothing to more than `MAX_SHARED` bytes, some of them equal and some ending in NULs.
    fn records() -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut records = Vec::new();
        for n in 0..900 {
            let mut key = vec![b'k'; n % 300];
            key.extend_from_slice([&b""[..], b"\0", b"\0\0z", b""][n % 7 % 4]);
            records.push((key, vec![n as u8; n % 5 * 40]));
        }
        records.sort_by(|a, b| a.0.cmp(&b.0));
        records
    }

    fn write(path: &Path, records: &[(Vec<u8>, Vec<u8>)], partitions: usize) -> u64 {
        let (meter, mut buffer) = (Meter::default(), Buffer::new(1 << 20));
        for partition in 0..partitions {
            records.iter().for_each(|(key, value)| buffer.push(partition, key, value));
        }
        let mut writer = RunWriter::create(path, partitions, &meter).unwrap();
        writer.spill(&mut buffer, |value| value).unwrap();
        writer.finish().unwrap()
    }

    fn read(path: &Path, span: Span, buffer: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (mut cursor, mut found) = (Cursor::new(path, span, buffer, false), Vec::new());
        cursor.advance()?;
        while !cursor.ended {
            let (key, value) = cursor.record();
            assert_eq!(cursor.prefix, prefix(key));
            found.push((key.to_vec(), value.to_vec()));
            cursor.advance()?;
        }
        Ok(found)
    }

    #[test]
    fn keys_are_stored_without_what_they_share_and_read_back_whole_through_any_buffer() {
        let (directory, records) = (tempfile::tempdir().unwrap(), records());
        let path = directory.path().join("runs");
        let length = write(&path, &records, 2);
        let whole: usize = records.iter().map(|(key, value)| key.len() + value.len()).sum();
        for partition in 0..2 {
            let span = spans(&path, length, partition, 2).unwrap()[0];
            assert!(span.end - span.start < whole as u64 / 2);
            for buffer in [1, 7, 255, 256, 1000, 1 << 20] {
                assert!(read(&path, span, buffer).unwrap() == records, "a buffer of {buffer}");
            }
        }
    }

    #[test]
    fn damage_to_any_byte_of_a_span_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("runs");
        let length = write(&path, &records()[..12], 1);
        let (span, sound) = (spans(&path, length, 0, 1).unwrap()[0], std::fs::read(&path).unwrap());
        for at in span.start..span.end {
            let mut damaged = sound.clone();
            damaged[at as usize] ^= 0x84;
            std::fs::write(&path, damaged).unwrap();
            assert!(read(&path, span, 64).is_err(), "byte {at}");
        }
    }
}
