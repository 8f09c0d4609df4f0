//! Listing the trash, letting what has expired go, and having the oldest give way when room runs out.

use super::{Leader, PAGE_ROWS, Result, ticks};
use crate::{
    plan::{fleet::Member, room::writable},
    state::{
        command::Command,
        rows::{CHUNKS, TRASH, Trashed},
    },
};
use cairn_wire::{
    master_api::{Answer, Reply},
    redundancy::Redundancy,
    trash::{Asker, ITEMS_AT_ONCE, ItemId, Listing},
};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// Beyond this many items the oldest go. They take about 4 GiB on each master.
const MOST_ITEMS: u64 = 4_000_000;
/// The trash gives way once less than this can be written, so that a fast writer need not wait for it.
const LOW_BYTES: u64 = 1 << 30;
/// In a small cluster, it does so only once less than one part in this many is left.
const LOW_SHARE: u64 = 16;
/// A master that is full for this long is not merely waiting for a checkpoint.
const FULL_TICKS: u64 = ticks(Duration::from_secs(2));
/// The longest that the trash waits for what it has let go of to be freed, before it lets go of more.
const FREEING_TICKS: u64 = ticks(Duration::from_secs(8));
/// What a full master lets go of first. Each further round doubles it, as it does the bytes.
const FIRST_ITEMS: u64 = 2048;
/// After finding nothing that would free a chunkd's space, it looks again no sooner than this.
const SPENT_TICKS: u64 = ticks(Duration::from_secs(2));
/// The state's clock moves only with the log, so an idle cluster logs a step this often while it has trash.
const CLOCK_STEP: Duration = Duration::from_secs(600);
/// The slices of one file that are weighed while the state is held.
pub const SLICES_WEIGHED: usize = 256;
/// The rows that a background look at the trash reads while it holds the state, and so holds up commits.
pub const ROWS_AT_ONCE: u64 = 32;

/// What writers that wait for room and the trash tell each other, in ticks.
#[derive(Default)]
pub struct Pressure {
    /// Until then, a writer is waiting.
    wanted_until: AtomicU64,
    /// The last look that found nothing to give.
    spent: Mutex<Spent>,
}

#[derive(Clone, Copy, Default)]
struct Spent {
    until: u64,
    /// It holds for a writer only while no more has been deleted. See `Leader::deletions`.
    deletions: (u64, u64),
}

/// What a round remembers for the next.
#[derive(Default)]
pub struct Yielding {
    full_since: Option<u64>,
    /// When it last let go of anything, and how often it has since room was plenty.
    last: Option<(u64, u32)>,
}

/// How much is to go.
enum Amount {
    Items(u64),
    /// On the chunkds, with every replica counted. Items that hold none stay.
    Bytes(u64),
}

/// The items in the order of their deletion, whatever their lengths of keeping.
struct OldestFirst {
    /// For each length, the next few items.
    queues: BTreeMap<u64, VecDeque<(ItemId, Trashed)>>,
}

impl OldestFirst {
    async fn new(leader: &Leader) -> OldestFirst {
        let state = leader.state().await;
        OldestFirst {
            queues: state.first_items().map(|first| (first.0.keep_seconds, [first].into())).collect(),
        }
    }

    async fn next(&mut self, leader: &Leader) -> Option<(ItemId, Trashed)> {
        let queues = self.queues.values_mut().filter(|queue| !queue.is_empty());
        let queue = queues.min_by_key(|queue| queue[0].0.number)?;
        let (id, item) = queue.pop_front()?;
        if queue.is_empty() {
            tokio::task::yield_now().await;
            let state = leader.state().await;
            let rows =
                state.kv.all(TRASH, ItemId { number: id.number + 1, ..id }).take(ROWS_AT_ONCE as usize);
            queue.extend(rows.take_while(|(next, _)| next.keep_seconds == id.keep_seconds));
        }
        Some((id, item))
    }
}

