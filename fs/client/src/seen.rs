//! What a handle has read from open chunks. Power loss on every replica can take that back, and a sync
//! must then fail.

use crate::{Error, File, Result};
use cairn_wire::{block::Origin, ids::ChunkId, node::Extent};
use std::collections::BTreeMap;

/// Bounds what a follower that never syncs keeps. The oldest go, which have long been sealed.
const MOST_CHUNKS: usize = 64;

/// How far each chunk was read, and a block that is no earlier than that.
#[derive(Clone, Default)]
pub struct Seen(BTreeMap<ChunkId, (u32, Origin)>);

impl Seen {
    /// Whether nothing was read from an open chunk other than this one.
    pub fn is_within(&self, chunk: Option<ChunkId>) -> bool {
        self.0.keys().all(|seen| Some(*seen) == chunk)
    }

    pub fn note(&mut self, extent: &Extent, read_to: u32, origin: Origin) {
        let before = self.0.get(&extent.chunk).map_or(0, |(end, _)| *end);
        let is_open = extent.len == 0;
        if is_open && read_to > before {
            self.0.insert(extent.chunk, (read_to, origin));
        } else if !is_open && extent.len >= before {
            self.0.remove(&extent.chunk);
        }
        if self.0.len() > MOST_CHUNKS {
            self.0.pop_first();
        }
    }
}

impl File {
    /// Fails if any of `seen` is gone. Call it once the file is stable, with its `open` chunk.
    pub(crate) async fn check_kept(&self, seen: Seen, open: Option<ChunkId>) -> Result<()> {
        let (shared, inode) = (&self.hold.shared, self.inode());
        for (chunk, read) in seen.0 {
            let (_, origin) = read;
            // The mark outlives truncation and merging, as the chunk itself does not.
            if open != Some(chunk) && shared.seal_for(inode, chunk, origin.writer).await?.seq < origin.seq {
                return Err(Error::WritesLost);
            }
            self.seen.lock().0.retain(|known, now| (*known, *now) != (chunk, read));
        }
        Ok(())
    }
}
