//! Reads records as rows with columns, whatever their format, and writes rows out again.

mod column;
mod fields;
mod filter;
mod number;
mod output;
mod probe;
mod scan;
mod shape;
mod time;

use anyhow::{Context, Result};
use cairn_records::DelimitedOptions;
use serde::{Deserialize, Serialize};

use crate::input::Piece;
use filter::Filter;
use shape::{Layout, Slot};

pub use cairn_records::Style;
pub use column::{Column, Row, View};
pub use number::Number;
pub use output::{Grid, OutputOptions, RowOutput};
pub use shape::{Kind, Shape};
pub use time::{Clock, Period};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Format {
    /// Text, with columns split at white space
    Lines,
    Csv,
    Tsv,
    /// A JSON object on each line
    Jsonl,
    /// An element on each line
    Xml,
    /// Apache's and nginx's common and combined formats
    AccessLog,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Reading rows")]
pub struct ReadOptions {
    /// Keep only these rows, as in "status >= 500 and path ~ '^/api'"
    #[arg(long = "where", value_name = "CONDITION")]
    pub filter: Option<String>,
    /// The input's format [default: from its name and first lines]
    #[arg(long)]
    pub format: Option<Format>,
    /// Take the columns from this expression's groups, as in '(?<user>\w+) (?<ms>\d+)'
    #[arg(long, conflicts_with = "format")]
    pub regex: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub delimited: DelimitedOptions,
    /// The decimal mark, where numbers also group their thousands or use a comma
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Decimal>,
    /// How times are written, as in '%d/%m/%Y %H:%M' [default: detected]
    #[arg(long, value_name = "STRFTIME")]
    pub time_format: Option<String>,
    /// The zone of hours and days, and of times that name none [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub time_zone: Option<String>,
    /// Count bad records and go on
    #[arg(long)]
    pub skip_bad: bool,
}

/// Patterns match bytes, as in the C locale, unless they hold more than ASCII.
pub fn regex(pattern: &str, ignore_case: bool) -> Result<regex::bytes::Regex> {
    let unicode = !pattern.is_ascii() || pattern.contains("\\p");
    Ok(regex::bytes::RegexBuilder::new(pattern).unicode(unicode).case_insensitive(ignore_case).build()?)
}

/// What is wrong with one record. `Table::scan` adds the file and the line, or counts it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {why}", column.as_ref().map_or(String::new(), |name| format!(", column {name}")))]
pub struct Bad {
    pub column: Option<String>,
    pub why: String,
}

pub fn bad(why: impl ToString) -> anyhow::Error {
    Bad { column: None, why: why.to_string() }.into()
}

/// How to read one input, and which of its columns a job uses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    options: ReadOptions,
    /// Names or numbers. A [`Column`] is an index into this.
    columns: Vec<String>,
    /// The job uses columns that it does not name.
    pub all_columns: bool,
    /// The job looks for text, so it must not pass over lines of XML that are no records.
    pub searches: bool,
    /// The output is meant to have every field, and has only `columns`. So any other field is an error.
    #[serde(default)]
    pub is_complete: bool,
}

impl Table {
    pub fn new(options: ReadOptions) -> Result<Table> {
        let mut table =
            Table { options, columns: Vec::new(), all_columns: false, searches: false, is_complete: false };
        table.filter()?;
        Ok(table)
    }

    pub fn clock(&self) -> Result<Clock> {
        Clock::new(self.options.time_format.clone(), self.options.time_zone.as_deref())
    }

    pub fn decimal(&self) -> Option<Decimal> {
        self.options.decimal
    }

    fn filter(&mut self) -> Result<Option<Filter>> {
        let clock = self.clock()?;
        let Some(text) = self.options.filter.clone() else { return Ok(None) };
        Filter::parse(&text, self, &clock).map(Some).context("cannot understand --where")
    }

    fn splits_fields(&self) -> bool {
        self.all_columns
            || self.options.regex.is_some()
            || self.columns.iter().any(|name| !Slot::is_special(name))
    }

    /// Whether the job can take the files as plain text.
    pub fn is_plain(&self) -> bool {
        let options = &self.options;
        self.columns.is_empty()
            && options.regex.is_none()
            && options.format.is_none()
            && !options.delimited.header
    }

    /// Whether every line of every file is a row, of which the job uses no column. Ask a table that is settled.
    pub fn is_bare_lines(&self) -> bool {
        let options = &self.options;
        options.format == Some(Format::Lines)
            && self.columns.is_empty()
            && !self.splits_fields()
            && options.filter.is_none()
            && !options.delimited.header
    }

    /// Checks the columns against the first file, before any task starts, and returns that file's shape.
    pub fn settle(&mut self, files: &[Piece]) -> Result<Shape> {
        let DelimitedOptions { delimiter, header, .. } = self.options.delimited;
        let told = self.options.format.is_some() || delimiter.is_some() || header;
        let tabular = files.iter().all(|file| match &*file.extension() {
            "xml" | "json" => !self.searches,
            other => matches!(other, "csv" | "tsv" | "tab" | "jsonl" | "ndjson"),
        });
        if !self.splits_fields() && !told && !tabular {
            self.options.format = Some(Format::Lines);
        }
        for file in files {
            if let Some(layout) = Layout::probe(self, file)? {
                layout.print_notes(self, file);
                return Ok(layout.shape);
            }
        }
        Ok(Shape::default())
    }

    /// The file's delimiter, if its fields may be quoted.
    pub fn quoting(&self, file: &Piece) -> Result<Option<u8>> {
        Ok(Layout::probe(self, file)?.and_then(|layout| layout.shape.kind.quoting()))
    }

    /// For a reading that only looks at samples.
    pub fn lenient(&self) -> Table {
        Table { options: ReadOptions { skip_bad: true, ..self.options.clone() }, ..self.clone() }
    }
}
