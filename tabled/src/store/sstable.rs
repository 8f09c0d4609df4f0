//! The format of an SSTable: items in order of family, row and qualifier, and then of [`Item::file_order`].
//!
//! ```text
//! | CAIRNSST | version: u32 | block… | index | where the index starts: u64 |
//! block, index:  | CRC of its place and the rest: u32 | codec: u8 | length unpacked: u32 | bytes |
//! ```
//!
//! A block holds items of one family. The index is the Bloom filter of families and rows, then for each block
//! its family, its length stored and unpacked, and its last key.
//!
//! Version 1 has no order within a column, and no items that note a loss.

use std::cell::RefCell;
use std::io::{self, Write};

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::encode_varint;
use zstd::zstd_safe::{CCtx, DCtx};

use super::item::{Item, Key, KeyRef, Parsed, Span, borrow, damaged, number, put_bytes, take_bytes};
use crate::limits;
use crate::proto::Family;

const MAGIC: &[u8; 8] = b"CAIRNSST";
const VERSION: u32 = 2;
pub const STAMP_BYTES: usize = 12;
const HEAD_BYTES: usize = 9;
const RAW: u8 = 0;
const ZSTD: u8 = 1;
const ZSTD_LEVEL: i32 = 1;
/// With seven probes, about one absent row in a hundred gets past the filter.
const BLOOM_BITS: usize = 10;
const BLOOM_PROBES: u64 = 7;
const WRITE_BYTES: usize = 960 << 10;

thread_local! {
    static PACKER: RefCell<CCtx<'static>> = RefCell::default();
    static UNPACKER: RefCell<DCtx<'static>> = RefCell::default();
}

/// Returns the version.
pub fn check_stamp(stamp: &[u8]) -> io::Result<u32> {
    match stamp.strip_prefix(MAGIC).and_then(|mut rest| rest.try_get_u32_le().ok()) {
        Some(version @ 1..=VERSION) => Ok(version),
        Some(version) => {
            Err(damaged(format!("it has SSTable version {version}, which this release cannot read; upgrade")))
        }
        None => Err(damaged("it is not an SSTable")),
    }
}

fn checksum(at: u64, body: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&at.to_le_bytes());
    sum.update(body);
    sum.finalize()
}

/// Appends a block that will lie at `at` in its file.
fn pack(out: &mut Vec<u8>, at: u64, raw: &[u8], compress: bool) {
    let (start, mut packed) = (out.len(), Vec::new());
    if compress {
        packed.reserve(raw.len() - raw.len() / 16);
    }
    let pays =
        compress && PACKER.with_borrow_mut(|packer| packer.compress(&mut packed, raw, ZSTD_LEVEL).is_ok());
    out.put_u32_le(0);
    out.put_u8(if pays { ZSTD } else { RAW });
    out.put_u32_le(raw.len() as u32);
    out.extend_from_slice(if pays { &packed } else { raw });
    let sum = checksum(at, &out[start + 4..]);
    out[start..start + 4].copy_from_slice(&sum.to_le_bytes());
}

fn unpack(at: u64, mut stored: &[u8]) -> io::Result<Bytes> {
    if stored.len() < HEAD_BYTES || stored.get_u32_le() != checksum(at, stored) {
        return Err(damaged(format!("the block at byte {at} fails its checksum")));
    }
    match (stored.get_u8(), stored.get_u32_le() as usize) {
        (RAW, _) => Ok(Bytes::copy_from_slice(stored)),
        (ZSTD, len) if len <= limits::REQUEST => {
            let mut raw = Vec::with_capacity(len);
            let unpacked = UNPACKER.with_borrow_mut(|unpacker| unpacker.decompress(&mut raw, stored));
            unpacked.map(|_| raw.into()).map_err(|code| damaged(zstd::zstd_safe::get_error_name(code)))
        }
        _ => Err(damaged(format!("the block at byte {at} is malformed"))),
    }
}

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

pub struct Builder<W> {
    file: W,
    block_bytes: usize,
    /// What has not been written to the file yet, and how much has.
    out: Vec<u8>,
    written: u64,
    block: Vec<u8>,
    /// The last item's family and key, and whether that family is compressed.
    last: Option<(u64, Key, bool)>,
    index: Vec<u8>,
    hashes: Vec<u64>,
}

impl<W: Write> Builder<W> {
    pub fn new(file: W, block_bytes: usize) -> Self {
        let (out, (block, index, hashes)) =
            ([&MAGIC[..], &VERSION.to_le_bytes()].concat(), Default::default());
        Builder { file, block_bytes, out, written: 0, block, last: None, index, hashes }
    }

