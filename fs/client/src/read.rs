//! Reads: from offsets in a file to ranges of chunks, and reading ahead of a reader that goes in order.

use crate::{Error, File, Result, cache::Piece, fetch::Miss, open_files::Hold};
use bytes::Bytes;
use cairn_wire::{
    limits::BLOCK_BYTES,
    node::{Extent, INLINE_CHUNK, Kind, View},
    refusal::Refusal,
};
use std::{ops::Range, time::Duration};
use tokio::time::sleep;

/// Fetches grow to this size, and run so far ahead, as a reader keeps going in order.
const PIECE_BYTES: u64 = 1 << 20;
const AHEAD_BYTES: u64 = 6 << 20;
/// Between tries on replicas that are out of reach but not known to be dead.
const PAUSE: Duration = Duration::from_millis(200);

static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// The range that a handle has read in order, up to now.
#[derive(Default)]
pub struct Reading(Range<u64>);

impl Reading {
    /// How far to read ahead of this read.
    fn note(&mut self, range: &Range<u64>) -> u64 {
        // The kernel's own read-ahead may arrive a little out of order.
        let in_order = !self.0.is_empty()
            && (range.start == self.0.end
                || self.0.end - self.0.start >= PIECE_BYTES
                    && range.start.abs_diff(self.0.end) <= PIECE_BYTES / 4);
        self.0 = if in_order { self.0.start..self.0.end.max(range.end) } else { range.clone() };
        if in_order { (2 * (self.0.end - self.0.start)).min(AHEAD_BYTES) } else { 0 }
    }
}

/// The chunks that overlap `range`, each with the part of it that does. The open one has `tail` bytes.
fn overlapping(
    view: &View,
    tail: u32,
    range: Range<u64>,
) -> impl Iterator<Item = (&Extent, u32, Range<u32>)> {
    let sealed = view.extents.iter().map(|extent| (extent, extent.len));
    let all = sealed.chain(view.open.iter().map(move |open| (open, tail)));
    all.filter_map(move |(extent, len)| {
        let within = |offset: u64| offset.saturating_sub(extent.start).min(len.into()) as u32;
        Some((extent, len, within(range.start)..within(range.end))).filter(|(.., part)| !part.is_empty())
    })
}

fn add_hole(parts: &mut Vec<Bytes>, len: u64) {
    let lens = (0..len).step_by(ZEROS.len()).map(|done| (len - done).min(ZEROS.len() as u64));
    parts.extend(lens.map(|len| Bytes::from_static(&ZEROS[..len as usize])));
}

#[doc(hidden)]
impl File {
    /// As `read`, without copying the parts together.
    pub async fn read_parts(&self, offset: u64, len: usize) -> Result<Vec<Bytes>> {
        let Hold { shared, file } = &self.hold;
        let range = offset..offset.saturating_add(len as u64).min(u64::MAX - 1);
        let ahead = self.reading.lock().note(&range);
        let read = async {
            file.settle(shared).await;
            let mut last_miss = None;
            loop {
                let miss = match self.read_once(range.clone(), ahead).await? {
                    Ok(parts) => return Ok(parts),
                    Err(miss) => miss,
                };
                // The replicas may have moved. A second miss on the same ones is the real thing.
                match last_miss.replace(miss.clone()) {
                    Some(before) if before == miss && miss.is_final => return Err(miss.refusal.into()),
                    Some(_) => sleep(PAUSE).await,
                    None => {}
                }
                shared.leases.lock().recall(file.inode);
            }
        };
        shared.patiently(read).await
    }

    async fn read_once(
        &self,
        range: Range<u64>,
        ahead: u64,
    ) -> Result<std::result::Result<Vec<Bytes>, Miss>> {
        let Hold { shared, file } = &self.hold;
        let (mut parts, mut at, guard) = (Vec::new(), range.start, self.guard()?);
        while at < range.end {
            let mut view = shared.note_expiry(guard, shared.view(file.inode, at, guard).await)?.view;
            let mut tail = file.known_tail(&view).map_or(0, |(tail, _)| tail.len);
            if view.attr.kind != Kind::File {
                return Err(Refusal::IsDirectory.into());
            }
            if view.open.is_some() && range.end > view.attr.size + u64::from(tail) {
                let (leased, now) = shared.view_to_end(file.inode, at, guard, false).await?;
                (view, tail) = (leased.view, now.len);
                view.open.iter().for_each(|open| file.note_tail(open.chunk, now));
            }
            let size = view.attr.size + u64::from(tail);
            let end = range.end.min(view.covers.end).min(size);
            if !view.inline.is_empty() {
                let inline = Piece::unpack(INLINE_CHUNK, view.inline.clone(), 0);
                if let Some(why) = inline.obstacle {
                    return Err(Error::Refused(why.into()));
                }
                let within = |offset: u64| offset.min(inline.end.into()) as u32;
                inline.copy_to(&mut parts, within(at)..within(end.max(at)));
                at = at.max(within(end).into());
            }
            let step = (range.end - range.start).max(ahead / 4).clamp(BLOCK_BYTES as u64, PIECE_BYTES) as u32;
            for (extent, len, part) in overlapping(&view, tail, at..end.saturating_add(ahead)) {
                shared.prefetch(extent, len, part, step);
            }
            for (extent, len, part) in overlapping(&view, tail, at..end) {
                add_hole(&mut parts, (extent.start + u64::from(part.start)) - at);
                at = extent.start + u64::from(part.end);
                let read_to = part.end;
                match shared.read_chunk(extent, len, part, step, &mut parts).await {
                    Ok(()) => self.note_read(extent, read_to),
                    Err(miss) => return Ok(Err(miss)),
                }
            }
            add_hole(&mut parts, end.saturating_sub(at));
            at = if end == size { range.end } else { end };
        }
        Ok(Ok(parts))
    }
}
