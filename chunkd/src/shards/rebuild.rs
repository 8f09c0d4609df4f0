//! What is made of gathered pages: blocks for a reader, and the file of a shard.

use super::{
    file,
    gather::{Gatherer, Pages, WINDOW_PAGES},
};
use crate::{
    Chunkd,
    fill::{Blocks, salvage},
};
use bytes::Bytes;
use cairn_wire::{
    block::Header,
    chunk_api::{Fault, Reply},
    host::offload,
    ids::ChunkId,
    limits::RECORD_BYTES,
    location::Peer,
    stripe::{BODY_AT, Manifest, PAGE_BYTES, Stripe},
};
use std::ops::Range;

const _: () = assert!((WINDOW_PAGES - 2) * PAGE_BYTES > RECORD_BYTES as u32, "any block fits in a window");

/// The start of a range of a chunk, as far as it lies in one window of one data shard.
struct Target {
    number: usize,
    /// Of the shard's body, from the start of a block.
    span: Range<u32>,
    /// Where in the chunk the last block ends that is wholly in `span`.
    end: u32,
}

impl Target {
    fn of(manifest: &Manifest, range: &Range<u32>) -> Option<Target> {
        let number = manifest.indexes.iter().position(|index| range.start < index.end())?;
        let index = &manifest.indexes[number];
        let (in_file, mut end) = index.find(range);
        let mut span = in_file.start.checked_sub(BODY_AT)?..in_file.end - BODY_AT;
        let window_end = (span.start / PAGE_BYTES + WINDOW_PAGES) * PAGE_BYTES;
        if span.end > window_end {
            span.end = window_end;
            end = index.blocks_in(&(BODY_AT + window_end..u32::MAX)).next()?.start;
        }
        (end > range.start).then_some(Target { number, span, end })
    }

    fn pages(&self) -> Range<u32> {
        self.span.start / PAGE_BYTES..self.span.end.div_ceil(PAGE_BYTES)
    }
}

/// The bytes of a span of a body, from the pages that it lies in. One that is lacking counts as zeros, so the blocks
/// there fail their check.
fn join(pages: &Pages, span: &Range<u32>) -> Bytes {
    let skipped = (span.start % PAGE_BYTES) as usize;
    let mut bytes = Vec::with_capacity(pages.len() * PAGE_BYTES as usize);
    for page in pages {
        let end = bytes.len() + PAGE_BYTES as usize;
        bytes.extend_from_slice(page.as_deref().unwrap_or_default());
        bytes.resize(end, 0);
    }
    Bytes::from(bytes).slice(skipped..skipped + span.len())
}

/// The blocks that a run starts with, as far as they lie wholly in its first `sound` bytes, and where they end.
fn leading_blocks(run: &Bytes, sound: usize) -> Option<(u32, Bytes)> {
    let (mut at, mut end) = (0, None);
    while let Ok(header) = Header::parse(&run[at..sound.min(run.len())]) {
        (at, end) = (at + header.size(), Some(header.end()));
    }
    Some((end?, run.slice(..at)))
}

impl Chunkd {
    /// At least the first block of `range`, and how far the blocks go.
    pub(crate) async fn recover(
        &self,
        chunk: ChunkId,
        stripe: &Stripe,
        range: Range<u32>,
    ) -> Result<(u32, Bytes), Fault> {
        let _room = self.coding.recoveries.acquire().await;
        let mut gatherer = self.gather_from(chunk, stripe).await?;
        let target = Target::of(&gatherer.manifest, &range).ok_or(Fault::Missing)?;
        let pages = gatherer.rebuild(target.number, target.pages()).await;
        let sound_pages = pages.iter().take_while(|page| page.is_some()).count();
        let sound =
            (sound_pages * PAGE_BYTES as usize).saturating_sub((target.span.start % PAGE_BYTES) as usize);
        leading_blocks(&join(&pages, &target.span), sound).ok_or_else(|| gatherer.fault())
    }

    /// Adds the blocks of these ranges, as far as they can be read or rebuilt.
    pub(crate) async fn fetch_from_shards(
        &self,
        chunk: ChunkId,
        stripe: &Stripe,
        ranges: Vec<Range<u32>>,
        blocks: &mut Blocks,
    ) {
        let Ok(mut gatherer) = self.gather_from(chunk, stripe).await else { return };
        for mut range in ranges {
            while !range.is_empty()
                && let Some(target) = Target::of(&gatherer.manifest, &range)
            {
                range.start = target.end;
                let pages = gatherer.read(target.number, target.pages()).await;
                blocks.add(offload(&self.host, move || salvage(chunk, &join(&pages, &target.span))).await);
            }
        }
    }

    pub(super) async fn take_shard(&self, chunk: ChunkId, id: ChunkId, from: Peer) -> Result<Reply, Fault> {
        self.make_shard(id, self.gather_offered(chunk, id, from).await?, false).await
    }

    pub(super) async fn rebuild_shard(
        &self,
        chunk: ChunkId,
        id: ChunkId,
        stripe: &Stripe,
        accepts_gaps: bool,
    ) -> Result<Reply, Fault> {
        self.make_shard(id, self.gather_from(chunk, stripe).await?, accepts_gaps).await
    }

    /// A file that is there is replaced only by a whole one: its read errors may pass.
    async fn make_shard(
        &self,
        id: ChunkId,
        mut gatherer: Gatherer<'_>,
        accepts_gaps: bool,
    ) -> Result<Reply, Fault> {
        let (_turn, _room) = (self.turns.take(id).await, self.coding.makings.acquire().await);
        let manifest = gatherer.manifest.clone();
        let number = manifest.number_of(id).ok_or(Fault::Missing)?;
        let body = &manifest.bodies[number];
        // The master may order this of a full chunkd, since encoding makes room. But the room may be made elsewhere.
        self.store.check_room(body.len.into(), true)?;
        let (mut parts, mut whole) = (vec![Bytes::from(file::head(id, body.len))], true);
        for first in body.pages().step_by(WINDOW_PAGES as usize) {
            let window = first..body.pages().end.min(first + WINDOW_PAGES);
            let pages = gatherer.read(number, window.clone()).await;
            whole &= !pages.contains(&None);
            // A holder that was out of reach may have what is lacking.
            if !whole && (!accepts_gaps || gatherer.fault() != Fault::Damaged) {
                return Err(gatherer.fault());
            }
            parts.push(join(&pages, &body.span(&window)));
        }
        parts.push(manifest.encode().into());

        self.news.lock().doubt(id);
        let store = self.store.clone();
        let written = offload(&self.host, move || {
            if !whole && store.exists(id) {
                return Err(Fault::Damaged);
            }
            store.count(|load| load.written_bytes += parts.iter().map(|part| part.len() as u64).sum::<u64>());
            store.replace_shard(id, &parts.iter().map(|part| &part[..]).collect::<Vec<_>>())
        });
        let written = written.await;
        self.news.lock().touched.insert(id);
        written?;
        Ok(Reply::Rebuilt { whole })
    }
}