    pub fn is_empty(&self) -> bool {
        self.last.is_none()
    }

    pub fn add(&mut self, family: &Family, item: Item) -> io::Result<()> {
        let same_family = self.last.as_ref().is_some_and(|last| last.0 == family.id);
        let same_row = same_family && self.last.as_ref().is_some_and(|last| last.1.0 == item.key.0);
        if !same_family || self.block.len() + item.size() > self.block_bytes {
            self.end_block()?;
        }
        if !same_row {
            self.hashes.push(hash(family.id, &item.key.0));
        }
        let repeats_row = same_row && !self.block.is_empty();
        item.encode(&mut self.block, repeats_row);
        self.last = Some((family.id, item.key, !family.uncompressed));
        Ok(())
    }

    fn position(&self) -> u64 {
        self.written + self.out.len() as u64
    }

    fn end_block(&mut self) -> io::Result<()> {
        let Some((family, (row, qualifier), compress)) =
            self.last.as_ref().filter(|_| !self.block.is_empty())
        else {
            return Ok(());
        };
        let at = self.position();
        pack(&mut self.out, at, &self.block, *compress);
        for field in [*family, self.position() - at, self.block.len() as u64, qualifier.is_some().into()] {
            encode_varint(field, &mut self.index);
        }
        [row].into_iter().chain(qualifier).for_each(|part| put_bytes(&mut self.index, part));
        self.block.clear();
        if self.out.len() >= WRITE_BYTES {
            self.file.write_all(&self.out)?;
            self.written += self.out.len() as u64;
            self.out.clear();
        }
        Ok(())
    }

    /// Returns the file and its size.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        self.end_block()?;
        let mut bloom = vec![0; (self.hashes.len() * BLOOM_BITS / 8).max(8)];
        let bytes = bloom.len();
        for (byte, bit) in self.hashes.iter().flat_map(|hash| probes(*hash, bytes)) {
            bloom[byte] |= bit;
        }
        let (at, mut index) = (self.position(), Vec::new());
        put_bytes(&mut index, &bloom);
        index.extend(&self.index);
        pack(&mut self.out, at, &index, false);
        self.out.put_u64_le(at);
        self.file.write_all(&self.out)?;
        let size = self.position();
        Ok((self.file, size))
    }
}

pub struct BlockRef {
    pub family: u64,
    pub stored: std::ops::Range<u64>,
    pub raw_bytes: u64,
    pub last: Key,
}

pub struct Index {
    /// Whether each column has its newest cells first.
    pub is_newest_first: bool,
    bloom: Bytes,
    pub blocks: Vec<BlockRef>,
    pub weight: usize,
}

impl Index {
    /// `stored` is the index that starts at `at`.
    pub fn decode(version: u32, at: u64, stored: &[u8]) -> io::Result<Index> {
        let raw = unpack(at, stored)?;
        let (rest, mut end, mut blocks) = (&mut &raw[..], STAMP_BYTES as u64, Vec::new());
        let bloom = raw.slice_ref(take_bytes(rest)?);
        while !rest.is_empty() {
            let [family, len, raw_bytes, has_qualifier] =
                [number(rest)?, number(rest)?, number(rest)?, number(rest)?];
            let row = raw.slice_ref(take_bytes(rest)?);
            let qualifier = if has_qualifier > 0 { Some(raw.slice_ref(take_bytes(rest)?)) } else { None };
            let start = end;
            end = start.saturating_add(len);
            blocks.push(BlockRef { family, stored: start..end, raw_bytes, last: (row, qualifier) });
        }
        if end != at || bloom.is_empty() {
            return Err(damaged("the index does not fit the blocks"));
        }
        blocks.shrink_to_fit();
        Ok(Index {
            weight: raw.len() + size_of_val(&blocks[..]) + size_of::<Index>(),
            is_newest_first: version >= 2,
            bloom,
            blocks,
        })
    }

    /// The numbers of the blocks that may hold some of the span.
    pub fn find(&self, span: &Span) -> std::ops::Range<usize> {
        let is_set = |(byte, bit): (usize, u8)| self.bloom[byte] & bit != 0;
        if span.is_one_row && !probes(hash(span.family, &span.from.0), self.bloom.len()).all(is_set) {
            return 0..0;
        }
        if !span.ends_after(borrow(&span.from)) {
            return 0..0;
        }
        let first =
            self.blocks.partition_point(|block| (block.family, &block.last) < (span.family, &span.from));
        let later = &self.blocks[first..];
        let within = later
            .partition_point(|block| block.family == span.family && span.ends_after(borrow(&block.last)));
        first
            ..first + within + usize::from(later.get(within).is_some_and(|block| block.family == span.family))
    }
}

