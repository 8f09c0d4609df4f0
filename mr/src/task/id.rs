//! The names of tasks and of attempts at them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Finds which splits of a CSV file begin inside a quoted field.
    Scan,
    Map,
    Reduce,
    Commit,
}

impl Phase {
    pub const ALL: [Phase; 4] = [Phase::Scan, Phase::Map, Phase::Reduce, Phase::Commit];

    pub fn name(self) -> &'static str {
        ["scan", "map", "reduce", "commit"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub phase: Phase,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: TaskId,
    pub number: usize,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{:05}", self.phase.name(), self.index)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.task, self.number)
    }
}
