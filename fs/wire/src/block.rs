//! The block: the unit of compression, checking and exactly-once delivery.
//!
//! ```text
//! 0      4      8        12     44       52    60     68        72           76      77
//! | mark | CRC  | offset | hash | writer | seq | time | raw len | stored len | codec | data…
//! ```
//!
//! The client writes everything from `hash` on; the hash is BLAKE3 of all that follows it. The
//! primary then *places* the block: it sets `offset`, and a CRC of the chunk's id and the rest of the
//! header. A reader checks both, so neither changed bytes nor a block from elsewhere get through.

use crate::{
    codec::checksum,
    ids::{ChunkId, ClientId},
    limits::{CHUNK_BYTES, RECORD_BYTES},
    time::Time,
};
use bytes::{Buf, BufMut, Bytes};
use std::cell::RefCell;
use zstd::zstd_safe::{CCtx, CParameter, DCtx};

pub const HEADER_BYTES: usize = 77;
/// Lets a scan find the next block after damage.
const MARK: [u8; 4] = *b"\xb1Blk";
const OFFSET_AT: usize = 8;
const HASH_AT: usize = 12;
const HASHED_AT: usize = 44;

const RAW: u8 = 0;
const ZSTD: u8 = 1;
const ZSTD_LEVEL: i32 = 1;
/// What that level uses for a long input. On a block it packs a tenth faster than 6, and takes 2% more space.
const SHORTEST_MATCH: u32 = 7;
/// Below this, a zstd frame costs more than it saves.
const WORTH_COMPRESSING: usize = 256;

thread_local! {
    static PACKER: RefCell<CCtx<'static>> = RefCell::new(packer());
    static UNPACKER: RefCell<DCtx<'static>> = RefCell::default();
}

fn packer() -> CCtx<'static> {
    let mut packer = CCtx::create();
    for parameter in [CParameter::CompressionLevel(ZSTD_LEVEL), CParameter::MinMatch(SHORTEST_MATCH)] {
        packer.set_parameter(parameter).expect("zstd takes these parameters");
    }
    packer
}

/// Bytes that are not the block they should be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a block is damaged")]
pub struct Damaged;

/// Why a block's data cannot be had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("a block is damaged")]
    Damaged,
    /// The block is sound, and a chunkd keeps and copies it like any other.
    #[error("a block has codec {0}, which needs a newer Cairn")]
    UnknownCodec(u8),
}

/// Who wrote a block, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub writer: ClientId,
    pub seq: u64,
    pub time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Where the block's data starts in its chunk.
    pub offset: u32,
    pub origin: Origin,
    pub raw_len: u32,
    stored_len: u32,
    codec: u8,
}

impl Header {
    /// Reads the header at the start of `bytes`, and checks that the block's data is all there.
    pub fn parse(bytes: &[u8]) -> Result<Header, Damaged> {
        if bytes.len() < HEADER_BYTES || bytes[..4] != MARK {
            return Err(Damaged);
        }
        let mut fields = &bytes[HASHED_AT..];
        let header = Header {
            offset: (&bytes[OFFSET_AT..]).get_u32_le(),
            origin: Origin {
                writer: ClientId(fields.get_u64_le()),
                seq: fields.get_u64_le(),
                time: Time::from_nanos(fields.get_i64_le().into()),
            },
            raw_len: fields.get_u32_le(),
            stored_len: fields.get_u32_le(),
            codec: fields.get_u8(),
        };
        let lengths_agree = match header.codec {
            RAW => header.stored_len == header.raw_len,
            ZSTD => header.stored_len < header.raw_len,
            // A later codec. None makes data longer.
            _ => header.stored_len <= header.raw_len,
        };
        let fits = (1..=RECORD_BYTES).contains(&(header.raw_len as usize))
            && header.offset <= CHUNK_BYTES - header.raw_len
            && header.size() <= bytes.len();
        if lengths_agree && fits { Ok(header) } else { Err(Damaged) }
    }

    /// As `parse`, and checks that the block was placed in `chunk` and matches its hash.
    pub fn verify(chunk: ChunkId, bytes: &[u8]) -> Result<Header, Damaged> {
        let header = Header::parse(bytes)?;
        let sound = Header::is_placed_in(chunk, bytes) && header.matches_hash(bytes);
        if sound { Ok(header) } else { Err(Damaged) }
    }

    /// Whether the header that was parsed from the start of `bytes` is as the primary of `chunk` left it.
    pub fn is_placed_in(chunk: ChunkId, bytes: &[u8]) -> bool {
        bytes[4..OFFSET_AT] == place_sum(chunk, bytes)
    }

    /// Whether the block at the start of `bytes`, whose header this is, is as its writer made it.
    pub fn matches_hash(&self, bytes: &[u8]) -> bool {
        blake3::hash(&bytes[HASHED_AT..self.size()]).as_bytes()[..] == bytes[HASH_AT..HASHED_AT]
    }

    /// The whole block's length as stored, header included.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.stored_len as usize
    }

    /// Where the block's data ends in its chunk.
    pub fn end(&self) -> u32 {
        self.offset + self.raw_len
    }
}

/// Appends to `out` a block that holds `data`, which is 1 to `RECORD_BYTES` bytes long.
pub fn encode(out: &mut Vec<u8>, origin: Origin, data: &[u8]) {
    encode_as(out, origin, data, false);
}

