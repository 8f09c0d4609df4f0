//! Chunks that are kept as shards.
//!
//! A chunk has either replicas or shards, and never both. The new form is made whole and stable first, and one command
//! then puts it in the place of the old.

use super::{
    State,
    rows::{Chunk, Shard, Shards, TO_CONVERT},
};
use cairn_wire::{
    disk::PAGE_BYTES,
    ids::{ChunkId, ServerId},
    redundancy::Code,
};

impl Shards {
    pub fn id(&self, number: usize) -> ChunkId {
        self.first.after(number)
    }

    pub fn number_of(&self, id: ChunkId) -> Option<usize> {
        (0..self.all.len()).find(|number| self.id(*number) == id)
    }

    pub fn number_on(&self, server: ServerId) -> Option<usize> {
        self.all.iter().position(|shard| shard.server == server)
    }

    /// The copies that bear as many losses.
    pub fn as_copies(&self) -> usize {
        self.code.parity() + 1
    }
}

impl Chunk {
    /// The code that it has now.
    pub fn code(&self) -> Option<Code> {
        self.shards.as_ref().map(|shards| shards.code)
    }

    /// What one copy of it takes, as far as that is known.
    pub fn stored_len(&self) -> u32 {
        if self.stored == 0 { self.len } else { self.stored }
    }

    /// The code that it should have. One saves nothing on a single block, which is never cut, or on a chunk so small
    /// that each shard would take a page of the disk. Tiny blocks are about to be merged, and every shard would have
    /// their long index. `TO_CONVERT` rests on this rule, so changing it takes a new level.
    pub fn wanted_code(&self) -> Option<Code> {
        let pages_of_copies = (self.stored_len() as usize).div_ceil(PAGE_BYTES) * self.copies_wanted();
        let is_worth_it =
            self.blocks > 1 && pages_of_copies >= self.wanted.width() && !self.is_splintered(self.len);
        if is_worth_it { self.wanted.code() } else { None }
    }

    /// Whether it has yet to become shards, other shards or copies again.
    pub fn awaits_conversion(&self) -> bool {
        self.wanted_code() != self.code()
    }

    /// The copies that it needs before its shards may go.
    pub fn copies_in_place_of(&self, shards: &Shards) -> usize {
        shards.as_copies().min(self.wanted.copies().into())
    }

    /// About how much of it each holder has, before compression.
    pub fn share(&self) -> u32 {
        self.len / self.code().map_or(1, |code| code.data() as u32)
    }

    /// What so many of its stored bytes take on all its holders.
    pub fn space(&self, bytes: u64) -> u64 {
        bytes * self.holders().count() as u64 / self.code().map_or(1, |code| code.data() as u64)
    }
}

impl State {
    /// Keeps `TO_CONVERT` and the totals in step with a change to a chunk.
    pub(super) fn note_coding(&mut self, id: ChunkId, old: Option<&Chunk>, new: Option<&Chunk>) {
        let coding = &mut self.meta.coding;
        match (old.is_some_and(Chunk::awaits_conversion), new.is_some_and(Chunk::awaits_conversion)) {
            (false, true) => {
                coding.waiting_chunks += 1;
                self.kv.put(TO_CONVERT, &id, &self.meta.history.position.step);
            }
            (true, false) => {
                coding.waiting_chunks -= 1;
                self.kv.remove(TO_CONVERT, &id);
            }
            _ => {}
        }
        let weight = |row: Option<&Chunk>| match row {
            Some(row @ Chunk { shards: Some(shards), .. }) => {
                (1, u64::from(shards.bytes), u64::from(row.stored_len()) * shards.as_copies() as u64)
            }
            _ => (0, 0, 0),
        };
        let (before, after) = (weight(old), weight(new));
        coding.chunks = coding.chunks + after.0 - before.0;
        coding.shard_bytes = coding.shard_bytes + after.1 - before.1;
        coding.copy_bytes = coding.copy_bytes + after.2 - before.2;
    }

    /// If the chunk has come to want something else meanwhile, the new shards stay garbage.
    pub(super) fn adopt_shards(&mut self, chunk: ChunkId, shards: Shards) {
        let is_apart = |(number, shard): (usize, &Shard)| shards.number_on(shard.server) == Some(number);
        assert!(
            shards.all.len() == shards.code.width() && shards.all.iter().enumerate().all(is_apart),
            "each shard has a chunkd of its own"
        );
        self.edit_chunk(chunk, |row| {
            if row.wanted_code() == Some(shards.code) && shards.ends.last() >= Some(&row.len) {
                (row.replicas, row.damaged, row.extra) = (Vec::new(), Vec::new(), 0);
                row.shards = Some(shards);
            }
        });
    }

    pub(super) fn replace_shards(&mut self, chunk: ChunkId, replicas: Vec<ServerId>) {
        self.edit_chunk(chunk, |row| {
            if row.shards.as_ref().is_some_and(|shards| replicas.len() >= row.copies_in_place_of(shards)) {
                (row.shards, row.replicas) = (None, replicas);
            }
        });
    }

    pub(super) fn place_shard(&mut self, chunk: ChunkId, id: ChunkId, shard: Shard) {
        self.edit_chunk(chunk, |row| {
            if let Some(shards) = &mut row.shards
                && let Some(number) = shards.number_of(id)
                && shards.number_on(shard.server).is_none_or(|held| held == number)
            {
                shards.all[number] = shard;
            }
        });
    }
}
