//! Replays a row's items, to find what is there now and what was there before.
//!
//! A delete acts on the cells that were written before it, whatever their timestamps. A family's rule for garbage
//! acts after every change, so a version that it has once ruled out never comes back when a later one is deleted.
//! The result is thus the same whether or not the items were compacted on the way.
//!
//! A cell that is replaced, erased or ruled out leaves a note of when it was there, so that a read of that time can
//! fail and not go without it. A column's notes are merged into one.

use std::collections::BTreeMap;

use cairn_tabled_client::proto::Family;

use super::item::{Action, Entry, Item};

/// When a row is replayed, and for which time.
#[derive(Clone, Copy)]
pub struct View {
    /// The time at which the ages of cells are taken.
    pub now: i64,
    /// Cells that were deleted before this are left out.
    pub horizon: i64,
    /// The time that is read. Losses up to then are left out.
    pub as_of: i64,
    /// Whether deleted cells are shown.
    pub deleted: bool,
}

impl View {
    pub fn present(now: i64) -> View {
        View { now, horizon: i64::MAX, as_of: i64::MAX, deleted: false }
    }

    pub fn is_present(&self) -> bool {
        self.as_of == i64::MAX
    }

    /// Whether a resolved entry is a cell to be seen.
    pub fn shows(&self, entry: &Entry) -> bool {
        entry.written.0 <= self.as_of
            && match entry.action {
                Action::Put(_) => true,
                Action::Hidden(_, at) => self.deleted || at > self.as_of,
                Action::Delete { .. } | Action::Lost(_) => false,
            }
    }
}

/// What a column has lost after some time.
struct Losses {
    after: i64,
    note: Option<Entry>,
}

impl Losses {
    fn after(time: i64, family: &Family) -> Losses {
        Losses { after: if family.is_internal() { i64::MAX } else { time }, note: None }
    }

    /// Notes an entry that is given up at `time`.
    fn add(&mut self, entry: &Entry, time: i64) {
        let until = match entry.action {
            Action::Put(_) => time,
            Action::Hidden(_, until) | Action::Lost(until) => until,
            Action::Delete { .. } => return,
        };
        if until <= self.after.max(entry.written.0) {
            return;
        }
        let (mut from, mut until, mut timestamp) = (entry.written.0, until, entry.timestamp);
        if let Some(note) = &self.note {
            (from, until, timestamp) =
                (from.min(note.written.0), until.max(note.changed()), timestamp.max(note.timestamp));
        }
        self.note = Some(Entry { written: (from, 0), timestamp, action: Action::Lost(until) });
    }
}

struct Column<'a> {
    family: &'a Family,
    /// How far it has been replayed.
    time: i64,
    live: BTreeMap<i64, Entry>,
    hidden: Vec<Entry>,
    losses: Losses,
}

