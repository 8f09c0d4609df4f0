//! The columns that a job names, and their values in a row.

use std::borrow::Cow;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::fields::Splitter;
use super::shape::{Kind, Layout, Shape, Slot};
use super::{Bad, Clock, Number, Period, Table};
use crate::failure::fatal;
use crate::input::Piece;
use crate::shuffle::key;

/// How a column's text is taken.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum View {
    Text,
    Number,
    Time,
    Period(Period),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    slot: usize,
    pub view: View,
    pub descending: bool,
}

impl Table {
    /// A column by its exact name or its number.
    pub fn column_named(&mut self, name: &str) -> Column {
        let slot = self.columns.iter().position(|known| known == name).unwrap_or_else(|| {
            self.columns.push(name.to_owned());
            self.columns.len() - 1
        });
        Column { slot, view: View::Text, descending: false }
    }

    /// A column as users write it: `name`, `3`, `price:num:desc` or `time:hour`.
    pub fn column(&mut self, mut text: &str, mut view: View) -> Column {
        let mut descending = false;
        while let Some((name, suffix)) = text.rsplit_once(':') {
            match (&*suffix.to_ascii_lowercase(), Period::named(suffix)) {
                (_, Some(period)) => view = View::Period(period),
                ("text", _) => view = View::Text,
                ("num", _) => view = View::Number,
                ("time", _) => view = View::Time,
                ("desc", _) => descending = true,
                _ => break,
            }
            text = name;
        }
        Column { view, descending, ..self.column_named(text.trim()) }
    }

    pub fn columns(&mut self, texts: &[String], view: View) -> Vec<Column> {
        texts.iter().map(|text| self.column(text, view)).collect()
    }

    /// The column's name as the input spells it.
    pub fn title(&self, column: &Column, shape: &Shape) -> String {
        let given = &self.columns[column.slot];
        let at = cairn_records::position(&shape.names, given)
            .or_else(|| given.parse::<usize>().ok()?.checked_sub(1));
        at.and_then(|at| shape.names.get(at)).unwrap_or(given).clone()
    }
}

pub struct Row<'a> {
    /// As it stands in the file, without its line ending.
    pub record: &'a [u8],
    pub piece: &'a Piece,
    pub offset: u64,
    pub(super) table: &'a Table,
    pub(super) layout: &'a Layout,
    pub(super) fields: &'a Splitter,
    pub(super) clock: &'a Clock,
}

/// One of a row's fields. `literal` marks JSON other than a string.
pub struct Cell<'a> {
    pub name: Cow<'a, [u8]>,
    pub value: &'a [u8],
    pub literal: bool,
}

impl Row<'_> {
    pub fn shape(&self) -> &Shape {
        &self.layout.shape
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.fields.len()).map(|at| Cell {
            name: match self.shape().names.get(at) {
                _ if self.shape().kind.names_fields() => self.fields.name(at).into(),
                Some(name) => name.as_bytes().into(),
                None => (at + 1).to_string().into_bytes().into(),
            },
            value: self.fields.value(at),
            literal: self.fields.is_literal(at),
        })
    }

    /// The column's place among the fields, if this row has it.
    #[inline]
    pub fn position(&self, column: &Column) -> Option<usize> {
        self.fields.position(&self.layout.slots[column.slot])
    }

    pub fn is_literal(&self, column: &Column) -> bool {
        match self.position(column) {
            Some(at) => column.view == View::Text && self.fields.is_literal(at),
            None => matches!(self.layout.slots[column.slot], Slot::Named(_)),
        }
    }

    /// A field that JSON, XML or a line of words lacks is empty. One that a delimited row lacks is an error.
    #[inline]
    pub fn text(&self, column: &Column) -> Result<&[u8]> {
        match (self.position(column), &self.layout.slots[column.slot]) {
            (Some(at), _) => Ok(self.fields.value(at)),
            (_, Slot::Record) => Ok(self.record),
            (_, Slot::File) => Ok(self.piece.name.as_bytes()),
            _ if matches!(self.shape().kind, Kind::Delimited { .. } | Kind::Regex) => {
                Err(self.blame(column, format!("the row ends after {} fields", self.fields.len())))
            }
            _ => Ok(b""),
        }
    }

    fn blame(&self, column: &Column, why: String) -> anyhow::Error {
        Bad { column: Some(self.table.title(column, self.shape())), why }.into()
    }

    /// For a fault of the job, which `--skip-bad` must not hide.
    pub fn refuse(&self, column: &Column, why: &str) -> anyhow::Error {
        let title = self.table.title(column, self.shape());
        fatal(format!("{}, column {title}: {why}", self.piece.locate(self.offset)))
    }

    /// `None` for a missing value.
    pub fn number(&self, column: &Column) -> Result<Option<Number>> {
        let decimal = match self.table.decimal() {
            Some(_) if self.is_literal(column) => None,
            decimal => decimal,
        };
        Number::parse(self.text(column)?, decimal).map_err(|why| self.blame(column, why))
    }

    pub fn time(&self, column: &Column) -> Result<Option<Timestamp>> {
        self.clock.parse(self.text(column)?).map_err(|why| self.blame(column, why))
    }

    /// The value as it is grouped, joined and written: one spelling for each number, time or period.
    #[inline]
    pub fn label(&self, column: &Column) -> Result<Cow<'_, [u8]>> {
        let label = match column.view {
            View::Text => return Ok(self.text(column)?.into()),
            View::Number => self.number(column)?.map(|number| number.to_string()),
            View::Time => self.time(column)?.map(|time| time.to_string()),
            View::Period(period) => self.time(column)?.map(|time| self.clock.label(time, period)),
        };
        Ok(label.unwrap_or_default().into_bytes().into())
    }

    /// Appends the columns' labels to a key.
    #[inline]
    pub fn put_labels(&self, columns: &[Column], key: &mut Vec<u8>) -> Result<()> {
        columns.iter().try_for_each(|column| self.label(column).map(|label| key::put_text(key, &label)))
    }

    /// Appends bytes that sort as the columns do. Missing numbers and times come last in either direction.
    pub fn put_order(&self, columns: &[Column], key: &mut Vec<u8>) -> Result<()> {
        for column in columns {
            let flag = key.len();
            key.push(0);
            let present = match column.view {
                View::Number => self.number(column)?.map(|number| number.put(key)),
                View::Time => self
                    .time(column)?
                    .map(|time| key.extend((time.as_nanosecond() ^ i128::MIN).to_be_bytes())),
                View::Text | View::Period(_) => {
                    key::put_text(key, &self.label(column)?);
                    Some(())
                }
            };
            key[flag] = u8::from(present.is_none());
            if column.descending {
                key::reverse(key, flag + 1);
            }
        }
        Ok(())
    }
}
