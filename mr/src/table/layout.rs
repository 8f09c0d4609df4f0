//! Works out a file's format, delimiter and header from its name and its first lines.

use std::collections::HashSet;

use anyhow::Result;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::{Format, Number, Table};
use crate::input::quotes::ends_in_quotes;
use crate::input::{BOM, MAX_RECORD, Piece};
use crate::task::fatal;

const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_ROWS: usize = 100;
/// In order of preference, where several fit equally well.
const DELIMITERS: [u8; 4] = *b"\t;,|";
const ACCESS_LOG: &str = concat!(
    r#"^(?<host>\S+) \S+ (?<user>\S+) \[(?<time>[^\]]+)\] "#,
    r#""(?:(?<method>[A-Z]+) (?<path>[^ ?"]*)(?:\?(?<query>[^ "]*))?)?(?:[^"\\]|\\.)*" "#,
    r#"(?<status>\d+|-) (?<bytes>\d+|-)(?: "(?<referer>(?:[^"\\]|\\.)*)" "(?<agent>(?:[^"\\]|\\.)*)")?"#,
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Lines,
    Delimited {
        by: u8,
        quoting: bool,
    },
    Json,
    Xml,
    Regex,
}

impl Kind {
    pub fn quoting(self) -> Option<u8> {
        if let Kind::Delimited { by, quoting: true } = self { Some(by) } else { None }
    }

    /// Whether each record names its own fields.
    pub fn names_fields(self) -> bool {
        matches!(self, Kind::Json | Kind::Xml)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub kind: Kind,
    /// From the header, the expression's groups or the first records. Empty if columns have only numbers.
    pub names: Vec<String>,
    /// The usual number of fields.
    pub width: usize,
    /// As it stands in the file.
    pub header: Option<Vec<u8>>,
}

/// Where one of a job's columns is in a file's records.
#[derive(Clone, Debug)]
pub enum Slot {
    Record,
    File,
    At(usize),
    Named(String),
}

impl Slot {
    pub fn is_special(name: &str) -> bool {
        matches!(name, "0" | "@line" | "@file")
    }
}

#[derive(Default)]
pub struct Layout {
    pub shape: Shape,
    pub regex: Option<Regex>,
    /// The offset of the first record after the header.
    pub data_start: u64,
    pub slots: Vec<Slot>,
    /// The header has a space after each delimiter, so such spaces are no part of the values either.
    pub padded: bool,
}

pub fn position(names: &[String], name: &str) -> Option<usize> {
    let folded = || names.iter().position(|other| other.to_lowercase() == name.to_lowercase());
    names.iter().position(|other| other == name).or_else(folded)
}

/// A record of the sample.
struct Line<'a> {
    text: &'a [u8],
    end: usize,
    fields: Vec<String>,
}

fn sample(head: &[u8], kind: Kind) -> Vec<Line<'_>> {
    let layout = Layout { shape: Shape { kind, ..Shape::default() }, ..Layout::default() };
    let (mut lines, mut fields, mut inside) = (Vec::new(), Fields::default(), false);
    let mut start = if head.starts_with(BOM) { BOM.len() } else { 0 };
    let mut end = start;
    for line in head[start..].split_inclusive(|&byte| byte == b'\n') {
        end += line.len();
        inside = kind.quoting().is_some_and(|by| ends_in_quotes(line, inside, by));
        if inside {
            continue;
        }
        let text = &head[std::mem::replace(&mut start, end)..end];
        let text = text.strip_suffix(b"\n").unwrap_or(text);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if layout.holds_data(text) && fields.parse(text, &layout).is_ok() {
            let of = |at| if kind.names_fields() { fields.name(at) } else { fields.value(at) };
            let fields =
                (0..fields.len()).map(|at| String::from_utf8_lossy(of(at)).trim().to_owned()).collect();
            lines.push(Line { text, end, fields });
        }
        if lines.len() == SAMPLE_ROWS {
            break;
        }
    }
    lines
}

