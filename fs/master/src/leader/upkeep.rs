//! The smaller background jobs.

use super::{Leader, PAGE_ROWS, Result, repair::failure, ticks};
use crate::{
    plan::{
        fleet::{Fleet, Member},
        placement::has_needless_slow,
    },
    state::{
        State,
        command::Command,
        rows::{CHUNKS, Chunk, HOLDS, HOT, OPEN, SLOTS},
    },
};
use cairn_wire::{
    chunk_api::{self, Op},
    ids::{ChunkId, ClientId, ServerId},
    master_api::Role,
};
use futures::{FutureExt, StreamExt, future::join_all, stream};
use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

/// An open chunk that has not grown from one look to the next is sealed.
const IDLE_TICKS: u64 = ticks(Duration::from_secs(30));
const SEALS_AT_ONCE: usize = 16;
/// So that a chunkd whose disk hangs does not hold up the others.
const AUDITS_AT_ONCE: usize = 4;
const AUDIT_TICKS: u64 = ticks(Duration::from_secs(3600));
/// A hot chunk has this many more replicas, until it has been cool for so long.
const HOT_EXTRA: (u8, u64) = (2, ticks(Duration::from_secs(30)));
/// The most chunks that count as hot at a time: 4 TiB of them, if they are full.
const HOT_CHUNKS: usize = 1 << 16;
/// A client that is cut off for longer than this might have its last change applied twice.
const SLOT_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// For each open chunk, the tick of the last look and its length then.
pub type Looks = BTreeMap<ChunkId, (u64, Option<u32>)>;

fn is_ailing(row: &Chunk, fleet: &Fleet) -> bool {
    let is_sound = |server: &ServerId| fleet.is(*server, |member| member.keeps() && !member.is_dead());
    !row.damaged.is_empty() || !row.replicas.iter().all(is_sound) || has_needless_slow(fleet, &row.replicas)
}

impl Leader {
    /// Seals the chunks that are idle or held up by a slow chunkd, and those that need repair, which only a sealed chunk gets.
    pub(super) async fn seal_idle(&self, looks: &mut Looks) -> Result<usize> {
        let (before, now, mut due) = (std::mem::take(looks), self.tick(), Vec::new());
        let eligible = self.fleet.lock().count(Member::is_eligible);
        let knows_all_chunkds = self.fleet.lock().count(Member::is_unknown) == 0;
        self.for_each(OPEN, ChunkId(0), |state, chunk, ()| {
            let (row, fleet) = (state.kv.get(CHUNKS, &chunk).unwrap_or_default(), self.fleet.lock());
            let (looked, len) =
                *looks.entry(chunk).or_insert(before.get(&chunk).copied().unwrap_or((now, None)));
            let ailing = is_ailing(&row, &fleet) || self.blocked.lock().contains_key(&chunk);
            let aged = now >= looked + if len.is_some() { IDLE_TICKS } else { IDLE_TICKS / 3 };
            let short = row.replicas.len() < eligible.min(row.copies_wanted());
            if ailing || aged || self.is_untried(chunk) && knows_all_chunkds {
                due.push((chunk, row, len, ailing || short));
            }
            true
        })
        .await;
        self.blocked.lock().retain(|chunk, _| looks.contains_key(chunk));
        let look = |(chunk, row, before, at_once): (ChunkId, Chunk, Option<u32>, bool)| async move {
            let len = if at_once { None } else { self.open_length(chunk, &row).await };
            let mut sealed = false;
            if len.is_none() || len == before {
                sealed = self.seal_in_turn(row.inode, Some(chunk)).await.is_ok();
            }
            (chunk, len, sealed)
        };
        let looked: Vec<_> =
            stream::iter(due).map(look).buffer_unordered(SEALS_AT_ONCE).boxed().collect().await;
        looks.extend(looked.iter().map(|(chunk, len, _)| (*chunk, (self.tick(), *len))));
        self.has_tried_seals.fetch_or(knows_all_chunkds, Relaxed);
        Ok(looked.iter().filter(|(.., sealed)| *sealed).count())
    }

    /// Whether a file may be blocked without this leader's having found out yet.
    pub(super) fn has_untried_seals(&self, state: &State) -> bool {
        let oldest = state.kv.all(OPEN, ChunkId(0)).next();
        oldest.is_some_and(|(chunk, ())| self.is_untried(chunk))
    }

    fn is_untried(&self, chunk: ChunkId) -> bool {
        !self.has_tried_seals.load(Relaxed) && Some(chunk) < ChunkId::new(self.era, 0)
    }

    pub(super) async fn open_length(&self, chunk: ChunkId, row: &Chunk) -> Option<u32> {
        let (primary, rest) = row.replicas.split_first()?;
        let chain = rest.iter().map(|server| self.fleet.lock().peer(*server)).collect();
        match self.call(*primary, chunk, Op::Append { chain, after: None, at: None, sync: false }).await {
            Ok(chunk_api::Reply::Tail(tail)) => Some(tail.len),
            _ => None,
        }
    }

