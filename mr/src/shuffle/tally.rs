//! Adds up values by key inside a map, so that each key is sorted and shuffled once for each spill.
//!
//! It is a hash index over a sorter's own buffer: a record's eight-byte value is updated in place.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::buffer::{Buffer, reserve};
use super::{Sorted, Sorter, hash_partition};
use crate::task::Task;

const MIN_SLOTS: usize = 1 << 12;

pub struct Tally<'a> {
    sorter: Sorter<'a>,
    /// Open addressing, at most half full. A slot is 0, or 32 bits of hash and the record's offset plus 1.
    slots: Vec<u64>,
    used: usize,
}

fn empty_slots(count: usize) -> Vec<u64> {
    let mut slots = reserve(count);
    slots.resize(count, 0);
    slots
}

#[inline(always)]
fn hash(key: &[u8]) -> u64 {
    xxh3_64(key) >> 32
}

#[inline]
fn increase(total: &mut [u8; 8]) {
    *total = (u64::from_le_bytes(*total) + 1).to_le_bytes();
}

impl<'a> Tally<'a> {
    /// How many keys `count_all` takes at a time.
    pub const BATCH: usize = 64;

    pub fn create(task: &'a Task, memory: usize) -> Result<Tally<'a>> {
        Ok(Tally { sorter: Sorter::create(task, memory)?, slots: empty_slots(MIN_SLOTS), used: 0 })
    }

    /// Counts `key` once. Its first `group` bytes choose the reducer.
    #[inline]
    pub fn count(&mut self, key: &[u8], group: usize) -> Result<()> {
        self.total(key, group).map(increase)
    }

    /// Counts each key once. The loops are apart so that the keys' cache misses overlap.
    pub fn count_all(&mut self, keys: &[&[u8]]) -> Result<()> {
        for keys in keys.chunks(Tally::BATCH) {
            let (mut hashes, mut slots) = ([0; Tally::BATCH], [0; Tally::BATCH]);
            hashes.iter_mut().zip(keys).for_each(|(each, key)| *each = hash(key));
            let (hashes, mask) = (&hashes[..keys.len()], self.slots.len() - 1);
            slots.iter_mut().zip(hashes).for_each(|(slot, &hash)| *slot = self.slots[hash as usize & mask]);
            let bytes = &self.sorter.buffer.bytes;
            let touch = |at: usize| bytes.get(at).copied().unwrap_or(0);
            let records = slots.iter().zip(keys).map(|(&slot, key)| (slot as u32 as usize, key.len() + 8));
            std::hint::black_box(records.fold(0, |all, (at, length)| all ^ touch(at) ^ touch(at + length)));
            for (key, &hash) in keys.iter().zip(hashes) {
                increase(self.find(hash, key, key.len())?);
            }
        }
        Ok(())
    }

    /// The value of `key`, which starts as zeros.
    #[inline]
    pub fn total(&mut self, key: &[u8], group: usize) -> Result<&mut [u8; 8]> {
        self.find(hash(key), key, group)
    }

    #[inline(always)]
    fn find(&mut self, hash: u64, key: &[u8], group: usize) -> Result<&mut [u8; 8]> {
        let mut at = hash as usize & (self.slots.len() - 1);
        let value = loop {
            let slot = self.slots[at];
            if slot == 0 {
                break self.insert(hash, key, group)?;
            }
            if slot >> 32 == hash {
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

    #[inline(never)]
    fn insert(&mut self, hash: u64, key: &[u8], group: usize) -> Result<usize> {
        self.make_room(key.len() + 8)?;
        if self.used * 2 >= self.slots.len() {
            let larger = empty_slots(self.slots.len() * 2);
            for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|&slot| slot != 0) {
                self.place(slot);
            }
        }
        self.place(hash << 32 | (self.sorter.buffer.bytes.len() as u64 + 1));
        self.used += 1;
        self.sorter.buffer.push(hash_partition(&key[..group], self.sorter.task.job.reducers), key, &[0; 8]);
        Ok(self.sorter.buffer.bytes.len() - 8)
    }

    fn make_room(&mut self, record: usize) -> Result<()> {
        // While the index doubles, the old one and the new one both exist.
        let index = self.slots.len() * 8 * if self.used * 2 >= self.slots.len() { 3 } else { 1 };
        if !self.sorter.buffer.has_room(record + index) {
            self.slots.fill(0);
            self.used = 0;
            self.sorter.spill()?;
        }
        Ok(())
    }

    fn place(&mut self, slot: u64) {
        let mut at = (slot >> 32) as usize & (self.slots.len() - 1);
        while self.slots[at] != 0 {
            at = (at + 1) & (self.slots.len() - 1);
        }
        self.slots[at] = slot;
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
    let mut total = 0;
    while let Some((_, value)) = input.peek().filter(|(next, _)| next == key) {
        total += u64::from_le_bytes(value.try_into()?);
        input.advance()?;
    }
    Ok(Some(total))
}
