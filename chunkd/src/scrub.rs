//! Rereads every replica and shard in the background, so that damage is found while other copies are sound.

use crate::{Chunkd, store};
use cairn_wire::{
    chunk_api::{Fault, Holding},
    host::offload,
    ids::ChunkId,
};
use std::time::Duration;
use tokio::time::sleep;

/// A chunkd with little data gets through it well within the period, at no noticeable cost.
const SLOWEST_BYTES_PER_SECOND: f64 = 256.0 * 1024.0;
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// What opening a replica costs, in bytes read, so that tiny ones are paced too.
const OPENING_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
enum Kind {
    Replica,
    Shard,
}

impl Chunkd {
    /// Reads a replica from the disk, and tells the master if it is damaged.
    pub(crate) async fn verify(&self, chunk: ChunkId) -> Result<Holding, Fault> {
        let _turn = self.turns.take(chunk).await;
        // A live replica may be caught in the middle of a write, so only what it had before counts.
        let live_len = self.store.live(chunk).map(|live| live.tail().len);
        let scan = self.store.scan(chunk).await?.ok_or(Fault::Missing)?;
        let holding = scan.holding(self.host.boot());
        let unbroken = holding.ranges.first().filter(|first| first.start == 0).map_or(0, |first| first.end);
        if live_len.map_or(!scan.intact, |len| unbroken < len) {
            let state = if scan.unread { "cannot all be read" } else { "is damaged" };
            tracing::warn!("the replica of chunk {chunk} {state}");
            self.news.lock().note_damaged(chunk);
        }
        Ok(holding)
    }

    pub(crate) async fn scrub(&self) {
        let period = self.config.scrub_period;
        loop {
            let disk = self.store.disk.clone();
            let files = offload(&self.host, move || disk.list()).await.unwrap_or_else(|error| {
                tracing::warn!("cannot scrub: {error}");
                Vec::new()
            });
            let replicas = store::replicas(&files).into_iter().map(|(id, size)| (Kind::Replica, id, size));
            let shards = store::shards(&files).into_iter().map(|(id, size)| (Kind::Shard, id, size));
            let mut stored: Vec<_> = replicas.chain(shards).collect();
            drop(files);
            let total: u64 = stored.iter().map(|(_, _, size)| size + OPENING_BYTES).sum();
            let rate = (total as f64 / period.as_secs_f64()).max(SLOWEST_BYTES_PER_SECOND);
            // Starting anywhere, so that a chunkd that restarts often still gets round to them all.
            let start = self.host.random() as usize % stored.len().max(1);
            stored.rotate_left(start);
            for (kind, id, size) in stored {
                sleep(Duration::from_secs_f64((size + OPENING_BYTES) as f64 / rate)).await;
                let verified = match kind {
                    Kind::Replica => self.verify(id).await.map(drop),
                    Kind::Shard => self.verify_shard(id).await.map(drop),
                };
                match verified {
                    Ok(()) | Err(Fault::Damaged) => self.store.count(|load| load.scrubbed_bytes += size),
                    Err(Fault::Missing | Fault::NeedsNewer(_)) => {}
                    Err(fault) => tracing::warn!("cannot scrub {id}: {fault}"),
                }
            }
            sleep(period.min(LONGEST_REST)).await;
        }
    }
}
