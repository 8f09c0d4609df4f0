//! Data that has been read, or is being read, by chunk and offset. It never goes stale: a chunk's
//! bytes do not change.

use crate::{Shared, fetch::Miss, piece::Piece};
use bytes::Bytes;
use cairn_wire::{ids::ChunkId, limits::BLOCK_BYTES, node::Extent};
use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, Shared as SharedFuture, ready},
};
use std::{collections::BTreeMap, ops::Range, sync::Arc};

const SHORT_BYTES: usize = 1 << 20;
/// What a range costs beyond its data.
const ENTRY_BYTES: usize = 1 << 10;
const KEPT_BEHIND: u32 = 2 << 20;

type Fetch = SharedFuture<BoxFuture<'static, Option<Arc<Piece>>>>;

struct Cached {
    end: u32,
    number: u64,
    cost: usize,
    fetch: Fetch,
}

pub struct Cache {
    /// Ranges that do not overlap, by where they start.
    ranges: BTreeMap<(ChunkId, u32), Cached>,
    /// The same, by their numbers.
    by_age: BTreeMap<u64, (ChunkId, u32)>,
    added: u64,
    bytes: usize,
    capacity: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Cache {
        Cache { ranges: BTreeMap::new(), by_age: BTreeMap::new(), added: 0, bytes: 0, capacity }
    }

    /// The range that holds `at`, or else the gap around it.
    fn find(&self, chunk: ChunkId, at: u32) -> (Range<u32>, Option<Fetch>) {
        let before = self.ranges.range((chunk, 0)..=(chunk, at)).next_back();
        if let Some(((_, start), cached)) = before
            && at < cached.end
        {
            return (*start..cached.end, Some(cached.fetch.clone()));
        }
        let after = self.ranges.range((chunk, at)..=(chunk, u32::MAX)).next();
        (before.map_or(0, |(_, cached)| cached.end)..after.map_or(u32::MAX, |((_, start), _)| *start), None)
    }

    pub fn has(&self, chunk: ChunkId, at: u32) -> bool {
        self.find(chunk, at).1.is_some()
    }

    /// The range must lie in a gap. `cost` is the memory that its blocks take.
    fn add(&mut self, chunk: ChunkId, range: Range<u32>, fetch: Fetch, cost: usize) {
        self.added += 1;
        self.bytes += cost;
        self.ranges.insert((chunk, range.start), Cached { end: range.end, number: self.added, cost, fetch });
        self.by_age.insert(self.added, (chunk, range.start));
        while self.bytes > self.capacity
            && let Some((_, &(chunk, start))) = self.by_age.first_key_value()
        {
            self.remove(chunk, start);
        }
    }

    /// Keeps the blocks that were fetched for a read at `at`, unless another has brought them meanwhile.
    fn keep(&mut self, chunk: ChunkId, at: u32, piece: Arc<Piece>) {
        let (gap, None) = self.find(chunk, at) else { return };
        let start = piece.blocks.first().map_or(at, |(start, _)| *start);
        let (range, cost) = (start.max(gap.start)..piece.end.min(gap.end), (piece.end - start) as usize);
        self.add(chunk, range, ready(Some(piece)).boxed().shared(), cost + ENTRY_BYTES);
    }

    fn remove(&mut self, chunk: ChunkId, start: u32) {
        if let Some(cached) = self.ranges.remove(&(chunk, start)) {
            self.by_age.remove(&cached.number);
            self.bytes -= cached.cost;
        }
    }

    /// For a reader that has gone through `read`: drops what ends a little way behind it. What is nearer may
    /// still be wanted by its earlier reads.
    pub fn let_go_before(&mut self, chunk: ChunkId, read: Range<u32>) {
        let behind = read.start.saturating_sub(KEPT_BEHIND);
        let passed = self.ranges.range((chunk, behind.saturating_sub(2 * KEPT_BEHIND))..(chunk, behind));
        let passed: Vec<u32> =
            passed.filter(|(_, cached)| cached.end <= behind).map(|((_, start), _)| *start).collect();
        for start in passed {
            self.remove(chunk, start);
        }
    }
}

/// The range to fetch for `at`, within `free`. It starts at a block's usual boundary if it can, and is about `step` long.
fn on_grid(at: u32, step: u32, bounds: &Range<u32>, free: Range<u32>) -> Range<u32> {
    let block = BLOCK_BYTES as u32;
    // A short slice was written by itself, so its blocks are counted from its start.
    let origin = if bounds.len() <= SHORT_BYTES { bounds.start } else { 0 };
    let boundary = |offset: u32| origin + (offset - origin) / block * block;
    let start = boundary(at).max(bounds.start).max(free.start);
    start..boundary(start).saturating_add(step.next_multiple_of(block)).min(bounds.end).min(free.end)
}

impl Shared {
    /// Starts fetching what the cache lacks of a part of a chunk, and nothing outside `bounds`.
    pub fn prefetch(self: &Arc<Self>, extent: &Extent, bounds: &Range<u32>, mut part: Range<u32>, step: u32) {
        let mut cache = self.cache.lock();
        while !part.is_empty() {
            let (mut range, found) = cache.find(extent.chunk, part.start);
            if found.is_none() {
                range = on_grid(part.start, step, bounds, range);
                let (shared, source, wanted) = (self.clone(), extent.clone(), range.clone());
                let task = self.runtime.spawn(async move { shared.fetch(&source, wanted).await });
                let fetch = task.map(|piece| piece.ok()?.ok().map(Arc::new)).boxed().shared();
                // Whole blocks come, however little is asked for.
                cache.add(extent.chunk, range.clone(), fetch, range.len() + BLOCK_BYTES);
            }
            part.start = range.end;
        }
    }

    /// Of what the cache lacks, it fetches only the blocks that it needs.
    pub async fn read_chunk(
        self: &Arc<Self>,
        extent: &Extent,
        mut part: Range<u32>,
        parts: &mut Vec<Bytes>,
    ) -> Result<(), Miss> {
        while !part.is_empty() {
            let (range, fetch) = self.cache.lock().find(extent.chunk, part.start);
            let wanted = part.start..part.end.min(range.end);
            let piece = match OptionFuture::from(fetch).await {
                Some(Some(piece)) => piece,
                failed => {
                    // What is wrong with the range may lie outside what this read needs.
                    if failed.is_some() {
                        self.cache.lock().remove(extent.chunk, range.start);
                    }
                    let piece = Arc::new(match self.read_locally(extent, &wanted) {
                        Some(piece) => piece,
                        None => Box::pin(self.fetch(extent, wanted.clone())).await?,
                    });
                    self.cache.lock().keep(extent.chunk, wanted.start, piece.clone());
                    piece
                }
            };
            part.start = wanted.end;
            piece.copy_to(parts, wanted);
        }
        Ok(())
    }
}
