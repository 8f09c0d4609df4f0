//! Writes at an offset, and changes of size: a draft takes any, and another file those that change no stored byte.

use crate::{
    Error, File, Result,
    open_files::Hold,
    stream::{Then, WRITE_BYTES},
};
use cairn_wire::{limits::FILE_BYTES, master_api::Change, refusal::Refusal, version::Level};
use std::{
    cmp::Ordering::{Equal, Greater, Less},
    ops::Range,
};

#[doc(hidden)]
impl File {
    /// As `write_from`, if that needs no waiting. Otherwise returns false and does nothing.
    pub fn try_write(&self, at: Option<u64>, data: &[u8]) -> Result<bool> {
        if !(1..=WRITE_BYTES).contains(&data.len()) {
            return Ok(false);
        }
        let Some(at) = at else { return Ok(self.offer(None, data, Then::Linger)?.is_none()) };
        let Ok(_turn) = self.hold.file.turn.try_lock() else { return Ok(false) };
        let goes_on =
            at < FILE_BYTES / 2 && self.hold.file.stream.lock().goes_on_with(at..at + data.len() as u64);
        Ok(goes_on && self.offer(Some(at), data, Then::Linger)?.is_none())
    }

    /// Appends, or writes at an offset.
    pub async fn write_from(&self, at: Option<u64>, data: &[u8]) -> Result<()> {
        let Some(at) = at else { return self.writing(self.stream(None, data)).await };
        let end =
            at.checked_add(data.len() as u64).filter(|end| *end <= FILE_BYTES).ok_or(Refusal::TooLarge)?;
        self.writing(async {
            let turn = self.take_turn().await;
            let may_stream = self.hold.file.stream.lock().may_stream(Some(at));
            if !may_stream && self.begin_revising(&turn).await? {
                return self.revise(at, data, Some(self.hold.shared.host.now()), &turn).await;
            }
            let goes_on = self.hold.file.stream.lock().goes_on_with(at..end);
            if !goes_on {
                self.make_place(at..end).await?;
            }
            self.stream(Some(at), data).await
        })
        .await
    }

    async fn stream(&self, mut at: Option<u64>, data: &[u8]) -> Result<()> {
        for piece in data.chunks(WRITE_BYTES) {
            self.when_there_is_room(|| self.offer(at, piece, Then::Linger)).await?;
            at = at.map(|at| at + piece.len() as u64);
        }
        Ok(())
    }

    /// The file's size. It fails if power loss has taken back this client's writes, so that no hole takes their place.
    async fn size_unless_lost(&self) -> Result<u64> {
        let Hold { shared, file } = &self.hold;
        let size = file.attr_now(shared, self.guard()?).await?.size;
        let missing = {
            let stream = file.stream.lock();
            stream.unsynced.filter(|_| stream.end.is_some_and(|end| size < end))
        };
        if let Some((chunk, seq)) = missing {
            let mark = shared.seal(file.inode, chunk).await?;
            self.take_mark((chunk, seq), mark.seq).await;
            self.check_fate()?;
        }
        Ok(size)
    }

    /// Sets the stream up for a write at the end, past it after a hole, or into a hole.
    async fn make_place(&self, range: Range<u64>) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        loop {
            match range.start.cmp(&self.size_unless_lost().await?) {
                Less => break,
                Equal => {
                    file.stream.lock().hole_end = None;
                    return Ok(());
                }
                Greater => self.check_fate()?,
            }
            self.with_draft(|draft| draft.skips += 1);
            match self.resize(range.start).await {
                // Another mount has written further on meanwhile.
                Err(Error::Refused(Refusal::AppendOnly)) => {}
                resized => return resized,
            }
        }
        let hole_end = self.next_stored(range.start).await?;
        if hole_end < range.end || shared.any_view(file.inode, None).await?.view.level < Level::SLICES {
            return Err(Refusal::AppendOnly.into());
        }
        file.stream.lock().hole_end = Some(hole_end);
        Ok(())
    }

    /// The next few ranges that hold stored bytes and end after `offset`, in order. None means that no more do.
    pub async fn stored_from(&self, offset: u64) -> Result<Vec<Range<u64>>> {
        let Hold { shared, file } = &self.hold;
        file.settle(shared).await;
        let (leased, tail) = shared.view_to_end(file.inode, Some(offset), self.guard()?, false).await?;
        let view = leased.view;
        let mut ranges = Vec::from_iter(view.extents.iter().map(|extent| extent.start..extent.end()));
        ranges.insert(0, 0..view.inline_len());
        if let Some(open) = &view.open
            && view.covers.end == u64::MAX
        {
            ranges.push(open.start..open.start + u64::from(tail.len));
        }
        ranges.retain(|range| !range.is_empty() && range.end > offset);
        Ok(ranges)
    }

    /// The first stored byte from an offset on, or `u64::MAX`.
    pub async fn next_stored(&self, offset: u64) -> Result<u64> {
        Ok(self.stored_from(offset).await?.first().map_or(u64::MAX, |range| range.start.max(offset)))
    }

    /// Empties the file, or grows it by a hole. A draft can be given any size.
    pub async fn truncate(&self, size: u64) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        let truncate = async {
            let turn = self.take_turn().await;
            file.settle(shared).await;
            if size == 0 {
                return self.resize(0).await;
            }
            let draft = file.stream.lock().open_draft().map(|draft| (draft.size, draft.revision.is_some()));
            match draft {
                Some((present, true)) if size == present => return Ok(()),
                Some((present, is_revised))
                    if (is_revised || size < present) && self.begin_revising(&turn).await? =>
                {
                    return self.cut_draft(size.min(present)..FILE_BYTES, Some(size), &turn).await;
                }
                _ => {}
            }
            // Settled here if it can be, since the master would seal the file first.
            match size.cmp(&self.size_unless_lost().await?) {
                Less => Err(Refusal::AppendOnly.into()),
                Equal => Ok(()),
                Greater => self.resize(size).await,
            }
        };
        shared.patiently(truncate).await
    }

    async fn resize(&self, size: u64) -> Result<()> {
        self.change(Change::Truncate { inode: self.inode(), size }).await?;
        if size == 0 {
            self.forget_old_content();
        }
        self.note_size(size);
        Ok(())
    }

    /// What becomes of writes to content that is gone no longer matters.
    fn forget_old_content(&self) {
        let Hold { shared, file } = &self.hold;
        let revision = self.with_draft(|draft| draft.revision.take()).flatten();
        if let Some(mut revision) = revision {
            revision.finish(0);
        }
        file.stream.lock().draft.take_if(|draft| !draft.is_open());
        let mut files = shared.files.lock();
        if let Some(write) = files.unsynced(self.inode()) {
            files.forget_unsynced(write);
        }
    }

    /// Tells the handle how long the file has just been made, which saves the next write from asking.
    pub fn note_size(&self, size: u64) {
        self.hold.file.stream.lock().note_size(size);
    }

    /// Gives the file the content of `with`; if `must_cover`, only if that is no shorter.
    pub async fn replace(&self, with: &File, must_cover: bool) -> Result<()> {
        with.flush().await?;
        self.flush().await?;
        let (shared, guard) = (&self.hold.shared, self.guard()?);
        let change = Change::Replace { inode: self.inode(), with: with.inode(), must_cover };
        let replace = async {
            let turn = self.take_turn().await;
            self.end_draft(true, &turn).await?;
            shared.finish_files(&[with.inode()], guard, change).await?;
            self.forget_old_content();
            self.hold.file.stream.lock().end = None;
            Ok(())
        };
        shared.note_expiry(guard, self.writing(replace).await)
    }
}
