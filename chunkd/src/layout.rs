//! A replica's file.
//!
//! ```text
//! 0       12      20     28    32       36         40    44
//! | stamp | chunk | boot | CRC | synced | index at | CRC | blocks… | zeros, or the index once sealed
//! ```
//!
//! The first part never changes. The second, the progress, is rewritten after each sync, so it never
//! claims more than is stable. Blocks check themselves, so damage costs only the blocks that it hits.

use crate::descriptors::is_shortage;
use bytes::{Buf, BufMut, Bytes};
use cairn_wire::{
    block::{self, Header},
    chunk_api::Holding,
    codec::Format,
    disk::{DiskFile, PAGE_BYTES},
    ids::ChunkId,
    index::Index,
};
use std::{io, ops::Range};

const REPLICA: Format = Format { name: "replica", magic: *b"CAIRNREP", version: 1 };
pub const PROGRESS_AT: usize = 32;
pub const HEAD_BYTES: usize = 44;
/// No replica's file is longer: a full chunk that did not compress, in the most blocks allowed.
const FILE_BYTES: u64 = 128 << 20;
/// A power cut does not lose the start of a file and yet keep this much after it without a gap.
const TELLING_RUN_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// How much of the chunk has been synced.
    pub synced: u32,
    /// Where the index starts, or 0 before there is one.
    pub index_at: u32,
}

impl Progress {
    pub fn encode(self) -> Vec<u8> {
        REPLICA.with_sum([self.synced.to_le_bytes(), self.index_at.to_le_bytes()].concat())
    }
}

/// The start of a file that is made during `boot`.
pub fn head(chunk: ChunkId, boot: u64, progress: Progress) -> Vec<u8> {
    let mut fixed = REPLICA.stamp();
    fixed.put_u64_le(chunk.0);
    fixed.put_u64_le(boot);
    [REPLICA.with_sum(fixed), progress.encode()].concat()
}

/// The boot and the progress, each if it is undamaged.
fn parse_head(chunk: ChunkId, bytes: &[u8]) -> io::Result<(Option<u64>, Option<Progress>)> {
    let fixed = bytes
        .get(..PROGRESS_AT)
        .and_then(|part| REPLICA.without_sum(part))
        .map(|fixed| REPLICA.check(fixed))
        .transpose()?;
    let boot = fixed.and_then(|mut fields| (fields.get_u64_le() == chunk.0).then(|| fields.get_u64_le()));
    let progress = bytes.get(PROGRESS_AT..HEAD_BYTES).and_then(|part| REPLICA.without_sum(part));
    Ok((
        boot,
        progress.map(|mut fields| Progress { synced: fields.get_u32_le(), index_at: fields.get_u32_le() }),
    ))
}

/// A range of a file, as far as the disk gave it.
pub struct Remains {
    /// Pages that could not be read, or lie past the end, are zeros, which no check will pass.
    pub bytes: Vec<u8>,
    /// Whether the disk gave an error. It may pass, so those pages are unknown rather than damaged.
    pub unread: bool,
}

/// Fails only for a shortage in this process.
pub fn read_what_remains(file: &dyn DiskFile, at: u64, len: usize) -> io::Result<Remains> {
    let mut remains = Remains { bytes: vec![0; len], unread: false };
    if file.read_at(at, &mut remains.bytes).is_ok() {
        return Ok(remains);
    }
    let present = file.size().map_or(len, |size| (size.saturating_sub(at) as usize).min(len));
    let (present, beyond) = remains.bytes.split_at_mut(present);
    beyond.fill(0);
    let to_boundary = (at.next_multiple_of(PAGE_BYTES as u64) - at) as usize;
    let (first, rest) = present.split_at_mut(to_boundary.min(present.len()));
    let mut position = at;
    for page in [first].into_iter().chain(rest.chunks_mut(PAGE_BYTES)) {
        match file.read_at(position, page) {
            Ok(()) => {}
            Err(error) if is_shortage(&error) => return Err(error),
            Err(_) => {
                page.fill(0);
                remains.unread = true;
            }
        }
        position += page.len() as u64;
    }
    Ok(remains)
}

