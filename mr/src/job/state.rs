//! What a job's events add up to. Every reader of the log comes to the same tasks, winners and outcome.

use std::collections::{BTreeMap, BTreeSet};

use super::{End, Event, Plan, Progress, Report};
use crate::meter::Counters;
use crate::task::{AttemptId, Phase, TaskId};

/// How often a task may lose its worker or its output. That is no fault of the task, but it must end.
const MAX_MISHAPS: u32 = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Succeeded,
    Failed(String),
    Killed,
}

#[derive(Debug)]
pub struct Attempt {
    pub worker: String,
    pub began: u64,
    pub progress: Progress,
    pub end: Option<End>,
    pub stderr: String,
    /// On the observer's clock.
    pub ended_seen: u64,
}

#[derive(Debug, Default)]
pub struct TaskState {
    pub attempts: Vec<Attempt>,
    /// The last attempt that counted. Its counters stand even while its output is being made again.
    winner: Option<usize>,
    done: bool,
    failures: u32,
    mishaps: u32,
}

#[derive(Debug, Default)]
pub struct PhaseState {
    pub tasks: usize,
    pub done: usize,
    /// Of its first claim and its last result.
    pub span: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub struct State {
    pub tasks: BTreeMap<TaskId, TaskState>,
    /// Neither done nor running.
    pub pending: BTreeSet<TaskId>,
    pub running: BTreeSet<AttemptId>,
    pub phases: [PhaseState; 4],
    pub outcome: Option<Outcome>,
    pub ended: Option<u64>,
    max_attempts: u32,
    /// The observer's own clock, in milliseconds. It decides when to append events, never what they mean.
    pub clock: u64,
    /// When each worker was last heard, on that clock.
    pub heard: BTreeMap<String, u64>,
    pub standing: BTreeSet<String>,
}

impl State {
    pub fn of(plan: &Plan) -> State {
        let scans = plan.splits.iter().enumerate().filter(|(_, split)| split.scan.is_some());
        let tasks = (scans.map(|(index, _)| (Phase::Scan, index)))
            .chain((0..plan.splits.len()).map(|index| (Phase::Map, index)))
            .chain((0..plan.settings.reducers).map(|index| (Phase::Reduce, index)))
            .chain([(Phase::Commit, 0)]);
        State::new(tasks.map(|(phase, index)| TaskId { phase, index }), plan.settings.max_attempts)
    }

    pub(super) fn new(tasks: impl Iterator<Item = TaskId>, max_attempts: u32) -> State {
        let mut state = State { max_attempts, ..State::default() };
        for task in tasks {
            state.phases[task.phase as usize].tasks += 1;
            state.tasks.insert(task, TaskState::default());
            state.pending.insert(task);
        }
        state
    }

    /// The phase whose tasks may be claimed. Lost map output takes a job back, unless no reducer needs it.
    pub fn phase(&self) -> Phase {
        let left = |phase: &Phase| self.phases[*phase as usize].done < self.phases[*phase as usize].tasks;
        if self.phases[Phase::Reduce as usize].tasks > 0 && !left(&Phase::Reduce) {
            return Phase::Commit;
        }
        Phase::ALL.into_iter().find(left).unwrap_or(Phase::Commit)
    }

    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.tasks.get(&id.task)?.attempts.get(id.number)
    }

    fn running_attempt(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        self.tasks.get_mut(&id.task)?.attempts.get_mut(id.number).filter(|attempt| attempt.end.is_none())
    }

    pub fn running_of(&self, task: TaskId) -> impl Iterator<Item = AttemptId> {
        self.running.range(AttemptId { task, number: 0 }..=AttemptId { task, number: usize::MAX }).copied()
    }

    /// The attempt that counts for each task of a phase that has one.
    pub fn winners(&self, phase: Phase) -> impl Iterator<Item = (AttemptId, &Report)> {
        let tasks = self.tasks.range(TaskId { phase, index: 0 }..=TaskId { phase, index: usize::MAX });
        tasks.filter_map(|(&task, state)| match &state.attempts[state.winner?].end {
            Some(End::Done(report)) => Some((AttemptId { task, number: state.winner? }, report)),
            _ => None,
        })
    }

