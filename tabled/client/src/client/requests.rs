//! What a caller puts together: families, mutations and queries. Timestamps are microseconds since 1970.

use std::time::Duration;

use bytes::Bytes;

use crate::proto::filter::RowFilter;
use crate::proto::filter::row_filter::Filter;
use crate::proto::{self, Column, Range, Read, Row, kind};
use crate::{garbage, limits};

/// A column family of a new table.
#[derive(Clone, Debug)]
pub struct Family(pub(crate) proto::Family);

impl Family {
    /// One that keeps every version, compressed, and that only root and the table's maker may read and write.
    pub fn new(name: &str) -> Family {
        Family(proto::Family { name: name.to_owned(), ..proto::Family::default() })
    }

    /// Keeps only so many versions of each cell, in place of any other rule.
    pub fn max_versions(self, versions: u16) -> Family {
        Family(proto::Family { gc_rule: garbage::rule(Some(versions.into()), None), ..self.0 })
    }

    /// Keeps only cells whose timestamps are this recent, in place of any other rule.
    pub fn max_age(self, age: Duration) -> Family {
        Family(proto::Family { gc_rule: garbage::rule(None, Some(limits::micros(age))), ..self.0 })
    }
}

/// One change to a row.
#[derive(Clone, Debug)]
pub struct Mutation(pub(crate) proto::Mutation);

impl Mutation {
    fn new(kind: i32, family: &str, qualifier: Option<Bytes>, value: Bytes) -> Mutation {
        Mutation(proto::Mutation {
            kind,
            family: family.to_owned(),
            qualifier,
            value,
            ..proto::Mutation::default()
        })
    }

    /// A new version of a cell, with the server's time as its timestamp.
    pub fn set(family: &str, qualifier: impl Into<Bytes>, value: impl Into<Bytes>) -> Mutation {
        Mutation::new(kind::SET, family, Some(qualifier.into()), value.into())
    }

    /// Gives a set its timestamp, or limits a delete to that version.
    pub fn at(self, timestamp: i64) -> Mutation {
        Mutation(proto::Mutation {
            timestamp: Some(timestamp),
            until: Some(timestamp.saturating_add(1)),
            ..self.0
        })
    }

    /// Hides every version of a column.
    pub fn delete(family: &str, qualifier: impl Into<Bytes>) -> Mutation {
        Mutation::new(kind::DELETE, family, Some(qualifier.into()), Bytes::new())
    }

    /// Hides all the row's cells in a family.
    pub fn delete_family(family: &str) -> Mutation {
        Mutation::new(kind::DELETE, family, None, Bytes::new())
    }

    /// Hides all the row's cells.
    pub fn delete_row() -> Mutation {
        Mutation::delete_family("")
    }

    /// Adds to a cell that is missing or holds eight bytes, big-endian.
    pub fn increment(family: &str, qualifier: impl Into<Bytes>, amount: i64) -> Mutation {
        Mutation::new(kind::INCREMENT, family, Some(qualifier.into()), amount.to_be_bytes().to_vec().into())
    }
}

/// Which rows and cells to read. Unless it is narrowed, that is every version of every column.
#[derive(Clone, Debug)]
pub struct Query(pub(crate) Read);

impl Query {
    fn of(ranges: Vec<Range>) -> Query {
        Query(Read { ranges, ..Read::default() })
    }

    /// One row.
    pub fn row(key: impl AsRef<[u8]>) -> Query {
        Query::rows([key])
    }

    /// Those of these rows that exist, in the order of their keys.
    pub fn rows(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Query {
        Query::of(keys.into_iter().map(|key| Range::single(key.as_ref())).collect())
    }

    /// The rows whose keys start so. An empty prefix is the whole table.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Query {
        Query::of(vec![Range::prefix(prefix.as_ref())])
    }

    /// The rows from `start` up to but not including `end`, or if that is empty, to the end of the table.
    pub fn range(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Query {
        Query::of(vec![Range::new(start, end)])
    }

    /// Reads this family. Once any family or column is named, no other is read.
    pub fn family(mut self, family: &str) -> Query {
        self.0.columns.push(Column { family: family.to_owned(), qualifier: None });
        self
    }

    /// Reads this column.
    pub fn column(mut self, family: &str, qualifier: impl Into<Bytes>) -> Query {
        self.0.columns.push(Column { family: family.to_owned(), qualifier: Some(qualifier.into()) });
        self
    }

    /// Reads only the newest so many versions of each column.
    pub fn versions(self, most: u16) -> Query {
        let filter = RowFilter { filter: Some(Filter::CellsPerColumnLimit(most.into())) };
        Query(Read { filter: Some(filter), ..self.0 })
    }

    /// Stops after so many rows, or with 0 never.
    pub fn limit(self, rows: u64) -> Query {
        Query(Read { limit: rows, ..self.0 })
    }

    /// Reads from the last row to the first.
    pub fn reversed(self) -> Query {
        Query(Read { reverse: true, ..self.0 })
    }

    /// Reads what was there at a time within the table's retention period. The read fails if some of that is gone.
    pub fn as_of(self, time: i64) -> Query {
        Query(Read { as_of: Some(time), ..self.0 })
    }
}

impl Row {
    /// The newest value of a column. Cells are in order of family and qualifier, and newest first.
    pub fn value(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<&Bytes> {
        let wanted = (family, qualifier.as_ref());
        let first = self.cells.partition_point(|cell| (cell.family.as_str(), &cell.qualifier[..]) < wanted);
        self.cells
            .get(first)
            .filter(|cell| (cell.family.as_str(), &cell.qualifier[..]) == wanted)
            .map(|cell| &cell.value)
    }
}