/// The stored index, if the replica has a sound one.
pub fn read_index(chunk: ChunkId, file: &dyn DiskFile) -> io::Result<Option<Index>> {
    let (_, progress) = parse_head(chunk, &read_what_remains(file, 0, HEAD_BYTES)?.bytes)?;
    let size = file.size()?.min(FILE_BYTES);
    match progress.map(|progress| u64::from(progress.index_at)).filter(|at| (1..size).contains(at)) {
        Some(at) => Ok(Index::decode(chunk, at, &read_what_remains(file, at, (size - at) as usize)?.bytes)),
        None => Ok(None),
    }
}

/// All that a replica's file really holds.
#[derive(Default)]
pub struct Scan {
    bytes: Bytes,
    found: Vec<(usize, Header)>,
    boot: Option<u64>,
    progress: Progress,
    /// Whether the progress failed its check, and so counts as none.
    lacks_progress: bool,
    /// Whether the disk gave an error, so that the file may hold more than was found.
    pub unread: bool,
    /// Whether every byte of the file is accounted for, so that its blocks are all that there is to keep.
    pub accounted: bool,
    /// Whether it is accounted for, and no block is missing.
    pub intact: bool,
}

impl Scan {
    /// Of a file that the disk could not even open.
    pub fn of_unreadable() -> Scan {
        Scan { unread: true, ..Scan::default() }
    }

    pub fn of(chunk: ChunkId, file: &dyn DiskFile) -> io::Result<Scan> {
        let Remains { bytes, unread } = read_what_remains(file, 0, file.size()?.min(FILE_BYTES) as usize)?;
        let bytes = Bytes::from(bytes);
        let (boot, progress) = parse_head(chunk, &bytes)?;
        let (mut found, mut end) = (block::salvage(chunk, &bytes), 0);
        // A misdirected write can leave a sound block out of order.
        found.retain(|(_, header)| {
            let in_order = header.offset >= end;
            end = if in_order { header.end() } else { end };
            in_order
        });
        let mut scan =
            Scan { bytes, found, boot, progress: progress.unwrap_or_default(), unread, ..Scan::default() };
        scan.lacks_progress = progress.is_none();
        let blocks_end = HEAD_BYTES + scan.found.iter().map(|(_, header)| header.size()).sum::<usize>();
        let rest_agrees = match scan.progress.index_at as usize {
            0 => scan.bytes.get(blocks_end..).is_some_and(|ahead| ahead.iter().all(|byte| *byte == 0)),
            at => at == blocks_end && scan.bytes.get(at..) == Some(&scan.index().encode(chunk)),
        };
        let follow =
            |end, (_, header): &(usize, Header)| if header.offset == end { header.end() } else { end };
        let unbroken = scan.found.iter().fold(0, follow);
        // A seal keeps the blocks that it finds beyond a torn tail, though they are no part of the chunk.
        let no_gaps = unbroken >= scan.progress.synced && (unbroken == end || scan.progress.index_at > 0);
        scan.accounted = !unread && boot.is_some() && progress.is_some() && rest_agrees;
        scan.intact = scan.accounted && no_gaps;
        Ok(scan)
    }

    /// Whether the file is sealed, and has the first `len` bytes sound and synced.
    pub fn is_stable_to(&self, len: u32) -> bool {
        self.intact && self.progress.index_at > 0 && self.progress.synced >= len
    }

    pub fn index(&self) -> Index {
        let mut index = Index::default();
        for (position, header) in &self.found {
            index.push(*position as u32, header);
        }
        index
    }

    pub fn blocks(&self) -> impl Iterator<Item = (Header, Bytes)> {
        self.found.iter().map(|(at, header)| (*header, self.bytes.slice(*at..at + header.size())))
    }

    /// A process that dies loses nothing that it wrote, but a machine that restarts may. So may a disk that
    /// fails a write, and where zeros were written ahead, that leaves no trace.
    pub fn holding(&self, present_boot: u64) -> Holding {
        let mut ranges: Vec<Range<u32>> = Vec::new();
        for (_, header) in &self.found {
            match ranges.last_mut() {
                Some(last) if last.end == header.offset => last.end = header.end(),
                _ => ranges.push(header.offset..header.end()),
            }
        }
        let blocks_end = self.found.last().map_or(HEAD_BYTES, |(at, header)| at + header.size());
        let ends_in_zeros = self.progress.index_at == 0 && blocks_end < self.bytes.len();
        Holding {
            presumed_synced: self.presumed_synced(),
            ranges,
            synced: self.progress.synced,
            trusted: self.intact && !ends_in_zeros && self.boot == Some(present_boot),
            unbroken: false,
            unread: self.unread,
        }
    }

