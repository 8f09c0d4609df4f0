//! Appends: each replica writes the blocks and passes them on, and answers when the rest have.

use crate::{
    Chunkd,
    live::{Live, Order},
};
use bytes::{Bytes, BytesMut};
use cairn_wire::{
    chunk_api::{self, Fault, Op, Reply},
    ids::ChunkId,
    location::Peer,
};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// With the time that a sync takes, this keeps the promise that closed files are stable in 2 s.
const SYNC_EVERY: Duration = Duration::from_millis(900);
const SYNCS_AT_ONCE: usize = 16;
/// A replica that has had no append for this long may belong to no chunk.
pub const UNUSED_AFTER: Duration = Duration::from_secs(45);
/// The most blocks in the indexes of growing replicas together, which is 64 MiB, or 16 chunks of short lines.
const GROWING_BLOCKS: usize = 4 << 20;

type Answer = BoxFuture<'static, Result<(Reply, Bytes), Fault>>;

/// What one replica tells the next about some blocks.
pub struct Link {
    /// The replicas that have yet to get them.
    pub chain: Vec<Peer>,
    /// Where in the chunk they start.
    pub at: u32,
    /// How many replicas have them.
    pub hop: u8,
    pub sync: bool,
}

impl Chunkd {
    pub(crate) fn append(
        &self,
        chunk: ChunkId,
        blocks: BytesMut,
        chain: Vec<Peer>,
        order: Order,
        sync: bool,
    ) -> Result<Answer, Fault> {
        let began = Instant::now();
        let live = self.store.live(chunk).ok_or(Fault::Closed)?;
        // Held until the blocks are queued for the next replica, so that it gets them in this order.
        let _in_order = live.relaying.lock();
        let (at, blocks) = live.order(&self.store, blocks, order)?;
        Ok(self.relay(&live, blocks, Link { chain, at, hop: 1, sync }, began))
    }

    pub(crate) fn forward(
        &self,
        chunk: ChunkId,
        blocks: Bytes,
        link: Link,
        from_neighbour: bool,
    ) -> Result<Answer, Fault> {
        let began = Instant::now();
        let live = self.store.live(chunk).ok_or(Fault::Closed)?;
        let _in_order = live.relaying.lock();
        live.follow(&self.store, &blocks, link.at, from_neighbour)?;
        Ok(self.relay(&live, blocks, Link { hop: link.hop.saturating_add(1), ..link }, began))
    }

    fn relay(&self, live: &Arc<Live>, blocks: Bytes, link: Link, began: Instant) -> Answer {
        let Link { chain, at, hop, sync } = link;
        let rest = chain.split_first().map(|(next, chain)| {
            let from_neighbour = next.is_beside(&self.config.address);
            let op = Op::Forward { chain: chain.to_vec(), at, sync, hop, from_neighbour };
            chunk_api::call(&self.pool, next, live.chunk, op, blocks)
        });
        if !sync {
            live.sync_early_if_due(&self.store);
        }
        let (live, store, tail) = (live.clone(), self.store.clone(), live.tail());
        async move {
            let here = async { if sync { live.sync(&store, tail.len).await } else { Ok(()) } };
            let (here, rest) = futures::join!(here, futures::future::OptionFuture::from(rest));
            let calls = if hop == 1 { &store.timings.appends } else { &store.timings.forwards };
            calls.record(began.elapsed());
            here.and(rest.transpose()).inspect_err(|_| drop(live.freeze()))?;
            Ok((Reply::Tail(tail), Bytes::new()))
        }
        .boxed()
    }

    pub(crate) async fn sync_in_background(&self) {
        loop {
            let began = Instant::now();
            let replicas = self.store.all_live();
            freeze_largest(&replicas, GROWING_BLOCKS);
            let is_unused = |live: &&Arc<Live>| live.tail().len == 0 && live.created.elapsed() > UNUSED_AFTER;
            self.news.lock().note_unused(replicas.iter().filter(is_unused).map(|live| live.chunk));
            futures::stream::iter(replicas)
                .for_each_concurrent(SYNCS_AT_ONCE, |live| async move {
                    if live.is_unsynced() {
                        // A failure freezes the replica, so the next append brings on a seal.
                        drop(live.sync(&self.store, live.tail().len).await);
                    }
                })
                .await;
            sleep(SYNC_EVERY.saturating_sub(began.elapsed())).await;
        }
    }
}

/// Freezes replicas until the rest have at most `most` blocks. Each is then sealed, by its writer's next append
/// or for being idle, which moves its index to the disk.
pub fn freeze_largest(replicas: &[Arc<Live>], most: usize) {
    let mut sizes: Vec<_> = replicas.iter().map(|live| (live.growing_blocks(), live)).collect();
    let mut total: usize = sizes.iter().map(|(blocks, _)| blocks).sum();
    if total > most {
        sizes.sort_by_key(|(blocks, _)| *blocks);
    }
    while total > most
        && let Some((blocks, largest)) = sizes.pop()
    {
        largest.freeze();
        total -= blocks;
    }
}
