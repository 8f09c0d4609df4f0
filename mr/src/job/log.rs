//! One process's view of a job's log.

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use cairn_journal::{Reader, Writer};

use super::{Event, Plan, State};

/// The most milliseconds that one look at the log adds to the observer's clock. A process that was paused,
/// or whose mount stalled, has not learnt that the others were silent all that time.
const MAX_CLOCK_STEP: u64 = 250;

pub fn now() -> u64 {
    millis(SystemTime::now())
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub struct Log {
    pub plan: Plan,
    pub state: State,
    /// When the log had last been written as it was opened, in milliseconds since 1970.
    pub written: u64,
    path: PathBuf,
    reader: Reader,
    writer: Option<Writer>,
    looked: Instant,
}

impl Log {
    pub fn create(path: &Path, plan: &Plan) -> Result<Log> {
        let mut writer = Writer::create_new(path)?;
        writer.append(&plan.encode()?)?;
        writer.sync()?;
        let log = Log::open(path)?.context("the job's log is empty")?;
        Ok(Log { writer: Some(writer), ..log })
    }

    /// `None` until the plan is whole.
    pub fn open(path: &Path) -> Result<Option<Log>> {
        let mut reader = match Reader::open(path) {
            Err(error) if error.is_not_found() => return Ok(None),
            reader => reader?,
        };
        let Some(first) = reader.read()? else { return Ok(None) };
        let plan = Plan::decode(&first.data).with_context(|| format!("cannot read {}", path.display()))?;
        let state = State::of(&plan);
        let written = path.metadata().and_then(|metadata| metadata.modified()).map_or(0, millis);
        let mut log =
            Log { plan, state, written, path: path.to_owned(), reader, writer: None, looked: Instant::now() };
        log.catch_up()?;
        Ok(Some(log))
    }

    pub fn catch_up(&mut self) -> Result<()> {
        self.read(0).map(drop)
    }

    /// Returns once the events are in the log and the state has seen them, and all before them.
    pub fn append(&mut self, events: &[Event]) -> Result<()> {
        let records = events.iter().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(Writer::open_existing(&self.path)?),
        };
        if let Err(error) = writer.append_all(&records) {
            self.writer = None;
            return Err(error.into());
        }
        self.read(records.len())
    }

    /// Makes all that was read stable.
    pub fn sync(&self) -> Result<()> {
        Ok(self.reader.sync()?)
    }

    fn read(&mut self, mut own: usize) -> Result<()> {
        let elapsed = self.looked.elapsed().as_millis() as u64;
        self.looked += std::time::Duration::from_millis(elapsed);
        self.state.clock += elapsed.min(MAX_CLOCK_STEP);
        while let Some(record) = self.reader.read()? {
            let event = serde_json::from_slice(&record.data);
            self.state.apply(event.with_context(|| format!("cannot read {}", self.path.display()))?);
            if self.writer.as_ref().is_some_and(|writer| writer.id() == record.writer) {
                own = own.saturating_sub(1);
            }
        }
        if own > 0 {
            bail!("{} does not show what was appended to it", self.path.display());
        }
        Ok(())
    }
}
