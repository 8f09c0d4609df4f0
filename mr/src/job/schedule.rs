//! Chooses what a worker should claim next. Times are milliseconds on the observer's clock.

use super::{End, State};
use crate::task::{AttemptId, TaskId};

pub const BEAT: u64 = 1000;
/// After this much silence a worker's tasks get backups, and a submitter stops counting on it.
pub const QUIET: u64 = 3000;
/// After this much its attempts are given up.
pub const SILENT: u64 = 10_000;
/// An attempt is a straggler once it has run this long, at under a third of its phase's median speed.
const STRAGGLING: u64 = 4000;
/// How long a worker leaves a task that it failed to the others, in case its own machine is at fault.
const YIELD: u64 = 1500;
/// How many pending tasks are looked at for one that is stored on this host.
const LOOKAHEAD: usize = 1000;

pub struct Chooser<'a> {
    pub state: &'a State,
    pub worker: &'a str,
    pub backups: bool,
}

impl Chooser<'_> {
    pub fn next(&self, is_local: impl Fn(TaskId) -> bool) -> Option<AttemptId> {
        if self.state.outcome.is_some() {
            return None;
        }
        let task = self.pending(is_local).or_else(|| self.backup())?;
        Some(AttemptId { task, number: self.state.tasks[&task].attempts.len() })
    }

    fn pending(&self, is_local: impl Fn(TaskId) -> bool) -> Option<TaskId> {
        let phase = self.state.phase();
        // Each worker starts at a place of its own, so that their claims seldom collide.
        let workers = &self.state.standing;
        let rank = workers.iter().position(|worker| worker == self.worker).unwrap_or(0);
        let from =
            TaskId { phase, index: self.state.phases[phase as usize].tasks * rank / workers.len().max(1) };
        let (first, last) = (TaskId { phase, index: 0 }, TaskId { phase, index: usize::MAX });
        let tasks = self.state.pending.range(from..last).chain(self.state.pending.range(first..from));
        let mut tasks = tasks.copied().filter(|&task| !self.yields(task)).take(LOOKAHEAD).peekable();
        let any = tasks.peek().copied();
        tasks.find(|&task| is_local(task)).or(any)
    }

    fn yields(&self, task: TaskId) -> bool {
        self.state.tasks[&task].attempts.last().is_some_and(|last| {
            last.worker == self.worker
                && matches!(last.end, Some(End::Failed(_)))
                && self.state.clock < last.ended_seen + YIELD
                && live_workers(self.state).any(|other| other != self.worker)
        })
    }

    fn backup(&self) -> Option<TaskId> {
        let (state, phase) = (self.state, self.state.phase());
        let median = std::cell::LazyCell::new(|| {
            let mut speeds: Vec<f64> = state.winners(phase).map(|(id, _)| self.speed(id)).collect();
            speeds.sort_by(f64::total_cmp);
            speeds.get(speeds.len() / 2).copied().unwrap_or(0.0)
        });
        let needs_backup = |&task: &TaskId| {
            let mut alive = state.running_of(task).filter(|&id| silence(state, id) < QUIET);
            match (alive.next(), alive.next()) {
                (None, _) => true,
                (Some(id), None) => {
                    let millis = state.attempt(id).map_or(0, |attempt| attempt.progress.millis);
                    millis >= STRAGGLING && self.speed(id) * 3.0 < *median
                }
                _ => false,
            }
        };
        state
            .running
            .iter()
            .map(|id| id.task)
            .filter(|task| self.backups && task.phase == phase)
            .find(needs_backup)
    }

    fn speed(&self, id: AttemptId) -> f64 {
        let progress = self.state.attempt(id).map(|attempt| &attempt.progress);
        progress.map_or(0.0, |progress| (progress.bytes as f64 + 1.0) / (progress.millis as f64 + 1.0))
    }
}

fn silence(state: &State, id: AttemptId) -> u64 {
    let heard = state.attempt(id).and_then(|attempt| state.heard.get(&attempt.worker));
    state.clock - heard.copied().unwrap_or(0)
}

/// The `mr worker`s that have been heard lately.
pub fn live_workers(state: &State) -> impl Iterator<Item = &String> {
    state
        .standing
        .iter()
        .filter(|worker| state.heard.get(*worker).is_some_and(|heard| state.clock - heard < QUIET))
}

/// The attempts to give up because their workers are silent.
pub fn abandoned(state: &State) -> impl Iterator<Item = AttemptId> {
    state.running.iter().copied().filter(|&id| silence(state, id) >= SILENT)
}

#[cfg(test)]
mod tests {
    use super::super::state::tests::*;
    use super::super::{Event, Progress};
    use super::*;
    use crate::task::Phase;

    fn next(state: &State, worker: &str) -> Option<AttemptId> {
        Chooser { state, worker, backups: true }.next(|task| task.index == 2)
    }

    fn beat(state: &mut State, worker: &str, running: Vec<(AttemptId, Progress)>) {
        state.apply(Event::Beat { worker: worker.into(), standing: true, running });
    }

    #[test]
    fn a_task_on_this_host_comes_first_and_then_any() {
        let mut state = job(4);
        assert_eq!(next(&state, "a"), Some(id(Phase::Map, 2, 0)));
        claim(&mut state, id(Phase::Map, 2, 0), "a");
        assert_eq!(next(&state, "a"), Some(id(Phase::Map, 0, 0)));
    }

    #[test]
    fn a_quiet_worker_gets_a_backup_and_a_silent_one_is_given_up() {
        let mut state = job(1);
        claim(&mut state, id(Phase::Map, 0, 0), "a");
        assert_eq!(next(&state, "b"), None);
        state.clock = QUIET;
        assert_eq!((next(&state, "b"), abandoned(&state).count()), (Some(id(Phase::Map, 0, 1)), 0));
        state.clock = SILENT;
        assert_eq!(abandoned(&state).count(), 1);
    }

    #[test]
    fn a_slow_attempt_gets_a_backup_and_a_large_one_does_not() {
        for (bytes, backup) in [(1000, Some(id(Phase::Map, 1, 1))), (9000, None)] {
            let mut state = job(2);
            claim(&mut state, id(Phase::Map, 0, 0), "a");
            claim(&mut state, id(Phase::Map, 1, 0), "a");
            end(&mut state, id(Phase::Map, 0, 0), done(0));
            beat(
                &mut state,
                "a",
                vec![(id(Phase::Map, 1, 0), Progress { bytes, millis: 9000, status: String::new() })],
            );
            assert_eq!(next(&state, "b"), backup);
        }
    }

    #[test]
    fn a_failed_task_is_left_to_another_worker_first() {
        let mut state = job(1);
        beat(&mut state, "b", Vec::new());
        claim(&mut state, id(Phase::Map, 0, 0), "a");
        end(&mut state, id(Phase::Map, 0, 0), End::Failed(String::new()));
        assert_eq!((next(&state, "a"), next(&state, "b")), (None, Some(id(Phase::Map, 0, 1))));
    }
}
