//! How a long job tells its caller what it is doing, and is told to stop.

use anyhow::{Result, bail};
use std::{
    cell::Cell,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// As often as a person can read a line that changes.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    TakingSnapshot,
    Copying,
    Verifying,
    Freeing,
    RestoringData,
    RestoringNames,
}

/// How much a stage has gone through.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub names: u64,
    pub bytes: u64,
}

pub enum Event<'a> {
    Progress(Stage, Tally),
    Warning(&'a str),
    /// A file cannot be had whole. The job goes on with the others, and then fails.
    Fault {
        path: &'a Path,
        why: &'a str,
    },
}

pub struct Watch {
    report: Box<dyn Fn(Event)>,
    stop: Arc<AtomicBool>,
    shown: Cell<Option<(Stage, Instant)>>,
    faults: Cell<u64>,
}

impl Watch {
    /// Once `stop` is set, the job soon ends with an error.
    pub fn new(stop: Arc<AtomicBool>, report: impl Fn(Event) + 'static) -> Watch {
        Watch { report: Box::new(report), stop, shown: Cell::new(None), faults: Cell::new(0) }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.stop.load(Relaxed) {
            bail!("interrupted");
        }
        Ok(())
    }

    /// Fails if the job is to stop.
    pub(crate) fn progress(&self, stage: Stage, tally: Tally) -> Result<()> {
        let is_recent = |(shown, when): (Stage, Instant)| shown == stage && when.elapsed() < PROGRESS_EVERY;
        if !self.shown.get().is_some_and(is_recent) {
            self.shown.set(Some((stage, Instant::now())));
            (self.report)(Event::Progress(stage, tally));
        }
        self.check()
    }

    pub(crate) fn warn(&self, text: &str) {
        (self.report)(Event::Warning(text));
    }

    pub(crate) fn fault(&self, path: &Path, why: &str) {
        self.faults.set(self.faults.get() + 1);
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        (self.report)(Event::Fault { path, why });
    }

    pub(crate) fn faults(&self) -> u64 {
        self.faults.get()
    }
}
