//! Finds a job's input, cuts it into splits, and reads it as records.

mod list;
pub mod quotes;
mod records;
mod split;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use cairn_tabled::interchange::Address;
use serde::{Deserialize, Serialize};

use crate::job::Place;

pub use list::list;
pub use records::{BOM, Records};
pub use split::{Split, Splitting};

/// The largest record. Each must fit in memory several times over.
pub const MAX_RECORD: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Codec {
    Gzip,
    Bzip2,
    Zstd,
}

impl Codec {
    pub fn extension(self) -> &'static str {
        match self {
            Codec::Gzip => ".gz",
            Codec::Bzip2 => ".bz2",
            Codec::Zstd => ".zst",
        }
    }

    fn of(name: &str) -> Option<Codec> {
        let name = name.to_ascii_lowercase();
        [Codec::Gzip, Codec::Bzip2, Codec::Zstd].into_iter().find(|codec| name.ends_with(codec.extension()))
    }
}

/// The records of one file that begin in `start..end`. A compressed file is always one piece, and so is a tablet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub path: Place,
    /// As the user gave it, and so the same on every worker.
    pub name: String,
    /// Which of the job's inputs it belongs to.
    pub input: usize,
    pub start: u64,
    pub end: u64,
    /// The file's length when the job began. What was added later is not read.
    pub length: u64,
    /// The first line begins inside a quoted field. The scan phase finds this out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_quotes: bool,
    /// For a tablet of the table that `name` is the address of: its first row, and the one after its last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<(Vec<u8>, Vec<u8>)>,
}

impl Piece {
    pub fn codec(&self) -> Option<Codec> {
        Codec::of(&self.name).filter(|_| self.rows.is_none())
    }

    /// Whether its text can be read only from the start, and has no known length.
    pub fn is_stream(&self) -> bool {
        self.rows.is_some() || self.codec().is_some()
    }

    /// In lower case, without that of the compression.
    pub fn extension(&self) -> String {
        if self.rows.is_some() {
            return "jsonl".to_owned();
        }
        let name = &self.name[..self.name.len() - self.codec().map_or(0, |codec| codec.extension().len())];
        std::path::Path::new(name).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
    }

    /// A guess at the bytes of text.
    pub fn weight(&self) -> u64 {
        (self.end - self.start) * if self.codec().is_some() { 4 } else { 1 }
    }

    /// The file's text from `offset`, which must be 0 if it is compressed.
    fn open(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        if let Some((start, end)) = self.rows.clone() {
            let rows = Address::parse(&self.name).and_then(|table| table.read(start, end));
            return Ok(Box::new(rows.map_err(io::Error::other)?));
        }
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(offset))?;
        let stored = file.take(self.length - offset);
        let Some(codec) = self.codec().filter(|_| self.length > 0) else { return Ok(Box::new(stored)) };
        let stored = BufReader::with_capacity(256 << 10, stored);
        Ok(match codec {
            Codec::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Codec::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
        })
    }

    /// Up to `limit` bytes from the start of the file's text.
    pub fn head(&self, limit: usize) -> Result<Vec<u8>> {
        let mut head = Vec::with_capacity(limit);
        let read = self
            .open(0)
            .and_then(|text| BufReader::with_capacity(limit, text).take(limit as u64).read_to_end(&mut head));
        read.with_context(|| format!("cannot read {}", self.name))?;
        Ok(head)
    }

    /// "NAME, line N" for the byte at `offset`. It reads the file up to there, so it is for errors only.
    pub fn locate(&self, offset: u64) -> String {
        let count = || -> io::Result<usize> {
            let mut text = BufReader::with_capacity(1 << 20, self.open(0)?.take(offset));
            let mut line = 1;
            loop {
                let block = text.fill_buf()?;
                let length = block.len();
                if length == 0 {
                    return Ok(line);
                }
                line += memchr::memchr_iter(b'\n', block).count();
                text.consume(length);
            }
        };
        match count() {
            Ok(line) => format!("{}, line {line}", self.name),
            Err(_) => format!("{}, byte {offset}", self.name),
        }
    }

    /// Whether the file has more than the job began with. One that was written a moment ago gets time to.
    fn is_growing(&self) -> io::Result<bool> {
        const SETTLED: std::time::Duration = std::time::Duration::from_millis(150);
        let file = File::open(&self.path)?;
        let age = file.metadata()?.modified()?.elapsed().unwrap_or(SETTLED);
        std::thread::sleep(SETTLED.saturating_sub(age));
        Ok(file.read_at(&mut [0], self.length)? == 1)
    }
}
