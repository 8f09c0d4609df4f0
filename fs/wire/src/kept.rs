//! The masters' state as it is kept on the chunkds: what a copy is made of, and the calls that make one.
//!
//! A copy is one file that only grows. After its head come frames, each with a page of the base or a run of
//! log entries, which only a master understands, and a label that says what the copy is up to there.
//!
//! ```text
//! | length: u32 | CRC of the copy's id, the position and the rest | label | packed content |
//! ```

use crate::{
    codec::{self, invalid},
    ids::Era,
    rpc::frame::MAX_PAYLOAD,
    time::Time,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::io::{self, Read};

/// Where a copy's first frame is. The head has a sector to itself, so that a power cut leaves it old or new.
pub const HEAD_BYTES: u64 = 512;
/// The most that one `Call::Read` gives.
pub const READ_BYTES: usize = 4 << 20;
/// Above the largest log entry, which one message bounds.
const UNPACKED_BYTES: u64 = 64 << 20;
/// The fastest that is not much worse: the leader packs everything once for each copy.
const ZSTD_LEVEL: i32 = 1;

/// A point in the history of the masters' state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// How often the masters have been rebuilt.
    pub generation: u64,
    /// How many commands have been applied since the cluster reached `Level::RECOVERY`.
    pub step: u64,
    /// Tells this step from the one with the same number that an old copy of a master would take.
    pub branch: u64,
    /// When the step was taken. It is only for messages.
    pub time: Time,
}

impl Position {
    /// The later of two positions has the higher rank.
    pub fn rank(&self) -> (u64, u64) {
        (self.generation, self.step)
    }
}

/// What a copy holds, up to and with one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Once it is whole, it gives at least this state.
    pub position: Position,
    /// The first log entry that the base lacks, and the first that the copy lacks.
    pub first_entry: u64,
    pub next_entry: u64,
    /// What the base's frames take, and how many nodes it has.
    pub base_bytes: u64,
    pub base_nodes: u64,
    /// Whether it has all of its base.
    pub is_whole: bool,
}

/// One copy on a chunkd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptCopy {
    pub id: u64,
    /// Where its last frame ends. All before that is stable.
    pub len: u64,
    pub label: Label,
    pub is_damaged: bool,
}

impl KeptCopy {
    /// Whether a master can be rebuilt from it.
    pub fn is_usable(&self) -> bool {
        self.label.is_whole && !self.is_damaged
    }
}

/// All that a chunkd has of the masters' state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shelf {
    /// The latest position that a master has told it of. A master that lacks it is an old copy.
    pub seen: Position,
    pub copies: Vec<KeptCopy>,
    /// Whether it has been running since a master last answered it, and so has not merely missed the rest.
    pub is_in_touch: bool,
}

impl Shelf {
    /// Every position that the masters are known to have reached.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.copies.iter().map(|copy| copy.label.position).chain([self.seen])
    }
}

/// All but `Read` are answered with the shelf as it is afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    List,
    /// Adds the payload, one frame, to a copy that ends at `at`, and syncs it. The first frame makes the copy.
    Append {
        era: Era,
        copy: u64,
        at: u64,
    },
    /// Answers with the copy's bytes from `at` on, which may stop within a frame and are not checked.
    Read {
        copy: u64,
        at: u64,
    },
    Remove {
        era: Era,
        copies: Vec<u64>,
    },
    /// The masters have been rebuilt, and go on from here.
    Rebuilt {
        position: Position,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub label: Label,
    packed: Bytes,
}

fn context(copy: u64, at: u64) -> Vec<u8> {
    [copy.to_le_bytes(), at.to_le_bytes()].concat()
}

/// A value behind its length and a checksum that also covers `context`.
pub fn enclose(context: &[u8], value: &impl Serialize) -> Vec<u8> {
    let body = codec::encode_checked(context, value);
    [&(body.len() as u32).to_le_bytes()[..], &body].concat()
}

/// The whole length of what `enclose` made, given at least its first four bytes.
pub fn enclosed_len(start: &[u8]) -> Option<usize> {
    let len = start.first_chunk().map(|len| 4 + u32::from_le_bytes(*len) as usize)?;
    (len <= MAX_PAYLOAD).then_some(len)
}

/// Reads what `enclose` made, and ignores what follows it.
pub fn disclose<T: serde::de::DeserializeOwned>(context: &[u8], bytes: &[u8]) -> io::Result<T> {
    let body = enclosed_len(bytes).and_then(|len| bytes.get(4..len));
    codec::decode_checked(context, body.ok_or_else(|| invalid("a stored record is cut short"))?)
}

impl Frame {
    pub fn pack(label: Label, content: &[u8]) -> io::Result<Frame> {
        Ok(Frame { label, packed: zstd::bulk::compress(content, ZSTD_LEVEL)?.into() })
    }

    pub fn packed_bytes(&self) -> u64 {
        self.packed.len() as u64
    }

    pub fn unpack(&self) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        let unpacked =
            zstd::Decoder::with_buffer(&self.packed[..])?.take(UNPACKED_BYTES).read_to_end(&mut content);
        unpacked.map(|_| content).map_err(invalid)
    }

    /// Its bytes at position `at` of a copy.
    pub fn encode(&self, copy: u64, at: u64) -> Vec<u8> {
        enclose(&context(copy, at), self)
    }

    /// The frame that `bytes` start with.
    pub fn decode(copy: u64, at: u64, bytes: &[u8]) -> io::Result<Frame> {
        disclose(&context(copy, at), bytes)
    }
}
