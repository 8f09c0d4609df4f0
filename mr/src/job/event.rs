//! The events in a job's log.

use serde::{Deserialize, Serialize};

use crate::meter::Counters;
use crate::task::AttemptId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub bytes: u64,
    pub millis: u64,
    /// The last `reporter:status:` message.
    pub status: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub counters: Counters,
    /// Of the file that the attempt wrote.
    pub length: u64,
    /// What a scan found.
    pub quotes: [bool; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum End {
    Done(Report),
    /// Another attempt may do better.
    Failed(String),
    /// The input or the job is at fault, so no attempt would do better.
    Fatal(String),
    /// These attempts' output could not be read.
    Lost(Vec<AttemptId>, String),
    /// Its worker, or the chunkd of a file that it was writing, fell silent.
    Abandoned(String),
    /// Another attempt counted, or the job ended.
    Unneeded,
}

/// `at` is the writer's wall clock in milliseconds. It is shown to users, and decides nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Claim {
        attempt: AttemptId,
        worker: String,
        at: u64,
    },
    /// `standing` marks an `mr worker`, as against a submitter that works on its own job.
    Beat {
        worker: String,
        standing: bool,
        running: Vec<(AttemptId, Progress)>,
    },
    End {
        attempt: AttemptId,
        end: End,
        progress: Progress,
        stderr: String,
        at: u64,
    },
    Kill {
        at: u64,
    },
}
