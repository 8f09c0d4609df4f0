//! The index of an SSTable, which tells the blocks that may hold a key.
//!
//! ```text
//! index:    | Bloom filter of families and rows | section… |
//! section:  | family | length stored | length unpacked | whether it has a qualifier | row | qualifier | cuts |
//! cut:      | length stored | length unpacked | shared | rest of the row | 0, or shared + 1 | rest of the qualifier |
//! ```
//!
//! Numbers are varints, and bytes follow their length. A section is a run of blocks of one family, with its last key.
//! A cut lies between two of its blocks. It has the lengths of the block before it, and a short key that is not below
//! any in that block and not above any in the next. That key is given by what it shares with the one of the cut before.
//!
//! Cuts stay encoded in memory, so that a block takes about ten bytes there. A lookup searches the sections, and then
//! goes through the cuts of one. Before version 4 a section has no cuts, and so is one block.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use cairn_tabled_client::range::after;
use prost::encoding::encode_varint;

use super::block::unpack;
use super::item::{Key, KeyRef, Span, borrow, damaged, number, put_bytes, take_bytes};
use super::stamp::STAMP_BYTES;

/// With seven probes, about one absent row in a hundred gets past the filter.
const BLOOM_BITS: usize = 10;
const BLOOM_PROBES: u64 = 7;

fn hash(family: u64, row: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(row, family)
}

/// The bytes of a filter that stand for a hash, each with its bit.
fn probes(hash: u64, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    (0..BLOOM_PROBES).map(move |probe| {
        let mixed = hash.wrapping_add(probe.wrapping_mul(hash.rotate_left(32) | 1));
        let bit = ((u128::from(mixed) * (bytes as u128 * 8)) >> 64) as usize;
        (bit / 8, 1 << (bit % 8))
    })
}

fn shared_bytes(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Short bytes above `low`, and below `high` if any are. So a read of either one looks at only one side of them.
fn between(low: &[u8], high: &Bytes) -> Bytes {
    let telling = shared_bytes(low, high) + 1;
    if telling < high.len() { high.slice(..telling) } else { after(low) }
}

/// The key of the cut between two items.
fn cut_key(last: &Key, next: &Key) -> Key {
    match (&last.1, &next.1) {
        _ if last.0 != next.0 => (between(&last.0, &next.0), None),
        (Some(low), Some(high)) if low != high => (last.0.clone(), Some(between(low, high))),
        _ => last.clone(),
    }
}

/// Where a block lies in its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockRef {
    pub stored: Range<u64>,
    pub raw_bytes: u64,
}

#[derive(Default)]
pub struct IndexBuilder {
    hashes: Vec<u64>,
    sections: Vec<u8>,
    /// Of the section that has not ended: its cuts, the key of the last, and the lengths of the blocks before that.
    cuts: Vec<u8>,
    cut_key: Key,
    stored_bytes: u64,
    raw_bytes: u64,
}

impl IndexBuilder {
    pub fn add_row(&mut self, family: u64, row: &[u8]) {
        self.hashes.push(hash(family, row));
    }

    /// How much the section that has not ended holds so far, unpacked.
    pub fn section_bytes(&self) -> usize {
        self.raw_bytes as usize
    }

    /// Adds a block after which the section goes on with the key `next`.
    pub fn cut(&mut self, block: &BlockRef, last: &Key, next: &Key) {
        let (key, stored_bytes) = (cut_key(last, next), block.stored.end - block.stored.start);
        let shared = shared_bytes(&self.cut_key.0, &key.0);
        for field in [stored_bytes, block.raw_bytes, shared as u64] {
            encode_varint(field, &mut self.cuts);
        }
        put_bytes(&mut self.cuts, &key.0[shared..]);
        if let Some(qualifier) = &key.1 {
            let shared = shared_bytes(self.cut_key.1.as_deref().unwrap_or_default(), qualifier);
            encode_varint(shared as u64 + 1, &mut self.cuts);
            put_bytes(&mut self.cuts, &qualifier[shared..]);
        } else {
            encode_varint(0, &mut self.cuts);
        }
        self.cut_key = key;
        self.stored_bytes += stored_bytes;
        self.raw_bytes += block.raw_bytes;
    }

    /// Adds the last block of a section.
    pub fn end_section(&mut self, family: u64, block: &BlockRef, (row, qualifier): &Key) {
        let stored_bytes = self.stored_bytes + (block.stored.end - block.stored.start);
        for field in [family, stored_bytes, self.raw_bytes + block.raw_bytes, qualifier.is_some().into()] {
            encode_varint(field, &mut self.sections);
        }
        put_bytes(&mut self.sections, row);
        if let Some(qualifier) = qualifier {
            put_bytes(&mut self.sections, qualifier);
        }
        put_bytes(&mut self.sections, &self.cuts);
        (self.cuts, self.cut_key, self.stored_bytes, self.raw_bytes) = Default::default();
    }

