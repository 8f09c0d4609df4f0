//! Writes rows as CSV, TSV, JSON Lines or XML attributes.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::layout::position;
use super::{Column, Kind, Row, Shape, Table, View};
use crate::input::Piece;
use crate::task::{Part, fatal};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum To {
    Csv,
    Tsv,
    Jsonl,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Writing rows")]
pub struct OutputOptions {
    /// The output's format [default: like the input's]
    #[arg(long, value_name = "FORMAT")]
    pub to: Option<To>,
    /// Do not start each part with the columns' names
    #[arg(long)]
    pub no_output_header: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Style {
    Delimited(u8),
    Json,
    Xml,
}

impl OutputOptions {
    /// CSV for CSV, and otherwise `usual`.
    pub fn style(&self, shape: &Shape, usual: Style) -> Style {
        match (self.to, shape.kind) {
            (Some(To::Csv), _) => Style::Delimited(b','),
            (Some(To::Tsv), _) => Style::TSV,
            (Some(To::Jsonl), _) => Style::Json,
            (None, Kind::Delimited { by, .. }) => Style::Delimited(by),
            (None, _) => usual,
        }
    }

    /// The output has a header if the input's columns have names.
    pub fn grid(&self, shape: &Shape, usual: Style, names: Vec<String>) -> Grid {
        Grid {
            style: self.style(shape, usual),
            names,
            header: !self.no_output_header && !shape.names.is_empty(),
        }
    }
}

fn put_json_string(out: &mut Vec<u8>, text: &[u8]) {
    serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("writing to memory cannot fail");
}

impl Style {
    pub const TSV: Style = Style::Delimited(b'\t');

    /// Appends a separator and one field. A run of these is a fragment, which can be joined to others.
    pub fn put(self, out: &mut Vec<u8>, name: &[u8], value: &[u8], literal: bool) {
        match self {
            Style::Delimited(by) => {
                out.push(by);
                let special = |&byte: &u8| {
                    byte == by || byte == b'\n' || byte == b'\r' || (byte == b'"' && by != b'\t')
                };
                if !value.iter().any(special) {
                    return out.extend_from_slice(value);
                }
                out.push(b'"');
                for &byte in value {
                    out.extend(std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 }));
                }
                out.push(b'"');
            }
            Style::Json => {
                out.push(b',');
                put_json_string(out, name);
                out.push(b':');
                match (literal, value) {
                    (true, b"") => out.extend_from_slice(b"null"),
                    (true, _) => out.extend_from_slice(value),
                    (false, _) => put_json_string(out, value),
                }
            }
            Style::Xml => {
                out.push(b' ');
                out.extend_from_slice(Style::xml_name(&String::from_utf8_lossy(name)).as_bytes());
                out.extend_from_slice(b"=\"");
                for c in String::from_utf8_lossy(value).chars() {
                    match c {
                        '&' | '<' | '>' | '"' | '\t' | '\n' | '\r' => {
                            out.extend(format!("&#{};", u32::from(c)).bytes())
                        }
                        // XML has no way to write these.
                        '\0'..' ' | '\u{fffe}' | '\u{ffff}' => out.extend("\u{fffd}".bytes()),
                        _ => out.extend(c.encode_utf8(&mut [0; 4]).bytes()),
                    }
                }
                out.push(b'"');
            }
        }
    }

    /// Spells a character that a name cannot hold as `_x0020_`, as SQL/XML does, so that names stay distinct.
    pub fn xml_name(name: &str) -> String {
        let mut spelled = String::new();
        for c in name.chars() {
            let inner = !spelled.is_empty() && (c.is_ascii_digit() || c == '-' || c == '.');
            if c == '_'
                || inner
                || c.is_ascii_alphabetic()
                || (c >= 'À' && c.is_alphabetic() && !c.is_numeric())
            {
                spelled.push(c);
            } else {
                spelled += &format!("_x{:04X}_", u32::from(c));
            }
        }
        if spelled.is_empty() { "_".into() } else { spelled }
    }

    /// Makes one record, without a line ending, of the fragment that was put after the first `from` bytes.
    pub fn close(self, out: &mut Vec<u8>, from: usize) {
        if out.len() > from {
            out.remove(from);
        }
        match self {
            Style::Json => {
                out.insert(from, b'{');
                out.push(b'}');
            }
            // An empty line would be skipped when it is read.
            Style::Delimited(b',' | b';') if out.len() == from => out.extend_from_slice(b"\"\""),
            _ => {}
        }
    }
}

/// An output with fixed columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grid {
    pub style: Style,
    pub names: Vec<String>,
    pub header: bool,
}

