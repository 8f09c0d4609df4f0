//! Deciding when a chunk becomes shards, other shards or copies again.

use super::{Leader, PAGE_ROWS, Result, pacing::Setbacks, repack::Purpose, repair::ROUND_TIME, ticks};
use crate::{
    plan::fleet::Member,
    state::{
        State,
        rows::{CHUNKS, Chunk, TO_CONVERT, TO_REVIEW},
    },
};
use cairn_wire::{ids::ChunkId, redundancy::Code, status::Status};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};
use tokio::time::Instant;

/// No data is at risk while it waits, so a conversion goes at this part of repair's rate, unless space is short.
const SLOWER: u64 = 4;
/// One chunk is converted at a time for every so many chunkds, since each conversion keeps several of them busy.
const CHUNKDS_FOR_EACH: usize = 4;

/// What the rest of the leader needs to know.
#[derive(Default)]
pub struct Conversions {
    /// Whether chunks are being encoded, or about to be, that will then take less space.
    is_saving: AtomicBool,
    /// The last code that was found to need more chunkds than there are.
    too_wide: Mutex<Option<Code>>,
}

/// What a round remembers for the next.
#[derive(Default)]
pub struct Progress {
    /// The state's step at each recent round, with the tick of that round.
    steps: VecDeque<(u64, u64)>,
    /// A chunk that has been waiting since this step has settled.
    settled: u64,
    next: ChunkId,
    /// Whether the last conversion that was tried has failed. Nobody should then wait for the next to make room.
    is_failing: bool,
    setbacks: Setbacks,
}

fn saves_space(row: &Chunk) -> bool {
    row.wanted_code().is_some() && row.wanted.space(row.len.into()) < row.space(row.len.into())
}

impl Leader {
    pub(super) async fn convert_settled(&self, progress: &mut Progress) -> Result<usize> {
        let (began, now, is_short_of_space) = (Instant::now(), self.tick(), self.is_short_of_space());
        let (mut due, mut is_saving) = (Vec::new(), false);
        {
            let state = self.state().await;
            progress.steps.push_back((now, state.meta.history.position.step));
            let has_aged =
                |(tick, _): &mut (u64, u64)| *tick + ticks(self.master.config.settling_time) <= now;
            while let Some((_, step)) = progress.steps.pop_front_if(has_aged) {
                progress.settled = step;
            }
            progress.setbacks.retain(|chunk| state.kv.get(TO_CONVERT, &chunk).is_some());
            let page: Vec<_> = state.kv.all(TO_CONVERT, progress.next).take(PAGE_ROWS).collect();
            progress.next = page.get(PAGE_ROWS - 1).map_or(ChunkId(0), |(last, _)| last.after(1));
            let willing = self.fleet.lock().count(Member::is_willing);
            for (chunk, since) in page.into_iter().filter(|(chunk, _)| progress.setbacks.is_due(*chunk, now))
            {
                let Some(row) = self.ready_to_convert(&state, chunk, willing) else { continue };
                let is_urgent = is_short_of_space && saves_space(&row);
                is_saving |= saves_space(&row);
                if is_urgent || since <= progress.settled && !self.repairing.load(Relaxed) {
                    due.push((chunk, u64::from(row.len) * if is_urgent { 1 } else { SLOWER }));
                }
            }
        }
        // Repair comes first, unless it may itself be waiting for room.
        let may_go_on = || is_short_of_space || !self.repairing.load(Relaxed);
        self.conversions.is_saving.store(is_saving && may_go_on() && !progress.is_failing, Relaxed);

        // A round ends when space runs short, so that the next goes at the full rate.
        let lasts =
            || may_go_on() && began.elapsed() < ROUND_TIME && self.is_short_of_space() == is_short_of_space;
        let at_once = self.fleet.lock().count(Member::is_up).div_ceil(CHUNKDS_FOR_EACH).max(1);
        let mut due = due.into_iter().peekable();
        let in_time = std::iter::from_fn(|| due.next_if(|_| lasts()));
        let mut outcomes = self.work_at_pace(in_time, at_once, |leader, chunk| leader.convert(chunk).boxed());
        while let Some((chunk, outcome)) = outcomes.next().await {
            progress.setbacks.note(chunk, outcome.is_ok(), self.tick());
            progress.is_failing = outcome.is_err();
            self.conversions.is_saving.store(is_saving && !progress.is_failing, Relaxed);
            self.jobs.record("convert", outcome.as_ref().copied());
        }
        drop(outcomes);
        if let Some((chunk, _)) = due.next() {
            progress.next = chunk;
        }
        Ok(0)
    }

    /// One that awaits a review may be about to be rewritten, and one that is read heavily needs its copies.
    fn ready_to_convert(&self, state: &State, chunk: ChunkId, willing_chunkds: usize) -> Option<Chunk> {
        let row = state.kv.get(CHUNKS, &chunk)?;
        if let Some(code) = row.wanted_code().filter(|code| code.width() > willing_chunkds) {
            *self.conversions.too_wide.lock() = Some(code);
            return None;
        }
        (row.extra == 0 && state.kv.get(TO_REVIEW, &chunk).is_none()).then_some(row)
    }

    /// Gives a chunk the form that it should have, and says how many steps that took. Call it with the chunk busy.
    pub(super) async fn convert(&self, chunk: ChunkId) -> Result<usize> {
        let row = self.state().await.kv.get(CHUNKS, &chunk);
        let Some(row) = row.filter(Chunk::awaits_conversion) else { return Ok(0) };
        match row.wanted_code() {
            Some(code) => {
                let is_needed = saves_space(&row) && self.is_short_of_space();
                self.encode(chunk, &row, code, if is_needed { Purpose::Space } else { Purpose::Speed })
                    .await?;
            }
            None => self.decode(chunk, &row).await?,
        }
        self.note_margin_of(chunk).await;
        Ok(1)
    }

    /// Whether encoding is about to give room back.
    pub(super) fn is_saving_space(&self) -> bool {
        self.conversions.is_saving.load(Relaxed)
    }

    pub(super) fn report_coding(&self, status: &mut Status) {
        let serving = self.fleet.lock().count(Member::is_serving);
        let waiting = if status.coding.waiting_chunks > 0 { *self.conversions.too_wide.lock() } else { None };
        let mut codes = [status.widest_code, waiting, self.default_replicas().code()].into_iter().flatten();
        if let Some(code) = codes.find(|code| code.width() > serving) {
            status.warnings.push(format!(
                "{code} needs {} chunkds, and the cluster has {serving}, so new data stays as {} copies, and no lost shard is \
                 rebuilt; add chunkds",
                code.width(),
                code.parity() + 1
            ));
        }
    }
}