    /// Asks chunkds whether they have the replicas that they should: after they start, and hourly.
    pub(super) async fn audit(&self) -> Result<usize> {
        let now = self.tick();
        let is_due = |member: &Member| {
            member.is_up()
                && member.load.is_some()
                && member.audited.is_none_or(|last| now >= last + AUDIT_TICKS)
        };
        let due: Vec<(ServerId, u64)> = {
            let fleet = self.fleet.lock();
            fleet
                .0
                .iter()
                .filter(|(_, member)| is_due(member))
                .map(|(id, member)| (*id, member.run))
                .collect()
        };
        let audit = |(server, run): (ServerId, u64)| async move {
            let audited = self.find_missing(server).await;
            // One that has restarted meanwhile may have lost what it had when it was asked.
            if let Some(member) = self.fleet.lock().0.get_mut(&server)
                && audited.is_ok()
                && member.run == run
            {
                member.audited = Some(now);
            }
            self.jobs.record("audit", audited.as_ref().map(|()| 1));
        };
        stream::iter(due).for_each_concurrent(AUDITS_AT_ONCE, audit).boxed().await;
        Ok(0)
    }

    async fn find_missing(&self, server: ServerId) -> Result<()> {
        let mut from = ChunkId(0);
        loop {
            let chunks: Vec<ChunkId> = {
                let state = self.state().await;
                state.kv.under(HOLDS, server, from).take(PAGE_ROWS).map(|(id, _)| id).collect()
            };
            let Some(last) = chunks.last() else { return Ok(()) };
            from = ChunkId(last.0 + 1);
            match self.call(server, from, Op::FindMissing { chunks }).await {
                Ok(chunk_api::Reply::Missing(missing)) => self.suspect(server, missing).await?,
                Ok(other) => return Err(failure(from, other.unexpected())),
                Err(fault) => return Err(failure(from, fault)),
            }
        }
    }

    pub(super) fn note_hot(&self, chunks: &[ChunkId]) {
        let mut heat = self.heat.lock();
        for chunk in chunks {
            if heat.len() < HOT_CHUNKS || heat.contains_key(chunk) {
                heat.insert(*chunk, self.tick());
            }
        }
    }

    /// Gives hot chunks more replicas, and takes them from those that have cooled.
    pub(super) async fn follow_demand(&self) -> Result<usize> {
        let (now, mut changes) = (self.tick(), Vec::new());
        self.heat.lock().retain(|_, last| now < *last + HOT_EXTRA.1);
        self.for_each(HOT, ChunkId(0), |_, chunk, ()| {
            if now >= HOT_EXTRA.1 && !self.heat.lock().contains_key(&chunk) {
                changes.push(Command::SetExtra { chunk, extra: 0 });
            }
            true
        })
        .await;
        {
            let state = self.state().await;
            let is_new = |chunk: &&ChunkId| {
                state
                    .kv
                    .get(CHUNKS, chunk)
                    .is_some_and(|row| row.extra == 0 && !row.is_open() && row.shards.is_none())
            };
            changes.extend(
                self.heat
                    .lock()
                    .keys()
                    .filter(is_new)
                    .map(|chunk| Command::SetExtra { chunk: *chunk, extra: HOT_EXTRA.0 }),
            );
        }
        join_all(changes.into_iter().map(|change| self.commit(change)))
            .await
            .into_iter()
            .map(|done| done.map(|_| 1))
            .sum()
    }

    /// Forgets clients and chunkds that are gone.
    pub(super) async fn tidy(&self, next_slots: &mut u64) -> Result<usize> {
        self.tidy_holders();
        self.review_mount_records().await?;
        let mut forgotten = 0;
        if self.tick() >= *next_slots {
            *next_slots = self.tick() + AUDIT_TICKS;
            forgotten = self.forget_old_slots().await?;
        }
        let has_left = |member: &Member| member.is_dead() && member.row.role != Role::Serving;
        let left: Vec<ServerId> =
            self.fleet.lock().0.iter().filter(|(_, member)| has_left(member)).map(|(id, _)| *id).collect();
        for id in left {
            if self.state().await.kv.under(HOLDS, id, ChunkId(0)).next().is_none() {
                self.commit(Command::Forget { id }).await?;
                self.fleet.lock().0.remove(&id);
            }
        }
        Ok(forgotten)
    }

    async fn forget_old_slots(&self) -> Result<usize> {
        let (mut from, mut forgotten) = ((ClientId(0), 0), 0);
        loop {
            let mut slots = Vec::new();
            self.for_each(SLOTS, from, |state, key, slot| {
                if state.meta.clock.now().since(slot.time) > SLOT_LIFE {
                    slots.push(key);
                }
                slots.len() < PAGE_ROWS
            })
            .await;
            let Some(last) = slots.last() else { return Ok(forgotten) };
            (from, forgotten) = (*last, forgotten + slots.len());
            self.commit(Command::ForgetSlots { slots }).await?;
        }
    }
}
