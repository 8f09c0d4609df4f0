//! Reads a whole file of CSV, TSV or JSON Lines, from start to end.

use std::io::{Cursor, Read};

use crate::{BOM, DelimitedOptions, Dialect, Error, Fields, Format, Hints, Reader, Result, Text, Totals};

pub struct Rows {
    reader: Reader<Box<dyn Read + Send>>,
    /// `None` for JSON Lines.
    dialect: Option<Dialect>,
    totals: Option<Totals>,
    /// The line on which the last record began, and that of the next.
    lines: (u64, u64),
    /// The line of the last row, if it looked like totals.
    totals_line: Option<u64>,
    fields: Fields,
}

impl Rows {
    /// With no format, a text that starts with a brace is JSON. `named` are columns that a header must have, and
    /// `limit` is the most bytes in a record.
    pub fn open(
        mut text: Text,
        format: Option<Format>,
        options: &DelimitedOptions,
        named: &[&str],
        limit: usize,
    ) -> Result<Rows> {
        let (whole, read) = crate::read_head(&mut text.bytes, limit)?;
        let head = &read[..whole];
        let start = head.strip_prefix(BOM).unwrap_or(head).trim_ascii_start();
        let looks_like_json = matches!(start, [b'{', ..] | [b'[', b'{' | b'\r' | b'\n', ..]);
        let dialect = if format.map_or(looks_like_json, |format| format == Format::Jsonl) {
            crate::check_json_lines(start)?;
            None
        } else {
            let hints = Hints { options, format: format.or(Some(Format::Csv)), named, decoder: text.decoder };
            Dialect::of(head, &hints).map_err(|error| match error {
                Error::Record { offset, why } => {
                    let line = memchr::memchr_iter(b'\n', &head[..offset as usize]).count() + 1;
                    Error::File(format!("line {line}: {why}"))
                }
                other => other,
            })?
        };
        let delimiter = dialect.as_ref().and_then(|dialect| dialect.delimited.quoted());
        let bytes: Box<dyn Read + Send> = Box::new(Cursor::new(read).chain(text.bytes));
        let reader = Reader::new(bytes, 0..u64::MAX, delimiter, text.decoder, limit).begin(false)?;
        let fields = Fields::default();
        Ok(Rows { reader, dialect, totals: options.totals, lines: (1, 1), totals_line: None, fields })
    }

    /// `None` for JSON Lines.
    pub fn dialect(&self) -> Option<&Dialect> {
        self.dialect.as_ref()
    }

    /// The line of the record that was read last, or that could not be read.
    pub fn line(&self) -> u64 {
        self.lines.0
    }

    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Goes on to the next record that holds data, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let offset = self.reader.offset();
            self.lines.0 = self.lines.1;
            let Some(record) = self.reader.record()? else { break };
            self.lines.1 += 1 + memchr::memchr_iter(b'\n', record).count() as u64;
            let Some(Dialect { delimited, width, header }) = &self.dialect else {
                if record.trim_ascii().is_empty() {
                    continue;
                }
                self.fields.split_json(record)?;
                return Ok(true);
            };
            let header = header.as_ref();
            if header.is_some_and(|header| offset < header.end)
                || !delimited.holds_data(record, header.map(|header| &header.text[..]))
            {
                continue;
            }
            let may_have_totals = header.is_some_and(|header| Totals::may_be_under(&header.names));
            let is_totals = may_have_totals && Totals::labels(record, delimited.by);
            match self.totals {
                Some(Totals::Skip) if is_totals => continue,
                None if self.totals_line.is_some() && Totals::is_note(record, delimited.by) => {}
                None => self.totals_line = is_totals.then_some(self.lines.0),
                Some(_) => {}
            }
            self.fields.split_delimited(record, *delimited, header.map(|_| *width))?;
            return Ok(true);
        }
        let Some(line) = self.totals_line else { return Ok(false) };
        self.lines.0 = line;
        Err(Error::Fields(Totals::QUESTION.into()))
    }
}
