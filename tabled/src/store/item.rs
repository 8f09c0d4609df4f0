//! One change to one column, and its encoding in blocks and in the commit log.
//!
//! ```text
//! | row length | row | tag | qualifier length | qualifier | written | step | timestamp | rest
//! ```
//!
//! Numbers are varints. A row length of 0 repeats the row before. The rest is a value's length and bytes, after the
//! time of its deletion if it is hidden, or else the timestamp up to which a delete reaches, or the time of a loss.

use std::cmp::Reverse;
use std::io;

use bytes::{Buf, Bytes};
use cairn_tabled_client::proto::Range;
use cairn_tabled_client::range::after;
use prost::encoding::{decode_varint, encode_varint};

const PUT: u8 = 0;
const HIDDEN: u8 = 1;
const DELETE: u8 = 2;
const ERASE: u8 = 3;
const LOST: u8 = 4;
/// Set in the tag of a delete that covers a whole family, and has no qualifier.
const WHOLE: u8 = 0x80;

/// A family's deletes have no qualifier, and sort before the row's columns.
pub type Key = (Bytes, Option<Bytes>);
pub type KeyRef<'a> = (&'a [u8], Option<&'a [u8]>);

pub fn borrow(key: &Key) -> KeyRef<'_> {
    (&key.0, key.1.as_deref())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Put(Bytes),
    /// A value that was deleted at this time.
    Hidden(Bytes, i64),
    /// Of the cells that came before it, from the entry's timestamp up to `until`.
    Delete {
        until: i64,
        for_good: bool,
    },
    /// Between the entry's writing and this time, the column had cells that are no longer kept. None of them was
    /// above the entry's timestamp.
    Lost(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// When the change was made, and the entry's place in it.
    pub written: (i64, u32),
    pub timestamp: i64,
    pub action: Action,
}

impl Entry {
    pub fn is_cell(&self) -> bool {
        matches!(self.action, Action::Put(_) | Action::Hidden(..))
    }

    /// The last time at which it made a difference to its column.
    pub fn changed(&self) -> i64 {
        match self.action {
            Action::Put(_) | Action::Delete { .. } => self.written.0,
            Action::Hidden(_, time) | Action::Lost(time) => time,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub key: Key,
    pub entry: Entry,
}

/// Some keys of one family.
#[derive(Clone)]
pub struct Span {
    pub family: u64,
    pub from: Key,
    pub to: Option<Key>,
    /// Whether they are all in one row, so that a Bloom filter can rule them out.
    pub is_one_row: bool,
}

impl Span {
    pub fn rows(family: u64, rows: &Range) -> Span {
        let to = (!rows.end.is_empty()).then(|| (rows.end.clone(), None));
        Span { family, from: (rows.start.clone(), None), to, is_one_row: rows.is_single() }
    }

    /// One column, and the deletes of its whole family.
    pub fn column(family: u64, row: &Bytes, qualifier: &Bytes) -> [Span; 2] {
        [(None, Bytes::new()), (Some(qualifier.clone()), after(qualifier))].map(|(from, to)| Span {
            family,
            from: (row.clone(), from),
            to: Some((row.clone(), Some(to))),
            is_one_row: true,
        })
    }

    pub fn within(&self, rows: &Range) -> Option<Span> {
        if self.is_one_row {
            return rows.contains(&self.from.0).then(|| self.clone());
        }
        let end = self.to.as_ref().map(|to| to.0.clone()).unwrap_or_default();
        Some(Span::rows(self.family, &Range::new(self.from.0.clone(), end).intersect(rows)?))
    }

    pub fn ends_after(&self, key: KeyRef) -> bool {
        self.to.as_ref().is_none_or(|to| key < borrow(to))
    }
}

pub fn damaged(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

pub fn number(bytes: &mut &[u8]) -> io::Result<u64> {
    decode_varint(bytes).map_err(damaged)
}

pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let len = number(bytes)? as usize;
    bytes.split_off(..len).ok_or_else(|| damaged("a length goes past the end"))
}

/// An item that still lies in its block.
pub struct Parsed<'a> {
    pub key: KeyRef<'a>,
    tag: u8,
    written: (i64, u32),
    timestamp: i64,
    time: i64,
    value: &'a [u8],
}

impl Item {
    /// Its place among the items of a row in a file: by column, with the cells last and from the newest down.
    pub fn file_order(&self) -> impl Ord + use<'_> {
        (&self.key.1, self.entry.is_cell(), Reverse((self.entry.timestamp, self.entry.written)))
    }

    pub fn encode(&self, out: &mut Vec<u8>, repeats_row: bool) {
        put_bytes(out, if repeats_row { &[] } else { &self.key.0 });
        let (tag, time, value) = match &self.entry.action {
            Action::Put(value) => (PUT, None, Some(value)),
            Action::Hidden(value, at) => (HIDDEN, Some(*at), Some(value)),
            Action::Lost(until) => (LOST, Some(*until), None),
            Action::Delete { until, for_good } => {
                (if *for_good { ERASE } else { DELETE }, Some(*until), None)
            }
        };
        out.push(if self.key.1.is_some() { tag } else { tag | WHOLE });
        if let Some(qualifier) = &self.key.1 {
            put_bytes(out, qualifier);
        }
        let Entry { written: (written, step), timestamp, .. } = self.entry;
        [written, step.into(), timestamp].into_iter().chain(time).for_each(|n| encode_varint(n as u64, out));
        if let Some(value) = value {
            put_bytes(out, value);
        }
    }

    /// A little more than it takes when encoded, if its row is not repeated.
    pub fn size(&self) -> usize {
        let value = match &self.entry.action {
            Action::Put(value) | Action::Hidden(value, _) => value.len(),
            Action::Delete { .. } | Action::Lost(_) => 0,
        };
        self.key.1.as_ref().map_or(0, Bytes::len) + value + 48
    }
}

impl<'a> Parsed<'a> {
    /// Takes one item off `bytes`. `row` is that of the item before.
    pub fn take(bytes: &mut &'a [u8], row: &'a [u8]) -> io::Result<Parsed<'a>> {
        let row = Some(take_bytes(bytes)?).filter(|own| !own.is_empty()).unwrap_or(row);
        let tag = bytes.try_get_u8().map_err(damaged)?;
        let (is_whole, tag) = (tag & WHOLE != 0, tag & !WHOLE);
        if row.is_empty() || tag > LOST || is_whole && !matches!(tag, DELETE | ERASE) {
            return Err(damaged("an item is malformed"));
        }
        let qualifier = if is_whole { None } else { Some(take_bytes(bytes)?) };
        let (written, timestamp) = ((number(bytes)? as i64, number(bytes)? as u32), number(bytes)? as i64);
        let time = if tag == PUT { 0 } else { number(bytes)? as i64 };
        let value = if tag < DELETE { take_bytes(bytes)? } else { &[] };
        Ok(Parsed { key: (row, qualifier), tag, written, timestamp, time, value })
    }

    /// Shares `source`, from which it was taken.
    pub fn share(&self, source: &Bytes) -> Item {
        let action = match self.tag {
            PUT => Action::Put(source.slice_ref(self.value)),
            HIDDEN => Action::Hidden(source.slice_ref(self.value), self.time),
            LOST => Action::Lost(self.time),
            tag => Action::Delete { until: self.time, for_good: tag == ERASE },
        };
        Item {
            key: (source.slice_ref(self.key.0), self.key.1.map(|qualifier| source.slice_ref(qualifier))),
            entry: Entry { written: self.written, timestamp: self.timestamp, action },
        }
    }
}
