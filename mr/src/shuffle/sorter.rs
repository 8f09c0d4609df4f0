//! Collects a map's output, and spills it in sorted runs.

use anyhow::Result;

use super::Sorted;
use super::buffer::Buffer;
use super::run::RunWriter;
use crate::task::Task;

pub struct Sorter<'a> {
    pub(super) task: &'a Task,
    pub(super) buffer: Buffer,
    writer: RunWriter<'a>,
    /// Every value is a little-endian count, and is stored without its high zeros.
    pub(super) has_counts: bool,
}

#[inline]
fn shortened_count(count: &[u8]) -> &[u8] {
    let high_zeros = count.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes).leading_zeros() / 8);
    &count[..count.len() - high_zeros as usize]
}

impl<'a> Sorter<'a> {
    pub fn create(task: &'a Task, memory: usize) -> Result<Sorter<'a>> {
        let writer = RunWriter::create(&task.output(), task.job.reducers, &task.meter)?;
        Ok(Sorter { task, buffer: Buffer::new(memory), writer, has_counts: false })
    }

    #[inline]
    pub fn emit(&mut self, partition: usize, key: &[u8], value: &[u8]) -> Result<()> {
        if !self.buffer.has_room(key.len() + value.len()) {
            self.spill()?;
        }
        self.buffer.push(partition, key, value);
        Ok(())
    }

    pub(super) fn spill(&mut self) -> Result<()> {
        if self.buffer.len() > 0 {
            self.task.meter.count("shuffled records", self.buffer.len() as u64);
            self.task.meter.count("sorted runs", 1);
            if self.has_counts {
                self.writer.spill(&mut self.buffer, shortened_count)?;
            } else {
                self.writer.spill(&mut self.buffer, |value| value)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.spill()?;
        self.task.meter.count("shuffled bytes", self.writer.finish()?);
        Ok(())
    }
}

type Combine<'a> = Box<dyn FnMut(&mut dyn Sorted, &mut Sorter) -> Result<()> + 'a>;

/// A sorter with an optional combiner before it. The combiner gets the records of each partition in order,
/// and what it emits is sorted again, so it may emit in any order.
pub struct Combining<'a> {
    sorter: Sorter<'a>,
    combiner: Option<(Buffer, Combine<'a>)>,
}

impl<'a> Combining<'a> {
    pub fn create(task: &'a Task, memory: usize, combine: Option<Combine<'a>>) -> Result<Combining<'a>> {
        let memory = if combine.is_some() { memory / 2 } else { memory };
        Ok(Combining {
            sorter: Sorter::create(task, memory)?,
            combiner: combine.map(|combine| (Buffer::new(memory), combine)),
        })
    }

    #[inline]
    pub fn emit(&mut self, partition: usize, key: &[u8], value: &[u8]) -> Result<()> {
        if self.combiner.as_ref().is_some_and(|(buffer, _)| !buffer.has_room(key.len() + value.len())) {
            self.combine()?;
        }
        match &mut self.combiner {
            Some((buffer, _)) => buffer.push(partition, key, value),
            None => self.sorter.emit(partition, key, value)?,
        }
        Ok(())
    }

    fn combine(&mut self) -> Result<()> {
        if let Some((buffer, combine)) = self.combiner.as_mut().filter(|(buffer, _)| buffer.len() > 0) {
            buffer.sort();
            combine(&mut buffer.records(), &mut self.sorter)?;
            self.sorter.task.meter.count("combine input records", buffer.len() as u64);
            buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.combine()?;
        self.sorter.finish()
    }
}
