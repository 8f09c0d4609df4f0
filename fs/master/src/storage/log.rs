//! The Raft log and vote on disk: numbered segments, each a stamp and then frames.
//!
//! ```text
//! | mark | length: u32 | CRC of segment number, position and record | record |
//! ```
//!
//! One frame is one write and one sync. Unless the next comes at once, an `End` frame follows it after the sync,
//! to be overwritten by the next. So a bad frame with a sound one after it was once stable: that is damage, and the
//! master refuses to start. A bad frame with nothing after it is a torn write, which nobody was told of.

use bytes::Bytes;
use cairn_wire::{
    codec::{self, Format, invalid},
    disk::{self, Disk, DiskFile, PAGE_BYTES},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::Arc,
};

pub const PREFIX: &str = "log-";
pub const FORMAT: Format = Format { name: "master log", magic: *b"CAIRNLOG", version: 1 };
const MARK: [u8; 4] = *b"\xb1Frm";
const SEGMENT_BYTES: u64 = 8 << 20;
/// Zeros are written ahead of the frames, so that most syncs need not record a new file size.
const AHEAD_BYTES: std::ops::RangeInclusive<u64> = 4 << 10..=512 << 10;
/// What an entry costs in memory beyond its batch.
pub const ENTRY_BYTES: u64 = 128;

/// Names an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub term: u64,
    pub leader: u64,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    pub term: u64,
    pub candidate: u64,
    /// A leader that has followers stores its own ballot without this. See `raft::head_start`.
    pub won: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// One set, or two during a change.
    pub voters: Vec<Vec<u64>>,
    pub addresses: BTreeMap<u64, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    Blank,
    Batch(Bytes),
    Members(Members),
}

impl Payload {
    /// Roughly the memory that its entry takes.
    pub fn bytes(&self) -> u64 {
        match self {
            Payload::Batch(batch) => ENTRY_BYTES + batch.len() as u64,
            Payload::Blank | Payload::Members(_) => ENTRY_BYTES,
        }
    }
}

fn bytes_of(entries: &BTreeMap<u64, (Point, Payload)>) -> u64 {
    entries.values().map(|(_, payload)| payload.bytes()).sum()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Entries(Vec<(Point, Payload)>),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to this one, which a checkpoint covers.
    Purge(Point),
    Vote(Ballot),
    End,
}

/// What the records add up to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub entries: BTreeMap<u64, (Point, Payload)>,
    pub purged: Option<Point>,
    pub vote: Option<Ballot>,
    /// Roughly the memory that the entries take.
    pub bytes: u64,
}

impl Content {
    pub fn last(&self) -> Option<Point> {
        self.entries.last_key_value().map(|(_, (point, _))| *point).or(self.purged)
    }

    pub fn take(&mut self, record: Record) {
        match record {
            Record::Entries(entries) => {
                for (point, payload) in entries {
                    self.bytes += payload.bytes();
                    if let Some((_, replaced)) = self.entries.insert(point.index, (point, payload)) {
                        self.bytes -= replaced.bytes();
                    }
                }
            }
            Record::Truncate(index) => self.bytes -= bytes_of(&self.entries.split_off(&index)),
            Record::Purge(point) => {
                let kept = self.entries.split_off(&point.index.saturating_add(1));
                self.bytes -= bytes_of(&std::mem::replace(&mut self.entries, kept));
                self.purged = Some(point);
            }
            Record::Vote(vote) => self.vote = Some(vote),
            Record::End => {}
        }
    }
}

/// Every method blocks. After a failure the log must not be written again.
pub struct Log {
    disk: Arc<dyn Disk>,
    segments: VecDeque<Segment>,
    file: Option<Arc<dyn DiskFile>>,
    end: u64,
    /// What the file has before `end`, in the page where that is.
    last_page: Vec<u8>,
    /// Repeated at the start of each segment, so that older ones can go.
    vote: Option<Ballot>,
    purged: Option<Point>,
}

struct Segment {
    number: u64,
    /// The highest index in it.
    highest: u64,
    size: u64,
}