/// The commonest number of fields, and how many lines have it.
fn usual_width(lines: &[Line]) -> (usize, usize) {
    let share = |width| lines.iter().filter(|line| line.fields.len() == width).count();
    lines
        .iter()
        .map(|line| (line.fields.len(), share(line.fields.len())))
        .max_by_key(|&(width, n)| (n, width))
        .unwrap_or((0, 0))
}

/// A header's fields as names that are neither empty nor repeated.
fn names_of(fields: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    let unique = |(at, field): (usize, &String)| match field.is_empty() {
        true => format!("column{}", at + 1),
        false if seen.insert(field.clone()) => field.clone(),
        false => format!("{field}_{}", at + 1),
    };
    fields.iter().enumerate().map(unique).collect()
}

/// The file's first whole lines.
fn read_head(file: &Piece) -> Result<Vec<u8>> {
    let mut limit = SAMPLE_BYTES;
    loop {
        let mut head = file.head(limit)?;
        if head.len() < limit || limit > MAX_RECORD {
            return Ok(head);
        }
        if let Some(end) =
            memchr::memrchr(b'\n', head.trim_ascii_end()).filter(|&end| !head[..end].trim_ascii().is_empty())
        {
            head.truncate(end + 1);
            return Ok(head);
        }
        limit *= 4;
    }
}

struct Probe<'a> {
    table: &'a Table,
    file: &'a Piece,
    head: &'a [u8],
    /// The columns that the job gives by name.
    named: Vec<&'a str>,
}

