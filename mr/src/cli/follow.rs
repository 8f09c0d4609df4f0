//! Waits for a job, shows its progress, and runs its tasks for as long as no worker does.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use cairn_edge::signals::{INTERRUPT, StopFlag};
use indicatif::{ProgressBar, ProgressStyle};

use super::summary::Summary;
use crate::job::schedule::{QUIET, live_workers};
use crate::job::{Event, Home, Log, Outcome, now};
use crate::options::Watching;
use crate::task::Phase;
use crate::worker::{POLL, Shift, Worker};

/// Each task has this many steps of the bar.
const STEPS: u64 = 100;

fn show(bar: &ProgressBar, log: &Log) {
    let (state, phase) = (&log.state, log.state.phase());
    let begun = state.running.iter().filter(|id| id.task.phase == Phase::Map && id.number == 0).map(|&id| {
        let whole: u64 = log.plan.splits[id.task.index].pieces.iter().map(|piece| piece.weight()).sum();
        (state.attempt(id).map_or(0, |attempt| attempt.progress.bytes) * STEPS / whole.max(1)).min(STEPS - 1)
    });
    let (now, running) = (&state.phases[phase as usize], state.running.len());
    bar.set_message(format!("{} {}/{}, {running} running", phase.name(), now.done, now.tasks));
    bar.set_position(state.phases.iter().map(|phase| phase.done as u64 * STEPS).chain(begun).sum());
}

/// SIGINT kills the job. SIGTERM leaves it to the workers, or to `mr resume`.
pub fn follow(home: Home, log: Log, watching: &Watching, stop: &StopFlag) -> Result<()> {
    let (id, shared) = (log.plan.settings.id.clone(), log.plan.shared);
    let mut listed = home.workers()?;
    if !shared && !listed.is_empty() && !watching.quiet {
        let _ = writeln!(
            io::stderr(),
            "mr: some input is outside {}, so no worker will help",
            home.root.display()
        );
    }
    // The bar hides itself unless stderr is a terminal.
    let bar = if watching.quiet {
        ProgressBar::hidden()
    } else {
        ProgressBar::new(log.state.tasks.len() as u64 * STEPS)
    };
    bar.set_style(
        ProgressStyle::with_template("{prefix} [{bar:25}] {percent:>3}% {elapsed} {wide_msg}")?
            .progress_chars("=> "),
    );
    bar.set_prefix(id.clone());
    let (mut worker, mut shift) = (Worker::new(home, watching.slots, false), Shift::new(log));
    let mut work = || loop {
        worker.tend(&mut shift)?;
        let state = &shift.log.state;
        if state.outcome.is_some() {
            return Ok(());
        }
        match stop.signal() {
            None => {}
            Some(INTERRUPT) if state.is_committing() => {}
            Some(INTERRUPT) => {
                shift.log.append(&[Event::Kill { at: now() }])?;
                continue;
            }
            _ => {
                worker.release(&mut shift)?;
                bail!("stopped");
            }
        }
        // Listed workers get a moment to show up. Those that do not are struck off, until they list themselves again.
        if state.clock >= QUIET {
            for dead in
                listed.drain(..).filter(|name| shared && !live_workers(state).any(|live| live == name))
            {
                let _ = std::fs::remove_file(worker.home.presence(&dead));
            }
        }
        let served =
            shared && (!listed.is_empty() || (state.clock >= QUIET && live_workers(state).next().is_some()));
        while !served && shift.processes.len() < worker.slots && worker.claim(&mut shift)? {}
        if !bar.is_hidden() {
            show(&bar, &shift.log);
        }
        worker.rest(if served {
            POLL.min(Duration::from_millis(shift.log.state.clock / 10 + 5))
        } else {
            POLL
        });
    };
    let worked = work();
    bar.finish_and_clear();
    shift.processes.clear();
    worker.wait_for_processes();
    if let Err(error) = worked {
        bail!(
            "{error:#}; job {id} is unfinished, and `mr resume {} {id}` goes on with it",
            worker.home.root.display()
        );
    }
    if let Err(error) = worker.clean(&shift) {
        let _ = writeln!(io::stderr(), "mr: {error:#}");
    }
    let summary = Summary::of(&worker.home, &shift.log);
    let reported =
        if watching.json { writeln!(io::stdout(), "{}", serde_json::to_string(&summary)?) } else { Ok(()) };
    match &shift.log.state.outcome {
        Some(Outcome::Failed(why)) => bail!("job {id} failed and wrote no output\n{why}"),
        Some(Outcome::Killed) => bail!("job {id} was killed"),
        _ if watching.json || watching.quiet => {}
        _ => drop(write!(io::stderr(), "{summary}")),
    }
    Ok(reported?)
}