fn name(segment: u64) -> String {
    format!("{PREFIX}{segment:016x}")
}

fn context(segment: u64, at: u64) -> Vec<u8> {
    [segment.to_le_bytes(), at.to_le_bytes()].concat()
}

fn frame(segment: u64, at: u64, record: &Record) -> Vec<u8> {
    let body = codec::encode_checked(&context(segment, at), record);
    [&MARK[..], &(body.len() as u32).to_le_bytes(), &body].concat()
}

/// The record of the frame at `at`, and where the frame ends.
fn unframe(segment: u64, bytes: &[u8], at: usize) -> Option<(Record, usize)> {
    let (len, rest) = bytes.get(at..)?.strip_prefix(&MARK)?.split_first_chunk()?;
    let body = rest.get(..u32::from_le_bytes(*len) as usize)?;
    let record = codec::decode_checked(&context(segment, at as u64), body).ok()?;
    Some((record, at + MARK.len() + len.len() + body.len()))
}

fn highest_index(record: &Record) -> u64 {
    match record {
        Record::Entries(entries) => entries.last().map_or(0, |(point, _)| point.index),
        _ => 0,
    }
}

/// Adds a segment's records to `content`, and returns the highest index among them.
fn replay(segment: u64, bytes: &[u8], content: &mut Content) -> io::Result<u64> {
    let (mut at, mut highest) = (bytes.len() - FORMAT.check(bytes)?.len(), 0);
    while let Some((record, end)) = unframe(segment, bytes, at) {
        if matches!(record, Record::End) {
            break;
        }
        highest = highest.max(highest_index(&record));
        content.take(record);
        at = end;
    }
    if (at + 1..bytes.len()).any(|later| bytes[later] == MARK[0] && unframe(segment, bytes, later).is_some())
    {
        return Err(invalid(format!("damaged at byte {at}")));
    }
    Ok(highest)
}

impl Log {
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<(Log, Content)> {
        let (mut content, mut segments) = (Content::default(), VecDeque::<Segment>::new());
        for (name, size) in disk.list()? {
            let number = name.strip_prefix(PREFIX).and_then(|number| u64::from_str_radix(number, 16).ok());
            let Some(number) = number else { continue };
            if segments.back().is_some_and(|before| before.number + 1 != number) {
                return Err(invalid(format!("the log segment before {name} is missing")));
            }
            // What the last run wrote and never synced counts from now on.
            let file = disk.open(&name)?;
            file.sync()?;
            file.forget_cached();
            let highest = replay(number, &file.read_vec(0, size as usize)?, &mut content)
                .map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
            segments.push_back(Segment { number, highest, size });
        }
        let first = content.purged.map_or(0, |point| point.index.saturating_add(1));
        if !content.entries.keys().copied().eq((first..u64::MAX).take(content.entries.len())) {
            return Err(invalid("the log has a gap"));
        }
        let (vote, purged) = (content.vote, content.purged);
        Ok((Log { disk, segments, file: None, end: 0, last_page: Vec::new(), vote, purged }, content))
    }

