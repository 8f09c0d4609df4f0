//! Works out a file's format, delimiter and header from its name and its first lines.

use std::collections::HashSet;

use anyhow::Result;
use cairn_records::{BOM, Decoder, Dialect, Hints, Totals, names_of, no_column, position};

use super::fields::Splitter;
use super::shape::{Kind, Layout, Shape, Slot};
use super::{Format, Table};
use crate::input::Piece;

const SAMPLE_ROWS: usize = 100;
const ACCESS_LOG: &str = concat!(
    r#"^(?<host>\S+) \S+ (?<user>\S+) \[(?<time>[^\]]+)\] "#,
    r#""(?:(?<method>[A-Z]+) (?<path>[^ ?"]*)(?:\?(?<query>[^ "]*))?)?(?:[^"\\]|\\.)*" "#,
    r#"(?<status>\d+|-) (?<bytes>\d+|-)(?: "(?<referer>(?:[^"\\]|\\.)*)" "(?<agent>(?:[^"\\]|\\.)*)")?"#,
);

struct Probe<'a> {
    table: &'a Table,
    file: &'a Piece,
    head: &'a [u8],
    decoder: Decoder,
}

impl Probe<'_> {
    /// `None` for delimited text or words.
    fn format(&self, first: &[u8]) -> Result<Option<Format>> {
        let options = &self.table.options;
        Ok(match &*self.file.extension() {
            _ if options.format.is_some() || options.delimited.delimiter.is_some() => options.format,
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

    /// Words, JSON or XML, with the names and the usual number of the first records' fields.
    fn loose(&self, kind: Kind) -> Layout {
        let mut layout = Layout { shape: Shape { kind, ..Shape::default() }, ..Layout::default() };
        let (mut splitter, mut names, mut seen, mut widths) =
            (Splitter::default(), Vec::new(), HashSet::new(), Vec::new());
        let lines = self.head.strip_prefix(BOM).unwrap_or(self.head).split(|&byte| byte == b'\n');
        for line in lines.filter(|line| layout.holds_data(line)).take(SAMPLE_ROWS) {
            if splitter.split(&self.decoder.decode(line), &layout).is_err() {
                continue;
            }
            widths.push(splitter.len());
            if kind.names_fields() {
                let own =
                    (0..splitter.len()).map(|at| String::from_utf8_lossy(splitter.name(at)).into_owned());
                names.extend(own.filter(|name| seen.insert(name.clone())));
            }
        }
        let share = |width: &usize| (widths.iter().filter(|other| *other == width).count(), *width);
        layout.shape.width = widths.iter().copied().max_by_key(share).unwrap_or(0);
        layout.shape.names = names;
        layout
    }

    /// Words under a line that has the named columns, or any line with `--header`.
    fn words(&self, hints: &Hints) -> Result<Layout> {
        let mut layout = self.loose(Kind::Lines);
        if !hints.expects_header() {
            return Ok(layout);
        }
        // Whether a line has come that is no comment, and whether one has come that is as wide as the rows.
        let (mut end, mut first, mut has_text, mut has_rows) = (0, None, false, false);
        for line in self.head.split_inclusive(|&byte| byte == b'\n').take(SAMPLE_ROWS) {
            end += line.len() as u64;
            let text = self.decoder.decode(line.strip_prefix(BOM).unwrap_or(line).trim_ascii_end());
            let words: Vec<_> =
                String::from_utf8_lossy(&text).split_ascii_whitespace().map(str::to_owned).collect();
            let names = names_of(&words);
            match hints.named.iter().find(|name| position(&names, name).is_none()) {
                _ if names.is_empty() => {}
                Some(missing) => {
                    first = first.or(Some(no_column(missing, &names)));
                    if !text.starts_with(b"#") {
                        (has_text, has_rows) = (true, has_rows || names.len() == layout.shape.width);
                    }
                }
                // It is a row that happens to have those words.
                None if has_rows || has_text && names.len() != layout.shape.width => {}
                None => {
                    layout.shape =
                        Shape { kind: Kind::Lines, width: names.len(), names, header: Some(text.into()) };
                    layout.data_start = end;
                    return Ok(layout);
                }
            }
        }
        first.map_or(Ok(layout), |error| Err(self.file.blame(error)))
    }

    fn layout(&self, first: &[u8]) -> Result<Layout> {
        let (options, format) = (&self.table.options, self.format(first)?);
        if let Some(pattern) =
            options.regex.as_deref().or((format == Some(Format::AccessLog)).then_some(ACCESS_LOG))
        {
            let regex = super::regex(pattern, false)?;
            let names: Vec<_> =
                regex.capture_names().skip(1).map(|name| name.unwrap_or("").to_owned()).collect();
            let shape =
                Shape { kind: Kind::Regex, width: names.len(), names: names_of(&names), header: None };
            return Ok(Layout { shape, regex: Some(regex), ..Layout::default() });
        }
        let is_name = |name: &&str| !Slot::is_special(name) && name.parse::<usize>().is_err();
        let named: Vec<&str> = self.table.columns.iter().map(String::as_str).filter(is_name).collect();
        let mut hints =
            Hints { options: &options.delimited, format: None, named: &named, decoder: self.decoder };
        match format {
            Some(Format::Lines) => return self.words(&hints),
            Some(Format::Xml) => return Ok(self.loose(Kind::Xml)),
            Some(Format::Jsonl) => {
                cairn_records::check_json_lines(first).map_err(|error| self.file.blame(error))?;
                return Ok(self.loose(Kind::Json));
            }
            Some(Format::Csv) => hints.format = Some(cairn_records::Format::Csv),
            Some(Format::Tsv) => hints.format = Some(cairn_records::Format::Tsv),
            Some(Format::AccessLog) | None => {}
        }
        let dialect = Dialect::of(self.head, &hints).map_err(|error| self.file.blame(error))?;
        let Some(Dialect { delimited, width, header }) = dialect else { return self.words(&hints) };
        let kind = Kind::Delimited { by: delimited.by, quoting: delimited.quoting };
        let mut layout =
            Layout { shape: Shape { kind, width, ..Shape::default() }, delimited, ..Layout::default() };
        if let Some(header) = header {
            (layout.shape.names, layout.shape.header) = (header.names, Some(header.text));
            (layout.data_start, layout.titles) = (header.end, header.titles);
        }
        Ok(layout)
    }
}

impl Layout {
    /// `None` for a file with nothing but white space.
    pub fn probe(table: &Table, file: &Piece) -> Result<Option<Layout>> {
        let options = &table.options;
        let wordy = options.format == Some(Format::Lines) && options.regex.is_none();
        let (head, decoder) = if wordy && !options.delimited.header && !table.splits_fields() {
            (b"text".to_vec(), Decoder::default())
        } else {
            file.head()?
        };
        let text = head.strip_prefix(BOM).unwrap_or(&head).trim_ascii();
        let Some(first) = text.split(|&byte| byte == b'\n').next().filter(|first| !first.is_empty()) else {
            return Ok(None);
        };
        let mut layout = Probe { table, file, head: &head, decoder }.layout(first.trim_ascii())?;
        let Shape { kind, names, .. } = &layout.shape;
        for name in &table.columns {
            layout.slots.push(match (position(names, name), name.parse::<usize>()) {
                (found, _) if kind.names_fields() && found.is_some() => Slot::Named(name.clone()),
                (Some(at), _) => Slot::At(at),
                _ if name == "@file" => Slot::File,
                _ if Slot::is_special(name) => Slot::Record,
                (None, Ok(number @ 1..)) => Slot::At(number - 1),
                _ if kind.names_fields() => Slot::Named(name.clone()),
                _ => return Err(file.blame(no_column(name, names))),
            });
        }
        Ok(Some(layout))
    }

    /// Says what it has left out. A field that the first records lack may come later, but is often a slip.
    pub fn print_notes(&self, table: &Table, file: &Piece) {
        if self.titles > 0 {
            let lines = if self.titles == 1 { "line" } else { "lines" };
            eprintln!("mr: note: left out {} {lines} above the header of {}", self.titles, file.name);
        }
        for (name, slot) in table.columns.iter().zip(&self.slots) {
            let known = |name| position(&self.shape.names, name).is_some();
            if matches!(slot, Slot::Named(_)) && !known(name) && !name.split('.').next().is_some_and(known) {
                eprintln!("mr: note: the first records of {} have no field `{name}`", file.name);
            }
        }
    }

    /// The delimiter, if this is a sheet that may have rows of totals.
    pub fn totals_delimiter(&self) -> Option<u8> {
        if Totals::may_be_under(&self.shape.names) { self.shape.kind.delimiter() } else { None }
    }

    /// False for empty rows, a repeated header, and the lines around an XML file's records.
    #[inline]
    pub fn holds_data(&self, record: &[u8]) -> bool {
        let text = record.trim_ascii();
        match self.shape.kind {
            _ if text.is_empty() => false,
            Kind::Delimited { .. } => self.delimited.holds_data(record, self.shape.header.as_deref()),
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
