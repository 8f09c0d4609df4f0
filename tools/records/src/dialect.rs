//! Works out a delimited file's delimiter, quoting and header from its first lines.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::quotes::{self, Field, needs_quotes};
use crate::sample::{Line, Sample};
use crate::{BOM, Decoder, Error, Format, Result, Totals};

/// In order of preference, where several fit equally well.
const DELIMITERS: [u8; 4] = *b"\t;,|";

/// What a user can say about a delimited file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default)]
#[command(about = None)]
pub struct DelimitedOptions {
    /// The character between fields, or `tab` [default: detected]
    #[arg(long, short = 'd', value_name = "CHARACTER", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// The file starts with the columns' names
    #[arg(long)]
    pub header: bool,
    /// The first row is data
    #[arg(long, conflicts_with = "header")]
    pub no_header: bool,
    /// Quotes are plain text, and never enclose a field
    #[arg(long)]
    pub no_quotes: bool,
    /// What to do with rows that begin with a label such as Total [default: ask, if the last row does]
    #[arg(long, value_name = "ACTION")]
    pub totals: Option<Totals>,
}

fn delimiter(text: &str) -> std::result::Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}

/// What is known of a file before it is looked at.
pub struct Hints<'a> {
    pub options: &'a DelimitedOptions,
    /// As the user or the file's name gives it.
    pub format: Option<Format>,
    /// Columns that the header must have.
    pub named: &'a [&'a str],
    pub decoder: Decoder,
}

/// How to split a record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delimited {
    pub by: u8,
    /// Quotes may enclose a field.
    pub quoting: bool,
    /// They do so only where the field needs them. In such TSV, `"Heroes"` is a title with its quotes.
    pub sparing: bool,
    /// The header has a space after each delimiter, so such spaces are no part of the values either.
    pub padded: bool,
}

#[inline]
fn is_count_of_rows(record: &[u8]) -> bool {
    let Some(rest) = record.strip_prefix(b"(") else { return false };
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let words = rest[digits..].trim_ascii_end();
    digits > 0 && matches!(words, b" row)" | b" rows)" | b" row affected)" | b" rows affected)")
}

impl Delimited {
    /// The delimiter, if a quoted field may hold it or a line break.
    pub fn quoted(self) -> Option<u8> {
        self.quoting.then_some(self.by)
    }

    /// False for an empty row, for Markdown's fence around a pasted table, for a database's `(2 rows)`, and for the header again, as where files were
    /// joined end to end.
    #[inline]
    pub fn holds_data(self, record: &[u8], header: Option<&[u8]>) -> bool {
        let is_header = header == Some(record.strip_prefix(BOM).unwrap_or(record));
        let is_fence = record.starts_with(b"```") && !record.contains(&self.by);
        let is_repeat = is_header && record.contains(&self.by);
        !is_fence
            && !is_repeat
            && !is_count_of_rows(record)
            && record.iter().any(|&byte| byte != self.by && !byte.is_ascii_whitespace())
    }
}

#[derive(Clone, Debug)]
pub struct Header {
    /// None is empty or repeated.
    pub names: Vec<String>,
    /// As it stands in the file.
    pub text: Vec<u8>,
    /// The offset of the first record after it.
    pub end: u64,
    /// How many lines of titles and comments stand above it.
    pub titles: usize,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    pub delimited: Delimited,
    /// The header's number of fields, or the usual one.
    pub width: usize,
    pub header: Option<Header>,
}

/// The place of a name, or else of that name in another letter case.
pub fn position(names: &[String], name: &str) -> Option<usize> {
    let folded = || names.iter().position(|other| other.to_lowercase() == name.to_lowercase());
    names.iter().position(|other| other == name).or_else(folded)
}

/// A header's fields as names that are neither empty nor repeated.
pub fn names_of(fields: &[String]) -> Vec<String> {
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for (field, number) in fields.iter().zip(1..) {
        let mut name = if field.is_empty() { format!("column{number}") } else { field.clone() };
        while !seen.insert(name.clone()) {
            name = format!("{name}_{number}");
        }
        names.push(name);
    }
    names
}

/// The refusal of a column that a file lacks.
pub fn no_column(missing: &str, names: &[String]) -> Error {
    let names = names.join(", ");
    let names = if names.is_empty() { "numbered from 1" } else { &names[..names.floor_char_boundary(500)] };
    Error::File(format!("there is no column `{missing}`; the columns are {names}"))
}

