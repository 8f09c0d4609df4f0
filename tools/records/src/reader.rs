//! Cuts text into records. It can begin in the middle of a file, so that several readers share one.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memrchr};

use crate::quotes::{ends_in_quotes, meets_another_quote};
use crate::{BOM, Decoder, Error, Result};

/// Fits in a core's cache beside what is made of it, and is large enough for the mount.
const READ_BYTES: usize = 512 << 10;
/// What is read past the range's end at first, to finish its last record.
const OVERRUN: usize = 8 << 10;
pub(crate) const UNCLOSED: &str =
    "a quoted field has no closing quote; if quotes are plain text here, say --no-quotes";

pub trait Source: Read {
    /// Asked if the text ends in the middle of a record: whether its writer has more of it to write.
    fn is_unfinished(&mut self) -> io::Result<bool> {
        Ok(false)
    }
}

impl Source for &[u8] {}
impl Source for Box<dyn Read + Send> {}

/// Reads the records that begin in a range of a text, each to its end.
pub struct Reader<S> {
    source: S,
    /// Of a file whose fields may be quoted.
    delimiter: Option<u8>,
    /// The most bytes in a record.
    limit: usize,
    decoder: Decoder,
    buffer: Vec<u8>,
    start: usize,
    filled: usize,
    /// Of `buffer[start]` in the text.
    offset: u64,
    end: u64,
    /// What has been read from this offset on is ASCII, and needs no decoding.
    ascii_from: u64,
    decoded: Vec<u8>,
    exhausted: bool,
    unfinished: bool,
}

impl<S: Source> Reader<S> {
    /// `source` must stand one byte before the range, or at the text's start. Call [`Reader::begin`] next.
    pub fn new(
        source: S,
        range: Range<u64>,
        delimiter: Option<u8>,
        decoder: Decoder,
        limit: usize,
    ) -> Reader<S> {
        Reader {
            source,
            delimiter,
            limit,
            decoder,
            buffer: Vec::new(),
            start: 0,
            filled: 0,
            offset: range.start,
            end: range.end,
            ascii_from: 0,
            decoded: Vec::new(),
            exhausted: false,
            unfinished: false,
        }
    }

    /// Goes to the first record. `in_quotes` says that the range's first line begins inside a quoted field.
    pub fn begin(mut self, in_quotes: bool) -> Result<Reader<S>> {
        if self.offset == 0 {
            self.skip_mark()?;
            return Ok(self);
        }
        self.offset -= 1;
        self.skip_partial_line()?;
        if in_quotes && self.offset < self.end {
            let length = match self.record_length(true) {
                // The reader in whose range the record begins fails too, and knows its line.
                Err(Error::Record { .. }) => None,
                length => length?,
            };
            match length {
                Some(length) => _ = self.take(length),
                None => self.end = self.offset,
            }
        }
        Ok(self)
    }

    fn skip_mark(&mut self) -> Result<()> {
        while self.filled < BOM.len() && self.fill()? {}
        if self.unread().starts_with(BOM) {
            self.take(BOM.len());
            // The first line is this range's, however short the range.
            self.end = self.end.max(self.offset + 1);
        }
        Ok(())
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

    /// Of the next record in the text.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next record, without its line ending.
    #[inline]
    pub fn record(&mut self) -> Result<Option<&[u8]>> {
        if self.offset >= self.end {
            return Ok(None);
        }
        let Some(length) = self.record_length(false)? else { return Ok(None) };
        let lines = self.take_decoded(length);
        let record = lines.strip_suffix(b"\n").unwrap_or(lines);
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
        Ok(Some(self.take_decoded(end.map_or(first, |end| end + 1))))
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.filled]
    }

    /// Returns the place of the bytes in the buffer.
    #[inline]
    fn take(&mut self, length: usize) -> Range<usize> {
        self.start += length;
        self.offset += length as u64;
        self.start - length..self.start
    }

    #[inline]
    fn take_decoded(&mut self, length: usize) -> &[u8] {
        let is_ascii = self.offset >= self.ascii_from;
        let place = self.take(length);
        let lines = &self.buffer[place];
        if is_ascii || self.decoder.passes(lines) {
            return lines;
        }
        self.decoded.clear();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            self.decoded.extend_from_slice(&self.decoder.decode(line));
        }
        &self.decoded
    }

    /// Reads until the next record is whole, and returns its length with the newline.
    #[inline]
    fn record_length(&mut self, mut in_quotes: bool) -> Result<Option<usize>> {
        let (mut line, mut searched) = (0, 0);
        loop {
            let unread = self.unread();
            let newline = memchr(b'\n', &unread[searched..]).map(|at| searched + at);
            searched = newline.map_or(unread.len(), |at| at + 1);
            if searched > self.limit + 2 {
                let hint = if in_quotes { "; is a closing quote missing?" } else { "" };
                return Err(
                    self.refuse(format!("the record is over the limit of {} MiB{hint}", self.limit >> 20))
                );
            }
            if newline.is_some() {
                let Some(by) = self.delimiter else { return Ok(Some(searched)) };
                if in_quotes && meets_another_quote(&unread[line..searched], by) {
                    return Err(self.refuse(UNCLOSED.into()));
                }
                in_quotes = ends_in_quotes(&unread[line..searched], in_quotes, by);
                if !in_quotes {
                    return Ok(Some(searched));
                }
                line = searched;
            } else if !self.fill()? {
                if self.start == self.filled || self.is_unfinished()? {
                    return Ok(None);
                }
                if line == searched {
                    return Err(self.refuse(UNCLOSED.into()));
                }
                self.buffer.truncate(self.filled);
                self.buffer.push(b'\n');
                self.filled += 1;
            }
        }
    }

    fn is_unfinished(&mut self) -> Result<bool> {
        self.unfinished = self.unfinished || self.source.is_unfinished()?;
        Ok(self.unfinished)
    }

    fn refuse(&self, why: String) -> Error {
        Error::Record { offset: self.offset, why }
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
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        if !self.buffer[self.filled..self.filled + read].is_ascii() {
            self.ascii_from = position + read as u64;
        }
        self.filled += read;
        self.exhausted = read == 0;
        Ok(read > 0)
    }
}