    pub fn counters(&self) -> Counters {
        let mut totals = Counters::new();
        for (_, report) in Phase::ALL.into_iter().flat_map(|phase| self.winners(phase)) {
            for (group, counters) in &report.counters {
                for (name, amount) in counters {
                    let total = totals.entry(group.clone()).or_default().entry(name.clone()).or_default();
                    *total = total.saturating_add(*amount);
                }
            }
        }
        totals
    }

    /// Once a commit has been claimed the output may appear at any moment, so it is too late to kill the job.
    pub fn is_committing(&self) -> bool {
        self.phases[Phase::Commit as usize].span.is_some()
    }

    pub fn apply(&mut self, event: Event) {
        if self.outcome.is_some() {
            return;
        }
        match event {
            Event::Claim { attempt, worker, at } => self.claim(attempt, worker, at),
            Event::Beat { worker, standing, running } => {
                for (id, progress) in running {
                    if let Some(attempt) = self.running_attempt(id) {
                        attempt.progress = progress;
                    }
                }
                if standing {
                    self.standing.insert(worker.clone());
                }
                self.heard.insert(worker, self.clock);
            }
            Event::End { attempt: id, end, progress, stderr, at } => {
                if let Some(attempt) = self.running_attempt(id) {
                    (attempt.progress, attempt.stderr) = (progress, stderr);
                    self.end(id, end, at);
                }
            }
            Event::Kill { at } if !self.is_committing() => self.conclude(Outcome::Killed, at),
            Event::Kill { .. } => {}
        }
    }

    fn claim(&mut self, id: AttemptId, worker: String, at: u64) {
        self.heard.insert(worker.clone(), self.clock);
        let phase = self.phase();
        let Some(task) = self.tasks.get_mut(&id.task) else { return };
        if id.task.phase == phase && !task.done && id.number == task.attempts.len() {
            let progress = Progress::default();
            task.attempts.push(Attempt {
                worker,
                began: at,
                progress,
                end: None,
                stderr: String::new(),
                ended_seen: 0,
            });
            self.pending.remove(&id.task);
            self.running.insert(id);
            self.phases[phase as usize].span.get_or_insert((at, at));
        }
    }

    fn close(&mut self, id: AttemptId, end: End) {
        let clock = self.clock;
        if let Some(attempt) = self.running_attempt(id) {
            (attempt.end, attempt.ended_seen) = (Some(end), clock);
        }
        self.running.remove(&id);
    }

    fn end(&mut self, id: AttemptId, end: End, at: u64) {
        self.close(id, end.clone());
        let Some(task) = self.tasks.get_mut(&id.task) else { return };
        let mut failure = None;
        match end {
            End::Done(_) => {
                (task.winner, task.done) = (Some(id.number), true);
                return self.count_done(id.task, at);
            }
            End::Fatal(why) => failure = Some(why),
            End::Failed(why) => {
                task.failures += 1;
                if task.failures >= self.max_attempts {
                    let times =
                        if task.failures == 1 { String::new() } else { format!(" {} times", task.failures) };
                    let stderr = last_lines(&task.attempts[id.number].stderr);
                    failure = Some(format!("{} failed{times}: {why}{stderr}", id.task));
                }
            }
            End::Abandoned(why) => failure = task.mishap(id.task, &why),
            End::Lost(maps, why) => failure = maps.into_iter().filter_map(|map| self.lose(map, &why)).max(),
            End::Unneeded => {}
        }
        if self.running_of(id.task).next().is_none() {
            self.pending.insert(id.task);
        }
        if let Some(why) = failure {
            self.conclude(Outcome::Failed(why), at);
        }
    }

    fn count_done(&mut self, task: TaskId, at: u64) {
        for rival in self.running_of(task).collect::<Vec<_>>() {
            self.close(rival, End::Unneeded);
        }
        let phase = &mut self.phases[task.phase as usize];
        phase.done += 1;
        phase.span = phase.span.map(|(first, last)| (first, last.max(at)));
        if task.phase == Phase::Commit {
            self.conclude(Outcome::Succeeded, at);
        }
    }