    /// What its files take.
    pub fn file_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    /// Returns once the record is stable.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        if self.end >= SEGMENT_BYTES {
            self.mark_end()?;
            self.file = None;
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => self.begin_segment()?,
        };
        let last = self.segments.len() - 1;
        let Segment { number: segment, highest, size } = &mut self.segments[last];
        *highest = highest_index(record).max(*highest);
        let bytes = frame(*segment, self.end, record);
        let end = self.end + bytes.len() as u64;
        if end + frame(*segment, end, &Record::End).len() as u64 > *size {
            let ahead = end.clamp(*AHEAD_BYTES.start(), *AHEAD_BYTES.end());
            *size = (end + ahead).next_multiple_of(PAGE_BYTES as u64);
            file.write_zeros(end..*size)?;
        }
        file.write_last(self.end, &self.last_page, &bytes)?;
        file.sync()?;
        self.file = Some(file);
        self.advance(&bytes);
        match record {
            Record::Vote(vote) => self.vote = Some(*vote),
            Record::Purge(point) => self.drop_segments(*point)?,
            _ => {}
        }
        Ok(())
    }

    /// Shows that the last record was stable, so that damage to it is not taken for a torn write.
    pub fn mark_end(&self) -> io::Result<()> {
        let (Some(file), Some(segment)) = (&self.file, self.segments.back()) else { return Ok(()) };
        file.write_last(self.end, &self.last_page, &frame(segment.number, self.end, &Record::End))
    }

    fn advance(&mut self, written: &[u8]) {
        self.end += written.len() as u64;
        self.last_page.extend_from_slice(written);
        self.last_page.drain(..self.last_page.len() - self.end as usize % PAGE_BYTES);
    }

    fn begin_segment(&mut self) -> io::Result<Arc<dyn DiskFile>> {
        let segment = self.segments.back().map_or(1, |last| last.number + 1);
        let mut bytes = FORMAT.stamp();
        for record in [self.vote.map(Record::Vote), self.purged.map(Record::Purge)].into_iter().flatten() {
            bytes.extend(frame(segment, bytes.len() as u64, &record));
        }
        disk::replace(&*self.disk, &name(segment), &[&bytes])?;
        (self.end, self.last_page) = (0, Vec::new());
        self.advance(&bytes);
        self.segments.push_back(Segment { number: segment, highest: 0, size: self.end });
        self.disk.open(&name(segment))
    }

    fn drop_segments(&mut self, purged: Point) -> io::Result<()> {
        self.purged = Some(purged);
        while self.segments.len() > 1
            && let Some(segment) = self.segments.pop_front_if(|segment| segment.highest <= purged.index)
        {
            self.disk.remove(&name(segment.number))?;
            // One at a time, so that a power cut leaves no gap in the numbers.
            self.disk.sync_names()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::os::OsDisk;

    fn entry(index: u64) -> Record {
        Record::Entries(vec![(Point { term: 1, leader: 1, index }, Payload::Batch(vec![7; 1 << 20].into()))])
    }

    #[test]
    fn records_come_back_and_purged_segments_go() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::shared(dir.path()).unwrap();
        let (mut log, mut content) = Log::open(disk.clone()).unwrap();
        let vote = Record::Vote(Ballot { term: 3, candidate: 9, won: true });
        let last = [Record::Truncate(18), Record::Purge(Point { term: 1, leader: 1, index: 16 })];
        for record in [vote].into_iter().chain((0..20).map(entry)).chain(last) {
            log.write(&record).unwrap();
            content.take(record);
        }
        assert_eq!(disk.list().unwrap().len(), 1);
        assert_eq!(content.entries.keys().collect::<Vec<_>>(), [&17]);
        assert!(Log::open(disk).unwrap().1 == content);
    }

    #[test]
    fn records_that_share_pages_come_back_with_or_without_an_end() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::shared(dir.path()).unwrap();
        let (mut log, mut content) = Log::open(disk.clone()).unwrap();
        for index in 0..200 {
            let batch = Payload::Batch(vec![index as u8; index as usize * 37].into());
            let record = Record::Entries(vec![(Point { term: 1, leader: 1, index }, batch)]);
            log.write(&record).unwrap();
            content.take(record);
            if index % 3 == 0 {
                log.mark_end().unwrap();
            }
        }
        assert!(Log::open(disk).unwrap().1 == content);
    }

    #[test]
    fn damage_to_the_last_record_is_not_taken_for_a_torn_write() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::shared(dir.path()).unwrap();
        let (mut log, _) = Log::open(disk.clone()).unwrap();
        log.write(&entry(0)).unwrap();
        log.mark_end().unwrap();
        let file = disk.open(&name(1)).unwrap();
        file.write_at(5000, b"x").unwrap();
        assert!(Log::open(disk.clone()).err().unwrap().to_string().contains("damaged at byte 12"));
        file.set_size(6000).unwrap();
        assert_eq!(Log::open(disk).unwrap().1, Content::default());
    }
}