impl Grid {
    pub fn begin(&self, out: &mut Part) {
        if self.header && self.style != Style::Json {
            let from = out.text.len();
            self.names.iter().for_each(|name| self.style.put(&mut out.text, b"", name.as_bytes(), false));
            self.style.close(&mut out.text, from);
            out.text.push(b'\n');
        }
    }

    /// Writes a row of texts, then numbers. An empty number is a missing one.
    pub fn write(&self, out: &mut Part, texts: &[Vec<u8>], numbers: &[String]) -> Result<()> {
        let cells =
            texts.iter().map(|text| (&text[..], false)).chain(numbers.iter().map(|it| (it.as_bytes(), true)));
        let from = out.text.len();
        for (name, (value, literal)) in self.names.iter().zip(cells) {
            self.style.put(&mut out.text, name.as_bytes(), value, literal);
        }
        self.style.close(&mut out.text, from);
        out.end_record()
    }

    /// Appends the columns as a fragment, under the names from the `first` on.
    pub fn put(&self, out: &mut Vec<u8>, row: &Row, columns: &[Column], first: usize) -> Result<()> {
        for (column, name) in columns.iter().zip(&self.names[first..]) {
            self.style.put(out, name.as_bytes(), &row.label(column)?, row.is_literal(column));
        }
        Ok(())
    }
}

/// How a pattern that passes rows on writes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RowOutput {
    /// As they came, in the shape of the first file.
    Verbatim {
        shape: Shape,
        header: bool,
    },
    Chosen(Grid, Vec<Column>),
    /// Every field that each row has.
    Whole(Style),
}

impl RowOutput {
    /// Settles the table too, so call it once all other columns are known.
    pub fn new(
        table: &mut Table,
        files: &[Piece],
        options: &OutputOptions,
        chosen: &[String],
    ) -> Result<RowOutput> {
        let mut columns = table.columns(chosen, View::Text);
        table.all_columns |= options.to.is_some() && chosen.is_empty();
        let shape = table.settle(files)?;
        if chosen.is_empty() {
            let style = options.style(&shape, Style::TSV);
            if options.to.is_none() {
                return Ok(RowOutput::Verbatim { shape, header: !options.no_output_header });
            } else if shape.names.is_empty() || style == Style::Json {
                return Ok(RowOutput::Whole(style));
            }
            columns = shape.names.iter().map(|name| table.column_named(name)).collect();
        }
        let usual = if shape.kind.names_fields() { Style::Json } else { Style::TSV };
        let names = columns.iter().map(|column| table.title(column, &shape)).collect();
        Ok(RowOutput::Chosen(options.grid(&shape, usual, names), columns))
    }

    pub fn begin(&self, out: &mut Part) {
        match self {
            RowOutput::Verbatim { shape: Shape { header: Some(text), .. }, header: true } => {
                out.text.extend_from_slice(text);
                out.text.push(b'\n');
            }
            RowOutput::Chosen(grid, _) => grid.begin(out),
            _ => {}
        }
    }

    /// The row as it is to be written. `buffer` is for one that has to be rewritten.
    #[inline]
    pub fn render<'a>(&self, row: &'a Row, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        buffer.clear();
        let style = match self {
            RowOutput::Verbatim { shape, .. } => {
                let ours = row.shape();
                if ours.kind == shape.kind && (ours.header == shape.header || ours.names == shape.names) {
                    return Ok(row.record);
                }
                reshape(row, shape, buffer)?
            }
            RowOutput::Chosen(grid, columns) => grid.put(buffer, row, columns, 0).map(|()| grid.style)?,
            RowOutput::Whole(style) => {
                row.cells().for_each(|cell| style.put(buffer, &cell.name, cell.value, cell.literal));
                *style
            }
        };
        style.close(buffer, 0);
        Ok(buffer)
    }
}

/// Rewrites a row of a file that has another delimiter, or its columns in another order.
fn reshape(row: &Row, shape: &Shape, out: &mut Vec<u8>) -> Result<Style> {
    let differs = || {
        fatal(format!(
            "{} differs from the first file in format or columns; choose some with --columns",
            row.piece.name
        ))
    };
    let (Kind::Delimited { by, .. }, true) = (shape.kind, row.shape().names.len() == shape.names.len())
    else {
        return Err(differs());
    };
    let mut fields = super::Fields::default();
    fields.parse(row.record, row.layout)?;
    for at in 0..if shape.names.is_empty() { fields.len() } else { shape.names.len() } {
        let at = shape
            .names
            .get(at)
            .map_or(Some(at), |name| position(&row.shape().names, name))
            .ok_or_else(differs)?;
        Style::Delimited(by).put(out, b"", if at < fields.len() { fields.value(at) } else { b"" }, false);
    }
    Ok(Style::Delimited(by))
}
