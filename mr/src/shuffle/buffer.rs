//! Records in memory, and their sort.
//!
//! Each record has a 128-bit entry, and only the entries move:
//!
//! ```text
//! partition (16 bits) | nine bytes of the key (72) | how many bytes are left, up to ten (8) | offset (32)
//! ```
//!
//! Entries that tie are loaded with the next nine bytes and sorted again, so a long shared prefix is read
//! once for each record and not once for each comparison. The offset makes the sort stable.

use anyhow::Result;
use rustix::mm::{Advice, madvise};

use super::{Extent, Sorted, prefetch, prefix, prefix_within, put_lengths};

const STEP: usize = 9;
/// Keeps offsets within 32 bits, with room for one last record.
const MAX_BYTES: usize = 2 << 30;
const HUGE_PAGE: usize = 2 << 20;
/// How many entries ahead of its use a record is prefetched.
const AHEAD: usize = 24;
const CACHE_LINE: usize = 64;

pub struct Buffer {
    pub(super) bytes: Vec<u8>,
    entries: Vec<u128>,
    limit: usize,
}

/// Reserves address space. Only what is then filled takes memory, in huge pages where the kernel has them.
pub(super) fn reserve<T>(count: usize) -> Vec<T> {
    let mut vector = Vec::<T>::with_capacity(count);
    let start = vector.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    if let Some(length) = (count * size_of::<T>()).checked_sub(skipped) {
        // SAFETY: the range is inside the allocation, and this advice changes no content.
        let _ =
            unsafe { madvise(start.add(skipped).cast(), length & !(HUGE_PAGE - 1), Advice::LinuxHugepage) };
    }
    vector
}

#[inline]
fn entry(partition: usize, prefix: u128, length: usize, offset: usize) -> u128 {
    (partition as u128) << 112 | (prefix >> 56) << 40 | (length.min(STEP + 1) as u128) << 32 | offset as u128
}

/// Whether only later bytes of their keys can tell two entries apart.
#[inline]
fn are_tied(first: u128, second: u128) -> bool {
    (first >> 32 == second >> 32) & (usize::from((first >> 32) as u8) > STEP)
}

#[inline]
fn prefetch_record(bytes: &[u8], offset: usize) {
    prefetch(bytes, offset);
    prefetch(bytes, offset + CACHE_LINE);
}

#[inline]
fn offset(entry: u128) -> usize {
    entry as u32 as usize
}

impl Buffer {
    pub fn new(limit: usize) -> Buffer {
        let limit = limit.min(MAX_BYTES);
        Buffer { bytes: reserve(limit), entries: reserve(limit / 16), limit }
    }

    /// Gives the memory back, because the next records may need it in other proportions.
    pub fn clear(&mut self) {
        *self = Buffer::new(self.limit);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether `more` bytes fit. An empty buffer takes a record of any size.
    #[inline]
    pub fn has_room(&self, more: usize) -> bool {
        self.bytes.len() + self.entries.len() * 16 + more + 32 <= self.limit || self.entries.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, partition: usize, key: &[u8], value: &[u8]) {
        self.entries.push(entry(partition, prefix(key), key.len(), self.bytes.len()));
        put_lengths(&mut self.bytes, key.len(), value.len());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
    }

    #[inline]
    pub(super) fn extent(bytes: &[u8], offset: usize) -> Extent {
        Extent::at(bytes, offset).expect("`push` wrote a record here")
    }

    pub fn sort(&mut self) {
        let Buffer { bytes, entries, .. } = self;
        entries.sort_unstable();
        // Ranges that are sorted on their first `depth` bytes, and may hold ties.
        let mut ranges = vec![(0..entries.len(), STEP)];
        while let Some((range, depth)) = ranges.pop() {
            let mut pairs = entries[range.clone()].windows(2);
            let Some(skipped) = pairs.position(|pair| are_tied(pair[0], pair[1])) else { continue };
            let start = range.start + skipped;
            let first = entries[start];
            let tied = entries[start..range.end].iter().take_while(|&&other| other >> 32 == first >> 32);
            let end = start + tied.count();
            if end + 1 < range.end {
                ranges.push((end..range.end, depth));
            }
            for at in start..end {
                if let Some(&later) = entries.get(at + AHEAD) {
                    prefetch_record(bytes, offset(later));
                }
                let offset = offset(entries[at]);
                let extent = Self::extent(bytes, offset);
                let (from, to) = (extent.key + depth, extent.value);
                entries[at] =
                    entry((first >> 112) as usize, prefix_within(bytes, from, to), to - from, offset);
            }
            entries[start..end].sort_unstable();
            ranges.push((start..end, depth + STEP));
        }
    }

    /// Hands `each` the partition, key and value of every record, in the entries' order.
    #[inline]
    pub fn for_each<'a>(
        &'a self,
        mut each: impl FnMut(usize, &'a [u8], &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        for (at, &entry) in self.entries.iter().enumerate() {
            if let Some(&later) = self.entries.get(at + AHEAD) {
                prefetch_record(&self.bytes, offset(later));
                prefetch(&self.bytes, offset(later) + 2 * CACHE_LINE);
            }
            let (key, value) = Self::extent(&self.bytes, offset(entry)).of(&self.bytes);
            each((entry >> 112) as usize, key, value)?;
        }
        Ok(())
    }

    pub fn records(&self) -> impl Sorted {
        Records { bytes: &self.bytes, entries: &self.entries }
    }
}

struct Records<'a> {
    bytes: &'a [u8],
    entries: &'a [u128],
}

impl Sorted for Records<'_> {
    fn peek(&self) -> Option<(&[u8], &[u8])> {
        Some(Buffer::extent(self.bytes, offset(*self.entries.first()?)).of(self.bytes))
    }

    fn advance(&mut self) -> Result<()> {
        self.entries.split_off_first();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_as_a_stable_sort_does() {
        let random = |n: usize, salt| xxhash_rust::xxh3::xxh3_64_with_seed(&n.to_le_bytes(), salt) as usize;
        let mut buffer = Buffer::new(1 << 22);
        let mut expected = Vec::new();
        for n in 0..20_000 {
            // Long shared prefixes, and NULs that look like padding.
            let mut key = vec![0; random(n, 1) % 30];
            key.extend((0..random(n, 2) % 4).map(|at| [0, 1, 255][random(n, 3 + at as u64) % 3]));
            buffer.push(n % 3, &key, &n.to_le_bytes());
            expected.push((n % 3, key, n.to_le_bytes().to_vec()));
        }
        expected.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        buffer.sort();
        let mut sorted = Vec::new();
        let collect = |partition, key: &[u8], value: &[u8]| {
            sorted.push((partition, key.to_vec(), value.to_vec()));
            Ok(())
        };
        buffer.for_each(collect).unwrap();
        assert!(sorted == expected);
    }
}
