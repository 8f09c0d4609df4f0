//! Sorts records for the task that has them, with no shuffle. Nothing is written unless they outgrow its memory.

use std::path::PathBuf;

use anyhow::Result;

use super::buffer::Buffer;
use super::run::RunWriter;
use super::{Merge, Sorted};
use crate::task::Task;

pub struct LocalSort<'a> {
    task: &'a Task,
    buffer: Buffer,
    path: PathBuf,
    spills: Option<RunWriter<'a>>,
}

impl<'a> LocalSort<'a> {
    pub fn new(task: &'a Task) -> LocalSort<'a> {
        LocalSort { task, buffer: Buffer::new(task.budget()), path: task.scratch_file("runs"), spills: None }
    }

    #[inline]
    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        if !self.buffer.has_room(record.len()) {
            let mut spills = match self.spills.take() {
                Some(spills) => spills,
                None => RunWriter::create(&self.path, 1, &self.task.meter)?,
            };
            self.spill(&mut spills)?;
            self.spills = Some(spills);
        }
        self.buffer.push(0, record, b"");
        Ok(())
    }

    fn spill(&mut self, spills: &mut RunWriter) -> Result<()> {
        self.task.meter.count("sorted runs", 1);
        spills.spill(&mut self.buffer, |value| value)
    }

    /// Hands `each` the records in order.
    pub fn finish(mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Some(mut spills) = self.spills.take() else {
            self.buffer.sort();
            return self.buffer.for_each(|_, record, _| each(record));
        };
        self.spill(&mut spills)?;
        let mut merge = Merge::of_spills(self.task, &self.path, spills.finish()?)?;
        while let Some((record, _)) = merge.peek() {
            each(record)?;
            merge.advance()?;
        }
        Ok(())
    }
}
