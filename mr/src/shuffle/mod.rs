//! Carries records from maps to reducers, partitioned and sorted.
//!
//! Keys are only ever compared as bytes. Any other order is had by encoding the key (see [`key`]), which
//! lets the sort and the merge work on fixed-size prefixes. Records with equal keys keep their input order,
//! so a job's output does not depend on which worker ran what.

mod bag;
mod buffer;
pub mod key;
mod merge;
mod run;
mod sorter;
mod tally;

use anyhow::Result;

pub use bag::Bag;
pub use merge::Merge;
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
    ((u128::from(xxhash_rust::xxh3::xxh3_64(key)) * partitions as u128) >> 64) as usize
}

pub fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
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

#[inline]
fn put_record(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    put_length(out, key.len());
    put_length(out, value.len());
    out.extend_from_slice(key);
    out.extend_from_slice(value);
}

/// The first 16 bytes, padded with zeros, as a number that orders as they do.
#[inline]
fn prefix(key: &[u8]) -> u128 {
    let padded = key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..key.len()].copy_from_slice(key);
        padded
    });
    u128::from_be_bytes(padded)
}
