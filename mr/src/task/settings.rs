//! What all the tasks of a job have in common, apart from their program.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{AttemptId, Phase};
use crate::parts::Codec;
use crate::place::Place;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub id: String,
    pub name: String,
    pub maps: usize,
    /// 0 for a map-only job.
    pub reducers: usize,
    pub memory: u64,
    pub max_attempts: u32,
    /// Milliseconds without progress after which an attempt fails. 0 is never.
    pub timeout: u64,
    pub backups: bool,
    pub output: Place,
    pub overwrite: bool,
    pub compress: Option<Codec>,
    /// Leaves out parts that would be empty.
    pub lazy: bool,
    /// The names of the files that were shipped.
    pub files: Vec<Place>,
    /// The address of a table that takes the output instead, and the time that its timestamps follow.
    #[serde(default)]
    pub table: Option<(String, i64)>,
}

impl Settings {
    /// The phase whose tasks write the parts.
    pub fn last_phase(&self) -> Phase {
        if self.reducers == 0 { Phase::Map } else { Phase::Reduce }
    }

    /// The file that an attempt writes, in the job's scratch directory.
    pub fn file_of(&self, attempt: AttemptId) -> PathBuf {
        let directory = if attempt.task.phase >= self.last_phase() { "" } else { "shuffle" };
        Path::new(directory).join(attempt.to_string())
    }
}
