//! A change to one row while it is being put together. It takes effect whole, or not at all.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::read::Snapshot;
use super::tablet::{Phase, Record};
use super::tenure::{Call, Stop};
use crate::limits;
use crate::proto::Family;
use crate::store::history::resolve;
use crate::store::item::{Action, Entry, Item, Span};
use crate::store::memtable::Memtable;

pub struct Draft<'a> {
    pub call: Call<'a>,
    pub row: &'a Bytes,
    /// When the next items count as written.
    pub time: i64,
    items: Vec<(&'a Family, Item)>,
    bytes: usize,
    /// The first so many items, for reading back.
    readable: (usize, Memtable),
}

impl<'a> Draft<'a> {
    /// The row must be locked.
    pub fn new(call: Call<'a>, row: &'a Bytes) -> Draft<'a> {
        Draft {
            call,
            row,
            time: call.tablet.tick(),
            items: Vec::new(),
            bytes: 0,
            readable: Default::default(),
        }
    }

    pub fn push(
        &mut self,
        family: &'a Family,
        qualifier: Option<Bytes>,
        timestamp: i64,
        action: Action,
    ) -> Result<(), Stop> {
        let entry = Entry { written: (self.time, self.items.len() as u32), timestamp, action };
        let item = Item { key: (self.row.clone(), qualifier), entry };
        self.bytes += item.size();
        self.items.push((family, item));
        Ok(limits::check("the size of a change to one row", self.bytes, limits::CHANGE)?)
    }

    pub fn put(
        &mut self,
        family: &'a Family,
        qualifier: Bytes,
        timestamp: i64,
        value: Bytes,
    ) -> Result<(), Stop> {
        limits::check("a cell's size", value.len(), limits::CELL)?;
        self.push(family, Some(qualifier), timestamp, Action::Put(value))
    }

    pub fn erase(&mut self, family: &'a Family, qualifier: Bytes) -> Result<(), Stop> {
        self.push(family, Some(qualifier), 0, Action::Delete { until: i64::MAX, for_good: true })
    }

    /// The cells of one column or of the whole family, with what this change has done to them so far.
    pub fn cells(&mut self, family: &Family, qualifier: Option<&Bytes>) -> Result<Vec<Item>, Stop> {
        let (taken, own) = &mut self.readable;
        self.items[*taken..].iter().for_each(|(family, item)| own.insert(family, item.clone()));
        *taken = self.items.len();
        let spans = match qualifier {
            Some(qualifier) => Span::column(family.id, self.row, qualifier).into(),
            None => vec![Span::rows(family.id, &crate::proto::Range::single(self.row))],
        };
        let mut items: Vec<Item> = spans.iter().flat_map(|span| own.items(span)).collect();
        let Snapshot { layers, families } = self.call.snapshot(|_| vec![spans])?;
        for (spans, recent) in families {
            layers.rows(&self.call.tenure.files, &spans, recent, false, true)?.take(self.row, &mut items)?;
        }
        resolve(&mut items, family, self.call.tablet.now(), i64::MAX);
        Ok(items)
    }

    /// The timestamp and value of a column's newest cell, or of the one with this timestamp.
    pub fn find(
        &mut self,
        family: &Family,
        qualifier: &Bytes,
        timestamp: Option<i64>,
    ) -> Result<Option<(i64, Bytes)>, Stop> {
        let mut entries = self.cells(family, Some(qualifier))?.into_iter().map(|item| item.entry);
        Ok(match entries.find(|entry| timestamp.is_none_or(|timestamp| timestamp == entry.timestamp)) {
            Some(Entry { timestamp, action: Action::Put(value), .. }) => Some((timestamp, value)),
            _ => None,
        })
    }

    pub fn commit(self) -> Result<(), Stop> {
        let Call { tenure, table, tablet, .. } = self.call;
        let record = Record::new(tablet.given.epoch, &self.items);
        let mut state = tablet.state.write();
        if state.phase != Phase::Serving {
            return Err(Stop::Moved);
        }
        if !self.items.is_empty() {
            // Under the lock, so that a tablet's records are in the log in the order of their clocks.
            let record = record.at(tablet.tick());
            tenure.memory.fetch_add(state.apply(table, &record)?, SeqCst);
            state.memtable.records.push(record.clone());
            tenure.log.append(record);
        }
        Ok(())
    }
}
