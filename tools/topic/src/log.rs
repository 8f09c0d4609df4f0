//! Reads the segments as one log.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cairn_journal::{Reader, WriterId};

use crate::record::Record;
use crate::segment::Segment;
use crate::state::{Position, State};
use crate::{Error, Result};

/// A listing is overtaken by expiry once or twice. A segment that is missing this often is lost.
const MAX_RELISTS: usize = 16;

pub(crate) struct Log {
    pub dir: PathBuf,
    pub segment: Segment,
    /// The state after the last record that was read.
    pub state: State,
    /// Whether the segment's `Begin` has been read.
    pub begun: bool,
    /// Whether any message has been read from the segment.
    pub has_messages: bool,
    pub reader: Reader,
    /// The segment that this one's seal names.
    sealed: Option<Segment>,
}

/// A record that counts.
pub(crate) struct Entry {
    pub record: Record,
    pub writer: WriterId,
    pub before: Position,
    /// The member who joined or left.
    pub member: Option<String>,
}

impl Log {
    /// Opens the last segment whose first state is `early` enough, or else the oldest.
    pub fn open(dir: &Path, early: impl Fn(&State) -> bool) -> Result<Log> {
        for _ in 0..MAX_RELISTS {
            let segments = Segment::list(dir)?;
            let mut numbers: Vec<_> = segments.chunk_by(|a, b| a.number == b.number).collect();
            // The newest may not have begun yet. It is reached through the seal before it.
            while let Some(rivals) = numbers.last()
                && Log::begun_among(dir, rivals)?.is_none()
            {
                numbers.pop();
            }
            let is_early = |rivals: &&[Segment]| match Log::begun_among(dir, rivals) {
                Ok(Some(log)) => early(&log.state),
                // An expired one is older than any other. A damaged one is reported when it is read.
                _ => true,
            };
            let chosen = numbers.partition_point(is_early).saturating_sub(1);
            for rivals in &numbers[chosen..] {
                if let Some(log) = Log::begun_among(dir, rivals)? {
                    return Ok(log);
                }
            }
            let mut first = Log::at(dir, Segment::FIRST)?;
            match first.read_here(Duration::ZERO)?.and(first.sealed) {
                Some(next) if !next.path(dir).exists() => {}
                _ => return Ok(first),
            }
        }
        Err(Error::Unreadable { path: dir.to_owned(), why: "all its segments are missing".to_owned() })
    }

    /// Opens the one of `rivals` that has begun, just after its `Begin`.
    pub fn begun_among(dir: &Path, rivals: &[Segment]) -> Result<Option<Log>> {
        for &segment in rivals {
            let mut log = match Log::at(dir, segment) {
                Err(error) if error.is_not_found() => continue,
                log => log?,
            };
            if let Some(Entry { record: Record::Begin(state), .. }) = log.read_here(Duration::ZERO)? {
                return Ok(Some(Log { state, ..log }));
            }
        }
        Ok(None)
    }

    fn at(dir: &Path, segment: Segment) -> Result<Log> {
        let reader = Reader::open(segment.path(dir))?;
        Ok(Log {
            dir: dir.to_owned(),
            segment,
            state: State::default(),
            begun: false,
            has_messages: false,
            reader,
            sealed: None,
        })
    }

    /// The next record, or `None` if none comes within `timeout`. Records that have expired are passed over.
    pub fn read(&mut self, timeout: Duration) -> Result<Option<Entry>> {
        while self.sealed.is_some() {
            self.follow_seal()?;
        }
        self.read_here(timeout)
    }

    pub fn read_to_end(&mut self) -> Result<()> {
        while self.read(Duration::ZERO)?.is_some() {}
        Ok(())
    }

    /// The same within this segment, which must not be sealed.
    pub fn read_here(&mut self, timeout: Duration) -> Result<Option<Entry>> {
        let Some(raw) = self.reader.wait(timeout)? else { return Ok(None) };
        let unreadable = |why| Error::Unreadable { path: self.segment.path(&self.dir), why };
        let record = Record::decode(raw.data).map_err(unreadable)?;
        match record {
            Record::Begin(_) => self.begun = true,
            Record::Seal { next, .. } => self.sealed = Some(self.segment.next(next)),
            _ if !self.begun => return Err(unreadable("it lacks its first record".to_owned())),
            Record::Messages { .. } => self.has_messages = true,
            _ => {}
        }
        let before = self.state.position;
        Ok(Some(Entry { member: self.state.apply(&record), record, writer: raw.writer, before }))
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed.is_some()
    }

    fn follow_seal(&mut self) -> Result<()> {
        let Some(next) = self.sealed else { return Ok(()) };
        // Nothing may be built on a seal that power loss could take back.
        self.reader.sync()?;
        *self = match Log::at(&self.dir, next) {
            Ok(log) => Log { state: std::mem::take(&mut self.state), ..log },
            Err(error) if error.is_not_found() => {
                let oldest = Log::open(&self.dir, |_| false)?;
                // Expiry deletes from the front, so this one was lost in some other way.
                if oldest.segment.number <= next.number {
                    return Err(error);
                }
                oldest
            }
            Err(error) => return Err(error),
        };
        Ok(())
    }
}
