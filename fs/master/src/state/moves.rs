//! Moving slices to a new chunk that has the same bytes, and settling what a review has found.

use super::{
    Result, State,
    command::{Move, NewChunk},
    rows::{CHUNKS, Chunk, SLICES, Slice, SliceRow, TO_REVIEW},
};
use cairn_wire::{
    ids::{ChunkId, Inode, ServerId},
    redundancy::Redundancy,
    refusal::Refusal,
};

/// A slice below this costs more to track and to fetch than its data is worth.
pub const TINY_BYTES: u32 = 1 << 20;
/// So many tiny slices in a row are worth merging.
pub const TINY_RUN: usize = 8;
/// At least so many blocks, of at most this size on average, are worth packing anew.
const SPLINTERS: (u32, u32) = (256, 4 << 10);

impl Chunk {
    /// Whether `len` bytes of it are in many tiny blocks.
    pub fn is_splintered(&self, len: u32) -> bool {
        let average = self.len / self.blocks.max(1);
        self.blocks >= SPLINTERS.0 && average <= SPLINTERS.1 && len >= average * SPLINTERS.0
    }
}

impl State {
    /// A slice that has changed meanwhile stays where it is.
    pub(super) fn move_slices(&mut self, to: NewChunk, moves: &[Move], default_replicas: Redundancy) {
        let NewChunk { chunk, len, blocks, replicas, stored } = to;
        let mut most_wanted = Redundancy::UNSET;
        for Move { inode, end, from, offset } in moves {
            let present = self.kv.get(SLICES, &(*inode, *end)).and_then(|row| self.slice(row));
            if present != Some(*from) {
                continue;
            }
            let Ok(node) = self.node(*inode) else { continue };
            assert!(offset + from.len <= len, "a slice lies in its chunk");
            let wanted = node.wanted(default_replicas);
            most_wanted = most_wanted.max(wanted);
            self.remove_slice(*inode, *end);
            self.extend_slices(*inode, (*end, Slice { chunk, offset: *offset, len: from.len }), wanted);
        }
        if most_wanted != Redundancy::UNSET && self.kv.get(CHUNKS, &chunk).is_none() {
            let (inode, wanted) = (moves[0].inode, most_wanted);
            let row = Chunk { inode, len, blocks, wanted, replicas, ..Chunk::default() };
            self.set_chunk(chunk, Some(Chunk { stored: self.stored_bytes(stored), ..row }));
            // Slices that have changed meanwhile left dead bytes in it.
            self.ask_for_review(chunk);
        }
    }

    /// It counts only if the chunk's slices are as they were when it got `number`.
    pub(super) fn end_review(&mut self, chunk: ChunkId, number: u64, wanted: Redundancy) {
        if self.kv.get(TO_REVIEW, &chunk) == Some(number) {
            self.kv.remove(TO_REVIEW, &chunk);
            self.edit_chunk(chunk, |row| row.wanted = wanted);
        }
    }

    /// `Command::Merge`, which logs from below `Level::SLICES` may have.
    pub(super) fn merge(
        &mut self,
        inode: Inode,
        parts: &[(u64, ChunkId)],
        chunk: ChunkId,
        blocks: u32,
        replicas: Vec<ServerId>,
    ) -> Result<()> {
        let row = |(end, part): &(u64, ChunkId)| {
            let is_there = self.kv.get(SLICES, &(inode, *end)) == Some(SliceRow::Whole(*part));
            if is_there { self.kv.get(CHUNKS, part) } else { None }
        };
        let rows: Vec<Chunk> = parts.iter().map(row).collect::<Option<_>>().ok_or(Refusal::NotFound)?;
        let (end, _) = parts.last().ok_or(Refusal::NotFound)?;
        let len = rows.iter().map(|row| row.len).sum();
        let wanted = rows.iter().map(|row| row.wanted).max().unwrap_or(Redundancy::of_copies(1));
        for (end, _) in parts {
            self.remove_slice(inode, *end);
        }
        self.set_chunk(chunk, Some(Chunk { inode, len, blocks, wanted, replicas, ..Chunk::default() }));
        self.add_slice(inode, (*end, Slice { chunk, offset: 0, len }), wanted);
        Ok(())
    }
}
