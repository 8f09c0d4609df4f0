//! Replays a row's items, to find what is there now and what was there before.
//!
//! A delete acts on the cells that were written before it, whatever their timestamps. A family's rule for garbage
//! acts after every change, so a version that it has once ruled out never comes back when a later one is deleted.
//! The result is thus the same whether or not the items were compacted on the way.

use std::collections::BTreeMap;

use super::item::{Action, Entry, Item};
use crate::proto::Family;
use crate::proto::admin::{GcRule, gc_rule::Rule};

/// Whether a cell of this age, with `newer` cells above it, is garbage. If so, every cell below it is too.
fn is_garbage(rule: &GcRule, newer: usize, age: i64) -> bool {
    let each = |rule: &GcRule| is_garbage(rule, newer, age);
    match &rule.rule {
        None => false,
        Some(Rule::MaxNumVersions(most)) => newer >= *most as usize,
        Some(Rule::MaxAge(most)) => {
            age > most.seconds.saturating_mul(1_000_000).saturating_add(i64::from(most.nanos / 1000))
        }
        Some(Rule::Intersection(all)) => !all.rules.is_empty() && all.rules.iter().all(each),
        Some(Rule::Union(any)) => any.rules.iter().any(each),
    }
}

#[derive(Default)]
struct Column {
    live: BTreeMap<i64, Entry>,
    hidden: Vec<Entry>,
}

impl Column {
    fn collect(&mut self, family: &Family, time: i64) {
        let Some(rule) = family.gc_rule.as_ref().filter(|_| time >= family.gc_since) else { return };
        while let Some((oldest, _)) = self.live.first_key_value()
            && is_garbage(rule, self.live.len() - 1, time.saturating_sub(*oldest))
        {
            self.live.pop_first();
        }
    }

    fn apply(&mut self, family: &Family, entry: Entry) {
        let time = entry.written.0;
        match entry.action {
            Action::Put(_) => {
                self.live.insert(entry.timestamp, entry);
                self.collect(family, time);
            }
            Action::Hidden(..) => self.hidden.push(entry),
            Action::Delete { until, for_good } => {
                self.collect(family, time);
                let reach = entry.timestamp..until.max(entry.timestamp);
                for (_, cell) in self.live.extract_if(reach.clone(), |_, _| true) {
                    if let Action::Put(value) = cell.action {
                        self.hidden.push(Entry { action: Action::Hidden(value, time), ..cell });
                    }
                }
                if for_good {
                    self.hidden.retain(|cell| !reach.contains(&cell.timestamp));
                }
            }
        }
    }
}

/// Turns all of one row's items in one family into its cells: by column, and newest first. Cells that were deleted
/// before `horizon` are left out.
pub fn resolve(items: &mut Vec<Item>, family: &Family, now: i64, horizon: i64) {
    let is_plain = |item: &Item| matches!(item.entry.action, Action::Put(_));
    if items.iter().all(is_plain) && items.is_sorted_by(|a, b| a.key.1 < b.key.1) {
        if let Some(rule) = &family.gc_rule {
            items.retain(|item| !is_garbage(rule, 0, now.saturating_sub(item.entry.timestamp)));
        }
        return;
    }
    let mut all = std::mem::take(items);
    all.sort_by(|a, b| (&a.key.1, a.entry.written).cmp(&(&b.key.1, b.entry.written)));
    let (whole, columns) = all.split_at(all.partition_point(|item| item.key.1.is_none()));
    for own in columns.chunk_by(|a, b| a.key.1 == b.key.1) {
        let (mut column, mut whole) = (Column::default(), whole);
        for item in own.iter().map(Some).chain([None]) {
            let due = whole
                .partition_point(|delete| item.is_none_or(|item| delete.entry.written < item.entry.written));
            for delete in &whole[..due] {
                if column.live.is_empty() && column.hidden.is_empty() {
                    break;
                }
                column.apply(family, delete.entry.clone());
            }
            whole = &whole[due..];
            item.into_iter().for_each(|item| column.apply(family, item.entry.clone()));
        }
        column.collect(family, now.max(family.gc_since));
        let Column { live, hidden: mut cells } = column;
        cells.retain(|cell| matches!(cell.action, Action::Hidden(_, at) if at >= horizon));
        cells.extend(live.into_values());
        cells.sort_by_key(|cell| std::cmp::Reverse((cell.timestamp, cell.written)));
        items.extend(cells.into_iter().map(|entry| Item { key: own[0].key.clone(), entry }));
    }
}

