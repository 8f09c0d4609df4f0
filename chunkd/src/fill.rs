//! Making a replica whole and stable. Sealing, repair and rebalancing are all this one step.
//!
//! It never erases bytes that it could not read, unless it has the whole chunk without them. A read error may
//! pass, and a person may get more out of a damaged file than its checks allow.

use crate::{
    Chunkd,
    layout::{self, HEAD_BYTES, Progress, Scan},
    live::{Live, summarise},
};
use bytes::Bytes;
use cairn_wire::{
    block::{self, Header},
    chunk_api::{self, Fault, Holding, Op, Reply, Summary},
    host::offload,
    ids::ChunkId,
    index::Index,
    location::Peer,
    stripe::Stripe,
};
use std::{collections::BTreeMap, ops::Range};

/// Where a chunk's blocks can be had.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub replicas: &'a [Peer],
    pub stripe: Option<&'a Stripe>,
}

/// Sound blocks by their offset in the chunk.
#[derive(Default)]
pub struct Blocks(pub BTreeMap<u32, (Header, Bytes)>);

impl Blocks {
    pub fn add(&mut self, blocks: impl IntoIterator<Item = (Header, Bytes)>) {
        self.0.extend(blocks.into_iter().map(|block| (block.0.offset, block)));
    }

    pub fn summary(&self, len: u32) -> Summary {
        let mut summary = Summary::default();
        for (header, _) in self.0.values().filter(|(header, _)| header.end() <= len) {
            summarise(&mut summary, header);
        }
        summary.tail.len = len;
        summary
    }

