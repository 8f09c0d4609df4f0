//! Writes rows as CSV, TSV, JSON Lines or XML attributes.

use anyhow::Result;
use cairn_records::{Format, Style, formula, position};
use serde::{Deserialize, Serialize};

use super::fields::Splitter;
use super::{Column, Kind, Row, Shape, Table, View};
use crate::failure::fatal;
use crate::input::Piece;
use crate::options::Options;
use crate::task::Part;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Writing rows")]
pub struct OutputOptions {
    /// The output's format [default: like the input's]
    #[arg(long, value_name = "FORMAT")]
    pub to: Option<Format>,
    /// Do not start each part with the columns' names
    #[arg(long)]
    pub no_output_header: bool,
    /// The output is a table, which takes rows as JSON.
    #[arg(skip)]
    into_table: bool,
}

impl OutputOptions {
    pub fn for_job(&self, options: &Options) -> OutputOptions {
        OutputOptions { into_table: options.table().is_some(), ..self.clone() }
    }

    /// CSV for CSV, and otherwise `usual`.
    pub fn style(&self, shape: &Shape, usual: Style) -> Style {
        match (self.to, shape.kind) {
            _ if self.into_table => Style::Json,
            (Some(format), _) => format.style(),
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

fn write_names(out: &mut Part, style: Style, names: &[String]) {
    let from = out.text.len();
    for name in names {
        style.put(&mut out.text, b"", name.as_bytes(), false);
    }
    style.close(&mut out.text, from);
    out.text.push(b'\n');
}

/// An output with fixed columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grid {
    pub style: Style,
    pub names: Vec<String>,
    pub header: bool,
}

impl Grid {
    /// The delimiter, if each part starts with a header.
    pub fn header_delimiter(&self) -> Option<u8> {
        match self.style {
            Style::Delimited(by) if self.header => Some(by),
            _ => None,
        }
    }

    pub fn begin(&self, out: &mut Part) {
        if self.header && self.style != Style::Json {
            write_names(out, self.style, &self.names);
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
        let mut shape = table.settle(files)?;
        if chosen.is_empty() {
            let style = options.style(&shape, Style::TSV);
            // Lines without names for their fields go into a table as a key, a tab and a value.
            let is_converted =
                if options.into_table { !shape.names.is_empty() } else { options.to.is_some() };
            table.all_columns |= is_converted;
            if !is_converted {
                return Ok(RowOutput::Verbatim { shape, header: !options.no_output_header });
            } else if shape.names.is_empty() || style == Style::Json {
                return Ok(RowOutput::Whole(style));
            }
            table.survey(files, &mut shape);
            table.is_complete = true;
            columns = shape.names.iter().map(|name| table.column_named(name)).collect();
        }
        let usual = if shape.kind.names_fields() { Style::Json } else { Style::TSV };
        let names = columns.iter().map(|column| table.title(column, &shape)).collect();
        Ok(RowOutput::Chosen(options.grid(&shape, usual, names), columns))
    }

    /// The delimiter, if each part starts with a header.
    pub fn header_delimiter(&self) -> Option<u8> {
        match self {
            RowOutput::Verbatim { shape, header } => {
                if *header && shape.header.is_some() {
                    shape.kind.delimiter()
                } else {
                    None
                }
            }
            RowOutput::Chosen(grid, _) => grid.header_delimiter(),
            RowOutput::Whole(_) => None,
        }
    }

    pub fn begin(&self, out: &mut Part) {
        match self {
            RowOutput::Verbatim { shape: shape @ Shape { header: Some(text), .. }, header: true } => {
                let by = shape.kind.delimiter().filter(|&by| formula::is_in(text, by));
                match by {
                    Some(by) => write_names(out, Style::Delimited(by), &shape.names),
                    None => out.text.extend(text.iter().chain(b"\n")),
                }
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
                let is_alike =
                    ours.kind == shape.kind && (ours.header == shape.header || ours.names == shape.names);
                if is_alike && !ours.kind.delimiter().is_some_and(|by| formula::is_in(row.record, by)) {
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

/// Rewrites a row of a file that has another delimiter or its columns in another order, or a row with a formula.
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
    let mut fields = Splitter::default();
    fields.split(row.record, row.layout)?;
    for at in 0..if shape.names.is_empty() { fields.len() } else { shape.names.len() } {
        let at = match shape.names.get(at) {
            Some(name) if row.shape().names.get(at) != Some(name) => {
                position(&row.shape().names, name).ok_or_else(differs)?
            }
            _ => at,
        };
        Style::Delimited(by).put(out, b"", if at < fields.len() { fields.value(at) } else { b"" }, false);
    }
    Ok(Style::Delimited(by))
}
