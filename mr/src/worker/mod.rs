//! Claims tasks from jobs' logs and runs them. `mr worker` serves every job of a home; a submitter serves its
//! own for as long as no worker does.

mod process;
pub mod standing;

use std::hash::BuildHasher;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::job::schedule::{self, BEAT, Chooser};
use crate::job::{End, Event, Home, Log, Progress, now};
use crate::task::{AttemptId, Phase, TaskId};
use crate::xattr;
use process::Process;

/// How often a log is read for what other processes have appended.
pub const POLL: Duration = Duration::from_millis(20);

pub struct Worker {
    pub home: Home,
    pub name: String,
    pub slots: usize,
    host: Option<String>,
    standing: bool,
    ended: (Sender<()>, Receiver<()>),
}

/// One job, and this worker's attempts at it.
pub struct Shift {
    pub log: Log,
    pub processes: Vec<Process>,
    beaten: Option<Instant>,
}

impl Shift {
    pub fn new(log: Log) -> Shift {
        Shift { log, processes: Vec::new(), beaten: None }
    }
}

fn ending(attempt: AttemptId, end: End, progress: Progress) -> Event {
    Event::End { attempt, end, progress, stderr: String::new(), at: now() }
}

impl Worker {
    pub fn new(home: Home, slots: Option<u16>, standing: bool) -> Worker {
        let machine = rustix::system::uname().nodename().to_string_lossy().replace('/', "-");
        let random = std::hash::RandomState::new().hash_one(0) & 0xffff;
        Worker {
            name: format!("{machine}-{}-{random:04x}", std::process::id()),
            slots: slots
                .map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from),
            host: xattr::host(&home.root),
            home,
            standing,
            ended: mpsc::channel(),
        }
    }

    /// Waits until an attempt ends, or for `timeout`.
    pub fn rest(&self, timeout: Duration) {
        let _ = self.ended.1.recv_timeout(timeout);
    }

    /// Waits a moment for dropped attempts to have ended their processes and deleted their directories.
    pub fn wait_for_processes(&mut self) {
        let (sender, receiver) = std::mem::replace(&mut self.ended, mpsc::channel());
        drop(sender);
        while receiver.recv_timeout(Duration::from_secs(2)).is_ok() {}
    }

    /// Reads the log, reports what has happened here, and stops the attempts that no longer count.
    pub fn tend(&self, shift: &mut Shift) -> Result<()> {
        shift.log.catch_up()?;
        let state = &shift.log.state;
        let mut events = Vec::new();
        for process in &shift.processes {
            if let Some((end, stderr)) = process.result() {
                events.push(Event::End {
                    attempt: process.attempt,
                    end,
                    progress: process.progress(),
                    stderr,
                    at: now(),
                });
            }
        }
        let running_here = |id: AttemptId| shift.processes.iter().any(|process| process.attempt == id);
        for id in schedule::abandoned(state).filter(|&id| !running_here(id)) {
            events.push(ending(id, End::Abandoned("its worker fell silent".into()), Progress::default()));
        }
        // A claim of ours that landed although its append reported an error.
        let ours = |id: AttemptId| state.attempt(id).is_some_and(|attempt| attempt.worker == self.name);
        for &id in state.running.iter().filter(|&&id| ours(id) && !running_here(id)) {
            events.push(ending(id, End::Abandoned("it was never started".into()), Progress::default()));
        }
        let due = shift.beaten.is_none_or(|last| last.elapsed() >= Duration::from_millis(BEAT));
        if due && (self.standing || !shift.processes.is_empty()) {
            let running =
                shift.processes.iter().map(|process| (process.attempt, process.progress())).collect();
            events.push(Event::Beat { worker: self.name.clone(), standing: self.standing, running });
            shift.beaten = Some(Instant::now());
        }
        if !events.is_empty() && state.outcome.is_none() {
            shift.log.append(&events)?;
        }
        shift.processes.retain(|process| shift.log.state.running.contains(&process.attempt));
        Ok(())
    }

    /// Tries to claim a task and start it. Says whether there was any to try for.
    pub fn claim(&self, shift: &mut Shift) -> Result<bool> {
        let Log { plan, state, .. } = &shift.log;
        let is_local = |task: TaskId| {
            task.phase <= Phase::Map
                && self.host.as_ref().is_some_and(|host| plan.splits[task.index].hosts.contains(host))
        };
        let chooser = Chooser { state, worker: &self.name, backups: plan.settings.backups };
        let Some(attempt) = chooser.next(is_local) else { return Ok(false) };
        shift.log.append(&[Event::Claim { attempt, worker: self.name.clone(), at: now() }])?;
        if shift.log.state.attempt(attempt).is_some_and(|claimed| claimed.worker == self.name) {
            match Process::start(&self.home, &shift.log, attempt, self.ended.0.clone()) {
                Ok(process) => shift.processes.push(process),
                Err(error) => shift.log.append(&[ending(
                    attempt,
                    End::Failed(format!("{error:#}")),
                    Progress::default(),
                )])?,
            }
        }
        Ok(true)
    }

    /// Stops this worker's attempts, and hands their tasks back.
    pub fn release(&self, shift: &mut Shift) -> Result<()> {
        let stopped = |process: Process| ending(process.attempt, End::Unneeded, process.progress());
        let events: Vec<Event> = shift.processes.drain(..).map(stopped).collect();
        shift.log.append(&events)
    }

    /// Deletes an ended job's scratch files, once its outcome can no longer be taken back.
    pub fn clean(&self, shift: &Shift) -> Result<()> {
        shift.log.sync()?;
        self.home.clean(&shift.log.plan.settings.id)
    }
}