/// Drops what can make no difference from the latest entries of one column, which are in the order of their writing.
/// `has_whole` says whether a delete of the whole family is among the changes of that time.
pub fn prune(entries: &mut Vec<Entry>, family: &Family, has_whole: bool) {
    let erases_all = |entry: &Entry| {
        entry.timestamp == 0 && entry.action == Action::Delete { until: i64::MAX, for_good: true }
    };
    entries.drain(..entries.iter().rposition(erases_all).unwrap_or(0));
    let puts =
        entries.iter().rposition(|entry| !matches!(entry.action, Action::Put(_))).map_or(0, |last| last + 1);
    if has_whole || entries.len() - puts < 2 {
        return;
    }
    // Only puts that a later one of the same timestamp or the count of versions rules out. One that is merely too
    // old must stay, since it may have replaced a cell in an older layer.
    let mut kept: BTreeMap<i64, Entry> = BTreeMap::new();
    for entry in entries.drain(puts..) {
        let rule = family.gc_rule.as_ref().filter(|_| entry.written.0 >= family.gc_since);
        kept.insert(entry.timestamp, entry);
        while rule.is_some_and(|rule| is_garbage(rule, kept.len() - 1, 0)) && kept.len() > 1 {
            kept.pop_first();
        }
    }
    entries.extend(kept.into_values());
    entries[puts..].sort_by_key(|entry| entry.written);
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    fn random_item(random: &mut SmallRng, time: i64) -> Item {
        let (timestamp, qualifier) =
            (random.random_range(0..6), Bytes::from(vec![random.random_range(0..2)]));
        let (timestamp, action) = match random.random_range(0..12) {
            0 => (0, Action::Delete { until: i64::MAX, for_good: random.random() }),
            1 => (timestamp, Action::Delete { until: timestamp + 2, for_good: random.random() }),
            _ => (timestamp, Action::Put(time.to_string().into())),
        };
        let is_whole = matches!(action, Action::Delete { .. }) && random.random_ratio(1, 3);
        Item {
            key: ("row".into(), (!is_whole).then_some(qualifier)),
            entry: Entry { written: (time, 0), timestamp, action },
        }
    }

    #[test]
    fn compacting_the_oldest_or_pruning_any_run_changes_no_result() {
        for seed in 0..3000 {
            let random = &mut SmallRng::seed_from_u64(seed);
            let versions = Some(GcRule { rule: Some(Rule::MaxNumVersions(random.random_range(1..4))) });
            let family = Family { gc_rule: versions.filter(|_| seed % 4 > 0), ..Family::default() };
            let items: Vec<Item> = (1..25).map(|time| random_item(random, time)).collect();
            let resolved = |mut items: Vec<Item>| {
                resolve(&mut items, &family, 100, 0);
                items
            };
            let (first, second) = (random.random_range(0..12), random.random_range(12..24));
            let (mut shortened, run) = (resolved(items[..first].to_vec()), &items[first..second]);
            let has_whole = run.iter().any(|item| item.key.1.is_none());
            for qualifier in [None, Some(Bytes::from(vec![0])), Some(Bytes::from(vec![1]))] {
                let mut entries: Vec<_> = run
                    .iter()
                    .filter(|item| item.key.1 == qualifier)
                    .map(|item| item.entry.clone())
                    .collect();
                prune(&mut entries, &family, has_whole);
                shortened.extend(
                    entries.into_iter().map(|entry| Item { key: ("row".into(), qualifier.clone()), entry }),
                );
            }
            shortened.extend_from_slice(&items[second..]);
            assert_eq!(resolved(shortened), resolved(items), "seed {seed}");
        }
    }
}
