//! A change to one row while it is being put together. It takes effect whole, or not at all.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use cairn_tabled_client::limits;
use cairn_tabled_client::proto::Family;

use super::call::{Call, Snapshot, Stop};
use super::tablet::{Phase, Record};
use crate::store::history::View;
use crate::store::item::{Action, Entry, Item, Span};
use crate::store::memtable::Memtable;

pub struct Draft<'a> {
    pub call: Call<'a>,
    pub row: &'a Bytes,
    /// When the next items count as written.
    pub time: i64,
    /// Whether it is made outside any transaction, and whether its timestamps are cut to milliseconds.
    pub is_plain: bool,
    pub in_millis: bool,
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
            is_plain: false,
            in_millis: false,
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

    /// The cells of one column or of the whole family, with what this change has done to them so far. With
    /// `versions`, those below the newest so many may be left out.
    pub fn cells(
        &mut self,
        family: &Family,
        qualifier: Option<&Bytes>,
        versions: Option<usize>,
    ) -> Result<Vec<Item>, Stop> {
        let (taken, own) = &mut self.readable;
        self.items[*taken..].iter().for_each(|(family, item)| own.insert(family, item.clone()));
        *taken = self.items.len();
        let spans = match qualifier {
            Some(qualifier) => Span::column(family.id, self.row, qualifier).into(),
            None => vec![Span::rows(family.id, &cairn_tabled_client::proto::Range::single(self.row))],
        };
        let mut items: Vec<Item> = spans.iter().flat_map(|span| own.items(span)).collect();
        let in_memory = if items.iter().all(|item| item.entry.is_cell()) { versions } else { None };
        let Snapshot { layers, families } = self.call.snapshot(in_memory, |_| vec![spans])?;
        let view = View::present(self.call.tablet.now());
        for (spans, recent) in families {
            let mut rows = layers.rows(&self.call.tenure.files, &spans, recent, false, true)?;
            rows.take_cells(self.row, &mut items, family, &view, versions)?;
        }
        Ok(items)
    }

    /// The timestamp and value of a column's newest cell, or of the one with this timestamp.
    pub fn find(
        &mut self,
        family: &Family,
        qualifier: &Bytes,
        timestamp: Option<i64>,
    ) -> Result<Option<(i64, Bytes)>, Stop> {
        let versions = timestamp.is_none().then_some(1);
        let mut entries = self.cells(family, Some(qualifier), versions)?.into_iter().map(|item| item.entry);
        Ok(match entries.find(|entry| timestamp.is_none_or(|timestamp| timestamp == entry.timestamp)) {
            Some(Entry { timestamp, action: Action::Put(value), .. }) => Some((timestamp, value)),
            _ => None,
        })
    }

    pub fn commit(mut self) -> Result<(), Stop> {
        let Call { tenure, table, tablet, .. } = self.call;
        let mut record = Record::new(tablet.given.epoch, &self.items);
        let mut state = tablet.state.write();
        if state.phase != Phase::Serving {
            return Err(Stop::Moved);
        }
        if !self.items.is_empty() {
            if self.is_plain {
                // A read as of a later time has gone without this change, which must then count as made after it.
                if tablet.read_until.load(SeqCst) >= self.time {
                    self.time = tablet.tick();
                    self.items.iter_mut().for_each(|(_, item)| item.entry.written.0 = self.time);
                    record = Record::new(tablet.given.epoch, &self.items);
                }
                tablet.plain_until.fetch_max(self.time, SeqCst);
            }
            if !self.in_millis {
                tablet.fine_until.fetch_max(self.time, SeqCst);
            }
            // Under the lock, so that a tablet's records are in the log in the order of their clocks.
            let record = record.at(tablet.tick());
            tenure.memory.fetch_add(state.apply(table, &record)?, SeqCst);
            state.memtable.records.push(record.clone());
            tenure.log.append(record);
        }
        Ok(())
    }
}
