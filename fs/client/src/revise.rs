//! Changing a draft anywhere, reading it back, and publishing it.

use crate::{
    Error, File, Result,
    draft::Turn,
    draft_state::Draft,
    effects::Effects,
    open_files::{Hold, OpenFile},
    promises::AWAIT_SPACE,
    read::add_hole,
    revision::{Content, Revision, WRITE_COST},
    stream::{Lack, WRITE_BYTES},
};
use bytes::Bytes;
use cairn_wire::{
    draft::Right,
    ids::ClientId,
    limits::{BLOCK_BYTES, CHUNK_BYTES, FILE_BYTES, PIECES},
    master_api::Change,
    node::{Attr, AttrChange, View},
    refusal::Refusal,
    time::Time,
};
use std::{ops::Range, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// How long revised bytes wait in memory for their neighbours.
const LINGER: Duration = Duration::from_millis(200);
/// A step in revising adds at most this many pieces.
const PIECES_AHEAD: usize = 4;
const READ_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// The ranges to rewrite so that at most `most` pieces are left: those of each window of the file that has
/// several, for the smallest windows that will do.
fn crowded(pieces: &[Range<u64>], most: usize) -> Option<Vec<Range<u64>>> {
    let mut window = BLOCK_BYTES as u64;
    while window <= CHUNK_BYTES.into() {
        let groups = || pieces.chunk_by(|a, b| a.start / window == (b.end - 1) / window);
        if groups().count() <= most {
            let several = groups().filter(|group| group.len() > 1);
            return Some(several.map(|group| group[0].start..group[group.len() - 1].end).collect());
        }
        window *= 2;
    }
    None
}

impl OpenFile {
    fn with_revision<T>(&self, use_it: impl FnOnce(&mut Revision) -> T) -> Option<T> {
        self.stream.lock().draft.as_mut()?.revision.as_mut().map(use_it)
    }

    pub fn has_unpublished(&self) -> bool {
        self.stream.lock().draft.as_ref().is_some_and(Draft::is_changed)
    }

    /// Shows what has not been published. Where its holes are is not worked out until then.
    pub fn add_revision_to(&self, attr: &mut Attr, view: &View, client: ClientId) {
        // The view may be from just before the last revision was published.
        let is_leased = view.draft.is_some_and(|lease| lease.holder == client && lease.ended_at.is_none());
        if let Some(Draft { size, revision: Some(revision), .. }) = self.stream.lock().open_draft()
            && (is_leased || revision.is_changed())
        {
            (attr.size, attr.holes) = (*size, if revision.is_changed() { 0 } else { attr.holes.min(*size) });
            if let Some(mtime) = revision.mtime {
                attr.mtime = mtime;
            }
        }
    }

    /// A time that is set by hand must outlast the publishing of what was written before.
    pub fn note_mtime(&self, mtime: Time) {
        self.with_revision(|revision| revision.mtime = Some(mtime).filter(|_| revision.is_changed()));
    }
}

impl File {
    /// Says whether the file is a draft that can be revised now.
    pub(crate) async fn begin_revising(&self, turn: &Turn<'_>) -> Result<bool> {
        if !self.is_draft() || !self.claim(false, true, turn).await? {
            return Ok(false);
        }
        self.with_draft(|draft| _ = draft.revision.get_or_insert_with(|| Revision::of_size(draft.size)));
        Ok(true)
    }

    /// Call it after `begin_revising`. `time` is `None` for a store through a mapping.
    pub(crate) async fn revise(
        &self,
        mut at: u64,
        data: &[u8],
        time: Option<Time>,
        turn: &Turn<'_>,
    ) -> Result<()> {
        self.keep_pieces_few(turn).await?;
        for piece in data.chunks(WRITE_BYTES) {
            while !self.revise_unless_moving(at, piece, time).await? {
                self.publish(turn).await?;
            }
            at += piece.len() as u64;
        }
        Ok(())
    }

    /// Says whether the data was taken. It is not if the file is about to leave this client's grant: the master then
    /// allows no write until the revision has been published, and that needs the turn that this write holds.
    async fn revise_unless_moving(&self, at: u64, data: &[u8], time: Option<Time>) -> Result<bool> {
        let (file, mut is_taken) = (&self.hold.file, false);
        self.when_there_is_room(|| {
            self.check_writable()?;
            let lack = self.offer_revision(at, data, time)?;
            is_taken = lack.is_none();
            let is_departing = file.stream.lock().is_departing;
            Ok(if is_departing && file.has_unpublished() { None } else { lack })
        })
        .await?;
        Ok(is_taken)
    }

    fn offer_revision(&self, at: u64, data: &[u8], time: Option<Time>) -> Result<Option<Lack>> {
        let Hold { shared, file } = &self.hold;
        let mut stream = file.stream.lock();
        let waiting =
            stream.draft.as_ref().and_then(|draft| draft.revision.as_ref()).map(Revision::waiting_bytes);
        let lack = stream.lack(shared, waiting.unwrap_or(0), data.len() + WRITE_COST);
        let lack = lack.or_else(|| stream.lack_of_allowance(shared, data.len()));
        let (replicas, scope) = (stream.replicas, stream.scope);
        let Some(Draft { size, revision: Some(revision), .. }) = &mut stream.draft else {
            return Err(Refusal::DraftLost.into());
        };
        if lack.is_some() {
            revision.send();
            return Ok(lack);
        }
        revision.add_author(self, false);
        revision.unpublished_bytes += data.len() as u64;
        shared.allowances.take(scope, data.len());
        revision.mtime = time.or(revision.mtime);
        *size = (at + data.len() as u64).max(*size);
        if revision.write(shared, replicas, at, data) {
            let file = Arc::downgrade(file);
            shared.runtime.spawn(async move {
                sleep(LINGER).await;
                file.upgrade().map(|file| file.with_revision(Revision::send))
            });
        }
        Effects::note();
        Ok(None)
    }

    /// Call it after `begin_revising`. Makes a range a hole, and the draft `size` bytes long if that is given.
    pub(crate) async fn cut_draft(&self, hole: Range<u64>, size: Option<u64>, turn: &Turn<'_>) -> Result<()> {
        if size.is_some_and(|size| size > FILE_BYTES) {
            return Err(Refusal::TooLarge.into());
        }
        self.check_fate()?;
        self.keep_pieces_few(turn).await?;
        let now = self.hold.shared.host.now();
        self.with_draft(|draft| {
            let Some(revision) = &mut draft.revision else { return };
            revision.add_author(self, false);
            revision.punch(hole);
            (revision.mtime, draft.size) = (Some(now), size.unwrap_or(draft.size));
        });
        Effects::note();
        Ok(())
    }

    /// Returns once all of the revision is in packs.
    pub(crate) async fn land_revision(&self, _: &Turn<'_>) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        file.with_revision(Revision::send);
        loop {
            let shrunk = shared.backlog.shrunk.notified();
            if file.with_revision(|revision| revision.waiting_bytes()).unwrap_or(0) == 0 {
                return file.with_revision(Revision::tidy).unwrap_or(Ok(()));
            }
            shrunk.await;
        }
    }

    /// A revision is published in one step, so one that is in too many pieces has its densest parts rewritten.
    async fn keep_pieces_few(&self, turn: &Turn<'_>) -> Result<()> {
        let file = &self.hold.file;
        if file.with_revision(|revision| revision.span_count()).unwrap_or(0) + PIECES_AHEAD < PIECES {
            return Ok(());
        }
        self.land_revision(turn).await?;
        let pieces = file.with_revision(|revision| revision.pieces(FILE_BYTES)).unwrap_or_default();
        let ranges: Vec<Range<u64>> = pieces.iter().map(|piece| piece.at..piece.end()).collect();
        if ranges.len() > PIECES * 3 / 4 {
            for range in crowded(&ranges, PIECES / 2).ok_or(Refusal::TooLarge)? {
                self.rewrite(range, turn).await?;
            }
            self.land_revision(turn).await?;
        }
        Ok(())
    }

    /// Makes a range one piece. Its writes have been accepted, so it asks for no promise of space.
    async fn rewrite(&self, mut range: Range<u64>, _: &Turn<'_>) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        while !range.is_empty() {
            let shrunk = shared.backlog.shrunk.notified();
            let len = (range.end - range.start).min(WRITE_BYTES as u64);
            let waiting = file.with_revision(|revision| revision.waiting_bytes()).unwrap_or(0);
            if !shared.backlog.has_room(waiting, len as usize) {
                file.with_revision(Revision::send);
                shrunk.await;
                continue;
            }
            let data = self.read_to_rewrite(range.start..range.start + len).await?;
            if data.is_empty() {
                break;
            }
            let attr = &shared.any_view(self.inode(), None).await?.view.attr;
            let replicas = file.stream.lock().note_replicas(shared, attr);
            file.with_revision(|revision| revision.write(shared, replicas, range.start, &data));
            range.start += data.len() as u64;
        }
        Ok(())
    }

    /// Giving up costs the whole revision, so this waits for read errors to pass, or for a chunkd to come back.
    async fn read_to_rewrite(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let deadline = Instant::now() + self.hold.shared.options.patience;
        loop {
            match self.read_revised(range.clone()).await {
                Err(Error::Refused(Refusal::Unreadable)) if Instant::now() < deadline => {
                    sleep(READ_AGAIN_AFTER).await;
                }
                read => return Ok(read?.unwrap_or_default().concat()),
            }
        }
    }

    /// `None` unless the file has a revision that is not published.
    pub(crate) async fn read_revised(&self, range: Range<u64>) -> Result<Option<Vec<Bytes>>> {
        let (spans, end, old_size) = {
            let stream = self.hold.file.stream.lock();
            let draft =
                stream.draft.as_ref().filter(|draft| draft.is_changed() && draft.epoch == stream.epoch);
            let Some(Draft { size, ended_at, revision: Some(revision), .. }) = draft else { return Ok(None) };
            // A draft that has ended does not know how the file has grown.
            let (size, old_size) =
                if ended_at.is_some() { (u64::MAX, u64::MAX) } else { (*size, revision.old_size) };
            let end = range.end.min(size).max(range.start);
            (revision.within(range.start..end), end, old_size)
        };
        let (mut parts, mut at) = (Vec::new(), range.start);
        for (span, content) in spans.iter().chain([(end..end, &Content::Hole)]) {
            let unchanged = at..span.start.min(old_size).max(at);
            if !unchanged.is_empty() {
                let read = self.read_stored(unchanged.clone()).await?;
                let is_short = (read.iter().map(Bytes::len).sum::<usize>() as u64) < unchanged.end - at;
                parts.extend(read);
                if is_short {
                    break;
                }
            }
            add_hole(&mut parts, span.start - unchanged.end);
            let len = span.end - span.start;
            match content.resolve()? {
                Content::Hole => add_hole(&mut parts, len),
                Content::Memory(data) => parts.push(data.slice(..len as usize)),
                Content::Packed(packed) => {
                    let read = packed.pack.file().read_stored(packed.offset..packed.offset + len).await;
                    match read {
                        Ok(read) if read.iter().map(Bytes::len).sum::<usize>() as u64 == len => {
                            parts.extend(read)
                        }
                        Ok(_) | Err(Error::Refused(Refusal::NotFound)) => {
                            return Err(Refusal::SourceGone.into());
                        }
                        Err(error) => return Err(error),
                    }
                }
                Content::Sent(..) => unreachable!("it has been resolved"),
            }
            at = span.end;
        }
        Ok(Some(parts))
    }

    /// Makes the revision the file's content, in one step. If that is refused, the draft is lost.
    pub(crate) async fn publish(&self, turn: &Turn<'_>) -> Result<()> {
        if !self.hold.file.has_unpublished() {
            return Ok(());
        }
        match Box::pin(self.send_revision(turn)).await {
            // The revision stays, and can be published once the cluster is back.
            Err(error @ Error::TimedOut(_)) => Err(error),
            Err(error) => {
                let is_about_the_draft =
                    matches!(error, Error::Refused(Refusal::NotFound | Refusal::Immutable));
                let error = if is_about_the_draft { Refusal::DraftLost.into() } else { error };
                self.lose_draft(error.clone(), turn).await;
                Err(error)
            }
            Ok(()) => Ok(()),
        }
    }

    async fn send_revision(&self, turn: &Turn<'_>) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        let inode = self.inode();
        file.settle(shared).await;
        let Some((size, ended_at, epoch)) =
            self.with_draft(|draft| (draft.size, draft.ended_at, draft.epoch))
        else {
            return Ok(());
        };
        // The master cannot cut into the blocks that it keeps of a small file.
        let inline_len = shared.view(inode, 0, None).await?.view.inline_len();
        if file.with_revision(|revision| !revision.within(0..inline_len).is_empty()) == Some(true) {
            self.rewrite(0..inline_len, turn).await?;
        }
        self.land_revision(turn).await?;
        let end = if ended_at.is_some() { FILE_BYTES } else { size };
        let Some((pieces, old_size, mtime)) =
            file.with_revision(|revision| (revision.pieces(end), revision.old_size, revision.mtime))
        else {
            return Ok(());
        };
        let right = if ended_at.is_some() { Right::Mapping } else { Right::Revision { old_size, size } };
        let change = AttrChange { mtime, ..AttrChange::default() };
        let publish = Change::Publish { inode, pieces: pieces.into(), right, change };
        loop {
            let (publisher, publish) = (File::new(shared, inode), publish.clone());
            let publishing = file.publishing.clone().lock_owned().await;
            Effects::note();
            let commit = shared.runtime.spawn(async move {
                let _publishing = publishing;
                publisher.commit_revision(publish, epoch, size).await
            });
            match commit.await.unwrap_or(Err(Error::Leaving)) {
                Err(Error::Refused(Refusal::NoSpace)) => sleep(AWAIT_SPACE).await,
                committed => return committed,
            }
        }
    }

    async fn commit_revision(&self, publish: Change, epoch: u64, size: u64) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        let guard = {
            let stream = file.stream.lock();
            stream.check_epoch(epoch).map(|()| stream.guard)?
        };
        shared.note_expiry(guard, shared.change(guard, publish).await)?;
        file.with_revision(|revision| revision.finish(size));
        let mut stream = file.stream.lock();
        (stream.end, stream.target) = (None, None);
        Ok(())
    }
}