    /// Has a map run again, unless that has been seen to already. Returns why the job fails, if it does.
    fn lose(&mut self, map: AttemptId, why: &str) -> Option<String> {
        let task =
            self.tasks.get_mut(&map.task).filter(|task| task.done && task.winner == Some(map.number))?;
        task.done = false;
        self.phases[map.task.phase as usize].done -= 1;
        self.pending.insert(map.task);
        task.mishap(map.task, why)
    }

    fn conclude(&mut self, outcome: Outcome, at: u64) {
        for id in self.running.clone() {
            self.close(id, End::Unneeded);
        }
        (self.outcome, self.ended) = (Some(outcome), Some(at));
    }
}

impl TaskState {
    fn mishap(&mut self, task: TaskId, why: &str) -> Option<String> {
        self.mishaps += 1;
        (self.mishaps >= MAX_MISHAPS).then(|| format!("{task} was lost {MAX_MISHAPS} times: {why}"))
    }
}

fn last_lines(stderr: &str) -> String {
    let lines: Vec<&str> = stderr.lines().collect();
    let shown: String =
        lines[lines.len().saturating_sub(20)..].iter().flat_map(|line| ["\n  ", line]).collect();
    if shown.is_empty() { shown } else { format!("\nits last lines on stderr:{shown}") }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn id(phase: Phase, index: usize, number: usize) -> AttemptId {
        AttemptId { task: TaskId { phase, index }, number }
    }

    pub fn job(maps: usize) -> State {
        let maps = (0..maps).map(|index| id(Phase::Map, index, 0).task);
        State::new(maps.chain([id(Phase::Reduce, 0, 0).task, id(Phase::Commit, 0, 0).task]), 4)
    }

    pub fn claim(state: &mut State, attempt: AttemptId, worker: &str) {
        state.apply(Event::Claim { attempt, worker: worker.into(), at: 0 });
    }

    pub fn end(state: &mut State, attempt: AttemptId, end: End) {
        let progress = Progress { bytes: 1000, millis: 1000, status: String::new() };
        state.apply(Event::End { attempt, end, progress, stderr: String::new(), at: 0 });
    }

    pub fn done(rows: i64) -> End {
        let counters = Counters::from([("g".into(), BTreeMap::from([("rows".into(), rows)]))]);
        End::Done(Report { counters, ..Report::default() })
    }

    #[test]
    fn the_first_claim_and_the_first_result_count() {
        let mut state = job(1);
        claim(&mut state, id(Phase::Map, 0, 0), "a");
        claim(&mut state, id(Phase::Map, 0, 0), "b");
        claim(&mut state, id(Phase::Reduce, 0, 0), "b");
        claim(&mut state, id(Phase::Map, 0, 1), "c");
        assert_eq!(state.attempt(id(Phase::Map, 0, 0)).unwrap().worker, "a");
        assert_eq!(state.running.len(), 2);
        end(&mut state, id(Phase::Map, 0, 1), done(5));
        end(&mut state, id(Phase::Map, 0, 0), done(7));
        assert_eq!((state.counters()["g"]["rows"], state.phase()), (5, Phase::Reduce));
    }

    #[test]
    fn lost_output_is_made_again_once_and_counted_once() {
        let mut state = job(1);
        for number in 0..2 {
            claim(&mut state, id(Phase::Map, 0, number), "a");
            end(&mut state, id(Phase::Map, 0, number), done(5));
            claim(&mut state, id(Phase::Reduce, 0, number), "a");
            end(
                &mut state,
                id(Phase::Reduce, 0, number),
                End::Lost(vec![id(Phase::Map, 0, 0)], String::new()),
            );
            assert_eq!(state.phase(), [Phase::Map, Phase::Reduce][number]);
        }
        assert_eq!(state.counters()["g"]["rows"], 5);
    }

    #[test]
    fn a_kill_comes_too_late_once_the_commit_is_claimed() {
        let mut state = job(1);
        for phase in [Phase::Map, Phase::Reduce] {
            claim(&mut state, id(phase, 0, 0), "a");
            end(&mut state, id(phase, 0, 0), done(0));
        }
        claim(&mut state, id(Phase::Commit, 0, 0), "a");
        state.apply(Event::Kill { at: 0 });
        end(&mut state, id(Phase::Commit, 0, 0), done(0));
        assert_eq!(state.outcome, Some(Outcome::Succeeded));
    }
}
