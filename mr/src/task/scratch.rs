//! Writes a file that has one replica.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::meter::Meter;
use crate::xattr;

/// It is never synced: whoever finds it lost has it made again.
pub struct ScratchFile<'a> {
    /// `None` only while it is dropped.
    file: Option<File>,
    path: PathBuf,
    meter: &'a Meter,
}

impl<'a> ScratchFile<'a> {
    pub fn create(path: &Path, meter: &'a Meter) -> Result<ScratchFile<'a>> {
        let file = super::create(path)?;
        xattr::write_raw(&file);
        Ok(ScratchFile { file: Some(file), path: path.to_owned(), meter })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let file = self.file.as_mut().expect("it is open until it is dropped");
        let written = self.meter.on_scratch(|| file.write_all(bytes));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for ScratchFile<'_> {
    fn drop(&mut self) {
        self.meter.on_scratch(|| drop(self.file.take()));
    }
}
