//! Data that has been read, or is being read, by chunk and offset. It never goes stale: a chunk's
//! bytes do not change.

use crate::{Shared, fetch::Miss};
use bytes::Bytes;
use cairn_wire::{
    block::{self, Header, Unreadable},
    ids::ChunkId,
    limits::BLOCK_BYTES,
    node::Extent,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared as SharedFuture},
};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

const SHORT_BYTES: usize = 1 << 20;

/// The checked data of consecutive blocks, each with its offset in the chunk.
#[derive(Default)]
pub struct Piece {
    pub blocks: Vec<(u32, Bytes)>,
    pub end: u32,
    /// Why the block that came after `end` gave no data, if one came.
    pub obstacle: Option<Unreadable>,
}

impl Piece {
    /// The blocks of a run that go on without a gap from the one that holds `from`.
    pub fn unpack(chunk: ChunkId, mut run: Bytes, from: u32) -> Piece {
        let mut piece = Piece { end: from, ..Piece::default() };
        while !run.is_empty() && piece.obstacle.is_none() {
            let header = Header::verify(chunk, &run)
                .ok()
                .filter(|header| (header.offset..header.end()).contains(&piece.end))
                .ok_or(Unreadable::Damaged);
            match header.and_then(|header| Ok((header, block::data(&header, &run)?))) {
                Ok((header, data)) => {
                    piece.blocks.push((header.offset, data));
                    (piece.end, run) = (header.end(), run.slice(header.size()..));
                }
                Err(why) => piece.obstacle = Some(why),
            }
        }
        piece
    }

    pub fn copy_to(&self, parts: &mut Vec<Bytes>, range: Range<u32>) {
        let first = self.blocks.partition_point(|(start, data)| start + data.len() as u32 <= range.start);
        for (start, data) in self.blocks[first..].iter().take_while(|(start, _)| *start < range.end) {
            parts.push(data.slice(
                range.start.saturating_sub(*start) as usize..data.len().min((range.end - start) as usize),
            ));
        }
    }

    /// Puts runs of small blocks together, so that a read is not answered in thousands of parts.
    pub fn join_small_blocks(&mut self) {
        if self.blocks.len() > 1
            && (self.end - self.blocks[0].0) as usize / self.blocks.len() < BLOCK_BYTES / 8
        {
            let parts: Vec<&[u8]> = self.blocks.iter().map(|(_, data)| &data[..]).collect();
            self.blocks = vec![(self.blocks[0].0, parts.concat().into())];
        }
    }
}

type Fetch = SharedFuture<BoxFuture<'static, Option<Arc<Piece>>>>;

pub struct Cache {
    /// Ranges that do not overlap, by where they start, each with its end and its number.
    ranges: BTreeMap<(ChunkId, u32), (u32, u64, Fetch)>,
    /// Oldest first, with what each is charged.
    by_age: VecDeque<((ChunkId, u32), u64, usize)>,
    added: u64,
    bytes: usize,
    capacity: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Cache {
        Cache { ranges: BTreeMap::new(), by_age: VecDeque::new(), added: 0, bytes: 0, capacity }
    }

    /// The range that holds `at`. A new one starts at a block's usual boundary if it can, and is
    /// `step` long unless the end of `bounds` or another range comes first.
    fn find(
        &mut self,
        chunk: ChunkId,
        at: u32,
        step: u32,
        bounds: &Range<u32>,
        fetch: impl FnOnce(Range<u32>) -> Fetch,
    ) -> (Range<u32>, Fetch) {
        let before = self.ranges.range((chunk, 0)..=(chunk, at)).next_back();
        if let Some(((_, start), (end, _, found))) = before.filter(|(_, (end, ..))| at < *end) {
            return (*start..*end, found.clone());
        }
        let block = BLOCK_BYTES as u32;
        // A short slice was written by itself, so its blocks are counted from its start.
        let origin = if bounds.len() <= SHORT_BYTES { bounds.start } else { 0 };
        let boundary = |offset: u32| origin + (offset - origin) / block * block;
        let start = boundary(at).max(bounds.start).max(before.map_or(0, |(_, (end, ..))| *end));
        let after = self.ranges.range((chunk, at)..=(chunk, u32::MAX)).next();
        let limit = after.map_or(bounds.end, |((_, start), _)| bounds.end.min(*start));
        let range = start..boundary(start).saturating_add(step.next_multiple_of(block)).min(limit);
        // Whole blocks come, however little is asked for.
        let (fetch, cost) = (fetch(range.clone()), range.len() + BLOCK_BYTES);
        self.added += 1;
        self.bytes += cost;
        self.ranges.insert((chunk, start), (range.end, self.added, fetch.clone()));
        self.by_age.push_back(((chunk, start), self.added, cost));
        while self.bytes > self.capacity
            && let Some((key, number, cost)) = self.by_age.pop_front()
        {
            self.bytes -= cost;
            if self.ranges.get(&key).is_some_and(|(_, present, _)| *present == number) {
                self.ranges.remove(&key);
            }
        }
        (range, fetch)
    }
}

impl Shared {
    fn find(
        self: &Arc<Self>,
        extent: &Extent,
        bounds: &Range<u32>,
        at: u32,
        step: u32,
    ) -> (Range<u32>, Fetch) {
        self.cache.lock().find(extent.chunk, at, step, bounds, |range| {
            let (shared, extent) = (self.clone(), extent.clone());
            let task = self.runtime.spawn(async move { shared.fetch(&extent, range).await });
            task.map(|piece| piece.ok()?.ok().map(Arc::new)).boxed().shared()
        })
    }

    /// Starts fetching what the cache lacks of a part of a chunk, and nothing outside `bounds`.
    pub fn prefetch(self: &Arc<Self>, extent: &Extent, bounds: &Range<u32>, mut part: Range<u32>, step: u32) {
        while !part.is_empty() {
            part.start = self.find(extent, bounds, part.start, step).0.end;
        }
    }

    pub async fn read_chunk(
        self: &Arc<Self>,
        extent: &Extent,
        bounds: &Range<u32>,
        mut part: Range<u32>,
        step: u32,
        parts: &mut Vec<Bytes>,
    ) -> Result<(), Miss> {
        while !part.is_empty() {
            let (range, fetch) = self.find(extent, bounds, part.start, step);
            let wanted = part.start..part.end.min(range.end);
            let piece = match fetch.await {
                Some(piece) => piece,
                // What is wrong with the range may lie outside what this read needs.
                None => {
                    self.cache.lock().ranges.remove(&(extent.chunk, range.start));
                    Arc::new(self.fetch(extent, wanted.clone()).await?)
                }
            };
            part.start = wanted.end;
            piece.copy_to(parts, wanted);
        }
        Ok(())
    }
}
