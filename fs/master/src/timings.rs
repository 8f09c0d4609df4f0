//! How long this master's calls, commits and syncs take.

use cairn_wire::{
    latency::{Recent, Recorder, Timer},
    master_api::{Question, Request},
    status::MasterLatencies,
};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// A master that has logged nothing for this long no longer knows how fast its disk is.
const SYNCS_REMEMBERED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Timings {
    questions: Recorder,
    changes: Recorder,
    chunks: Recorder,
    pub commits: Recorder,
    syncs: Recorder,
    /// With the time of the last.
    recent_syncs: Mutex<(Recent, Option<Instant>)>,
}

impl Timings {
    /// Only calls that a program waits for are timed, and not those that wait for another client by design.
    pub fn start_call(&self, request: &Request) -> Option<Timer<'_>> {
        match request {
            Request::Ask(Question::Conflict { .. }) => None,
            Request::Ask(_) => Some(self.questions.start()),
            Request::Change { .. } => Some(self.changes.start()),
            Request::NextChunk { .. } | Request::Seal { .. } => Some(self.chunks.start()),
            _ => None,
        }
    }

    pub fn record_sync(&self, time: Duration) {
        self.syncs.record(time);
        let (recent, last) = &mut *self.recent_syncs.lock();
        recent.record(time);
        *last = Some(Instant::now());
    }

    pub fn typical_sync_micros(&self) -> Option<u64> {
        let (recent, last) = &*self.recent_syncs.lock();
        if (*last)?.elapsed() < SYNCS_REMEMBERED { recent.typical_micros() } else { None }
    }

    pub fn read(&self) -> MasterLatencies {
        MasterLatencies {
            questions: self.questions.read(),
            changes: self.changes.read(),
            chunks: self.chunks.read(),
            commits: self.commits.read(),
            syncs: self.syncs.read(),
        }
    }
}
