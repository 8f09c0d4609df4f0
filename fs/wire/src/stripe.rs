//! A *stripe* is a chunk that is kept as shards: where those are, and what each must hold.
//!
//! A data shard is a run of the chunk's blocks, as they are stored. Parity is worked out over those runs, each padded
//! with zeros to the longest. Every shard has an id of its own, which no chunk has, and every attempt to encode a chunk
//! takes new ones. So a file of that name can only ever have one content.

use crate::{
    codec::{self, checksum},
    ids::ChunkId,
    index::Index,
    limits::CHUNK_BYTES,
    location::Location,
    redundancy::Code,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, io, ops::Range};

/// A shard is checked, and rebuilt, in pages of this size.
pub const PAGE_BYTES: u32 = 32 << 10;
/// Where a shard's body starts in its file.
pub const BODY_AT: u32 = 28;
/// No shard is longer: all of a chunk that did not compress, with the headers of its blocks.
const MOST_BODY_BYTES: u32 = 2 * CHUNK_BYTES;

/// A stripe, as the master describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stripe {
    pub code: Code,
    /// The first shard's id. The others' follow it.
    pub first: ChunkId,
    /// Where in the chunk each data shard ends.
    pub ends: Vec<u32>,
    /// The data shards in order, and then the parity shards.
    pub shards: Vec<Shard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub location: Location,
    /// Whether it is not known to be whole.
    pub is_damaged: bool,
}

impl Stripe {
    /// The id of the shard with this number.
    pub fn id(&self, number: usize) -> ChunkId {
        self.first.after(number)
    }

    /// The data shard that has this byte of the chunk.
    pub fn holder_of(&self, offset: u32) -> Option<(usize, &Shard)> {
        let number = self.ends.iter().position(|end| offset < *end)?;
        Some((number, self.shards.get(number)?))
    }

    /// The part of the chunk that each data shard has.
    pub fn parts(&self) -> impl Iterator<Item = Range<u32>> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, end)| start..*end)
    }

    /// What a pass names, so that a granted client cannot have a chunkd call any other address.
    pub fn digest(&self) -> Bytes {
        Bytes::copy_from_slice(blake3::hash(&codec::encode(self)).as_bytes())
    }
}

/// What one shard's body must be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub len: u32,
    /// The CRC-32 of each page.
    sums: Vec<u32>,
}

impl Body {
    pub fn of(bytes: &[u8]) -> Body {
        let sums = bytes.chunks(PAGE_BYTES as usize).map(|page| checksum(&[], page)).collect();
        Body { len: bytes.len() as u32, sums }
    }

    pub fn pages(&self) -> Range<u32> {
        0..self.len.div_ceil(PAGE_BYTES)
    }

    /// The bytes of the body that are in these pages. Those past its end have none.
    pub fn span(&self, pages: &Range<u32>) -> Range<u32> {
        let at = |page: u32| page.saturating_mul(PAGE_BYTES).min(self.len);
        at(pages.start)..at(pages.end)
    }

    pub fn is_page(&self, page: u32, bytes: &[u8]) -> bool {
        bytes.len() == self.span(&(page..page + 1)).len()
            && self.sums.get(page as usize).is_none_or(|sum| *sum == checksum(&[], bytes))
    }
}

/// All about a stripe that never changes. Every shard's file has it, so any of them can vouch for the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub chunk: ChunkId,
    pub code: Code,
    pub first: ChunkId,
    /// One for each shard.
    pub bodies: Vec<Body>,
    /// One for each data shard, with the blocks' places in its file.
    pub indexes: Vec<Index>,
}

/// A manifest, as it is stored.
#[derive(Serialize, Deserialize)]
struct Stored {
    chunk: ChunkId,
    code: Code,
    first: ChunkId,
    bodies: Vec<Body>,
    indexes: Vec<Bytes>,
}

const CONTEXT: &[u8] = b"manifest";

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        let Manifest { chunk, code, first, .. } = *self;
        let indexes = self.indexes.iter().map(|index| index.encode(chunk).into()).collect();
        codec::encode_checked(CONTEXT, &Stored { chunk, code, first, bodies: self.bodies.clone(), indexes })
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Manifest> {
        let Stored { chunk, code, first, bodies, indexes } = codec::decode_checked(CONTEXT, bytes)?;
        let is_sound = |body: &Body| body.len <= MOST_BODY_BYTES && body.sums.len() == body.pages().len();
        if bodies.len() != code.width() || indexes.len() != code.data() || !bodies.iter().all(is_sound) {
            return Err(codec::invalid("a manifest does not fit its code"));
        }
        let decode = |(index, body): (&Bytes, &Body)| {
            let index = Index::decode(chunk, (BODY_AT + body.len).into(), index);
            index.filter(|index| index.blocks_in(&(0..BODY_AT)).next().is_none())
        };
        let indexes: Option<Vec<Index>> = indexes.iter().zip(&bodies).map(decode).collect();
        let indexes = indexes.ok_or_else(|| codec::invalid("a manifest's index does not fit its shard"))?;
        Ok(Manifest { chunk, code, first, bodies, indexes })
    }

    /// The number of the shard with this id, if it is one of these.
    pub fn number_of(&self, id: ChunkId) -> Option<usize> {
        (0..self.code.width()).find(|number| self.first.after(*number) == id)
    }

    /// Where in the chunk each data shard ends. One that is empty ends where the one before it does.
    pub fn ends(&self) -> Vec<u32> {
        let mut end = 0;
        let next = |index: &Index| {
            end = index.end().max(end);
            end
        };
        self.indexes.iter().map(next).collect()
    }

    /// The ranges of the chunk that can be neither read nor rebuilt, if each shard lacks these pages.
    pub fn lost(&self, lacking: &[BTreeSet<u32>]) -> Vec<Range<u32>> {
        let is_beyond_repair =
            |page: &&u32| lacking.iter().filter(|pages| pages.contains(page)).count() > self.code.parity();
        let mut lost: Vec<Range<u32>> = Vec::new();
        for ((index, body), pages) in self.indexes.iter().zip(&self.bodies).zip(lacking) {
            for page in pages.iter().filter(is_beyond_repair) {
                let span = body.span(&(*page..page.saturating_add(1)));
                for block in index.blocks_in(&(BODY_AT + span.start..BODY_AT + span.end)) {
                    match lost.last_mut() {
                        Some(last) if block.start <= last.end => last.end = block.end,
                        _ => lost.push(block),
                    }
                }
            }
        }
        lost
    }
}
