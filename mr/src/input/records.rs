//! Reads the records of a piece: those that begin in it, each to its end.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Result;
use cairn_records::quotes::ends_in_quotes;
use cairn_records::{Reader, Source};

use super::{MAX_RECORD, Piece, original};
use crate::meter::Meter;

/// A piece's text, which reports its progress.
struct Metered<'a> {
    piece: &'a Piece,
    meter: &'a Meter,
    text: Box<dyn Read + Send>,
    file: Option<Arc<File>>,
    /// How much of the piece is still to come. What is read after that only finishes its last record.
    left: u64,
}

impl Read for Metered<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.text.read(out)?;
        let own = self.left.min(read as u64);
        self.left -= own;
        self.meter.read(own as usize);
        Ok(read)
    }
}

impl Source for Metered<'_> {
    fn is_unfinished(&mut self) -> io::Result<bool> {
        let Some(file) = &self.file else { return Ok(false) };
        let was_open = self.piece.original.as_ref().is_some_and(|original| original.unfinished);
        let unfinished = was_open || original::is_growing(file, self.piece.length)?;
        if unfinished {
            self.meter.count("unfinished lines", 1);
        }
        Ok(unfinished)
    }
}

pub struct Records<'a> {
    piece: &'a Piece,
    file: Option<Arc<File>>,
    reader: Reader<Metered<'a>>,
}

/// At a piece's end, and before its records are blamed, it must show that they were those of the original file.
#[cold]
fn conclude(piece: &Piece, file: Option<&File>, error: Option<cairn_records::Error>) -> Result<()> {
    if let Some(file) = file {
        piece.check(file)?;
    }
    error.map_or(Ok(()), |error| Err(piece.blame(error)))
}

impl<'a> Records<'a> {
    /// `delimiter` is that of a file whose fields may be quoted.
    pub fn open(piece: &'a Piece, delimiter: Option<u8>, meter: &'a Meter) -> Result<Records<'a>> {
        let offset = piece.start.saturating_sub(1);
        let end = if piece.is_stream() { u64::MAX } else { piece.end };
        let (text, file) = piece.open(offset)?;
        let file = file.map(Arc::new);
        let source = Metered { piece, meter, text: text.bytes, file: file.clone(), left: end - offset };
        let reader = Reader::new(source, piece.start..end, delimiter, text.decoder, MAX_RECORD);
        let reader = reader.begin(piece.in_quotes).map_err(|error| piece.blame(error))?;
        Ok(Records { piece, file, reader })
    }

    /// Of the next record in the file's text.
    pub fn offset(&self) -> u64 {
        self.reader.offset()
    }

    /// The next record, without its line ending.
    #[inline]
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        match self.reader.record() {
            Ok(Some(record)) => Ok(Some(record)),
            end => conclude(self.piece, self.file.as_deref(), end.err()).map(|()| None),
        }
    }

    /// As many whole lines as are at hand, each with its line ending.
    pub fn block(&mut self) -> Result<Option<&[u8]>> {
        match self.reader.block() {
            Ok(Some(block)) => Ok(Some(block)),
            end => conclude(self.piece, self.file.as_deref(), end.err()).map(|()| None),
        }
    }
}

/// Whether the piece's lines end inside a quoted field, if they begin outside one and if they begin inside.
///
/// No look at the middle of a file can tell which holds. With these answers for each piece, it follows
/// from the file's start.
pub fn scan_quotes(piece: &Piece, delimiter: u8, meter: &Meter) -> Result<[bool; 2]> {
    let mut inside = [false, true];
    let mut records = Records::open(piece, None, meter)?;
    while let Some(block) = records.block()? {
        if memchr::memchr(b'"', block).is_none() {
            continue;
        }
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', block) {
            let line = &block[start..end];
            let first = ends_in_quotes(line, inside[0], delimiter);
            let agreed = inside[0] == inside[1];
            inside = [first, if agreed { first } else { ends_in_quotes(line, inside[1], delimiter) }];
            start = end + 1;
        }
    }
    Ok(inside)
}

#[cfg(test)]
mod tests {
    use super::super::list;
    use super::*;

    fn read_in_pieces(text: &[u8], size: u64, delimiter: Option<u8>) -> Vec<String> {
        let file = tempfile::Builder::new().prefix("text").tempfile().unwrap();
        std::fs::write(&file, text).unwrap();
        file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
        let file = file.into_temp_path();
        let whole = list(&[file.to_path_buf()], 0, &Default::default()).unwrap().remove(0);
        let (meter, mut found, mut in_quotes) = (Meter::default(), Vec::new(), false);
        for start in (0..whole.length).step_by(size as usize) {
            let mut piece = Piece { start, end: whole.length.min(start + size), ..whole.clone() };
            let ends = delimiter.map_or([false; 2], |by| scan_quotes(&piece, by, &meter).unwrap());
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
