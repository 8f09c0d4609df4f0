//! The steps in which a chunk is repaired or moved.

use crate::state::rows::Chunk;
use cairn_wire::ids::ServerId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Mend a replica where it is: the first of these that can be made whole.
    Mend(Vec<ServerId>),
    /// Make a replica, in place of another if the chunk is only moving.
    Copy {
        to: ServerId,
        instead_of: Option<ServerId>,
    },
    /// Make a replica of a chunk that has no sound one, and keep it even if it has gaps.
    Salvage(ServerId),
    Drop(Vec<ServerId>),
    /// Make the shard with this number: where it is, or on a chunkd that then takes its holder's place.
    Rebuild {
        number: usize,
        to: ServerId,
    },
    /// Make copies in the place of the shards.
    Decode,
}

impl Step {
    /// The step that moves what `from` has of a chunk.
    pub fn moving(chunk: &Chunk, from: ServerId, to: ServerId) -> Step {
        match chunk.shards.as_ref().and_then(|shards| shards.number_on(from)) {
            Some(number) => Step::Rebuild { number, to },
            None => Step::Copy { to, instead_of: Some(from) },
        }
    }
}
