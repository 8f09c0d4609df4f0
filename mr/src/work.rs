//! What a job's program must do.

use anyhow::Result;

use crate::shuffle::Merge;
use crate::task::{Part, Task};

/// A job's own code.
pub trait Work {
    /// Reads `task.pieces`, and writes a part if the job has no reducers, or else a shuffle file.
    fn map(&mut self, task: &Task) -> Result<()>;
    fn reduce(&mut self, task: &Task, input: &mut Merge, out: &mut Part) -> Result<()>;
}