impl Hints<'_> {
    pub fn expects_header(&self) -> bool {
        !self.options.no_header && (self.options.header || !self.named.is_empty() || self.format.is_some())
    }

    fn missing(&self, line: &Line) -> Option<&str> {
        let names = names_of(&line.fields);
        self.named.iter().copied().find(|name| position(&names, name).is_none())
    }

    fn sample(&self, head: &[u8], by: u8, quoting: bool) -> Sample {
        Sample::take(head, Delimited { by, quoting, ..Delimited::default() }, self.decoder)
    }

    /// Spreadsheets quote fields in TSV, and most other programs write quotes as text.
    fn sample_by(&self, head: &[u8], by: u8) -> Sample {
        if self.options.no_quotes {
            return self.sample(head, by, false);
        }
        let quoted = self.sample(head, by, true);
        if by != b'\t' {
            return quoted;
        }
        let plain = self.sample(head, by, false);
        let fields = || quoted.lines.iter().flat_map(|line| quotes::fields(&line.text, by));
        let has_quotation = quoted.unclosed.is_some() || fields().any(|it| matches!(it, Field::Quotation));
        let has_quoted = fields().any(|field| matches!(field, Field::Quoted(inside) if needs_quotes(inside)));
        let is_plain = match plain.odd_lines().cmp(&quoted.odd_lines()) {
            std::cmp::Ordering::Less => true,
            std::cmp::Ordering::Equal => has_quotation || !(has_quoted || self.expects_header()),
            std::cmp::Ordering::Greater => false,
        };
        if is_plain { plain } else { quoted }
    }

    /// The delimiter that gives the most lines the same number of fields, with the named columns among them.
    fn best_sample(&self, head: &[u8]) -> Option<Sample> {
        let declared = match head.strip_prefix(BOM).unwrap_or(head) {
            [b's', b'e', b'p', b'=', by, b'\r' | b'\n', ..] => Some(*by),
            _ => None,
        };
        if let Some(by) = self.options.delimiter.or(declared) {
            return Some(self.sample_by(head, by));
        }
        let mut best = None;
        for by in DELIMITERS {
            let sample = self.sample_by(head, by);
            let is_named = |line: &Line| line.fields.len() > 1 && self.missing(line).is_none();
            let named = !self.named.is_empty() && sample.lines.iter().any(is_named);
            let is_regular = self.format.is_some() || sample.odd_lines() * 3 <= sample.rows().len();
            if self.format == Some(Format::Tsv) && by == b'\t' && sample.width > 1 {
                return Some(sample);
            }
            let fit = (named, sample.width > 1, sample.rows().len() - sample.odd_lines());
            if (named || (sample.width > 1 && is_regular))
                && best.as_ref().is_none_or(|(most, _)| fit > *most)
            {
                best = Some((fit, sample));
            }
        }
        best.map(|(_, sample)| sample)
    }

    /// The header is the first row with all the named columns, or else the first that is not a title.
    fn header(&self, sample: &Sample) -> Result<Option<usize>> {
        let Some(mut likely) = sample.likely_header() else { return Ok(None) };
        let mut rival = sample.rival_of(likely);
        if self.named.is_empty() && sample.may_have_one_column(likely) {
            rival = Some(likely - 1);
        }
        if let Some(rival) = rival {
            if !self.options.header {
                let [upper, lower] =
                    [rival, likely].map(|at| String::from_utf8_lossy(&sample.lines[at].text));
                return Err(Error::File(format!(
                    "its header may be `{upper:.80}` or `{lower:.80}`; say --header for the first, or put an empty line above the second"
                )));
            }
            likely = rival;
        }
        let line = &sample.lines[likely];
        if let Some(missing) = self.missing(line) {
            let other = sample.lines.iter().position(|line| self.missing(line).is_none());
            let other = other.filter(|other| sample.rival_of(*other).is_none());
            return other.map(Some).ok_or_else(|| no_column(missing, &names_of(&line.fields)));
        }
        let is_vouched_for = self.options.header || !self.named.is_empty() || line.fields[0] == "row";
        match line.number() {
            Some(number) if !is_vouched_for => Err(Error::File(format!(
                "its first row holds the number {number}, so it may be data; say --header or --no-header"
            ))),
            _ => Ok(Some(likely)),
        }
    }
}

impl Dialect {
    /// `head` is the first whole lines of the text. `None` if no delimiter fits, and nothing says that one must.
    pub fn of(head: &[u8], hints: &Hints) -> Result<Option<Dialect>> {
        let one_column = || match (hints.format, hints.named) {
            (Some(Format::Tsv), _) => Some(hints.sample_by(head, b'\t')),
            (Some(_), _) => Some(hints.sample_by(head, b',')),
            (None, [_]) => Some(hints.sample_by(head, b',')).filter(|sample| {
                sample.rows().first().is_some_and(|line| !line.text.trim_ascii().contains(&b' '))
            }),
            (None, _) => None,
        };
        let Some(sample) = hints.best_sample(head).or_else(one_column) else { return Ok(None) };
        Dialect::from_sample(sample, hints).map(Some)
    }

    fn from_sample(sample: Sample, hints: &Hints) -> Result<Dialect> {
        let mut dialect = Dialect { delimited: sample.delimited, width: sample.width, header: None };
        let by = sample.delimited.by;
        let place = if hints.expects_header() { hints.header(&sample)? } else { None };
        let Some(first) = sample.lines.get(place.unwrap_or(0)) else {
            return sample.unclosed.map_or(Ok(dialect), Err);
        };
        let is_quoted = |field| matches!(field, Field::Quoted(inside) if !needs_quotes(inside));
        dialect.delimited.sparing = by == b'\t' && !quotes::fields(&first.text, by).any(is_quoted);
        let Some(place) = place else { return Ok(dialect) };

        // A delimiter at the header's end makes no column, unless there are values under it.
        let used = sample.lines[place..].iter().map(Line::used).max().unwrap_or(0);
        dialect.width = first.fields.len().min(used).max(1);
        let mut others = first.text.split(|&byte| byte == by).take(dialect.width).skip(1);
        dialect.delimited.padded = dialect.width > 1 && others.all(|name| name.starts_with(b" "));
        dialect.header = Some(Header {
            names: names_of(&first.fields[..dialect.width]),
            text: first.text.clone(),
            end: sample.lines.get(place + 1).filter(|next| next.is_rule(by)).unwrap_or(first).end,
            titles: sample.lines[..place].iter().filter(|line| !line.text.starts_with(b"sep=")).count(),
        });
        Ok(dialect)
    }
}
