//! A block of an SSTable: the least that is read, checked, unpacked and cached.
//!
//! ```text
//! | CRC of its place and the rest: u32 | codec: u8 | length unpacked: u32 | bytes |
//! ```

use std::cell::RefCell;
use std::io;

use bytes::{Buf, BufMut, Bytes};
use cairn_tabled_client::limits;
use zstd::zstd_safe::{CCtx, DCtx};

use super::item::{Item, KeyRef, Parsed, Span, borrow, damaged};

const HEAD_BYTES: usize = 9;
const RAW: u8 = 0;
const ZSTD: u8 = 1;
const ZSTD_LEVEL: i32 = 1;
/// What a block should take in its file. The kernel reads no less than this at a time.
const STORED_BYTES: usize = 4 << 10;
/// However well items compress, a read of one unpacks no more of the others than this.
const UNPACKED_BYTES: usize = 32 << 10;
/// Among blocks that do not compress, at most this many go by before zstd is tried again.
const MOST_UNTRIED: usize = 15;
/// What a cached block takes beside its bytes and places: its allocations, and its entry in the cache.
const CACHED_BYTES: usize = 320;

thread_local! {
    static PACKER: RefCell<CCtx<'static>> = RefCell::default();
    static UNPACKER: RefCell<DCtx<'static>> = RefCell::default();
}

pub fn checksum(at: u64, body: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&at.to_le_bytes());
    sum.update(body);
    sum.finalize()
}

/// Appends a block that will lie at `at` in its file. Returns how many bytes `raw` has become.
pub fn pack(out: &mut Vec<u8>, at: u64, raw: &[u8], compress: bool) -> usize {
    let (start, mut packed) = (out.len(), Vec::new());
    if compress {
        packed.reserve(raw.len() - raw.len() / 16);
    }
    let pays =
        compress && PACKER.with_borrow_mut(|packer| packer.compress(&mut packed, raw, ZSTD_LEVEL).is_ok());
    let (codec, bytes) = if pays { (ZSTD, &packed[..]) } else { (RAW, raw) };
    out.put_u32_le(0);
    out.put_u8(codec);
    out.put_u32_le(raw.len() as u32);
    out.extend_from_slice(bytes);
    let sum = checksum(at, &out[start + 4..]);
    out[start..start + 4].copy_from_slice(&sum.to_le_bytes());
    bytes.len()
}

pub fn unpack(at: u64, mut stored: &[u8]) -> io::Result<Bytes> {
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

/// Packs the blocks of one family, and takes each for a sign of how well the next will compress.
pub struct Packer {
    compresses: bool,
    room: usize,
    /// How many tries in a row have gained nothing, and how many blocks are still to go by before the next.
    failures: usize,
    untried: usize,
}

impl Packer {
    pub fn new(compresses: bool) -> Packer {
        Packer { compresses, room: STORED_BYTES, failures: 0, untried: 0 }
    }

    /// How many bytes of items the next block should have.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Appends a block that will lie at `at` in its file.
    pub fn pack(&mut self, out: &mut Vec<u8>, at: u64, raw: &[u8]) {
        // A large cell is tried whatever came before it, since it has more to gain.
        let is_tried = self.compresses && (self.untried == 0 || raw.len() > 2 * STORED_BYTES);
        let packed = pack(out, at, raw, is_tried);
        self.room = (STORED_BYTES * raw.len() / packed).clamp(STORED_BYTES, UNPACKED_BYTES);
        if packed < raw.len() {
            (self.failures, self.untried) = (0, 0);
        } else if is_tried {
            self.untried = self.failures.min(MOST_UNTRIED);
            self.failures += 1;
        } else {
            self.untried = self.untried.saturating_sub(1);
        }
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
        self.raw.len() + self.places.capacity() * size_of::<[u32; 3]>() + CACHED_BYTES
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