impl<'a> Column<'a> {
    fn new(family: &'a Family, view: &View) -> Column<'a> {
        let losses = Losses::after(view.as_of, family);
        Column { family, time: i64::MIN, live: BTreeMap::new(), hidden: Vec::new(), losses }
    }

    /// Lets time pass, and drops the cells that become garbage.
    fn advance(&mut self, time: i64) {
        let time = time.max(self.time);
        for (rule, era) in self.family.rules() {
            let (from, to) = (era.start.max(self.time), time.min(era.end - 1));
            while let Some((timestamp, oldest)) = self.live.first_key_value() {
                let garbage_from = rule.garbage_from(self.live.len() - 1, *timestamp).max(from);
                if garbage_from > to {
                    break;
                }
                self.losses.add(oldest, garbage_from);
                self.live.pop_first();
            }
        }
        self.time = time;
    }

    fn apply(&mut self, entry: Entry) {
        let time = entry.written.0;
        self.advance(time);
        match entry.action {
            Action::Put(_) => {
                if let Some(replaced) = self.live.insert(entry.timestamp, entry) {
                    self.losses.add(&replaced, time);
                }
            }
            Action::Hidden(..) => self.hidden.push(entry),
            Action::Lost(_) => self.losses.add(&entry, time),
            Action::Delete { until, for_good } => {
                let reach = entry.timestamp..until.max(entry.timestamp);
                for (_, cell) in self.live.extract_if(reach.clone(), |_, _| true) {
                    if let Action::Put(value) = cell.action {
                        self.hidden.push(Entry { action: Action::Hidden(value, time), ..cell });
                    }
                }
                if for_good {
                    for cell in self.hidden.extract_if(.., |cell| reach.contains(&cell.timestamp)) {
                        self.losses.add(&cell, time);
                    }
                }
            }
        }
    }

    /// The note of its losses if there is one, and then its cells from the newest down.
    fn finish(mut self, view: &View) -> impl Iterator<Item = Entry> + use<> {
        // The master's clock, which dates a new rule, may be ahead of this one.
        let now = if view.is_present() { view.now.max(self.family.gc_since) } else { view.now };
        self.advance(now);
        let Column { family, live, hidden: mut cells, mut losses, .. } = self;
        let has_expired = |cell: &Entry| {
            family.rules().filter(|(_, era)| era.end > cell.changed()).any(|(rule, era)| {
                rule.expiry(cell.timestamp)
                    .is_some_and(|expiry| expiry.max(era.start) <= now.min(era.end - 1))
            })
        };
        for cell in cells.extract_if(.., |cell| cell.changed() < view.horizon || has_expired(cell)) {
            losses.add(&cell, now);
        }
        cells.extend(live.into_values());
        cells.sort_by_key(|cell| std::cmp::Reverse((cell.timestamp, cell.written)));
        losses.note.into_iter().chain(cells)
    }
}

/// Whether each column has one cell, in order, and no rule has any say in it.
fn is_resolved(items: &[Item], family: &Family, now: i64) -> bool {
    items.iter().all(|item| matches!(item.entry.action, Action::Put(_)))
        && items.is_sorted_by(|a, b| a.key.1 < b.key.1)
        && family
            .rules()
            .all(|(rule, _)| items.iter().all(|item| rule.garbage_from(0, item.entry.timestamp) > now))
}

/// Turns all of one row's items in one family into its cells: by column, and newest first. A column that has lost
/// anything since the view's time starts with a note of that.
pub fn resolve(items: &mut Vec<Item>, family: &Family, view: &View) {
    if is_resolved(items, family, view.now) {
        return;
    }
    let count = items.len();
    items.retain(|item| !matches!(item.entry.action, Action::Lost(until) if until <= view.as_of));
    if items.len() < count && is_resolved(items, family, view.now) {
        return;
    }
    let mut all = std::mem::take(items);
    all.sort_by(|a, b| (&a.key.1, a.entry.written).cmp(&(&b.key.1, b.entry.written)));
    let (whole, columns) = all.split_at(all.partition_point(|item| item.key.1.is_none()));
    for own in columns.chunk_by(|a, b| a.key.1 == b.key.1) {
        let (mut column, mut whole) = (Column::new(family, view), whole);
        for item in own.iter().map(Some).chain([None]) {
            let due = whole
                .partition_point(|delete| item.is_none_or(|item| delete.entry.written < item.entry.written));
            for delete in &whole[..due] {
                if column.live.is_empty() && column.hidden.is_empty() {
                    break;
                }
                column.apply(delete.entry.clone());
            }
            whole = &whole[due..];
            if let Some(item) = item {
                column.apply(item.entry.clone());
            }
        }
        items.extend(column.finish(view).map(|entry| Item { key: own[0].key.clone(), entry }));
    }
}

/// Drops what can make no difference to the present from the latest entries of one column, which are in the order of
/// their writing, and notes the loss. `has_whole` says whether a delete of the whole family is among the changes of
/// that time.
pub fn prune(entries: &mut Vec<Entry>, family: &Family, has_whole: bool) {
    let mut losses = Losses::after(i64::MIN, family);
    for note in entries.extract_if(.., |entry| matches!(entry.action, Action::Lost(_))) {
        losses.add(&note, note.changed());
    }
    let erases_all = |entry: &Entry| {
        entry.timestamp == 0 && entry.action == Action::Delete { until: i64::MAX, for_good: true }
    };
    if let Some(erase) = entries.iter().rposition(erases_all) {
        let time = entries[erase].written.0;
        entries.drain(..erase).for_each(|entry| losses.add(&entry, time));
    }
    // A put from before the present rule may have ruled out cells that this rule would keep.
    let must_stay =
        |entry: &Entry| !matches!(entry.action, Action::Put(_)) || entry.written.0 < family.gc_since;
    let puts = entries.iter().rposition(must_stay).map_or(0, |last| last + 1);
    if !has_whole && entries.len() - puts >= 2 {
        // Only puts that a later one of the same timestamp or the count of versions rules out. One that is merely too
        // old must stay, since it may have replaced a cell in an older layer.
        let mut kept: BTreeMap<i64, Entry> = BTreeMap::new();
        for entry in entries.drain(puts..) {
            let time = entry.written.0;
            if let Some(replaced) = kept.insert(entry.timestamp, entry) {
                losses.add(&replaced, time);
            }
            while family.gc_rule.as_ref().is_some_and(|rule| rule.garbage_from(kept.len() - 1, 0) == i64::MIN)
                && let Some((_, oldest)) = kept.pop_first()
            {
                losses.add(&oldest, time);
            }
        }
        entries.extend(kept.into_values());
        entries[puts..].sort_by_key(|entry| entry.written);
    }
    if let Some(note) = losses.note {
        entries.insert(0, note);
    }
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

    fn random_family(random: &mut SmallRng) -> Family {
        let mut family = Family { name: "f".to_owned(), ..Family::default() };
        for since in [0, random.random_range(1..12)] {
            let versions = random.random_ratio(1, 2).then(|| random.random_range(1..4));
            let age = random.random_ratio(1, 4).then(|| random.random_range(8..30));
            family.set_rule(cairn_tabled_client::garbage::rule(versions, age), since);
        }
        family
    }

    fn resolved(items: &[Item], family: &Family, view: View) -> Vec<Item> {
        let mut items = items.to_vec();
        resolve(&mut items, family, &view);
        items
    }

    /// The items, with the oldest compacted and the next ones pruned.
    fn shortened(items: &[Item], family: &Family, random: &mut SmallRng) -> Vec<Item> {
        let (first, second) = (random.random_range(0..12), random.random_range(12..24));
        let compaction = View { now: first as i64, horizon: 0, as_of: 0, deleted: true };
        let (mut shortened, run) = (resolved(&items[..first], family, compaction), &items[first..second]);
        let has_whole = run.iter().any(|item| item.key.1.is_none());
        for qualifier in [None, Some(Bytes::from(vec![0])), Some(Bytes::from(vec![1]))] {
            let own = run.iter().filter(|item| item.key.1 == qualifier);
            let mut entries: Vec<_> = own.map(|item| item.entry.clone()).collect();
            prune(&mut entries, family, has_whole);
            let key = ("row".into(), qualifier);
            shortened.extend(entries.into_iter().map(|entry| Item { key: key.clone(), entry }));
        }
        shortened.extend_from_slice(&items[second..]);
        shortened
    }

    #[test]
    fn compacting_the_oldest_or_pruning_any_run_changes_no_result() {
        for seed in 0..3000 {
            let random = &mut SmallRng::seed_from_u64(seed);
            let (family, view) = (random_family(random), View { horizon: 0, ..View::present(25) });
            let items: Vec<Item> = (1..25).map(|time| random_item(random, time)).collect();
            let shortened = shortened(&items, &family, random);
            assert_eq!(resolved(&shortened, &family, view), resolved(&items, &family, view), "seed {seed}");
        }
    }

    #[test]
    fn the_past_is_as_it_was_or_noted_as_lost() {
        let mut whole = 0;
        for seed in 0..1000 {
            let random = &mut SmallRng::seed_from_u64(seed);
            let family = random_family(random);
            let items: Vec<Item> = (1..25).map(|time| random_item(random, time)).collect();
            let shortened = shortened(&items, &family, random);
            for time in 1..25 {
                let seen = |items: Vec<Item>, view: View| -> Vec<_> {
                    let shown = items.into_iter().filter(|item| view.shows(&item.entry));
                    shown.map(|item| (item.key, item.entry.written)).collect()
                };
                let then = View { as_of: time, ..View::present(time) };
                let later = View { now: 25, horizon: 0, ..then };
                let found = resolved(&shortened, &family, later);
                if !found
                    .iter()
                    .any(|it| matches!(it.entry.action, Action::Lost(_)) && it.entry.written.0 <= time)
                {
                    let expected = seen(resolved(&items[..time as usize], &family, then), then);
                    assert_eq!(seen(found, later), expected, "seed {seed}, time {time}");
                    whole += usize::from(!expected.is_empty());
                }
            }
        }
        assert!(whole > 500, "{whole}");
    }
}
