//! Reads: from offsets in a file to ranges of chunks.

use crate::{
    Error, File, Result,
    fetch::Miss,
    open_files::Hold,
    piece::Piece,
    read_ahead::{Ahead, PIECE_BYTES},
};
use bytes::Bytes;
use cairn_wire::{
    limits::BLOCK_BYTES,
    node::{Extent, INLINE_CHUNK, Kind, View},
    refusal::Refusal,
};
use std::{ops::Range, time::Duration};
use tokio::time::sleep;

/// A file up to this size is fetched whole when its start is read.
pub const SMALL_FILE_BYTES: u64 = 256 << 10;
/// Between tries on replicas that are out of reach but not known to be dead.
const PAUSE: Duration = Duration::from_millis(200);

static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// The part of an extent that is to be read.
struct Overlap<'a> {
    extent: &'a Extent,
    /// In the chunk.
    part: Range<u32>,
    /// The range of the chunk that is worth fetching with it: the rest may be dead, or another file's.
    bounds: Range<u32>,
}

impl Overlap<'_> {
    fn in_file(&self) -> Range<u64> {
        let in_file = |offset: u32| self.extent.start + u64::from(offset - self.extent.offset);
        in_file(self.part.start)..in_file(self.part.end)
    }
}

/// The extents that overlap `range`. The open one has `tail` bytes.
fn overlapping(view: &View, tail: u32, range: Range<u64>) -> Vec<Overlap<'_>> {
    // A pass is for its own extent alone.
    let goes_on =
        |a: &Extent, b: &Extent| (a.chunk, a.in_chunk().end) == (b.chunk, b.offset) && a.passes.is_empty();
    let runs = view.extents.chunk_by(goes_on);
    let sealed = runs.flat_map(|run| {
        let bounds = run[0].offset..run[run.len() - 1].in_chunk().end;
        run.iter().map(move |extent| (extent, extent.len, bounds.clone()))
    });
    let all = sealed.chain(view.open.iter().map(|open| (open, tail, 0..tail)));
    let overlaps = all.map(|(extent, len, bounds)| {
        let within = |offset: u64| {
            extent.offset.saturating_add(offset.saturating_sub(extent.start).min(len.into()) as u32)
        };
        Overlap { extent, part: within(range.start)..within(range.end), bounds }
    });
    overlaps.filter(|overlap| !overlap.part.is_empty()).collect()
}

pub fn add_hole(parts: &mut Vec<Bytes>, len: u64) {
    let lens = (0..len).step_by(ZEROS.len()).map(|done| (len - done).min(ZEROS.len() as u64));
    parts.extend(lens.map(|len| Bytes::from_static(&ZEROS[..len as usize])));
}

#[doc(hidden)]
impl File {
    /// As `read`, without copying the parts together.
    pub async fn read_parts(&self, offset: u64, len: usize) -> Result<Vec<Bytes>> {
        let range = offset..offset.saturating_add(len as u64).min(u64::MAX - 1);
        if self.hold.file.has_unpublished() {
            self.guard()?;
            if let Some(parts) = Box::pin(self.read_revised(range.clone())).await? {
                return Ok(parts);
            }
        }
        self.read_stored(range).await
    }

    /// Leaves out what a draft has not published.
    pub(crate) async fn read_stored(&self, range: Range<u64>) -> Result<Vec<Bytes>> {
        let Hold { shared, file } = &self.hold;
        let ahead = self.reading.lock().note(&range, &shared.readers);
        let read = async {
            file.settle(shared).await;
            if range.start == 0 {
                Box::pin(shared.run_ahead_of_read(file.inode)).await;
            }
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
        Ahead { bytes: ahead, is_long }: Ahead,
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
                let (leased, now) = shared.view_to_end(file.inode, Some(at), guard, false).await?;
                (view, tail) = (leased.view, now.len);
                if let Some(open) = &view.open {
                    file.note_tail(open.chunk, now);
                }
            }
            if view.is_unreadable {
                return Err(Refusal::Denied.into());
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
            let (ahead, step) = if range.start == 0 && size <= SMALL_FILE_BYTES {
                (size, size)
            } else {
                (ahead, (range.end - range.start).max(ahead / 4))
            };
            let step = step.clamp(BLOCK_BYTES as u64, PIECE_BYTES);
            let wanted = overlapping(&view, tail, at..end.saturating_add(ahead));
            // Otherwise one call brings all that is needed, and nothing is gained by starting it here.
            if ahead > 0 || wanted.len() > 1 {
                for Overlap { extent, part, bounds } in wanted {
                    shared.prefetch(extent, &bounds, part, step as u32);
                }
            }
            for overlap in overlapping(&view, tail, at..end) {
                add_hole(&mut parts, overlap.in_file().start - at);
                at = overlap.in_file().end;
                let Overlap { extent, part, .. } = overlap;
                if let Err(miss) = shared.read_chunk(extent, part.clone(), &mut parts).await {
                    return Ok(Err(miss));
                }
                self.note_read(extent, part.end);
                // A long stream would otherwise push out all that others have read.
                if is_long {
                    shared.cache.lock().let_go_before(extent.chunk, part);
                }
            }
            add_hole(&mut parts, end.saturating_sub(at));
            at = if end == size { range.end } else { end };
        }
        Ok(Ok(parts))
    }
}