/// The same. With `raw`, no time is spent on compression.
pub fn encode_as(out: &mut Vec<u8>, origin: Origin, data: &[u8], raw: bool) {
    let start = out.len();
    out.reserve(HEADER_BYTES + data.len());
    out.extend(MARK);
    out.resize(start + HEADER_BYTES, 0);
    let codec = if !raw && compress(out, data) {
        ZSTD
    } else {
        out.extend_from_slice(data);
        RAW
    };
    let block = &mut out[start..];
    let stored_len = block.len() - HEADER_BYTES;
    let mut fields = &mut block[HASHED_AT..];
    fields.put_u64_le(origin.writer.0);
    fields.put_u64_le(origin.seq);
    fields.put_i64_le(origin.time.as_nanos() as i64);
    fields.put_u32_le(data.len() as u32);
    fields.put_u32_le(stored_len as u32);
    fields.put_u8(codec);
    let hash = blake3::hash(&block[HASHED_AT..]);
    block[HASH_AT..HASHED_AT].copy_from_slice(hash.as_bytes());
}

/// Appends `data` compressed, if that saves a sixteenth of it.
fn compress(out: &mut Vec<u8>, data: &[u8]) -> bool {
    if data.len() < WORTH_COMPRESSING {
        return false;
    }
    let start = out.len();
    let mut tail = std::io::Cursor::new(&mut *out);
    tail.set_position(start as u64);
    let packed = PACKER.with_borrow_mut(|packer| packer.compress2(&mut tail, data));
    let pays = packed.is_ok_and(|len| len <= data.len() - data.len() / 16);
    if !pays {
        out.truncate(start);
    }
    pays
}

/// Binds the block at the start of `bytes` to its place.
pub fn place(bytes: &mut [u8], chunk: ChunkId, offset: u32) {
    bytes[OFFSET_AT..HASH_AT].copy_from_slice(&offset.to_le_bytes());
    let sum = place_sum(chunk, bytes);
    bytes[4..OFFSET_AT].copy_from_slice(&sum);
}

fn place_sum(chunk: ChunkId, bytes: &[u8]) -> [u8; 4] {
    checksum(&chunk.0.to_le_bytes(), &bytes[OFFSET_AT..HEADER_BYTES]).to_le_bytes()
}

/// The headers of a run of blocks, each with its position in the run. Hashes are not checked.
pub fn headers(run: &[u8]) -> Result<Vec<(usize, Header)>, Damaged> {
    let (mut found, mut at) = (Vec::new(), 0);
    while at < run.len() {
        let header = Header::parse(&run[at..])?;
        found.push((at, header));
        at += header.size();
    }
    Ok(found)
}

/// The sound blocks of `chunk` in `bytes`, each with its position, whatever damage lies between.
pub fn salvage(chunk: ChunkId, bytes: &[u8]) -> Vec<(usize, Header)> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(skipped) = bytes[at..].windows(MARK.len()).position(|window| window == MARK) {
        at += skipped;
        match Header::verify(chunk, &bytes[at..]) {
            Ok(header) => {
                found.push((at, header));
                at += header.size();
            }
            Err(Damaged) => at += 1,
        }
    }
    found
}

/// Makes a run of blocks that starts at offset 0 of `chunk` and holds `data`.
pub fn encode_placed(chunk: ChunkId, origin: Origin, data: &[u8]) -> Vec<u8> {
    let (mut run, mut offset) = (Vec::new(), 0);
    for piece in data.chunks(crate::limits::BLOCK_BYTES) {
        let start = run.len();
        encode(&mut run, origin, piece);
        place(&mut run[start..], chunk, offset);
        offset += piece.len() as u32;
    }
    run
}

/// The data of the verified block at the start of `bytes`. Data that was stored raw is not copied.
pub fn data(header: &Header, bytes: &Bytes) -> Result<Bytes, Unreadable> {
    data_at(header, bytes, 0)
}

/// The same, if it was stored raw.
pub fn raw_data<'a>(header: &Header, bytes: &'a [u8]) -> Option<&'a [u8]> {
    (header.codec == RAW).then(|| &bytes[HEADER_BYTES..header.size()])
}

/// As `data`, for the block at a position in a run.
pub fn data_at(header: &Header, run: &Bytes, at: usize) -> Result<Bytes, Unreadable> {
    let stored = run.slice(at + HEADER_BYTES..at + header.size());
    match header.codec {
        RAW => return Ok(stored),
        ZSTD => {}
        later => return Err(Unreadable::UnknownCodec(later)),
    }
    let mut raw = Vec::with_capacity(header.raw_len as usize);
    match UNPACKER.with_borrow_mut(|unpacker| unpacker.decompress(&mut raw, &stored)) {
        Ok(len) if len == header.raw_len as usize => Ok(raw.into()),
        _ => Err(Unreadable::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNK: ChunkId = ChunkId(7);

    #[test]
    fn text_is_compressed_and_noise_is_not() {
        let mut noise = vec![0; 5000];
        blake3::Hasher::new().finalize_xof().fill(&mut noise);
        for (raw, shrinks) in [(b"line\n".repeat(1000), true), (noise, false), (b"x".to_vec(), false)] {
            let run = Bytes::from(encode_placed(CHUNK, Origin::default(), &raw));
            let header = Header::verify(CHUNK, &run).unwrap();
            assert_eq!(run.len() < raw.len() + HEADER_BYTES, shrinks);
            assert_eq!(data(&header, &run).unwrap(), raw);
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let run = encode_placed(CHUNK, Origin::default(), &b"line\n".repeat(100));
        for bit in 0..run.len() * 8 {
            let mut changed = run.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Header::verify(CHUNK, &changed), Err(Damaged), "bit {bit}");
        }
    }

    #[test]
    fn a_block_of_another_chunk_is_refused() {
        let run = encode_placed(CHUNK, Origin::default(), b"data");
        assert_eq!(Header::verify(ChunkId(8), &run), Err(Damaged));
    }
}
