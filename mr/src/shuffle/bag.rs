//! Values that a reducer needs more than once. What does not fit in memory goes to a scratch file.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::meter::Meter;
use crate::task::{ScratchFile, Task};

pub struct Bag<'a> {
    meter: &'a Meter,
    /// Each value after its length, as a `u32`.
    memory: Vec<u8>,
    limit: usize,
    path: PathBuf,
    /// The file, and the length of each block that was moved there.
    spilled: Option<(ScratchFile<'a>, Vec<usize>)>,
}

fn for_each_in(mut block: &[u8], each: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    while let Some((length, rest)) = block.split_first_chunk() {
        let value;
        (value, block) = rest
            .split_at_checked(u32::from_le_bytes(*length) as usize)
            .context("a scratch file is damaged")?;
        each(value)?;
    }
    Ok(())
}

impl<'a> Bag<'a> {
    pub fn new(task: &'a Task) -> Bag<'a> {
        let (limit, path) = (task.budget() / 6, task.scratch_file("bag"));
        Bag { meter: &task.meter, memory: Vec::new(), limit, path, spilled: None }
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty()
    }

    pub fn clear(&mut self) -> Result<()> {
        self.memory.clear();
        if self.spilled.take().is_some() {
            fs::remove_file(&self.path)?;
        }
        Ok(())
    }

    pub fn push(&mut self, value: &[u8]) -> Result<()> {
        if self.memory.len() >= self.limit {
            let (file, blocks) = match &mut self.spilled {
                Some(spilled) => spilled,
                None => self.spilled.insert((ScratchFile::create(&self.path, self.meter)?, Vec::new())),
            };
            file.write(&self.memory)?;
            blocks.push(self.memory.len());
            self.memory.clear();
        }
        self.memory.extend((value.len() as u32).to_le_bytes());
        self.memory.extend_from_slice(value);
        Ok(())
    }

    /// In the order in which they were pushed.
    pub fn for_each(&self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let Some((_, blocks)) = &self.spilled {
            let (mut file, mut block) = (BufReader::new(File::open(&self.path)?), Vec::new());
            for &length in blocks {
                block.resize(length, 0);
                file.read_exact(&mut block)
                    .with_context(|| format!("cannot read {}", self.path.display()))?;
                for_each_in(&block, &mut each)?;
            }
        }
        for_each_in(&self.memory, &mut each)
    }
}