impl Probe<'_> {
    fn refuse(&self, why: &str) -> anyhow::Error {
        fatal(format!("{}: {why}", self.file.name))
    }

    /// `None` for delimited text or words.
    fn format(&self, first: &[u8]) -> Result<Option<Format>> {
        let options = &self.table.options;
        Ok(match &*self.file.extension() {
            _ if options.format.is_some() || options.delimiter.is_some() => options.format,
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            "xml" => Some(Format::Xml),
            _ if first.starts_with(b"{") && first.ends_with(b"}") => Some(Format::Jsonl),
            _ if first.starts_with(b"<") && first.ends_with(b">") => Some(Format::Xml),
            _ if memchr::memmem::find(first, b"] \"").is_some()
                && super::regex(ACCESS_LOG, false)?.is_match(first) =>
            {
                Some(Format::AccessLog)
            }
            _ => None,
        })
    }

    fn is_header(&self, line: &Line) -> bool {
        let names = names_of(&line.fields);
        self.named.iter().all(|name| position(&names, name).is_some())
    }

    /// The delimiter that gives the most lines the same number of fields, with the named columns among them.
    fn delimited(&self, format: Option<Format>) -> Kind {
        let csv = format == Some(Format::Csv);
        let fit = |&by: &u8| {
            let lines = sample(self.head, Kind::Delimited { by, quoting: true });
            let (width, share) = usual_width(&lines);
            let named = !self.named.is_empty()
                && lines.iter().any(|line| line.fields.len() > 1 && self.is_header(line));
            let fits = named || (width > 1 && (csv || share * 3 >= lines.len() * 2));
            fits.then_some((named, width > 1, share))
        };
        let by = match (self.table.options.delimiter, format) {
            (Some(by), _) => by,
            (None, Some(Format::Tsv)) => b'\t',
            _ => match DELIMITERS
                .iter()
                .rev()
                .filter_map(|by| Some((fit(by)?, by)))
                .max_by_key(|(fit, _)| *fit)
            {
                Some((_, &by)) => by,
                None if csv
                    || self.named.len() == 1 && usual_width(&sample(self.head, Kind::Lines)[..1]).0 == 1 =>
                {
                    b','
                }
                None => return Kind::Lines,
            },
        };
        let forced = self.table.options.format == Some(Format::Csv);
        let told_apart = by == b'\t' && !csv;
        Kind::Delimited {
            by,
            quoting: forced || !told_apart || (self.expects_header(format) && self.quotes_tabs()),
        }
    }

    /// Spreadsheets quote fields in TSV, and most other programs write quotes as text.
    fn quotes_tabs(&self) -> bool {
        let (plain, quoted) =
            (Kind::Delimited { by: b'\t', quoting: false }, Kind::Delimited { by: b'\t', quoting: true });
        let (plain, quoted) = (sample(self.head, plain), sample(self.head, quoted));
        let opened: Vec<_> =
            plain.iter().flat_map(|line| &line.fields).filter(|field| field.starts_with('"')).collect();
        let closed = opened.iter().all(|field| field.len() > 1 && field.ends_with('"'));
        let odd = |lines: &[Line]| lines.len() - usual_width(lines).1;
        !opened.is_empty() && (closed || odd(&quoted) < odd(&plain))
    }

    fn expects_header(&self, format: Option<Format>) -> bool {
        let options = &self.table.options;
        let usual = matches!(format, Some(Format::Csv | Format::Tsv));
        !options.no_header && (options.header || !self.named.is_empty() || usual)
    }

    /// The header is the first row with all the named columns, or else the first that is not a title.
    fn header<'a>(&self, lines: &'a [Line<'a>]) -> Result<&'a Line<'a>> {
        let width = usual_width(lines).0;
        let is_title = |line: &Line| {
            line.fields.len() != width || (width > 1 && line.fields[1..].iter().all(String::is_empty))
        };
        let likely = lines.iter().find(|line| !is_title(line)).or(lines.first());
        let likely =
            likely.ok_or_else(|| self.refuse("its first row has a quoted field with no closing quote"))?;
        if self.named.is_empty() {
            let number = likely
                .fields
                .iter()
                .find(|field| matches!(Number::parse(field.as_bytes(), None), Ok(Some(_))));
            return match number.filter(|_| !self.table.options.header) {
                Some(number) => Err(self.refuse(&format!(
                    "its first row holds the number {number}, so it may be data; say --header or --no-header"
                ))),
                None => Ok(likely),
            };
        }
        let header = Some(likely)
            .filter(|line| self.is_header(line))
            .or_else(|| lines.iter().find(|line| self.is_header(line)));
        header.ok_or_else(|| self.no_column(&names_of(&likely.fields)))
    }

    fn no_column(&self, names: &[String]) -> anyhow::Error {
        let missing = self.named.iter().find(|name| position(names, name).is_none()).unwrap_or(&"");
        let names = names.join(", ");
        let names =
            if names.is_empty() { "numbered from 1" } else { &names[..names.floor_char_boundary(500)] };
        self.refuse(&format!("there is no column `{missing}`; the columns are {names}"))
    }

    fn layout(&self, first: &[u8]) -> Result<Layout> {
        let (mut layout, options) = (Layout::default(), &self.table.options);
        let format = self.format(first)?;
        if let Some(pattern) =
            options.regex.as_deref().or((format == Some(Format::AccessLog)).then_some(ACCESS_LOG))
        {
            let regex = super::regex(pattern, false)?;
            let names: Vec<_> =
                regex.capture_names().skip(1).map(|name| name.unwrap_or("").to_owned()).collect();
            layout.shape =
                Shape { kind: Kind::Regex, width: names.len(), names: names_of(&names), header: None };
            layout.regex = Some(regex);
            return Ok(layout);
        }
        let shape = &mut layout.shape;
        shape.kind = match format {
            Some(Format::Lines) => Kind::Lines,
            Some(Format::Jsonl) => Kind::Json,
            Some(Format::Xml) => Kind::Xml,
            _ => self.delimited(format),
        };
        let lines = sample(self.head, shape.kind);
        shape.width = usual_width(&lines).0;
        if shape.kind.names_fields() {
            let mut seen = HashSet::new();
            shape.names = lines
                .iter()
                .flat_map(|line| &line.fields)
                .filter(|name| seen.insert(*name))
                .cloned()
                .collect();
        } else if self.expects_header(format) && (!lines.is_empty() || self.head.contains(&b'"')) {
            let header = self.header(&lines)?;
            (shape.names, shape.width) = (names_of(&header.fields), header.fields.len());
            (shape.header, layout.data_start) = (Some(header.text.to_vec()), header.end as u64);
            if let Kind::Delimited { by, .. } = shape.kind {
                layout.padded =
                    header.text.split(|&byte| byte == by).skip(1).all(|name| name.starts_with(b" "));
                layout.padded &= shape.width > 1;
            }
        }
        Ok(layout)
    }
}

