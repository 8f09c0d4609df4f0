//! A bundle: one file of objects.
//!
//! ```text
//! | stamp | object | object | … | contents | length of contents: u32 |
//! ```

use super::object::{Id, Object};
use crate::directory::FORMAT;
use bytes::Bytes;
use cairn_wire::{
    block,
    codec::{self, Format},
    ids::{ChunkId, Inode},
    limits::BLOCK_BYTES,
    node::INLINE_CHUNK,
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

/// A bundle is built in memory. This is also about what a killed backup has to copy again.
const FULL_BYTES: usize = 32 << 20;
/// No bundle is nearly this long, whatever its last object is.
const MOST_BYTES: u64 = 8 * FULL_BYTES as u64;
/// About what an object or an alias takes in the contents.
pub const LISTING_BYTES: usize = 64;

/// A cluster that was put back to an earlier state gives a chunk's id out again, but under another date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DatedChunk {
    pub id: ChunkId,
    /// When the first backup began in the chunk's era, or after it.
    pub date: Time,
}

/// Something in the cluster that never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    Slice {
        chunk: DatedChunk,
        offset: u32,
    },
    /// Masters that were put back to an earlier state give a number out again, but not at the same time.
    Small {
        number: u64,
        changed: Time,
    },
    Snapshot {
        inode: Inode,
        taken: Time,
    },
}

/// Says that an object has the data of a source, so that the next backup need not read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    pub source: Source,
    pub len: u32,
    pub id: Id,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    /// Each with where it is in the file.
    pub objects: Vec<(Id, Range<u32>)>,
    /// They may name objects of other bundles.
    pub aliases: Vec<Alias>,
    /// Whether these were found by a scan, because the stored ones are damaged.
    #[serde(skip)]
    pub is_salvaged: bool,
}

pub struct Filling {
    pub bytes: Vec<u8>,
    pub contents: Contents,
}

impl Filling {
    pub fn new() -> Filling {
        Filling { bytes: FORMAT.stamp(), contents: Contents::default() }
    }

    pub fn add(&mut self, object: &Object) -> Range<u32> {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(&object.blocks);
        let range = start..self.bytes.len() as u32;
        self.contents.objects.push((object.id, range.clone()));
        range
    }

    fn listed(&self) -> usize {
        self.contents.objects.len() + self.contents.aliases.len()
    }

    pub fn is_empty(&self) -> bool {
        self.listed() == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() + self.listed() * LISTING_BYTES >= FULL_BYTES
    }

    pub fn finish(mut self) -> Bytes {
        let contents = codec::encode_checked(&FORMAT.stamp(), &self.contents);
        self.bytes.extend_from_slice(&contents);
        self.bytes.extend_from_slice(&(contents.len() as u32).to_le_bytes());
        self.bytes.into()
    }
}

/// Fails for a later version, and not for damage.
pub fn read_contents(file: &File) -> io::Result<Contents> {
    let len = file.metadata()?.len().min(MOST_BYTES) as u32;
    if let Ok(contents) = stored_contents(file, len) {
        return Ok(contents);
    }
    let mut bytes = vec![0; len as usize];
    for (index, piece) in bytes.chunks_mut(BLOCK_BYTES).enumerate() {
        // What cannot be read stays zeros, in which no block is found.
        drop(file.read_exact_at(piece, (index * BLOCK_BYTES) as u64));
    }
    match FORMAT.check(&bytes) {
        Err(error) if codec::is_unknown_version(&error) => Err(error),
        _ => Ok(salvage(bytes.into())),
    }
}

/// Their checksum covers the stamp that they were written under, so a damaged stamp does no harm.
fn stored_contents(file: &File, len: u32) -> io::Result<Contents> {
    let too_short = || codec::invalid("the bundle is too short");
    let end = len.checked_sub(4).filter(|end| *end as usize > Format::STAMP_BYTES).ok_or_else(too_short)?;
    let mut size = [0; 4];
    file.read_exact_at(&mut size, end.into())?;
    let start = end.checked_sub(u32::from_le_bytes(size)).ok_or_else(too_short)?;
    let contents: Contents = codec::decode_checked(&FORMAT.stamp(), &read_range(file, &(start..end))?)?;
    if contents.objects.iter().any(|(_, range)| range.end > start) {
        return Err(too_short());
    }
    Ok(contents)
}

/// An object starts with a block at offset 0, and its name follows from its data.
fn salvage(bytes: Bytes) -> Contents {
    let blocks = block::salvage(INLINE_CHUNK, &bytes);
    let mut contents = Contents { is_salvaged: true, ..Contents::default() };
    for run in
        blocks.chunk_by(|(at, header), (next_at, next)| *next_at == at + header.size() && next.offset > 0)
    {
        let ((start, _), (last_at, last)) = (run[0], run[run.len() - 1]);
        let end = last_at + last.size();
        if let Ok((object, _)) = Object::from_blocks(bytes.slice(start..end)) {
            contents.objects.push((object.id, start as u32..end as u32));
        }
    }
    contents
}

pub fn read_range(file: &File, range: &Range<u32>) -> io::Result<Bytes> {
    let mut bytes = vec![0; range.len()];
    file.read_exact_at(&mut bytes, range.start.into())?;
    Ok(bytes.into())
}

/// Checks that `blocks` are the object `id`, and returns it with its data.
pub fn check(id: Id, blocks: Bytes) -> io::Result<(Object, Vec<Bytes>)> {
    match Object::from_blocks(blocks) {
        Ok((object, data)) if object.id == id => Ok((object, data)),
        Ok(_) => Err(codec::invalid(block::Damaged)),
        Err(why) => Err(codec::invalid(why)),
    }
}