impl Leader {
    /// It goes on past what the asker may not see, since a place to go on from would give a path away.
    pub(super) async fn list_trash(&self, asker: Asker, listing: Listing) -> Answer {
        let mut from = None;
        loop {
            let page = self.state().await.list_trash(&asker, &listing, from, ITEMS_AT_ONCE)?;
            if !page.items.is_empty() || page.next.is_none() {
                return Ok(Reply::Trash(page.items));
            }
            from = page.next;
            tokio::task::yield_now().await;
        }
    }

    pub(super) async fn purge(&self, ids: &[ItemId]) -> Result<usize> {
        for items in ids.chunks(ITEMS_AT_ONCE) {
            self.commit(Command::Purge { items: items.to_vec() }).await?;
        }
        Ok(ids.len())
    }

    pub(super) async fn expire_trash(&self) -> Result<usize> {
        let (wall_time, mut expired) = (self.master.host.now(), 0);
        let (count, clock) = {
            let state = self.state().await;
            (state.meta.trashed, state.meta.clock)
        };
        if count == 0 {
            return Ok(0);
        }
        let mut later = clock;
        later.advance(wall_time);
        if later.now().since(clock.now()) >= CLOCK_STEP {
            self.commit(Command::Purge { items: Vec::new() }).await?;
        }
        let is_due =
            |(id, item): &(ItemId, Trashed)| later.now().since(item.steady_time).as_secs() >= id.keep_seconds;
        loop {
            let due: Vec<ItemId> = {
                let state = self.state().await;
                let run = |first: ItemId| {
                    state.kv.all(TRASH, first).take_while(move |row| row.0.keep_seconds == first.keep_seconds)
                };
                let runs = state.first_items().flat_map(|(first, _)| run(first).take_while(is_due));
                runs.take(PAGE_ROWS).map(|(id, _)| id).collect()
            };
            if due.is_empty() {
                break;
            }
            expired += self.purge(&due).await?;
        }
        let surplus = self.state().await.meta.trashed.saturating_sub(MOST_ITEMS);
        Ok(expired + self.purge_oldest(Amount::Items(surplus)).await?)
    }

    /// Says whether a writer that has found no room should wait for the trash, which is then told of it.
    pub(super) async fn ask_trash_for_room(&self) -> bool {
        // A master may be full only until its next checkpoint, which is no reason to free the chunkds' space.
        let is_for_chunkds = !self.disk_is_full.load(Relaxed);
        if is_for_chunkds {
            self.pressure.wanted_until.store(self.tick() + 2, Relaxed);
        }
        let is_spent = is_for_chunkds && self.is_trash_spent().await;
        self.state().await.meta.trashed > 0 && !is_spent
    }

    fn is_room_wanted(&self) -> bool {
        self.tick() < self.pressure.wanted_until.load(Relaxed)
    }

    /// It changes when the trash gets an item, or a chunk loses a slice, which may leave the rest to the trash.
    async fn deletions(&self) -> (u64, u64) {
        let meta = &self.state().await.meta;
        (meta.last_trashed, meta.last_review)
    }

    /// Whether another look for the chunkds' space can wait.
    async fn is_trash_spent(&self) -> bool {
        let spent = *self.pressure.spent.lock();
        self.tick() < spent.until && (!self.is_room_wanted() || spent.deletions == self.deletions().await)
    }

    /// With every replica counted, how much the chunkds lack of the room that the trash must leave them.
    fn lacking_bytes(&self) -> Option<u64> {
        let replicas = self.default_replicas();
        // Chunkds that are away, or have yet to report, are no reason to destroy anything.
        self.check_room_is_known(Redundancy::of_copies(1)).ok()?;
        let fleet = self.fleet.lock();
        let (copies, space) = (fleet.count(Member::is_willing).min(replicas.copies().into()), fleet.space());
        let low = LOW_BYTES.min((space.used_bytes + space.free_bytes) / copies.max(1) as u64 / LOW_SHARE);
        // Live data gets all its replicas before the trash keeps anything.
        let room = writable(&fleet, Member::is_willing, copies, copies);
        (room < low || self.is_room_wanted())
            .then(|| (low.saturating_sub(room) + low / 2).max(1) * copies as u64)
    }

