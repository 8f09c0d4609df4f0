//! Carries records from maps to reducers, partitioned and sorted.
//!
//! Keys are only ever compared as bytes. Any other order is had by encoding the key (see [`key`]), which
//! lets the sort and the merge work on fixed-size prefixes. Records with equal keys keep their input order,
//! so a job's output does not depend on which worker ran what.

mod bag;
mod buffer;
pub mod key;
mod local;
mod merge;
mod recent;
pub mod run;
mod sorter;
mod tally;

use anyhow::Result;

pub use bag::Bag;
pub use local::LocalSort;
pub use merge::Merge;
pub use recent::RecentWords;
pub use sorter::{Combining, Sorter};
pub use tally::{Tally, take_total};

/// A partition's number must fit in the 16 bits that a sort entry has for it.
pub const MAX_PARTITIONS: usize = 65_535;

/// Records in order, one at a time.
pub trait Sorted: Send {
    /// The current key and value, or `None` after the last.
    fn peek(&self) -> Option<(&[u8], &[u8])>;
    fn advance(&mut self) -> Result<()>;
}

/// Spreads keys evenly, and alike on every machine.
pub fn hash_partition(key: &[u8], partitions: usize) -> usize {
    partition_of_hash(xxhash_rust::xxh3::xxh3_64(key), partitions)
}

#[inline]
fn partition_of_hash(hash: u64, partitions: usize) -> usize {
    ((u128::from(hash) * partitions as u128) >> 64) as usize
}

pub fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

/// Appends a record's two lengths, which [`Extent`] reads.
#[inline(always)]
fn put_lengths(out: &mut Vec<u8>, key: usize, value: usize) {
    if key | value < 0x80 {
        out.extend_from_slice(&[key as u8, value as u8]);
    } else {
        put_length(out, key);
        put_length(out, value);
    }
}

/// Reads what `put_length` wrote at `at`, and moves past it.
#[inline]
pub fn get_length(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *bytes.get(*at)?;
        *at += 1;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(length);
        }
    }
    None
}

/// Appends two strings so that `unpair` can tell them apart.
pub fn pair(out: &mut Vec<u8>, first: &[u8], second: &[u8]) {
    put_length(out, first.len());
    out.extend_from_slice(first);
    out.extend_from_slice(second);
}

pub fn unpair(bytes: &[u8]) -> (&[u8], &[u8]) {
    let mut at = 0;
    let length = get_length(bytes, &mut at).unwrap_or(0);
    bytes[at..].split_at_checked(length).unwrap_or_default()
}

/// Where the parts of a stored record lie: two lengths, then the key, then the value.
#[derive(Clone, Copy, Default)]
struct Extent {
    key: usize,
    value: usize,
    end: usize,
}

impl Extent {
    #[inline(always)]
    fn at(bytes: &[u8], at: usize) -> Option<Extent> {
        let &[key, value] = bytes.get(at..)?.first_chunk()?;
        if key | value >= 0x80 {
            return Extent::of_long_record(bytes, at);
        }
        let (start, key, value) = (at + 2, usize::from(key), usize::from(value));
        Some(Extent { key: start, value: start + key, end: start + key + value })
    }

    fn of_long_record(bytes: &[u8], mut at: usize) -> Option<Extent> {
        let key = get_length(bytes, &mut at)?;
        let value = get_length(bytes, &mut at)?;
        Some(Extent { key: at, value: at + key, end: at + key + value })
    }

    #[inline]
    fn of(self, bytes: &[u8]) -> (&[u8], &[u8]) {
        (&bytes[self.key..self.value], &bytes[self.value..self.end])
    }
}

/// The first 16 bytes, padded with zeros, as a number that orders as they do.
#[inline(always)]
pub fn prefix(key: &[u8]) -> u128 {
    if let Some(first) = key.first_chunk() {
        return u128::from_be_bytes(*first);
    }
    // Two loads that overlap are several times faster than a copy of any length.
    let padding = 8 * (16 - key.len());
    if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        return u128::from(u64::from_be_bytes(*first)) << 64
            | u128::from(u64::from_be_bytes(*last)) << padding;
    }
    if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        return u128::from(u32::from_be_bytes(*first)) << 96
            | u128::from(u32::from_be_bytes(*last)) << padding;
    }
    let mut short = 0;
    for (&byte, shift) in key.iter().zip([24, 16, 8]) {
        short |= u32::from(byte) << shift;
    }
    u128::from(short) << 96
}

/// For each length, the bits of a prefix that a key of that length fills.
static FILLED: [u128; 17] = {
    let mut masks = [0; 17];
    let mut length = 1;
    while length <= 16 {
        masks[length] = u128::MAX << (8 * (16 - length));
        length += 1;
    }
    masks
};

/// The prefix of `bytes[start..end]`. It reads on past `end` where it can, and so has no branch on the length.
#[inline(always)]
fn prefix_within(bytes: &[u8], start: usize, end: usize) -> u128 {
    match bytes[start..].first_chunk() {
        Some(first) => u128::from_be_bytes(*first) & FILLED[(end - start).min(16)],
        None => prefix(&bytes[start..end]),
    }
}

/// Starts to bring an item into the processor's cache. `at` may be out of bounds.
#[inline(always)]
fn prefetch<T: Copy>(items: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it faults at no address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(items.get(at).copied());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_the_padded_start_of_a_key_of_any_length() {
        let bytes: Vec<u8> = (200..224).collect();
        for start in 0..bytes.len() {
            for end in start..=bytes.len() {
                let mut padded = bytes[start..end].to_vec();
                padded.resize(16, 0);
                assert_eq!(prefix(&bytes[start..end]).to_be_bytes()[..], padded);
                assert_eq!(prefix_within(&bytes, start, end).to_be_bytes()[..], padded);
            }
        }
    }
}
