//! What a handle has read from open chunks. Power loss on every replica can take that back, and a sync
//! must then fail.

use crate::{Error, File, Result, witness::Position};
use crate::{leases::Leased, open_files::Hold};
use cairn_wire::{
    ids::ChunkId,
    master_api::{Question, Reply, Request},
    node::Extent,
};
use std::collections::BTreeMap;

/// Bounds what a follower that never syncs keeps. The oldest go, which have long been sealed.
const MOST_CHUNKS: usize = 64;

/// How far each chunk was read.
#[derive(Clone, Default)]
pub struct Seen(BTreeMap<ChunkId, u32>);

impl Seen {
    /// Whether nothing was read from an open chunk other than this one.
    pub fn is_within(&self, chunk: Option<ChunkId>) -> bool {
        self.0.keys().all(|seen| Some(*seen) == chunk)
    }

    pub fn positions(&self) -> Vec<Position> {
        self.0.iter().map(|(chunk, len)| Position { chunk: *chunk, len: *len }).collect()
    }

    pub fn add(&mut self, position: Position) {
        let len = self.0.entry(position.chunk).or_default();
        *len = position.len.max(*len);
    }

    /// Returns whether the handle has now read further into an open chunk than before.
    fn note(&mut self, extent: &Extent, read_to: u32) -> bool {
        let before = self.0.get(&extent.chunk).copied().unwrap_or(0);
        let is_open = extent.len == 0;
        if is_open && read_to > before {
            self.0.insert(extent.chunk, read_to);
        } else if !is_open && extent.in_chunk().end >= before {
            self.0.remove(&extent.chunk);
        }
        if self.0.len() > MOST_CHUNKS {
            self.0.pop_first();
        }
        is_open && read_to > before
    }
}

impl File {
    pub(crate) fn note_read(&self, extent: &Extent, read_to: u32) {
        let mut seen = self.seen.lock();
        if !seen.note(extent, read_to) {
            return;
        }
        self.rhythm.lock().note_read();
        if let Some(witness) = &self.witness {
            witness.read(Position { chunk: extent.chunk, len: read_to });
        }
    }

    /// For a handle whose reads may be answered from a cache above this one: it may now read all that is there.
    #[doc(hidden)]
    pub fn note_all_read(&self) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        let leased = shared.leases.lock().view(file.inode);
        if let Some(Leased { view, .. }) = leased
            && let (Some(open), Some((tail, _))) = (&view.open, file.known_tail(&view))
        {
            self.note_read(open, tail.len);
        }
        self.guard().map(drop)
    }

    /// Fails if any of `seen` is gone. Call it once the file is stable, with its `open` chunk.
    pub(crate) async fn check_kept(&self, seen: Seen, open: Option<ChunkId>) -> Result<()> {
        let (shared, inode) = (&self.hold.shared, self.inode());
        if !seen.is_within(open) {
            let cuts = match shared.masters.call(&Request::Ask(Question::Cuts { inode })).await? {
                Reply::Cuts(cuts) => cuts,
                other => return Err(other.into()),
            };
            if cuts.iter().any(|(chunk, len)| seen.0.get(chunk).is_some_and(|read_to| read_to > len)) {
                return Err(Error::WritesLost);
            }
        }
        self.seen.lock().0.retain(|chunk, read_to| seen.0.get(chunk) != Some(read_to));
        Ok(())
    }
}