    pub(super) async fn give_way(&self, memory: &mut Yielding) -> Result<usize> {
        let now = self.tick();
        let is_full = self.disk_is_full.load(Relaxed);
        memory.full_since = if is_full { memory.full_since.or(Some(now)) } else { None };
        if self.state().await.meta.trashed == 0 {
            return Ok(0);
        }
        let amount = match (memory.full_since, self.lacking_bytes()) {
            (Some(since), _) if now < since + FULL_TICKS => return Ok(0),
            (Some(_), _) => Amount::Items(FIRST_ITEMS),
            // Encoding gives room back, and destroys nothing.
            (None, Some(_)) if self.is_saving_space() || self.is_trash_spent().await => return Ok(0),
            (None, Some(bytes)) => Amount::Bytes(bytes),
            (None, None) => {
                memory.last = None;
                return Ok(0);
            }
        };
        let (since, rounds) = *memory.last.get_or_insert((now, 0));
        if now < since + FREEING_TICKS && self.is_room_coming(since).await {
            return Ok(0);
        }
        let (scale, deletions) = (1 << rounds.min(32), self.deletions().await);
        let purged = match amount {
            Amount::Items(items) => self.purge_oldest(Amount::Items(items.saturating_mul(scale))).await?,
            Amount::Bytes(bytes) => self.purge_oldest(Amount::Bytes(bytes.saturating_mul(scale))).await?,
        };
        if purged == 0 {
            // A long look is not made again at once.
            let rest = SPENT_TICKS + 10 * (self.tick() - now);
            *self.pressure.spent.lock() = Spent { until: self.tick() + rest, deletions };
            memory.last = None;
        } else {
            tracing::info!("room is short, so the trash has let go of its {purged} oldest items");
            memory.last = Some((self.tick(), rounds + 1));
        }
        Ok(purged)
    }

    async fn purge_oldest(&self, mut amount: Amount) -> Result<usize> {
        let (mut oldest, mut doomed, mut purged) = (OldestFirst::new(self).await, Vec::new(), 0);
        while !matches!(amount, Amount::Items(0) | Amount::Bytes(0))
            && let Some((id, item)) = oldest.next(self).await
        {
            amount = match amount {
                Amount::Items(items) => Amount::Items(items - 1),
                Amount::Bytes(bytes) => match self.gain_of(&item).await {
                    0 => continue,
                    gain => Amount::Bytes(bytes.saturating_sub(gain)),
                },
            };
            doomed.push(id);
            if doomed.len() == ITEMS_AT_ONCE {
                purged += self.purge(&std::mem::take(&mut doomed)).await?;
            }
        }
        Ok(purged + self.purge(&doomed).await?)
    }

    /// About what the chunkds would get back for an item. It is not zero if they might get anything.
    async fn gain_of(&self, item: &Trashed) -> u64 {
        let (weight, open) = {
            let state = self.state().await;
            let Ok(node) = state.node(item.inode) else { return 0 };
            let in_chunks = node.stored_len().saturating_sub(node.inline_len());
            let weight = state.weigh(&node, SLICES_WEIGHED);
            let open = node.open.and_then(|chunk| Some((chunk, state.kv.get(CHUNKS, &chunk)?)));
            let least = if weight.has_more { in_chunks } else { u64::from(weight.is_unsure) };
            (weight.stored_bytes.max(least), if weight.has_more { open } else { None })
        };
        let Some((chunk, row)) = open else { return weight };
        let len = self.open_length(chunk, &row).await.unwrap_or(0).max(1);
        weight + u64::from(len) * row.replicas.len() as u64
    }
}
