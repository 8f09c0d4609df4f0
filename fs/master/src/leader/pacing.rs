//! How fast the background jobs work through chunks, and how long they leave one alone after a failure.

use super::{Leader, Result, ticks};
use crate::plan::fleet::Member;
use cairn_wire::ids::ChunkId;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::{Instant, sleep_until};

/// A chunk for which a step has failed is left alone for this long, doubling to 64 times as long.
const RETRY_TICKS: u64 = ticks(Duration::from_secs(2));
/// Unless the operator sets a rate, each chunkd that is up adds this to it: a fraction of what one disk can do.
const BYTES_PER_SECOND_EACH: u64 = 32 << 20;
const LEAST_BYTES_PER_SECOND: u64 = 128 << 20;

/// For each chunk for which a step has failed: how often, and the tick of its next try.
#[derive(Default)]
pub struct Setbacks(BTreeMap<ChunkId, (u32, u64)>);

impl Setbacks {
    pub fn is_due(&self, chunk: ChunkId, now: u64) -> bool {
        self.0.get(&chunk).is_none_or(|(_, retry)| *retry <= now)
    }

    pub fn has_failed(&self, chunk: ChunkId) -> bool {
        self.0.contains_key(&chunk)
    }

    /// Takes over what an earlier round knew of a chunk.
    pub fn inherit(&mut self, before: &Setbacks, chunk: ChunkId) {
        if let Some(setback) = before.0.get(&chunk) {
            self.0.insert(chunk, *setback);
        }
    }

    pub fn note(&mut self, chunk: ChunkId, has_succeeded: bool, now: u64) {
        let failures = self.0.remove(&chunk).map_or(0, |(failures, _)| failures);
        if !has_succeeded {
            self.0.insert(chunk, (failures + 1, now + (RETRY_TICKS << failures.min(6))));
        }
    }

    pub fn retain(&mut self, mut is_still_wanted: impl FnMut(ChunkId) -> bool) {
        self.0.retain(|chunk, _| is_still_wanted(*chunk));
    }
}

impl Leader {
    /// Does `work` on each chunk, with that chunk busy. Each comes with the bytes that it costs, and waits for its
    /// share of the rate before the next is taken on, so no queue outlasts `chunks`.
    pub(super) fn work_at_pace<'a>(
        &'a self,
        chunks: impl Iterator<Item = (ChunkId, u64)> + Send + 'a,
        at_once: usize,
        work: fn(&Leader, ChunkId) -> BoxFuture<'_, Result<usize>>,
    ) -> BoxStream<'a, (ChunkId, Result<usize>)> {
        stream::iter(chunks)
            .then(move |(chunk, bytes)| self.pace(bytes).map(move |()| chunk))
            .map(move |chunk| async move {
                let _busy = self.busy.take(chunk).await;
                (chunk, work(self, chunk).await)
            })
            .buffer_unordered(at_once)
            .boxed()
    }

    /// Waits until copying so much keeps within the permitted rate.
    pub(super) async fn pace(&self, bytes: u64) {
        let rate = self.master.config.repair_bytes_per_second.unwrap_or_else(|| {
            let chunkds = self.fleet.lock().count(Member::is_up) as u64;
            LEAST_BYTES_PER_SECOND.max(chunkds * BYTES_PER_SECOND_EACH)
        });
        let start = {
            let mut until = self.copying_until.lock();
            let start = Instant::now().max(*until);
            *until = start + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
            start
        };
        sleep_until(start).await;
    }
}
