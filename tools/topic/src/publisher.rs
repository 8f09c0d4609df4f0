//! Appends to the newest segment, and rolls it over.
//!
//! Any publisher may seal a segment at any moment. So each reads back what it appended, and appends again, to the
//! next segment, whatever came after the seal.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use cairn_journal::{Writer, WriterId};

use crate::log::Log;
use crate::member::Sweeper;
use crate::record::{self, Record};
use crate::segment::{self, Segment};
use crate::state::{self, State};
use crate::{Error, MAX_MESSAGE, Result, Settings, expiry};

/// Messages are packed into records of about this size, which fit one frame.
const RECORD: usize = 256 << 10;
/// The most that is appended before looking whether the segment is full or sealed.
const ROUND: u64 = 2 << 20;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

/// Appends messages. Each is published once, and after those of earlier calls.
pub struct Publisher {
    log: Log,
    /// Open on the segment that it names.
    writer: Option<(Segment, Writer)>,
    sweeper: Sweeper,
    expire_at: Instant,
    /// After an error it is not known how far the log was read back, so no later call may succeed.
    failed: bool,
}

impl Publisher {
    pub(crate) fn open(dir: &Path) -> Result<Publisher> {
        let mut log = Log::open(dir, |_| true)?;
        log.read_to_end()?;
        Ok(Publisher {
            log,
            writer: None,
            sweeper: Sweeper::new(dir),
            expire_at: Instant::now(),
            failed: false,
        })
    }

    /// Publishes one message, and returns its number once it is stable.
    pub fn publish(&mut self, message: &[u8]) -> Result<u64> {
        Ok(self.publish_all([message])?.start)
    }

    /// Publishes messages in few writes, and returns once they are stable.
    ///
    /// The range spans their numbers. Other publishers' messages may lie between them.
    pub fn publish_all<M: AsRef<[u8]>>(
        &mut self,
        messages: impl IntoIterator<Item = M>,
    ) -> Result<Range<u64>> {
        let (mut records, mut packed, mut count, time) = (Vec::new(), Vec::new(), 0, state::now());
        let mut messages = messages.into_iter().peekable();
        let limit = RECORD.min(self.log.state.settings.segment_size as usize);
        while let Some(message) = messages.next() {
            let message = message.as_ref();
            if message.len() > MAX_MESSAGE {
                return Err(Error::TooLarge(message.len()));
            }
            record::pack(&mut packed, message);
            count += 1;
            if packed.len() >= limit || messages.peek().is_none() {
                let (count, packed) = (std::mem::take(&mut count), std::mem::take(&mut packed).into());
                records.push(Record::Messages { time, count, packed }.encode());
            }
        }
        self.sweeper.sweep_if_due();
        let numbers = self.append(&records)?;
        if Instant::now() >= self.expire_at {
            // The messages are published, whatever comes of this. `expire` reports its errors.
            let _ = self.expire();
        }
        Ok(numbers)
    }

    /// Changes the topic's settings for all publishers.
    pub fn configure(&mut self, settings: Settings) -> Result<()> {
        self.append(&[Record::Settings(settings).encode()])?;
        self.expire()
    }

    /// Rolls over and deletes what the settings call for. Publishing does so too, so only an idle topic needs it.
    pub fn expire(&mut self) -> Result<()> {
        self.append(&[])?;
        self.expire_at = Instant::now() + EXPIRY_INTERVAL;
        expiry::expire(&self.log.dir, self.log.segment, &self.log.state.settings)
    }

    pub(crate) fn state(&self) -> &State {
        &self.log.state
    }

    /// Returns once `records` count and are stable, with the span of their messages' numbers.
    pub(crate) fn append(&mut self, mut records: &[Vec<u8>]) -> Result<Range<u64>> {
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
                (rolled, self.expire_at) = (true, Instant::now());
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