impl Layout {
    /// `None` for a file with nothing but white space.
    pub fn probe(table: &Table, file: &Piece) -> Result<Option<Layout>> {
        let options = &table.options;
        let wordy = options.format == Some(Format::Lines) && options.regex.is_none() && !options.header;
        let head = if wordy && !table.splits_fields() { b"text".to_vec() } else { read_head(file)? };
        let text = head.strip_prefix(BOM).unwrap_or(&head).trim_ascii();
        let is_name = |name: &&str| !Slot::is_special(name) && name.parse::<usize>().is_err();
        let named = table.columns.iter().map(String::as_str).filter(is_name).collect();
        let probe = Probe { table, file, head: &head, named };
        let Some(first) = text.split(|&byte| byte == b'\n').next().filter(|first| !first.is_empty()) else {
            return Ok(None);
        };
        if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
            return Err(probe.refuse("it is UTF-16; convert it with `iconv -f utf-16 -t utf-8`"));
        }
        if first.len() == text.len() && first.contains(&b'\r') {
            return Err(probe.refuse("its lines end with CR alone; convert it with `tr '\\r' '\\n'`"));
        }
        let mut layout = probe.layout(first.trim_ascii())?;
        let Shape { kind, names, .. } = &layout.shape;
        for name in &table.columns {
            layout.slots.push(match (position(names, name), name.parse::<usize>()) {
                (found, _) if kind.names_fields() && found.is_some() => Slot::Named(name.clone()),
                (Some(at), _) => Slot::At(at),
                _ if name == "@file" => Slot::File,
                _ if Slot::is_special(name) => Slot::Record,
                (None, Ok(number @ 1..)) => Slot::At(number - 1),
                _ if kind.names_fields() => Slot::Named(name.clone()),
                _ => return Err(probe.no_column(names)),
            });
        }
        Ok(Some(layout))
    }

    /// A field that the first records lack may come later, so it is no error. It is often a slip, though.
    pub fn warn_of_absent_columns(&self, table: &Table, file: &Piece) {
        for (name, slot) in table.columns.iter().zip(&self.slots) {
            let known = |name| position(&self.shape.names, name).is_some();
            if matches!(slot, Slot::Named(_)) && !known(name) && !name.split('.').next().is_some_and(known) {
                eprintln!("mr: note: the first records of {} have no field `{name}`", file.name);
            }
        }
    }

    /// False for empty rows, a repeated header, and the lines around an XML file's records.
    #[inline]
    pub fn holds_data(&self, record: &[u8]) -> bool {
        let text = record.trim_ascii();
        match self.shape.kind {
            _ if text.is_empty() => false,
            Kind::Delimited { by, .. } => {
                let repeated =
                    self.shape.header.as_deref() == Some(record.strip_prefix(BOM).unwrap_or(record));
                !(repeated && self.shape.width > 1) && text.iter().any(|&byte| byte != by && byte != b' ')
            }
            Kind::Xml => {
                let lone_tag = text.starts_with(b"<") && memchr::memchr(b'<', &text[1..]).is_none();
                !(text.starts_with(b"<?")
                    || text.starts_with(b"<!")
                    || (lone_tag && text.ends_with(b">") && !text.ends_with(b"/>")))
            }
            _ => true,
        }
    }
}
