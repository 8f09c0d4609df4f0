//! `mr worker`: serves all the jobs of one home until it is told to stop.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cairn_edge::signals::StopFlag;

use super::{POLL, Shift, Worker};
use crate::job::Home;

/// How often to look for new jobs. A job waits this long for its first task at most.
const LOOK: Duration = Duration::from_millis(50);
/// How often to check that this worker is still listed.
const ANNOUNCE: Duration = Duration::from_secs(1);
/// How long to leave a job alone after an error.
const RETRY: Duration = Duration::from_secs(5);

struct Standing {
    worker: Worker,
    shifts: BTreeMap<String, Shift>,
    /// Jobs that are not served now, and when to look at each again, if ever.
    passed: BTreeMap<String, Option<Instant>>,
    last_complaint: String,
}

fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{} {text}", jiff::Timestamp::now().strftime("%FT%TZ"));
}

pub fn run(directory: &Path, slots: Option<u16>) -> Result<()> {
    let stop = StopFlag::catch()?;
    let directory =
        directory.canonicalize().with_context(|| format!("cannot use {}", directory.display()))?;
    let worker = Worker::new(Home::for_worker(&directory)?, slots, true);
    let presence = worker.home.presence(&worker.name);
    let announce =
        || File::create(&presence).map(drop).with_context(|| format!("cannot create {}", presence.display()));
    announce()?;
    note(&format!(
        "worker {} serves {} with {} slots",
        worker.name,
        worker.home.root.display(),
        worker.slots
    ));
    let mut standing =
        Standing { worker, shifts: BTreeMap::new(), passed: BTreeMap::new(), last_complaint: String::new() };
    let (mut looked, mut announced) = (Instant::now(), Instant::now());
    while !stop.is_set() {
        if looked.elapsed() >= LOOK {
            looked = Instant::now();
            let result = standing.look();
            standing.complain(result);
        }
        if announced.elapsed() >= ANNOUNCE {
            announced = Instant::now();
            standing.complain(if presence.exists() { Ok(()) } else { announce() });
        }
        standing.tend();
        standing.fill_slots();
        standing.worker.rest(if standing.shifts.is_empty() { LOOK } else { POLL });
    }
    let _ = fs::remove_file(&presence);
    let released =
        standing.shifts.into_values().try_for_each(|mut shift| standing.worker.release(&mut shift));
    standing.worker.wait_for_processes();
    released
}

impl Standing {
    /// A worker outlives any error, and does not repeat itself about one.
    fn complain(&mut self, result: Result<()>) {
        if let Some(complaint) =
            result.err().map(|error| format!("{error:#}")).filter(|it| *it != self.last_complaint)
        {
            note(&complaint);
            self.last_complaint = complaint;
        }
    }

    fn set_aside(&mut self, id: String, error: anyhow::Error) {
        self.shifts.remove(&id);
        self.passed.insert(id, Some(Instant::now() + RETRY));
        self.complain(Err(error));
    }

    fn look(&mut self) -> Result<()> {
        let active = self.worker.home.active()?;
        self.passed
            .retain(|id, until| active.contains(id) && until.is_none_or(|until| Instant::now() < until));
        for id in active {
            if self.shifts.contains_key(&id) || self.passed.contains_key(&id) {
                continue;
            }
            match self.worker.home.open(&id) {
                Ok(Some(log)) if log.plan.shared => {
                    note(&format!("joined job {id}"));
                    self.shifts.insert(id, Shift::new(log));
                }
                Ok(Some(_)) => drop(self.passed.insert(id, None)),
                Ok(None) => {}
                Err(error) => self.set_aside(id, error),
            }
        }
        Ok(())
    }

    fn tend(&mut self) {
        for (id, mut shift) in std::mem::take(&mut self.shifts) {
            let tended = match self.worker.tend(&mut shift) {
                Ok(()) if shift.log.state.outcome.is_none() => {
                    self.shifts.insert(id, shift);
                    continue;
                }
                tended => tended.and_then(|()| self.worker.clean(&shift)),
            };
            if let Err(error) = tended {
                self.set_aside(id, error);
            }
        }
    }

    /// Gives each free slot to the job that has the fewest attempts running anywhere, and among those to the one
    /// that has had the fewest so far.
    fn fill_slots(&mut self) {
        let mut wanting: Vec<String> = self.shifts.keys().cloned().collect();
        while self.shifts.values().map(|shift| shift.processes.len()).sum::<usize>() < self.worker.slots {
            let shifts = self.shifts.iter_mut().filter(|(id, _)| wanting.contains(id));
            let share = |shift: &Shift| {
                let state = &shift.log.state;
                (state.running.len(), state.phases.iter().map(|phase| phase.done).sum::<usize>())
            };
            let Some((id, shift)) = shifts.min_by_key(|(_, shift)| share(shift)) else { return };
            let id = id.clone();
            match self.worker.claim(shift) {
                Ok(true) => {}
                Ok(false) => wanting.retain(|other| *other != id),
                Err(error) => self.set_aside(id, error),
            }
        }
    }
}
