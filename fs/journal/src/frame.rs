//! The frame: the unit that one `write` puts into the file whole.
//! `docs/internals/journal.md` has the diagram.
//!
//! A local filesystem can cut a write short when its process is killed, and others then append after
//! the stump. So that readers can tell this from damage, a payload never holds a valid header: the
//! encoder ends the frame inside any that it finds. A header within a frame's extent proves it torn.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use memchr::memmem::Finder;

const MAGIC: &[u8; 4] = b"CRNJ";
pub(crate) const VERSION: u8 = 1;
pub(crate) const HEADER: usize = 36;
const SPARE_AT: usize = 7;
/// The most that Cairn appends atomically.
pub(crate) const MAX_FRAME: usize = 512 << 10;
const MAX_PAYLOAD: usize = MAX_FRAME - HEADER;
/// The largest record, in bytes. A reader holds a record in memory until its last frame is in.
pub const MAX_RECORD: usize = 256 << 20;

const FIRST: u8 = 1;
const LAST: u8 = 2;

/// One owner's term. It grows by one with each takeover, and is 0 in a log with no owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Tells one writer's records from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriterId(pub u64);

impl WriterId {
    /// An id that no other writer has.
    pub fn random() -> WriterId {
        WriterId(RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
    }
}

/// What a record is for. All but `DATA` belong to the ownership protocol.
pub(crate) mod kind {
    pub const DATA: u8 = 0;
    pub const TAKEOVER: u8 = 1;
    pub const HEARTBEAT: u8 = 2;
    pub const RESIGNATION: u8 = 3;
    pub const POINTER: u8 = 4;
    pub const CHECKPOINT_END: u8 = 5;
    pub const STANDBY: u8 = 6;
}

/// What all frames of one record share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub kind: u8,
    pub epoch: Epoch,
    pub writer: WriterId,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub version: u8,
    pub stamp: Stamp,
    pub first: bool,
    pub last: bool,
    pub length: usize,
    pub checksum: u32,
}

fn field<const N: usize>(header: &[u8; HEADER], at: usize) -> [u8; N] {
    std::array::from_fn(|i| header[at + i])
}

impl Header {
    /// The header at the start of `bytes`, if a whole and valid one is there.
    pub fn parse(bytes: &[u8]) -> Option<Header> {
        let bytes = bytes.first_chunk::<HEADER>()?;
        let word = |at| u32::from_le_bytes(field(bytes, at));
        let long = |at| u64::from_le_bytes(field(bytes, at));
        let valid = bytes.starts_with(MAGIC)
            && crc32fast::hash(&bytes[..32]) == word(32)
            && word(8) as usize <= MAX_PAYLOAD;
        valid.then(|| Header {
            version: bytes[4],
            stamp: Stamp { kind: bytes[5], epoch: Epoch(long(12)), writer: WriterId(long(20)) },
            first: bytes[6] & FIRST != 0,
            last: bytes[6] & LAST != 0,
            length: word(8) as usize,
            checksum: word(28),
        })
    }
}

/// The version that `bytes` claim, which a later format may follow with another layout.
pub(crate) fn claimed_version(bytes: &[u8]) -> Option<u8> {
    bytes.strip_prefix(MAGIC)?.first().copied()
}

/// Whether more bytes could make a header of these few.
pub(crate) fn may_begin_header(bytes: &[u8]) -> bool {
    bytes.iter().zip(MAGIC).all(|(a, b)| a == b)
}

/// The start of the magic number, if `bytes` are a valid header but for that.
pub(crate) fn missing_start(bytes: &[u8]) -> Option<&'static [u8]> {
    let rest = bytes.get(..bytes.len().min(HEADER)).filter(|rest| rest.len() >= HEADER - MAGIC.len())?;
    (1..=MAGIC.len())
        .map(|count| &MAGIC[..count])
        .find(|start| Header::parse(&[start, rest].concat()).is_some())
}

/// The offset of the first valid header that lies wholly in `bytes`.
pub(crate) fn find_header(bytes: &[u8]) -> Option<usize> {
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(MAGIC));
    FINDER.find_iter(bytes).find(|&at| Header::parse(&bytes[at..]).is_some())
}

/// Cuts a record into the payloads of its frames, each with whether it is the first and the last.
pub(crate) fn split(record: &[u8]) -> impl Iterator<Item = (&[u8], bool, bool)> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next?;
        let window = &record[start..record.len().min(start + MAX_PAYLOAD)];
        let end = start + find_header(window).map_or(window.len(), |at| at + 1);
        next = (end < record.len()).then_some(end);
        Some((&record[start..end], start == 0, next.is_none()))
    })
}

pub(crate) fn encode(out: &mut Vec<u8>, stamp: Stamp, payload: &[u8], first: bool, last: bool) {
    let start = out.len();
    out.extend_from_slice(MAGIC);
    out.extend_from_slice(&[VERSION, stamp.kind, (FIRST * u8::from(first)) | (LAST * u8::from(last)), 0]);
    out.extend_from_slice(&(payload.len() as u32).to_le_bytes());
    out.extend_from_slice(&stamp.epoch.0.to_le_bytes());
    out.extend_from_slice(&stamp.writer.0.to_le_bytes());
    out.extend_from_slice(&crc32fast::hash(payload).to_le_bytes());
    out.extend_from_slice(&[0; 4]);
    out.extend_from_slice(payload);
    finish_header(&mut out[start..]);
}

/// Fills in the checksum. Its last bytes could make another header with the start of the payload, so the spare byte
/// is changed until they do not.
fn finish_header(frame: &mut [u8]) {
    for spare in 0..=u8::MAX {
        frame[SPARE_AT] = spare;
        let checksum = crc32fast::hash(&frame[..32]);
        frame[32..HEADER].copy_from_slice(&checksum.to_le_bytes());
        if find_header(&frame[1..frame.len().min(2 * HEADER - 1)]).is_none() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_header_starts_inside_a_frame_whatever_its_checksum() {
        let stamp = |writer| Stamp { kind: kind::DATA, epoch: Epoch(0), writer: WriterId(writer) };
        let mut inner = Vec::new();
        encode(&mut inner, stamp(0), b"inner", true, true);
        for writer in 0..4096 {
            let mut frame = Vec::new();
            encode(&mut frame, stamp(writer), &inner[1..], false, true);
            assert!(Header::parse(&frame).is_some());
            assert_eq!(find_header(&frame[1..]), None, "writer {writer}");
        }
    }
}
