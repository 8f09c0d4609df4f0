//! What a job's code is given for one attempt at a task, and the files that it writes.

mod id;
mod part;
mod scratch;
mod settings;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::input::Piece;
use crate::meter::Meter;
use crate::place::Place;

pub use id::{AttemptId, Phase, TaskId};
pub use part::Part;
pub use scratch::ScratchFile;
pub use settings::Settings;

/// What a process needs beside its sort buffers: code, stacks and buffers for files.
const OVERHEAD: u64 = 20 << 20;

/// All that an attempt needs, with paths as they are on this machine. On its way from the worker, `J` has the job's
/// program too.
#[derive(Serialize, Deserialize)]
pub struct Task<J = Settings> {
    pub job: J,
    pub attempt: AttemptId,
    pub scratch: Place,
    /// The task's own directory on the local disk, where it starts.
    pub directory: Place,
    pub pieces: Vec<Piece>,
    pub side: Vec<Piece>,
    pub scan: Option<u8>,
    /// The files of the phase before, in the scratch directory, and their lengths.
    pub sources: Vec<(PathBuf, u64)>,
    #[serde(skip)]
    pub meter: Meter,
}

/// The bytes that sorting, merging and buffering may take, of a process's `memory`.
pub fn budget(memory: u64) -> usize {
    (memory.saturating_sub(OVERHEAD) / 4 * 3) as usize
}

impl Task {
    pub fn index(&self) -> usize {
        self.attempt.task.index
    }

    pub fn budget(&self) -> usize {
        budget(self.job.memory)
    }

    pub fn output(&self) -> PathBuf {
        self.scratch.join(self.job.file_of(self.attempt))
    }

    /// A name for a temporary file with one replica.
    pub fn scratch_file(&self, tag: impl std::fmt::Display) -> PathBuf {
        self.scratch.join("shuffle").join(format!("{}.{tag}", self.attempt))
    }
}

/// Creates a file for writing only. A mount passes the writes of a handle that can also read through the kernel's cache.
fn create(path: &Path) -> Result<File> {
    let file = File::options().write(true).create_new(true).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}
