//! Adds up values by key inside a map, so that each key is sorted and shuffled once for each spill.
//!
//! It is a hash index over a sorter's own buffer: a record's eight-byte value is updated in place.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::buffer::{Buffer, reserve};
use super::{Sorted, Sorter, hash_partition, partition_of_hash, prefetch};
use crate::input::Piece;
use crate::task::Task;

const MIN_SLOTS: usize = 1 << 12;
/// The index starts with a slot for so many bytes of input, because growing it costs more than unused slots do.
const INPUT_PER_SLOT: u64 = 64;
/// It then has at most this fraction of the memory.
const FIRST_SHARE: usize = 32;
/// How many keys' cache misses overlap.
const BATCH: usize = 128;

pub struct Tally<'a> {
    sorter: Sorter<'a>,
    /// Open addressing, at most three quarters full. A slot is 0, or the high 32 bits of the hash and the record's offset plus 1.
    slots: Vec<u64>,
    used: usize,
}

fn empty_slots(count: usize) -> Vec<u64> {
    let mut slots = reserve(count);
    slots.resize(count, 0);
    slots
}

#[inline]
fn increase(total: &mut [u8; 8], amount: u64) {
    *total = (u64::from_le_bytes(*total) + amount).to_le_bytes();
}

impl<'a> Tally<'a> {
    pub fn create(task: &'a Task, memory: usize) -> Result<Tally<'a>> {
        let input: u64 = task.pieces.iter().map(Piece::weight).sum();
        let wanted = ((input / INPUT_PER_SLOT) as usize).next_power_of_two();
        let slots = 1 << wanted.min(memory / FIRST_SHARE / 8).max(MIN_SLOTS).ilog2();
        Ok(Tally { sorter: Sorter::create(task, memory)?, slots: empty_slots(slots), used: 0 })
    }

    /// A tally whose values are all read by [`take_total`], which lets it store them shorter.
    pub fn of_counts(task: &'a Task) -> Result<Tally<'a>> {
        let mut tally = Tally::create(task, task.budget())?;
        tally.sorter.has_counts = true;
        Ok(tally)
    }

    /// Counts `key` once. Its first `group` bytes choose the reducer.
    #[inline]
    pub fn count(&mut self, key: &[u8], group: usize) -> Result<()> {
        increase(self.total(key, group)?, 1);
        Ok(())
    }

    /// Adds to the count of each item's key. The loops are apart so that the keys' cache misses overlap.
    #[inline]
    pub(super) fn add_all<'k, T>(
        &mut self,
        items: &'k [T],
        of: impl Fn(&'k T) -> (&'k [u8], u64),
    ) -> Result<()> {
        let mut hashes = [0; BATCH];
        for batch in items.chunks(BATCH) {
            for (hash, item) in hashes.iter_mut().zip(batch) {
                *hash = xxh3_64(of(item).0);
                prefetch(&self.slots, self.home(*hash));
            }
            for &hash in &hashes[..batch.len()] {
                let slot = self.slots[self.home(hash)];
                let offset =
                    std::hint::select_unpredictable(slot >> 32 == hash >> 32, slot as u32 as usize, 0);
                prefetch(&self.sorter.buffer.bytes, offset);
                prefetch(&self.sorter.buffer.bytes, offset + 32);
            }
            for (&hash, item) in hashes.iter().zip(batch) {
                let (key, amount) = of(item);
                increase(self.find(hash, key, key.len())?, amount);
            }
        }
        Ok(())
    }

    /// The value of `key`, which starts as zeros.
    #[inline]
    pub fn total(&mut self, key: &[u8], group: usize) -> Result<&mut [u8; 8]> {
        self.find(xxh3_64(key), key, group)
    }

    /// Where the search for a hash, or for the slot that holds it, begins.
    #[inline]
    fn home(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn find(&mut self, hash: u64, key: &[u8], group: usize) -> Result<&mut [u8; 8]> {
        let mut at = self.home(hash);
        let value = loop {
            let slot = self.slots[at];
            if slot == 0 {
                break self.insert(at, hash, key, group)?;
            }
            if slot >> 32 == hash >> 32 {
                let bytes = &self.sorter.buffer.bytes;
                let extent = Buffer::extent(bytes, slot as u32 as usize - 1);
                if &bytes[extent.key..extent.value] == key {
                    break extent.value;
                }
            }
            at = (at + 1) & (self.slots.len() - 1);
        };
        Ok(self.sorter.buffer.bytes[value..].first_chunk_mut().expect("every value has eight bytes"))
    }

    /// Adds a record that is not added up with others.
    pub fn emit(&mut self, key: &[u8], group: usize, value: &[u8]) -> Result<()> {
        self.make_room(key.len() + value.len())?;
        self.sorter.buffer.push(hash_partition(&key[..group], self.sorter.task.job.reducers), key, value);
        Ok(())
    }

    /// Adds a key whose search ended at the slot `free`, and returns the offset of its value.
    #[inline]
    fn insert(&mut self, mut free: usize, hash: u64, key: &[u8], group: usize) -> Result<usize> {
        if self.is_crowded() || !self.has_room(key.len() + 8) {
            self.make_room(key.len() + 8)?;
            if self.is_crowded() {
                self.grow();
            }
            free = self.free_slot(hash);
        }
        self.slots[free] = hash >> 32 << 32 | (self.sorter.buffer.bytes.len() as u64 + 1);
        self.used += 1;
        let group_hash = if group == key.len() { hash } else { xxh3_64(&key[..group]) };
        self.sorter.buffer.push(partition_of_hash(group_hash, self.sorter.task.job.reducers), key, &[0; 8]);
        Ok(self.sorter.buffer.bytes.len() - 8)
    }

    #[inline]
    fn is_crowded(&self) -> bool {
        self.used * 4 >= self.slots.len() * 3
    }

    #[inline]
    fn has_room(&self, record: usize) -> bool {
        // While the index doubles, the old one and the new one both exist.
        let index = self.slots.len() * 8 * if self.is_crowded() { 3 } else { 1 };
        self.sorter.buffer.has_room(record + index)
    }

    fn make_room(&mut self, record: usize) -> Result<()> {
        if !self.has_room(record) {
            self.slots.fill(0);
            self.used = 0;
            self.sorter.spill()?;
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self) {
        let larger = empty_slots(self.slots.len() * 2);
        for slot in std::mem::replace(&mut self.slots, larger) {
            if slot != 0 {
                let free = self.free_slot(slot);
                self.slots[free] = slot;
            }
        }
    }

    fn free_slot(&self, hash: u64) -> usize {
        let mut at = self.home(hash);
        while self.slots[at] != 0 {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    pub fn finish(self) -> Result<()> {
        drop(self.slots);
        self.sorter.finish()
    }
}

/// Moves the next key into `key`, and returns the sum of its counts.
#[inline]
pub fn take_total(input: &mut impl Sorted, key: &mut Vec<u8>) -> Result<Option<u64>> {
    let Some((first, _)) = input.peek() else { return Ok(None) };
    first.clone_into(key);
    let mut total: u64 = 0;
    while let Some((_, value)) = input.peek().filter(|(next, _)| next == key) {
        // Damage shows only at the span's end, so until then any bytes must do.
        let count = value.iter().rev().fold(0, |count, &byte| count << 8 | u64::from(byte));
        total = total.wrapping_add(count);
        input.advance()?;
    }
    Ok(Some(total))
}
