//! The data of blocks that have been checked and unpacked.

use bytes::Bytes;
use cairn_wire::{
    block::{self, Header, Unreadable},
    ids::ChunkId,
};
use std::ops::Range;

const SMALL_BLOCK_BYTES: u32 = 8 << 10;

/// The checked data of consecutive blocks, in parts that each have their offset in the chunk.
#[derive(Default)]
pub struct Piece {
    pub blocks: Vec<(u32, Bytes)>,
    pub end: u32,
    /// Why the block that came after `end` gave no data, if one came.
    pub obstacle: Option<Unreadable>,
}

impl Piece {
    /// The blocks of a run that go on without a gap from the one that holds `from`. Small ones are put together, so
    /// that a read is not answered in thousands of parts.
    pub fn unpack(chunk: ChunkId, run: Bytes, from: u32) -> Piece {
        let mut piece = Piece { end: from, ..Piece::default() };
        let (mut at, mut joined) = (0, Vec::new());
        while at < run.len() {
            match piece.take_block(chunk, &run, at, &mut joined) {
                Ok(size) => at += size,
                Err(why) => {
                    piece.obstacle = Some(why);
                    break;
                }
            }
        }
        piece.end_joining(&mut joined);
        piece
    }

    /// Adds the block at `at`, to `joined` if it is small, and returns its stored size.
    fn take_block(
        &mut self,
        chunk: ChunkId,
        run: &Bytes,
        at: usize,
        joined: &mut Vec<u8>,
    ) -> Result<usize, Unreadable> {
        let header = Header::verify(chunk, &run[at..]).map_err(|_| Unreadable::Damaged)?;
        let is_next = match at {
            0 => (header.offset..header.end()).contains(&self.end),
            _ => header.offset == self.end,
        };
        if !is_next {
            return Err(Unreadable::Damaged);
        }
        if header.raw_len >= SMALL_BLOCK_BYTES {
            let data = block::data_at(&header, run, at)?;
            self.end_joining(joined);
            self.blocks.push((header.offset, data));
        } else if let Some(data) = block::raw_data(&header, &run[at..]) {
            joined.extend_from_slice(data);
        } else {
            joined.extend_from_slice(&block::data_at(&header, run, at)?);
        }
        self.end = header.end();
        Ok(header.size())
    }

    fn end_joining(&mut self, joined: &mut Vec<u8>) {
        if !joined.is_empty() {
            joined.shrink_to_fit();
            self.blocks.push((self.end - joined.len() as u32, std::mem::take(joined).into()));
        }
    }

    pub fn copy_to(&self, parts: &mut Vec<Bytes>, range: Range<u32>) {
        let first = self.blocks.partition_point(|(start, data)| start + data.len() as u32 <= range.start);
        for (start, data) in self.blocks[first..].iter().take_while(|(start, _)| *start < range.end) {
            parts.push(data.slice(
                range.start.saturating_sub(*start) as usize..data.len().min((range.end - start) as usize),
            ));
        }
    }
}