pub struct Block {
    raw: Bytes,
    /// Where each item starts, and where its row's key starts and ends.
    places: Vec<[u32; 3]>,
}

impl Block {
    pub fn decode(at: u64, stored: &[u8]) -> io::Result<Block> {
        let raw = unpack(at, stored)?;
        let (mut rest, mut row, mut places) = (&raw[..], &[][..], Vec::new());
        while !rest.is_empty() {
            let start = raw.len() - rest.len();
            row = Parsed::take(&mut rest, row)?.key.0;
            let row_start = row.as_ptr() as usize - raw.as_ptr() as usize;
            places.push([start, row_start, row_start + row.len()].map(|place| place as u32));
        }
        Ok(Block { raw, places })
    }

    pub fn weight(&self) -> usize {
        self.raw.len() + self.places.capacity() * size_of::<[u32; 3]>() + 192
    }

    fn parse(&self, place: &[u32; 3]) -> Parsed<'_> {
        let [start, row_start, row_end] = place.map(|place| place as usize);
        Parsed::take(&mut &self.raw[start..], &self.raw[row_start..row_end])
            .expect("it was parsed when decoded")
    }

    /// The numbers of the items in the span.
    pub fn find(&self, span: &Span) -> std::ops::Range<usize> {
        let count =
            |test: &dyn Fn(KeyRef) -> bool| self.places.partition_point(|place| test(self.parse(place).key));
        count(&|key| key < borrow(&span.from))..count(&|key| span.ends_after(key))
    }

    pub fn item(&self, number: usize) -> Item {
        self.parse(&self.places[number]).share(&self.raw)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;
    use crate::proto::Range;
    use crate::store::item::{Action, Entry};

    fn table(uncompressed: bool) -> (Vec<u8>, usize) {
        let mut builder = Builder::new(Vec::new(), 600);
        for row in 0..300 {
            let entry =
                Entry { written: (row, 0), timestamp: 5, action: Action::Put("value ".repeat(9).into()) };
            let item = Item { key: (format!("row{row:04}").into(), Some("q".into())), entry };
            builder.add(&Family { id: 1, uncompressed, ..Family::default() }, item).unwrap();
        }
        let (mut file, _) = builder.finish().unwrap();
        let at = (&file.split_off(file.len() - 8)[..]).get_u64_le();
        (file, at as usize)
    }

    #[test]
    fn a_family_chooses_its_compression() {
        assert!(table(false).0.len() * 2 < table(true).0.len());
    }

    #[test]
    fn the_filter_rules_out_nearly_every_absent_row() {
        let (file, at) = table(false);
        let index = Index::decode(VERSION, at as u64, &file[at..]).unwrap();
        let passes = |row: String| !index.find(&Span::rows(1, &Range::single(row.as_bytes()))).is_empty();
        assert!((0..300).all(|row| passes(format!("row{row:04}"))));
        assert!((0..3000).filter(|row| passes(format!("row0100-{row}"))).count() < 90);
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let ((file, at), random) = (table(true), &mut SmallRng::seed_from_u64(1));
        let first = Index::decode(VERSION, at as u64, &file[at..]).unwrap().blocks[0].stored.end as usize;
        for (start, end) in [(STAMP_BYTES, first), (at, file.len())].repeat(3000) {
            let mut bytes = file[start..end].to_vec();
            bytes[random.random_range(4..end - start)] ^= random.random_range(1..=255u8);
            assert!(unpack(start as u64, &bytes).is_err());
            let sum = checksum(start as u64, &bytes[4..]);
            bytes[..4].copy_from_slice(&sum.to_le_bytes());
            let all = Span::rows(1, &Range::default());
            drop(Index::decode(VERSION, start as u64, &bytes).map(|index| index.find(&all)));
            drop(
                Block::decode(start as u64, &bytes)
                    .map(|block| block.find(&all).for_each(|at| drop(block.item(at)))),
            );
        }
        assert!(check_stamp(b"CAIRNSST\x07\0\0\0").unwrap_err().to_string().contains("SSTable version 7"));
    }
}
