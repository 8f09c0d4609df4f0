//! What users are told about a job, as text or JSON.

use std::fmt;

use serde::Serialize;

use crate::job::schedule::SILENT;
use crate::job::{Attempt, End, Home, Log, Outcome, PhaseState, now};
use crate::meter::Counters;
use crate::task::{AttemptId, Phase};

#[derive(Serialize)]
pub struct Summary {
    pub id: String,
    pub name: String,
    pub state: &'static str,
    pub output: String,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub phases: Vec<PhaseSummary>,
    pub counters: Counters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<AttemptSummary>>,
}

#[derive(Serialize)]
pub struct PhaseSummary {
    phase: Phase,
    pub tasks: usize,
    pub done: usize,
    attempts: usize,
    seconds: f64,
}

#[derive(Serialize)]
pub struct AttemptSummary {
    pub attempt: String,
    pub worker: String,
    pub state: &'static str,
    seconds: f64,
    /// Why it failed, or else its last status.
    pub note: String,
    #[serde(skip)]
    pub stderr: String,
}

fn seconds(from: u64, to: u64) -> f64 {
    to.saturating_sub(from) as f64 / 1000.0
}

impl AttemptSummary {
    fn of(id: AttemptId, attempt: &Attempt) -> AttemptSummary {
        let status = &attempt.progress.status;
        let (state, note) = match &attempt.end {
            None => ("running", status),
            Some(End::Done(_)) => ("done", status),
            Some(End::Unneeded) => ("stopped", status),
            Some(End::Failed(why) | End::Fatal(why)) => ("failed", why),
            Some(End::Lost(_, why)) => ("lost input", why),
            Some(End::Abandoned(why)) => ("abandoned", why),
        };
        AttemptSummary {
            attempt: id.to_string(),
            worker: attempt.worker.clone(),
            state,
            seconds: if attempt.end.is_some() {
                seconds(0, attempt.progress.millis)
            } else {
                seconds(attempt.began, now())
            },
            note: note.clone(),
            stderr: attempt.stderr.clone(),
        }
    }

    pub fn all(log: &Log) -> Vec<AttemptSummary> {
        let tasks = log.state.tasks.iter();
        let attempts =
            tasks.flat_map(|(&task, state)| state.attempts.iter().enumerate().map(move |each| (task, each)));
        attempts
            .map(|(task, (number, attempt))| AttemptSummary::of(AttemptId { task, number }, attempt))
            .collect()
    }
}

impl Summary {
    pub fn of(home: &Home, log: &Log) -> Summary {
        let (settings, state) = (&log.plan.settings, &log.state);
        let phase = |(phase, counts): (Phase, &PhaseState)| PhaseSummary {
            phase,
            tasks: counts.tasks,
            done: counts.done,
            attempts: state
                .tasks
                .iter()
                .filter(|(id, _)| id.phase == phase)
                .map(|(_, task)| task.attempts.len())
                .sum(),
            seconds: counts.span.map_or(0.0, |(first, last)| seconds(first, last)),
        };
        let (word, error) = match &state.outcome {
            None if now().saturating_sub(log.written) > SILENT => ("stalled", None),
            None => ("running", None),
            Some(Outcome::Succeeded) => ("succeeded", None),
            Some(Outcome::Killed) => ("killed", None),
            Some(Outcome::Failed(why)) => ("failed", Some(why.clone())),
        };
        Summary {
            id: settings.id.clone(),
            name: settings.name.clone(),
            state: word,
            output: match &settings.table {
                Some((url, _)) => url.clone(),
                None => home.root.join(&settings.output).to_string_lossy().into_owned(),
            },
            seconds: seconds(log.plan.submitted, state.ended.unwrap_or_else(now)),
            error,
            phases: Phase::ALL
                .into_iter()
                .zip(&state.phases)
                .filter(|(_, counts)| counts.tasks > 0)
                .map(phase)
                .collect(),
            counters: state.counters(),
            attempts: None,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "job {} ({}) {} after {:.2} s: {}",
            self.id, self.name, self.state, self.seconds, self.output
        )?;
        for PhaseSummary { phase, tasks, done, attempts, seconds } in &self.phases {
            let extra = if attempts > tasks { format!(", {attempts} attempts") } else { String::new() };
            writeln!(f, "  {:<7}{seconds:>8.2} s  {done}/{tasks} tasks{extra}", phase.name())?;
        }
        for (group, counters) in &self.counters {
            writeln!(f, "  counters of {group}")?;
            counters.iter().try_for_each(|(name, amount)| writeln!(f, "    {name}={amount}"))?;
        }
        for attempt in self.attempts.iter().flatten().filter(|it| it.state != "done" || !it.note.is_empty()) {
            let AttemptSummary { attempt, worker, state, seconds, note, .. } = attempt;
            writeln!(
                f,
                "{}",
                format!("  {attempt} on {worker}: {state}, {seconds:.1} s  {note}").trim_end()
            )?;
        }
        if let Some(error) = &self.error {
            writeln!(f, "{error}")?;
        }
        Ok(())
    }
}