#[doc(hidden)]
impl File {
    /// Makes a range of a draft a hole, and with `grows` the draft at least long enough to have it. Says whether
    /// the file is a draft.
    pub async fn punch(&self, range: Range<u64>, grows: bool) -> Result<bool> {
        self.writing(async {
            let turn = self.take_turn().await;
            let Some(size) = self.with_draft(|draft| draft.size).filter(|_| self.is_draft()) else {
                return Ok(false);
            };
            if range.start >= size && !grows {
                return Ok(true);
            }
            if !self.begin_revising(&turn).await? {
                return Ok(false);
            }
            let new_size = Some(range.end).filter(|end| grows && *end > size);
            self.cut_draft(range, new_size, &turn).await.map(|()| true)
        })
        .await
    }

    /// Takes pages that were changed through a mapping.
    pub async fn store(&self, at: u64, data: &[u8]) -> Result<()> {
        self.writing(async {
            let turn = self.take_turn().await;
            self.begin_revising(&turn).await?;
            let Some(limit) = self.with_draft(|draft| {
                draft.revision.get_or_insert_with(|| Revision::of_size(draft.size));
                draft.ended_at.unwrap_or(draft.size)
            }) else {
                return Err(Refusal::AppendOnly.into());
            };
            let (below, above) = data.split_at(limit.saturating_sub(at).min(data.len() as u64) as usize);
            self.revise(at, below, None, &turn).await?;
            if above.is_empty() {
                return Ok(());
            }
            // The page at which the draft ended also has what was appended since, and zeros after that.
            let appended = self.read(at + below.len() as u64, above.len()).await?;
            let old = appended.iter().chain(std::iter::repeat(&0));
            let is_unchanged = above.iter().zip(old).all(|(new, old)| new == old);
            if is_unchanged { Ok(()) } else { Err(Refusal::AppendOnly.into()) }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_windows_that_leave_few_enough_pieces_are_rewritten() {
        let pieces = [0, 8, 64, 72, 128, 1024].map(|kib: u64| kib << 10..(kib + 4) << 10);
        let rewritten = |most| {
            let ranges = crowded(&pieces, most)?;
            Some(Vec::from_iter(ranges.iter().map(|range| (range.start >> 10, range.end >> 10))))
        };
        assert_eq!(rewritten(4), Some(vec![(0, 12), (64, 76)]));
        assert_eq!(rewritten(3), Some(vec![(0, 76)]));
        assert_eq!(crowded(&[0..1, 1 << 40..(1 << 40) + 1], 1), None);
    }
}
