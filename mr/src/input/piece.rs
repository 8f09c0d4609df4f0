//! A part of one input, and how to get at its text.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow};
use cairn_records::{Charset, Decoder, Form, Packing, Text};
use cairn_tabled_client::interchange::Address;
use serde::{Deserialize, Serialize};

use super::MAX_RECORD;
use super::original::{self, Original};
use crate::failure::fatal;
use crate::place::Place;

/// The records of one file that begin in `start..end`. A stream is always one piece.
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
    /// The id of that table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<u64>,
    /// For a part of an earlier job's output, the extension that its name lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    #[serde(default)]
    pub form: Form,
    #[serde(default)]
    pub charset: Charset,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
}

impl Piece {
    fn is_packed(&self) -> bool {
        self.rows.is_none() && (self.form == Form::Packed || Packing::named(&self.name).is_some())
    }

    /// Whether its text can be read only from the start, and has no known length.
    pub fn is_stream(&self) -> bool {
        self.rows.is_some() || self.form == Form::Recoded || self.is_packed()
    }

    /// Whether the file needs no unpacking, and had no part of a line at its end when the job began.
    pub fn is_stored_as_whole_lines(&self) -> bool {
        let last_byte = || {
            let mut last = [0];
            File::open(&self.path)?.read_exact_at(&mut last, self.length - 1).map(|()| last[0])
        };
        !self.is_stream() && (self.length == 0 || last_byte().is_ok_and(|last| last == b'\n'))
    }

    /// In lower case, without that of the compression.
    pub fn extension(&self) -> String {
        if self.rows.is_some() {
            return "jsonl".to_owned();
        }
        self.format.clone().unwrap_or_else(|| cairn_records::extension(&self.name))
    }

    /// A guess at the bytes of text.
    pub fn weight(&self) -> u64 {
        (self.end - self.start) * if self.is_packed() { 4 } else { 1 }
    }

    /// Names the file, and the line if there is one. Only what the system could not do is worth another attempt.
    pub fn blame(&self, error: impl Into<cairn_records::Error>) -> anyhow::Error {
        match error.into() {
            cairn_records::Error::Io(error) if error.kind() != io::ErrorKind::InvalidData => {
                anyhow!(error).context(format!("cannot read {}", self.name))
            }
            cairn_records::Error::Record { offset, why } => fatal(format!("{}: {why}", self.locate(offset))),
            error => fatal(format!("{}: {error}", self.name)),
        }
    }

    /// Fails unless the file begins with all that it had when the job began. Returns its first bytes.
    pub(super) fn check(&self, file: &File) -> Result<Vec<u8>> {
        let look = || {
            let head = original::head(file, self.length)?;
            let matches = match &self.original {
                Some(original) => original.matches(&self.path, file, self.length, &head)?,
                None => true,
            };
            io::Result::Ok(matches.then_some(head))
        };
        match look() {
            Ok(Some(head)) => Ok(head),
            Ok(None) => Err(fatal(format!("{} has been replaced or changed since the job began", self.name))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(fatal(format!("{} has become shorter since the job began", self.name)))
            }
            Err(error) => Err(self.blame(error)),
        }
    }

    /// The text from `offset`, which must be 0 in a stream, and the file that it comes from.
    pub(super) fn open(&self, offset: u64) -> Result<(Text, Option<File>)> {
        if let Some((start, end)) = self.rows.clone() {
            let rows = Address::parse(&self.name).and_then(|table| table.read(self.table, start, end));
            let bytes = Box::new(rows.with_context(|| format!("cannot read {}", self.name))?);
            return Ok((Text { bytes, decoder: Decoder::default() }, None));
        }
        let file = File::open(&self.path).map_err(|error| self.blame(error))?;
        let head = self.check(&file)?;
        let open = || {
            let mut stored = file.try_clone()?;
            stored.seek(SeekFrom::Start(offset))?;
            let stored = stored.take(self.length - offset);
            if self.is_stream() {
                return Text::open(&self.name, stored, &self.charset);
            }
            Ok(Text { bytes: Box::new(stored), decoder: Decoder::new(&self.charset, &head) })
        };
        Ok((open().map_err(|error| self.blame(error))?, Some(file)))
    }

    /// The first whole lines of the text, and what decodes them.
    pub fn head(&self) -> Result<(Vec<u8>, Decoder)> {
        let (mut text, _) = self.open(0)?;
        let (whole, mut head) =
            cairn_records::read_head(&mut text.bytes, MAX_RECORD).map_err(|error| self.blame(error))?;
        head.truncate(whole);
        Ok((head, text.decoder))
    }

    /// "NAME, line N" for the byte at `offset`. It reads the file up to there, so it is for errors only.
    pub fn locate(&self, offset: u64) -> String {
        let count = || -> Result<usize> {
            let mut text = BufReader::with_capacity(1 << 20, self.open(0)?.0.bytes.take(offset));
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
}
