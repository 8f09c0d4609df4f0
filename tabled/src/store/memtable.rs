//! Changes that are in no file yet.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use cairn_tabled_client::proto::{Family, Range};
use cairn_tabled_client::range::after;

use super::history::prune;
use super::item::{Action, Entry, Item, Key, Span};

/// What an entry takes beside its bytes: itself, its key, and its share of the tree.
const ENTRY_BYTES: usize = 224;
/// A column is pruned whenever its entries have doubled, from this many on.
const PRUNE_FROM: usize = 4;

struct Column {
    /// In the order of their writing.
    entries: Vec<Entry>,
    /// Whether it has only been given cells, and none below an earlier one.
    is_rising: bool,
}

#[derive(Default)]
pub struct Memtable {
    columns: BTreeMap<(u64, Key), Column>,
    /// The records of the commit log whose bytes the entries share.
    pub records: Vec<Bytes>,
    pub bytes: usize,
}

impl Memtable {
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn insert(&mut self, family: &Family, Item { key, entry }: Item) {
        self.bytes += ENTRY_BYTES;
        let row = key.0.clone();
        let empty = || Column { entries: Vec::with_capacity(1), is_rising: true };
        let Column { entries, is_rising } =
            self.columns.entry((family.id, key.clone())).or_insert_with(empty);
        *is_rising &= matches!(entry.action, Action::Put(_))
            && entries.last().is_none_or(|last| last.timestamp <= entry.timestamp);
        entries.push(entry);
        if entries.len() >= PRUNE_FROM && entries.len().is_power_of_two() {
            let has_whole = self.columns.contains_key(&(family.id, (row, None)));
            if let Some(column) = self.columns.get_mut(&(family.id, key)) {
                prune(&mut column.entries, family, has_whole);
            }
        }
    }

    fn range(&self, span: &Span) -> impl DoubleEndedIterator<Item = (&(u64, Key), &Column)> + use<'_> {
        let to = span.to.clone().map_or((span.family + 1, Key::default()), |to| (span.family, to));
        self.columns.range((Bound::Included((span.family, span.from.clone())), Bound::Excluded(to)))
    }

    pub fn items(&self, span: &Span) -> impl DoubleEndedIterator<Item = Item> + use<'_> {
        self.range(span).flat_map(|((_, key), column)| {
            column.entries.iter().map(|entry| Item { key: key.clone(), entry: entry.clone() })
        })
    }

    /// Enough of the items to tell the newest so many versions of the present, if no layer is later than this one.
    pub fn newest(&self, span: &Span, versions: usize) -> Vec<Item> {
        let mut items = Vec::new();
        for ((family, key), Column { entries, is_rising }) in self.range(span) {
            let mut count = entries.len();
            if count > versions && *is_rising && !self.columns.contains_key(&(*family, (key.0.clone(), None)))
            {
                let timestamps = entries.chunk_by(|a, b| a.timestamp == b.timestamp);
                count = timestamps.rev().take(versions).map(<[Entry]>::len).sum();
            }
            let newest = &entries[entries.len() - count..];
            items.extend(newest.iter().map(|entry| Item { key: key.clone(), entry: entry.clone() }));
        }
        items
    }

    /// Shortens `rows` at the far end, so that this has little more than `most` columns of the family in them.
    pub fn shorten(&self, family: u64, rows: &mut Range, reverse: bool, most: usize) {
        let mut columns = self.range(&Span::rows(family, rows));
        match if reverse { columns.nth_back(most) } else { columns.nth(most) } {
            Some(((_, (row, _)), _)) if reverse => rows.start = row.clone(),
            Some(((_, (row, _)), _)) => rows.end = after(row),
            None => {}
        }
    }
}
