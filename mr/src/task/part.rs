//! Writes one part of a job's output.

use std::fs::File;
use std::io::{self, Write};

use anyhow::{Context, Result};

use super::{Task, create};
use crate::parts::Codec;

const WRITE_BYTES: usize = 960 << 10;

enum Encoder {
    Plain(File),
    Gzip(Box<flate2::write::GzEncoder<File>>),
    Bzip2(bzip2::write::BzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

pub struct Part<'a> {
    task: &'a Task,
    encoder: Encoder,
    /// Text that is not yet written. Add a record to it, and call `end_record`.
    pub text: Vec<u8>,
    records: u64,
    bytes: u64,
}

impl<'a> Part<'a> {
    pub fn create(task: &'a Task) -> Result<Part<'a>> {
        let file = create(&task.output())?;
        let encoder = match task.job.compress {
            None => Encoder::Plain(file),
            Some(Codec::Gzip) => {
                Encoder::Gzip(Box::new(flate2::write::GzEncoder::new(file, Default::default())))
            }
            Some(Codec::Bzip2) => Encoder::Bzip2(bzip2::write::BzEncoder::new(file, Default::default())),
            Some(Codec::Zstd) => Encoder::Zstd(zstd::Encoder::new(file, 0)?),
        };
        Ok(Part { task, encoder, text: Vec::new(), records: 0, bytes: 0 })
    }

    #[inline]
    pub fn record(&mut self, record: &[u8]) -> Result<()> {
        self.text.extend_from_slice(record);
        self.end_record()
    }

    #[inline]
    pub fn end_record(&mut self) -> Result<()> {
        self.text.push(b'\n');
        self.records += 1;
        self.relieve()
    }

    /// Writes the text so far if there is much. For the middle of a record that may be huge.
    #[inline]
    pub fn relieve(&mut self) -> Result<()> {
        if self.text.len() < WRITE_BYTES { Ok(()) } else { self.write().context("cannot write the output") }
    }

    fn write(&mut self) -> io::Result<()> {
        let writer: &mut dyn Write = match &mut self.encoder {
            Encoder::Plain(file) => file,
            Encoder::Gzip(encoder) => encoder,
            Encoder::Bzip2(encoder) => encoder,
            Encoder::Zstd(encoder) => encoder,
        };
        writer.write_all(&self.text)?;
        self.bytes += self.text.len() as u64;
        self.text.clear();
        self.task.meter.tick();
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.write().context("cannot write the output")?;
        let file = match self.encoder {
            Encoder::Plain(file) => Ok(file),
            Encoder::Gzip(encoder) => encoder.finish(),
            Encoder::Bzip2(encoder) => encoder.finish(),
            Encoder::Zstd(encoder) => encoder.finish(),
        };
        let synced = file.and_then(|file| {
            if self.bytes == 0 && self.task.job.lazy {
                file.set_len(0)?;
            }
            file.sync_all()
        });
        synced.context("cannot write the output")?;
        self.task.meter.count("output records", self.records);
        self.task.meter.count("output bytes", self.bytes);
        Ok(())
    }
}
