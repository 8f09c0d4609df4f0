//! Lets a transaction read what it has not yet committed.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::filter::Filter;
use crate::proto::{self, Cell, Column, Range, Read, Row, kind};

/// A transaction's own changes to the rows of one scan. The filter is applied after them, and so here.
pub struct Overlay {
    pub rows: BTreeMap<Bytes, Vec<proto::Mutation>>,
    pub filter: Filter,
    pub read: Read,
    pub start: i64,
}

impl Overlay {
    /// `found` are all the stored rows in `covered` that no earlier page had.
    pub fn apply(&mut self, found: Vec<Row>, covered: &Range) -> proto::Result<Vec<Row>> {
        let mut rows: BTreeMap<Bytes, Vec<Cell>> =
            found.into_iter().map(|row| (row.key, row.cells)).collect();
        for (key, mutations) in self.rows.extract_if(.., |key, _| covered.contains(key)) {
            let cells = rows.entry(key).or_default();
            for proto::Mutation { kind, family, qualifier, timestamp, until, value, .. } in mutations {
                let covers = |cell: &Cell| {
                    (family.is_empty() || cell.family == family)
                        && qualifier.as_ref().is_none_or(|it| *it == cell.qualifier)
                };
                let times = if kind == kind::SET {
                    self.start..self.start + 1
                } else {
                    timestamp.unwrap_or(0)..until.unwrap_or(i64::MAX)
                };
                cells.retain(|cell| !(covers(cell) && times.contains(&cell.timestamp)));
                let names = |column: &Column| {
                    column.family == family && (column.qualifier.is_none() || column.qualifier == qualifier)
                };
                if kind == kind::SET && (self.read.columns.is_empty() || self.read.columns.iter().any(names))
                {
                    let cell = Cell {
                        family,
                        qualifier: qualifier.unwrap_or_default(),
                        timestamp: self.start,
                        value,
                        ..Cell::default()
                    };
                    cells.insert(
                        cells.partition_point(|other| {
                            (&other.family, &other.qualifier, cell.timestamp)
                                < (&cell.family, &cell.qualifier, other.timestamp)
                        }),
                        cell,
                    );
                }
            }
        }
        let filtered =
            rows.into_iter().map(|(key, cells)| Ok(Row { cells: self.filter.apply(&key, cells)?, key }));
        let mut rows: Vec<Row> = filtered.collect::<proto::Result<_>>()?;
        rows.retain(|row| !row.cells.is_empty());
        if self.read.reverse {
            rows.reverse();
        }
        Ok(rows)
    }
}