    pub fn finish(self) -> Vec<u8> {
        let mut bloom = vec![0; (self.hashes.len() * BLOOM_BITS / 8).max(8)];
        let bytes = bloom.len();
        for (byte, bit) in self.hashes.iter().flat_map(|hash| probes(*hash, bytes)) {
            bloom[byte] |= bit;
        }
        let mut index = Vec::new();
        put_bytes(&mut index, &bloom);
        index.extend(&self.sections);
        index
    }
}

/// The key of one cut after another.
#[derive(Default)]
struct CutKey {
    row: Vec<u8>,
    qualifier: Option<Vec<u8>>,
}

impl CutKey {
    fn take(&mut self, cuts: &mut &[u8]) -> io::Result<KeyRef<'_>> {
        self.row.truncate(number(cuts)? as usize);
        self.row.extend_from_slice(take_bytes(cuts)?);
        if let Some(shared) = number(cuts)?.checked_sub(1) {
            let qualifier = self.qualifier.get_or_insert_default();
            qualifier.truncate(shared as usize);
            qualifier.extend_from_slice(take_bytes(cuts)?);
        } else {
            self.qualifier = None;
        }
        Ok((&self.row, self.qualifier.as_deref()))
    }
}

pub struct Section {
    family: u64,
    stored: Range<u64>,
    pub raw_bytes: u64,
    pub last: Key,
    cuts: Bytes,
}

impl Section {
    /// The blocks that may hold some of a span for which [`Index::find`] gave this section.
    pub fn blocks(&self, span: &Span) -> io::Result<Vec<BlockRef>> {
        let (mut cuts, mut cut_key, mut found) = (&self.cuts[..], CutKey::default(), Vec::new());
        let mut rest = BlockRef { stored: self.stored.clone(), raw_bytes: self.raw_bytes };
        while !cuts.is_empty() {
            let (stored_bytes, raw_bytes) = (number(&mut cuts)?, number(&mut cuts)?);
            if stored_bytes >= rest.stored.end - rest.stored.start || raw_bytes >= rest.raw_bytes {
                return Err(damaged("the index does not fit the blocks"));
            }
            let stored = rest.stored.start..rest.stored.start + stored_bytes;
            rest.stored.start = stored.end;
            rest.raw_bytes -= raw_bytes;
            let key = cut_key.take(&mut cuts)?;
            if key < borrow(&span.from) {
                continue;
            }
            found.push(BlockRef { stored, raw_bytes });
            if !span.ends_after(key) {
                return Ok(found);
            }
        }
        found.push(rest);
        Ok(found)
    }
}

pub struct Index {
    /// Whether each column has its newest cells first.
    pub is_newest_first: bool,
    bloom: Bytes,
    pub sections: Vec<Section>,
    pub weight: usize,
}

impl Index {
    /// `stored` is the index that starts at `at`.
    pub fn decode(version: u32, at: u64, stored: &[u8]) -> io::Result<Index> {
        let raw = unpack(at, stored)?;
        let (rest, mut end, mut sections) = (&mut &raw[..], STAMP_BYTES as u64, Vec::new());
        let bloom = raw.slice_ref(take_bytes(rest)?);
        while !rest.is_empty() {
            let [family, len, raw_bytes, has_qualifier] =
                [number(rest)?, number(rest)?, number(rest)?, number(rest)?];
            let row = raw.slice_ref(take_bytes(rest)?);
            let qualifier = if has_qualifier > 0 { Some(raw.slice_ref(take_bytes(rest)?)) } else { None };
            let cuts = if version >= 4 { raw.slice_ref(take_bytes(rest)?) } else { Bytes::new() };
            let start = end;
            end = start.saturating_add(len);
            sections.push(Section { family, stored: start..end, raw_bytes, last: (row, qualifier), cuts });
        }
        if end != at || bloom.is_empty() {
            return Err(damaged("the index does not fit the blocks"));
        }
        sections.shrink_to_fit();
        Ok(Index {
            weight: raw.len() + size_of_val(&sections[..]) + size_of::<Index>(),
            is_newest_first: version >= 2,
            bloom,
            sections,
        })
    }

    /// The numbers of the sections that may hold some of the span.
    pub fn find(&self, span: &Span) -> Range<usize> {
        // Every read asks for the family of locks, which comes first and which few files have.
        if self.sections.first().is_none_or(|first| span.family < first.family) {
            return 0..0;
        }
        let is_set = |(byte, bit): (usize, u8)| self.bloom[byte] & bit != 0;
        if span.is_one_row && !probes(hash(span.family, &span.from.0), self.bloom.len()).all(is_set) {
            return 0..0;
        }
        if !span.ends_after(borrow(&span.from)) {
            return 0..0;
        }
        let is_before = |section: &Section| (section.family, &section.last) < (span.family, &span.from);
        let ends_within =
            |section: &Section| section.family == span.family && span.ends_after(borrow(&section.last));
        let first = self.sections.partition_point(is_before);
        let later = &self.sections[first..];
        // Most spans end in their first section, which spares a second search.
        let within =
            if later.first().is_some_and(ends_within) { later.partition_point(ends_within) } else { 0 };
        let has_one_more = later.get(within).is_some_and(|section| section.family == span.family);
        first..first + within + usize::from(has_one_more)
    }
}
