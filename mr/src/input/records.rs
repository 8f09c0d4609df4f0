//! Reads the records of a piece: those that begin in it, each to its end.

use std::io::{self, Read};

use anyhow::{Context, Result};
use memchr::{memchr, memrchr};

use super::quotes::ends_in_quotes;
use super::{MAX_RECORD, Piece};
use crate::task::{Meter, fatal};

pub const BOM: &[u8] = b"\xef\xbb\xbf";
/// Fits in a core's cache beside what is made of it, and is large enough for the mount.
const READ_BYTES: usize = 512 << 10;
/// What is read past the piece's end at first, to finish its last record.
const OVERRUN: usize = 8 << 10;

pub struct Records<'a> {
    piece: &'a Piece,
    meter: &'a Meter,
    source: Box<dyn Read + Send>,
    /// Of a file whose fields may be quoted.
    delimiter: Option<u8>,
    buffer: Vec<u8>,
    start: usize,
    filled: usize,
    /// Of `buffer[start]` in the file's text.
    offset: u64,
    end: u64,
    exhausted: bool,
    growing: bool,
}

impl<'a> Records<'a> {
    pub fn open(piece: &'a Piece, delimiter: Option<u8>, meter: &'a Meter) -> Result<Records<'a>> {
        let offset = piece.start.saturating_sub(1);
        let mut records = Records {
            piece,
            meter,
            source: piece.open(offset).with_context(|| format!("cannot read {}", piece.name))?,
            delimiter,
            buffer: Vec::new(),
            start: 0,
            filled: 0,
            offset,
            end: if piece.is_stream() { u64::MAX } else { piece.end },
            exhausted: false,
            growing: false,
        };
        if piece.start == 0 {
            records.skip_mark()?;
        } else {
            records.skip_partial_line()?;
            if piece.in_quotes && records.offset < records.end {
                let length = records.record_length(true)?.unwrap_or(records.filled - records.start);
                records.take(length);
            }
        }
        Ok(records)
    }

    fn skip_mark(&mut self) -> Result<()> {
        while self.filled < BOM.len() && self.fill()? {}
        match self.unread() {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] if self.unread().iter().take(64).any(|&byte| byte == 0) => {
                Err(fatal(format!(
                    "{} is UTF-16; convert it with `iconv -f utf-16 -t utf-8`",
                    self.piece.name
                )))
            }
            text if text.starts_with(BOM) => {
                self.take(BOM.len());
                // The first line is this piece's, however short the piece.
                self.end = self.end.max(self.offset + 1);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn skip_partial_line(&mut self) -> Result<()> {
        while self.offset < self.end && self.fill()? {
            let found = memchr(b'\n', self.unread());
            self.take(found.map_or(self.filled - self.start, |at| at + 1));
            if found.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Of the next record in the file's text.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next record, without its line ending.
    #[inline]
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        if self.offset >= self.end {
            return Ok(None);
        }
        let Some(length) = self.record_length(false)? else { return Ok(None) };
        let record = &self.take(length)[..length - 1];
        Ok(Some(record.strip_suffix(b"\r").unwrap_or(record)))
    }

    /// As many whole lines as are at hand, each with its line ending.
    pub fn block(&mut self) -> Result<Option<&[u8]>> {
        if self.offset >= self.end {
            return Ok(None);
        }
        let Some(first) = self.record_length(false)? else { return Ok(None) };
        let unread = self.unread();
        let last_start = (self.end - self.offset - 1).min(unread.len() as u64) as usize;
        let end =
            memchr(b'\n', &unread[last_start..]).map(|at| last_start + at).or_else(|| memrchr(b'\n', unread));
        Ok(Some(self.take(end.map_or(first, |end| end + 1))))
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.filled]
    }

    #[inline]
    fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        self.offset += length as u64;
        &self.buffer[self.start - length..self.start]
    }

    /// Reads until the next record is whole, and returns its length with the newline.
    #[inline]
    fn record_length(&mut self, mut in_quotes: bool) -> Result<Option<usize>> {
        let (mut line, mut searched) = (0, 0);
        loop {
            let unread = self.unread();
            let newline = memchr(b'\n', &unread[searched..]).map(|at| searched + at);
            searched = newline.map_or(unread.len(), |at| at + 1);
            if searched > MAX_RECORD + 2 {
                let hint = if in_quotes { "; is a closing quote missing?" } else { "" };
                return Err(
                    self.refuse(&format!("the record is over the limit of {} MiB{hint}", MAX_RECORD >> 20))
                );
            }
            if newline.is_some() {
                in_quotes =
                    self.delimiter.is_some_and(|by| ends_in_quotes(&unread[line..searched], in_quotes, by));
                if !in_quotes {
                    return Ok(Some(searched));
                }
                line = searched;
            } else if !self.fill()? {
                if self.start == self.filled || self.growing || self.tail_is_growing()? {
                    return Ok(None);
                }
                if line == searched {
                    return Err(self.refuse("a quoted field has no closing quote"));
                }
                self.buffer.truncate(self.filled);
                self.buffer.push(b'\n');
                self.filled += 1;
            }
        }
    }

    /// An unfinished last record is whole in a file at rest, and only part of one in a file that is being written.
    fn tail_is_growing(&mut self) -> Result<bool> {
        let unreadable = || format!("cannot read {}", self.piece.name);
        self.growing = !self.piece.is_stream() && self.piece.is_growing().with_context(unreadable)?;
        Ok(self.growing)
    }

    fn refuse(&self, why: &str) -> anyhow::Error {
        fatal(format!("{}: {why}", self.piece.locate(self.offset)))
    }

    /// Reads more, and says whether there was any.
    fn fill(&mut self) -> Result<bool> {
        if self.exhausted {
            return Ok(false);
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.filled, 0);
            self.filled -= std::mem::take(&mut self.start);
        }
        let position = self.offset + self.filled as u64;
        let left = self.end.saturating_sub(position).min(READ_BYTES as u64) as usize;
        let wanted = self.filled + (left + OVERRUN).max(self.filled).min(READ_BYTES);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        let read = loop {
            match self.source.read(&mut self.buffer[self.filled..wanted]) {
                Ok(read) => break read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.raw_os_error().is_none() && self.piece.codec().is_some() => {
                    return Err(fatal(format!("cannot decompress {}: {error}", self.piece.name)));
                }
                Err(error) => return Err(error).context(format!("cannot read {}", self.piece.name)),
            }
        };
        if read == 0 && !self.piece.is_stream() && position < self.piece.length {
            return Err(fatal(format!("{} has become shorter since the job began", self.piece.name)));
        }
        self.meter.read(read.min(left));
        self.filled += read;
        self.exhausted = read == 0;
        Ok(read > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{list, quotes};
    use super::*;

    fn read_in_pieces(text: &[u8], size: u64, delimiter: Option<u8>) -> Vec<String> {
        let file = tempfile::Builder::new().prefix("text").tempfile().unwrap();
        std::fs::write(&file, text).unwrap();
        file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
        let whole = list(&[file.path().to_owned()], 0).unwrap().remove(0);
        let (meter, mut found, mut in_quotes) = (Meter::default(), Vec::new(), false);
        for start in (0..whole.length).step_by(size as usize) {
            let mut piece = Piece { start, end: whole.length.min(start + size), ..whole.clone() };
            let ends = delimiter.map_or([false; 2], |by| quotes::scan(&piece, by, &meter).unwrap());
            piece.in_quotes = in_quotes;
            in_quotes = ends[usize::from(in_quotes)];
            let mut records = Records::open(&piece, delimiter, &meter).unwrap();
            while let Some(record) = records.next().unwrap() {
                found.push(String::from_utf8_lossy(record).into_owned());
            }
        }
        found
    }

    #[test]
    fn every_line_is_read_once_wherever_the_file_is_cut() {
        for size in 1..24 {
            assert_eq!(
                read_in_pieces(b"\xef\xbb\xbfone\r\n\ntwo\nlast", size, None),
                ["one", "", "two", "last"]
            );
        }
    }

    #[test]
    fn every_quoted_record_is_read_once_wherever_the_file_is_cut() {
        let records =
            ["a,\"x\n\ny\",b", "\"\n\"", "\"\n\"", "5\" disk,\"\"\"\n,\"\"\"", "c, \"d,\n\"", "\"e\n\""];
        for size in 1..60 {
            assert_eq!(
                read_in_pieces(records.join("\n").as_bytes(), size, Some(b',')),
                records,
                "size {size}"
            );
        }
    }
}
