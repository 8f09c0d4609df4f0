//! Appends to the newest segment, and rolls it over.
//!
//! Any appender may seal a segment at any moment. So each reads back what it appended, and appends again, to the
//! next segment, whatever came after the seal.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use cairn_journal::{Writer, WriterId};

use crate::log::Log;
use crate::record::Record;
use crate::segment::{self, Segment};
use crate::state::{self, State};
use crate::{Error, Result};

/// The most that is appended before looking whether the segment is full or sealed.
const ROUND: u64 = 2 << 20;

pub(crate) struct Appender {
    pub log: Log,
    /// Open on the segment that it names.
    writer: Option<(Segment, Writer)>,
    /// Set when it begins a segment, after which an old one may be due to expire.
    pub has_rolled_over: bool,
    /// After an error it is not known how far the log was read back, so no later call may succeed.
    failed: bool,
}

impl Appender {
    pub fn open(dir: &Path) -> Result<Appender> {
        let mut log = Log::open(dir, |_| true)?;
        log.read_to_end()?;
        Ok(Appender { log, writer: None, has_rolled_over: false, failed: false })
    }

    pub fn state(&self) -> &State {
        &self.log.state
    }

    /// Returns once `records` count and are stable, with the span of their messages' numbers.
    pub fn append(&mut self, mut records: &[Vec<u8>]) -> Result<Range<u64>> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(cairn_journal::Error::Failed(self.log.dir.clone()).into());
        }
        let mut numbers: Option<Range<u64>> = None;
        loop {
            self.prepare()?;
            let room =
                self.log.state.settings.segment_size.saturating_sub(self.log.reader.offset()).clamp(1, ROUND);
            let starts = records
                .iter()
                .scan(0, |end, record| Some(std::mem::replace(end, *end + record.len() as u64)));
            let round = &records[..starts.take_while(|&start| start < room).count()];
            if round.is_empty() {
                break;
            }
            let Some(writer) = self.write(round)? else { continue };
            let mut awaited = round.len();
            while awaited > 0 && !self.log.is_sealed() {
                let entry = self.log.read_here(Duration::ZERO)?.ok_or_else(|| self.lost())?;
                if entry.writer == writer {
                    let first = numbers.map_or(entry.before.message, |numbers| numbers.start);
                    numbers = Some(first..self.log.state.position.message);
                    (records, awaited) = (&records[1..], awaited - 1);
                }
            }
            if records.is_empty() {
                break;
            }
        }
        self.failed = false;
        Ok(numbers.unwrap_or(self.log.state.position.message..self.log.state.position.message))
    }

    /// Reads to the end of the log, in a segment that has begun and has room.
    fn prepare(&mut self) -> Result<()> {
        let mut seals = 0;
        let mut rolled = false;
        loop {
            while let Some(entry) = self.log.read(Duration::ZERO)? {
                seals += usize::from(matches!(entry.record, Record::Seal { .. }));
                // A publisher that was idle for long does not read all that it missed.
                if seals == 2 {
                    (self.log, seals) = (Log::open(&self.log.dir, |_| true)?, 3);
                }
            }
            if self.log.segment != Segment::FIRST && !self.log.begun {
                self.write(&[Record::Begin(self.log.state.clone()).encode()])?;
            } else if self.log.segment == Segment::FIRST || !rolled && self.is_full() {
                self.roll_over()?;
                rolled = true;
                self.has_rolled_over = true;
            } else {
                return Ok(());
            }
        }
    }

    fn is_full(&self) -> bool {
        let State { settings, begun, .. } = self.log.state;
        let max_age = settings.segment_age.min(settings.keep_age.unwrap_or(Duration::MAX));
        self.log.reader.offset() >= settings.segment_size
            || self.log.has_messages && state::age(begun) >= max_age
    }

    fn roll_over(&mut self) -> Result<()> {
        let (dir, next) = (self.log.dir.clone(), self.log.segment.next(WriterId::random().0));
        Writer::create_new(next.path(&dir))?;
        segment::sync_directory(&dir)?;
        if self.write(&[Record::Seal { time: state::now(), next: next.id }.encode()])?.is_some() {
            while !self.log.is_sealed() {
                let entry = self.log.read_here(Duration::ZERO)?.ok_or_else(|| self.lost())?;
                if matches!(entry.record, Record::Seal { next: id, .. } if id == next.id) {
                    return Ok(());
                }
            }
        }
        segment::remove(&next.path(&dir))
    }

    /// Appends and syncs. If the segment has expired it writes nothing, and moves the log to the newest.
    fn write(&mut self, records: &[Vec<u8>]) -> Result<Option<WriterId>> {
        let segment = self.log.segment;
        let writer = match self.writer.take().filter(|(open, _)| *open == segment) {
            Some((_, writer)) => writer,
            None => match Writer::open_existing(segment.path(&self.log.dir)) {
                Err(error) if error.is_not_found() => {
                    self.log = Log::open(&self.log.dir, |_| true)?;
                    return if self.log.segment > segment { Ok(None) } else { Err(error.into()) };
                }
                writer => writer?,
            },
        };
        let (_, writer) = self.writer.insert((segment, writer));
        writer.append_all(records)?;
        writer.sync()?;
        Ok(Some(writer.id()))
    }

    fn lost(&self) -> Error {
        let why = "what was just appended is not in it".to_owned();
        Error::Unreadable { path: self.log.segment.path(&self.log.dir), why }
    }
}