    /// Without its progress, a replica cannot tell damage from a torn tail. A power cut can leave zeros there
    /// in a file that was never synced. Anything else is damage, and then the blocks must stay.
    fn presumed_synced(&self) -> Option<u32> {
        if !self.lacks_progress {
            return None;
        }
        let is_zeroed = self.bytes.iter().take(HEAD_BYTES).all(|byte| *byte == 0);
        let runs = self.found.chunk_by(|(_, block), (_, next)| block.end() == next.offset);
        let is_telling = |run: &&[(usize, Header)]| {
            !is_zeroed || run.iter().map(|(_, header)| header.size()).sum::<usize>() >= TELLING_RUN_BYTES
        };
        let (_, last) = runs.rev().find(is_telling)?.last()?;
        Some(last.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::{block::Origin, limits::BLOCK_BYTES};
    use rand::{Rng, SeedableRng, rngs::StdRng};

    /// Scans a sealed replica of `len` bytes that has the first and the last of three blocks.
    fn scan_with_gap(len: u32) -> Scan {
        let chunk = ChunkId(7);
        let run = block::encode_placed(chunk, Origin::default(), &[1; 3 * BLOCK_BYTES]);
        let (mut blocks, mut index) = (Vec::new(), Index::default());
        for (at, header) in block::headers(&run).unwrap().into_iter().step_by(2) {
            index.push((HEAD_BYTES + blocks.len()) as u32, &header);
            blocks.extend(&run[at..][..header.size()]);
        }
        let head = head(chunk, 0, Progress { synced: len, index_at: (HEAD_BYTES + blocks.len()) as u32 });
        let file = tempfile::tempfile().unwrap();
        file.write_at(0, &[head, blocks, index.encode(chunk)].concat()).unwrap();
        Scan::of(chunk, &file).unwrap()
    }

    #[test]
    fn zeros_ahead_are_no_damage_unless_they_cover_synced_blocks() {
        let (chunk, file) = (ChunkId(7), tempfile::tempfile().unwrap());
        let run = block::encode_placed(chunk, Origin::default(), b"line");
        let head = head(chunk, 0, Progress { synced: 4, index_at: 0 });
        let intact = |rest: &[&[u8]]| {
            file.write_at(0, &[&head[..], &rest.concat()].concat()).unwrap();
            Scan::of(chunk, &file).unwrap().intact
        };
        let trusted = || Scan::of(chunk, &file).unwrap().holding(0).trusted;
        assert!(intact(&[&run]) && trusted());
        assert!(intact(&[&run, &[0; 500]]) && !trusted());
        assert!(!intact(&[&run, &[0; 499], &[1]]));
        assert!(!intact(&[&vec![0; run.len() + 500]]));
    }

    #[test]
    fn a_long_run_of_blocks_shows_that_a_head_of_zeros_is_damage() {
        let presumed = |head: u8, len: usize| {
            let (chunk, file) = (ChunkId(7), tempfile::tempfile().unwrap());
            let mut data = vec![0; len];
            StdRng::seed_from_u64(1).fill_bytes(&mut data);
            let run = block::encode_placed(chunk, Origin::default(), &data);
            let mut stray = block::encode_placed(chunk, Origin::default(), b"beyond a torn tail");
            block::place(&mut stray, chunk, len as u32 + 100);
            file.write_at(0, &[&[head; HEAD_BYTES][..], &run, &stray].concat()).unwrap();
            Scan::of(chunk, &file).unwrap().holding(0).presumed_synced
        };
        assert_eq!(presumed(0, 20_000), Some(20_000));
        assert_eq!(presumed(0, 1000), None);
        assert_eq!(presumed(0xff, 1000), Some(1118));
    }

    #[test]
    fn a_gap_is_damage_only_within_the_sealed_length() {
        assert!(scan_with_gap(BLOCK_BYTES as u32).intact);
        assert!(!scan_with_gap(3 * BLOCK_BYTES as u32).intact);
    }
}
