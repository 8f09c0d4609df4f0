//! Going through the whole trash now and then, to find its size and to thin out the versions of one path.
//!
//! Whether a file's bytes are the trash's alone changes with every copy, snapshot and seal. Keeping that up
//! would slow each deletion, so it is counted here instead.

use super::{
    Leader, Result, ticks,
    trash::{ROWS_AT_ONCE, SLICES_WEIGHED},
};
use crate::state::{
    State, item_at,
    rows::{TRASH, TRASH_PATHS},
};
use bytes::Bytes;
use cairn_wire::trash::{ItemId, TrashStatus};
use std::{collections::VecDeque, sync::atomic::Ordering::Relaxed, time::Duration};
use tokio::{task::yield_now, time::sleep};

/// The trash keeps this many of a path's oldest versions and as many of its newest. The oldest are what is
/// left of a good file after a program has gone on writing bad ones.
const VERSIONS_AT_EACH_END: usize = 32;
/// A count is followed by a tick of rest for each so many rows that it read, which takes a few milliseconds.
const ROWS_PER_TICK: u64 = 2000;
/// While changes are being made, a count pauses this long after each step. It does so at most so many times, as `df`
/// and the thinning wait for its end.
const PAUSE: Duration = Duration::from_millis(5);
const MOST_PAUSES: u32 = 1000;
/// While no item comes or goes, a count is made again after this long if the state has changed at all.
const RECOUNT_TICKS: u64 = ticks(Duration::from_secs(5));
/// The surplus versions that one count collects. The next finds the rest.
const MOST_SURPLUS: usize = 1 << 16;

/// What a round remembers for the next.
#[derive(Default)]
pub struct Counted {
    /// `Meta::trashed` and `Meta::last_trashed`, as they were.
    items: (u64, u64),
    /// The last entry that had been applied.
    applied: u64,
    ended: u64,
    rest: u64,
}

#[derive(Default)]
struct Count {
    size: TrashStatus,
    rows: u64,
    path: Bytes,
    /// How many versions of that path have been seen, and the last few after the oldest.
    versions: usize,
    newest: VecDeque<ItemId>,
    surplus: Vec<ItemId>,
}

impl Count {
    fn add(&mut self, state: &State, id: ItemId) {
        self.rows += 1;
        let Some(item) = state.kv.get(TRASH, &id) else { return };
        let Ok(node) = state.node(item.inode) else { return };
        self.size.items += 1;
        // A file that had several names has an item for each.
        if node.is_only_in_trash() && node.last_trashed.is_none_or(|last| last == id) {
            let share = if node.last_trashed.is_some() { 1 } else { u64::from(node.trash_items) };
            let weight = state.weigh(&node, SLICES_WEIGHED);
            self.size.bytes = self.size.bytes.saturating_add(node.stored_len() / share);
            self.size.stored_bytes = self.size.stored_bytes.saturating_add(weight.stored_bytes / share);
            self.rows += weight.rows;
        }

        if item.path != self.path {
            (self.path, self.versions) = (item.path, 0);
            self.newest.clear();
        }
        self.versions += 1;
        if self.versions > VERSIONS_AT_EACH_END {
            self.newest.push_back(id);
        }
        if self.newest.len() > VERSIONS_AT_EACH_END
            && let Some(between) = self.newest.pop_front()
            && self.surplus.len() < MOST_SURPLUS
        {
            self.surplus.push(between);
        }
    }

    /// Returns the key to go on from.
    fn add_some(&mut self, state: &State, from: Bytes) -> Option<Bytes> {
        let until = self.rows + ROWS_AT_ONCE;
        for (key, keep_seconds) in state.kv.all(TRASH_PATHS, from) {
            if self.rows >= until {
                return Some(key);
            }
            self.add(state, item_at(&key, keep_seconds));
        }
        None
    }
}

impl Leader {
    pub(super) async fn count_trash(&self, last: &mut Counted) -> Result<usize> {
        let (items, applied) = {
            let meta = &self.state().await.meta;
            ((meta.trashed, meta.last_trashed), meta.applied.map_or(0, |point| point.index))
        };
        let rested = self.tick() - last.ended;
        let is_stale = items != last.items || applied != last.applied && rested >= RECOUNT_TICKS;
        if !is_stale || rested < last.rest && items.0 > 0 {
            return Ok(0);
        }
        let (mut count, mut next) = (Count::default(), Some(Bytes::new()));
        let (mut commits, mut pauses) = (self.master.commits.load(Relaxed), 0);
        while let Some(from) = next {
            next = count.add_some(&*self.state().await, from);
            let before = std::mem::replace(&mut commits, self.master.commits.load(Relaxed));
            if commits > before && pauses < MOST_PAUSES {
                pauses += 1;
                sleep(PAUSE).await;
            } else {
                yield_now().await;
            }
        }
        *self.trash_size.lock() = count.size;
        *last = Counted { items, applied, ended: self.tick(), rest: count.rows / ROWS_PER_TICK };
        self.purge(&count.surplus).await
    }

    /// If items have gone since the last count, its bytes are taken to have gone with them.
    pub(super) fn trash_size(&self, state: &State) -> TrashStatus {
        let (counted, items) = (*self.trash_size.lock(), state.meta.trashed);
        let left = |bytes: u64| {
            (u128::from(bytes) * u128::from(items.min(counted.items)) / u128::from(counted.items.max(1)))
                as u64
        };
        TrashStatus {
            items,
            bytes: left(counted.bytes),
            stored_bytes: left(counted.stored_bytes),
            oldest: None,
        }
    }

    pub(super) fn trash_status(&self, state: &State) -> TrashStatus {
        let oldest = state.first_items().min_by_key(|(id, _)| id.number).map(|(_, item)| item.time);
        TrashStatus { oldest, ..self.trash_size(state) }
    }
}
