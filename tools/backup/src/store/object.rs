//! An object: a run of blocks, as a master keeps for a small file, which is named by the hash of its data.
//!
//! The name does not depend on how the data is cut into blocks, so it is the same after the master has moved it.

use bytes::Bytes;
use cairn_client::internal::StoredPart;
use cairn_wire::{
    block::{self, Header, Origin, Unreadable},
    node::INLINE_CHUNK,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// BLAKE3 of an object's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub [u8; 32]);

impl Id {
    pub fn of(data: &[u8]) -> Id {
        Id(blake3::hash(data).into())
    }

    fn of_parts<'a>(parts: impl IntoIterator<Item = &'a Bytes>) -> Id {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(part);
        }
        Id(hasher.finalize().into())
    }
}

/// As a string of bytes, which is shorter than an array of numbers.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Id, D::Error> {
        Bytes::deserialize(deserializer)?[..].try_into().map(Id).map_err(D::Error::custom)
    }
}

pub struct Object {
    pub id: Id,
    /// The length of its data.
    pub len: u32,
    pub blocks: Bytes,
}

impl Object {
    pub fn from_data(data: &[u8]) -> Object {
        let blocks = block::encode_placed(INLINE_CHUNK, Origin::default(), data).into();
        Object { id: Id::of(data), len: data.len() as u32, blocks }
    }

    /// Blocks are taken as they are stored, unless they hold other bytes too, which may be someone else's.
    pub fn from_parts(parts: &[StoredPart]) -> Object {
        let size = |part: &StoredPart| part.block.as_ref().map_or(0, Bytes::len);
        let (mut blocks, mut len) = (Vec::with_capacity(parts.iter().map(size).sum()), 0);
        for part in parts {
            let start = blocks.len();
            match &part.block {
                Some(block) => blocks.extend_from_slice(block),
                None => block::encode(&mut blocks, Origin::default(), &part.data),
            }
            block::place(&mut blocks[start..], INLINE_CHUNK, len);
            len += part.data.len() as u32;
        }
        Object { id: Id::of_parts(parts.iter().map(|part| &part.data)), len, blocks: blocks.into() }
    }

    /// Checks a run of blocks, and returns its data too.
    pub fn from_blocks(blocks: Bytes) -> Result<(Object, Vec<Bytes>), Unreadable> {
        let (mut rest, mut data, mut len) = (blocks.clone(), Vec::new(), 0);
        while !rest.is_empty() {
            let header = Header::verify(INLINE_CHUNK, &rest).map_err(|_| Unreadable::Damaged)?;
            if header.offset != len {
                return Err(Unreadable::Damaged);
            }
            data.push(block::data(&header, &rest.split_to(header.size()))?);
            len = header.end();
        }
        Ok((Object { id: Id::of_parts(&data), len, blocks }, data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::ids::ChunkId;

    #[test]
    fn the_same_data_has_the_same_name_however_it_is_cut() {
        let whole = block::encode_placed(ChunkId(7), Origin::default(), b"one ");
        let parts = [
            StoredPart { data: "one ".into(), block: Some(whole.into()) },
            StoredPart { data: "two".into(), block: None },
        ];
        let (object, data) = Object::from_blocks(Object::from_parts(&parts).blocks).unwrap();
        assert_eq!((object.id, data.concat()), (Object::from_data(b"one two").id, b"one two".to_vec()));
    }
}