    fn gaps(&self, range: &Range<u32>) -> Vec<Range<u32>> {
        let (mut gaps, mut at) = (Vec::new(), range.start);
        for (header, _) in self.0.range(..range.end).map(|(_, block)| block) {
            gaps.push(at..header.offset);
            at = at.max(header.end());
        }
        gaps.push(at..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

/// What becomes of a replica's file when a new one is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OldFile {
    Erase,
    SetAside,
}

/// What a fill has found, in the replica's own files and at the sources.
struct Found {
    present: Option<Scan>,
    aside: Option<Scan>,
    /// Whether there are blocks that the present file lacks.
    gained: bool,
    whole: bool,
}

impl Found {
    /// `None` if the replica is best left as it is. Unless the chunk is `sealed`, a file that could not be
    /// read may reach past the length that was asked for, and that may be the length that counts in the end.
    fn fate(&self, sealed: bool) -> Option<OldFile> {
        let Some(present) = &self.present else { return Some(OldFile::Erase) };
        let unread = present.unread || self.aside.as_ref().is_some_and(|aside| aside.unread);
        if unread && !sealed {
            return None;
        }
        if self.whole {
            return Some(OldFile::Erase);
        }
        if sealed && !self.gained {
            return None;
        }
        match (present.accounted, &self.aside) {
            (true, _) => Some(OldFile::Erase),
            (false, None) => Some(OldFile::SetAside),
            (false, Some(_)) => None,
        }
    }
}

pub fn salvage(chunk: ChunkId, run: &Bytes) -> Vec<(Header, Bytes)> {
    let found = block::salvage(chunk, run).into_iter();
    found.map(|(at, header)| (header, run.slice(at..at + header.size()))).collect()
}

impl Chunkd {
    /// What the replica holds, which can no longer grow by appends.
    pub(crate) async fn freeze(&self, chunk: ChunkId, verify: bool) -> Result<Holding, Fault> {
        let remembered = self.store.live(chunk).map(|live| live.freeze());
        if !verify && let Some(Some(holding)) = remembered {
            return Ok(holding);
        }
        let _turn = self.turns.take(chunk).await;
        let mut holding =
            self.store.scan(chunk).await?.map(|scan| scan.holding(self.host.boot())).unwrap_or_default();
        match remembered {
            Some(Some(known)) => holding.trusted |= known.ranges == holding.ranges,
            Some(None) => holding.trusted = false,
            None => {}
        }
        Ok(holding)
    }

    pub(crate) async fn fill(
        &self,
        chunk: ChunkId,
        len: u32,
        sources: Sources<'_>,
        verify: bool,
        sealed: bool,
    ) -> Result<Reply, Fault> {
        let _turn = self.turns.take(chunk).await;
        let filled = async {
            if let Some(live) = self.store.live(chunk)
                && live.freeze().is_some()
                && !verify
                && let Some(summary) = self.fill_in_place(&live, len, sources).await?
            {
                return Ok(Reply::Filled { summary, whole: true });
            }
            self.fill_from_disk(chunk, len, sources, sealed).await
        };
        let filled = filled.await;
        self.news.lock().touched.insert(chunk);
        filled
    }

    /// Puts the chunk together from the sound blocks in the replica's own files, and those of the sources.
    async fn fill_from_disk(
        &self,
        chunk: ChunkId,
        len: u32,
        sources: Sources<'_>,
        sealed: bool,
    ) -> Result<Reply, Fault> {
        let _room = self.rewrites.acquire().await;
        let live = self.store.live(chunk);
        let failed = live.as_ref().is_some_and(|live| live.freeze().is_none());
        let (present, aside) = (self.store.scan(chunk).await?, self.store.scan_aside(chunk).await?);
        let mut before = present.as_ref().map(|scan| scan.holding(self.host.boot())).unwrap_or_default();
        before.trusted &= !failed;
        let is_stable =
            sealed && live.is_none() && present.as_ref().is_some_and(|scan| scan.is_stable_to(len));

        let mut blocks = Blocks::default();
        blocks.add(present.iter().flat_map(Scan::blocks));
        let had = blocks.0.len();
        blocks.add(aside.iter().flat_map(Scan::blocks));
        self.fetch(chunk, 0..len, sources, &mut blocks).await;
        let (summary, whole) = (blocks.summary(len), blocks.gaps(&(0..len)).is_empty());
        let found = Found { present, aside, gained: blocks.0.len() > had, whole };

        let Some(old_file) = found.fate(sealed) else { return Ok(Reply::Filled { summary, whole: false }) };
        // After a read error that has passed, the file needs no mending.
        if !is_stable {
            self.rewrite(chunk, len, blocks, before, old_file).await?;
        }
        // That also syncs the file's name, which the run that wrote it may not have lived to do.
        if is_stable || (whole && found.aside.is_some()) {
            let store = self.store.clone();
            offload(&self.host, move || store.remove_aside(chunk)).await?;
        }
        Ok(Reply::Filled { summary, whole })
    }

    /// The usual seal: the replica has everything, or all but the last few appends.
    async fn fill_in_place(
        &self,
        live: &Live,
        len: u32,
        sources: Sources<'_>,
    ) -> Result<Option<Summary>, Fault> {
        let (lacking, mut blocks) = (live.tail().len..len, Blocks::default());
        if lacking.start > len {
            return Ok(None);
        }
        self.fetch(live.chunk, lacking.clone(), sources, &mut blocks).await;
        if !blocks.gaps(&lacking).is_empty() {
            return Ok(None);
        }
        for (header, block) in blocks.0.range(lacking).map(|(_, block)| block) {
            live.catch_up(&self.store, *header, block)?;
        }
        live.seal(&self.store).await.map(Some)
    }

    /// Adds what `blocks` lacks of `range`, as far as any source has it sound.
    pub(crate) async fn fetch(
        &self,
        chunk: ChunkId,
        range: Range<u32>,
        sources: Sources<'_>,
        blocks: &mut Blocks,
    ) {
        if let Some(stripe) = sources.stripe {
            self.fetch_from_shards(chunk, stripe, blocks.gaps(&range), blocks).await;
        }
        'sources: for source in sources.replicas {
            for mut gap in blocks.gaps(&range) {
                while !gap.is_empty() {
                    let read = chunk_api::call(
                        &self.pool,
                        source,
                        chunk,
                        Op::Read { range: gap.clone() },
                        Bytes::new(),
                    );
                    let Ok((Reply::Blocks { end }, run)) = read.await else { continue 'sources };
                    blocks.add(offload(&self.host, move || salvage(chunk, &run)).await);
                    gap.start = end.max(gap.start + 1);
                }
            }
        }
    }

    /// Writes a new file, and never syncs the old one again, whose earlier sync may have failed.
    /// Blocks past `len` are kept: a later leader may yet seal the chunk at a greater length.
    /// A replica that is left with gaps claims no more than `before`, and stays in doubt if it was.
    pub(crate) async fn rewrite(
        &self,
        chunk: ChunkId,
        len: u32,
        blocks: Blocks,
        before: Holding,
        old_file: OldFile,
    ) -> Result<(), Fault> {
        self.news.lock().doubt(chunk);
        let whole = blocks.gaps(&(0..len)).is_empty();
        let boot = if whole || before.trusted { self.host.boot() } else { !self.host.boot() };
        let claimed = if whole { len } else { before.presumed_synced.unwrap_or(0).min(len) };
        let (store, synced) = (self.store.clone(), before.synced.max(claimed));
        offload(&self.host, move || {
            let (mut index, mut position) = (Index::default(), HEAD_BYTES as u32);
            let mut parts: Vec<&[u8]> = vec![&[]];
            for (header, block) in blocks.0.values() {
                index.push(position, header);
                position += block.len() as u32;
                parts.push(block);
            }
            let head = layout::head(chunk, boot, Progress { synced, index_at: position });
            let index = index.encode(chunk);
            parts[0] = &head;
            parts.push(&index);
            store.count(|load| load.written_bytes += parts.iter().map(|part| part.len() as u64).sum::<u64>());
            match old_file {
                OldFile::Erase => store.replace(chunk, &parts),
                OldFile::SetAside => store.set_aside_and_replace(chunk, &parts),
            }
        })
        .await
    }
}
