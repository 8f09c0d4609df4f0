//! The life of a draft: a file that had no stored bytes when it was opened for writing, and that this client's
//! handles may change at will until the last of them is released.
//!
//! While it is written front to back it goes through the file's stream, and the master need not know of it.
//! Before the first revision, or as soon as it can be mapped, the client claims a lease on it. From then on
//! the master has the client end the draft before anyone else writes.

use crate::{
    Error, File, Result,
    draft_state::{Draft, Lease},
    open_files::Hold,
    revision::Revision,
    stream::Stream,
};
use cairn_wire::{ids::ClientId, master_api::Change, refusal::Refusal};
use std::{sync::atomic::Ordering::Relaxed, time::Duration};
use tokio::{sync::MutexGuard, time::sleep};

/// Each hole in a stream costs a seal, so a draft that leaves more than this many is taken for revised. A log
/// that is emptied under its writer leaves one, and must go on showing.
const MOST_SKIPS: usize = 4;
const FINISH_AGAIN: Duration = Duration::from_secs(1);

/// The right to change a file's draft, or to write to the file at an offset.
pub type Turn<'a> = MutexGuard<'a, ()>;

/// What a handle may do with its file's draft.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drafting {
    Nothing,
    Revise,
    /// Revise it, and store through a mapping.
    Map,
}

impl Stream {
    /// The draft, if it has neither ended nor been lost.
    pub fn open_draft(&mut self) -> Option<&mut Draft> {
        self.draft.as_mut().filter(|draft| draft.is_open() && draft.epoch == self.epoch)
    }

    /// Whether a write, at an offset or else at the end, may go through the stream as things stand.
    pub fn may_stream(&self, at: Option<u64>) -> bool {
        let Some(draft) = &self.draft else { return true };
        let is_settled = !draft.is_released && !matches!(draft.lease, Lease::Inherited(_));
        let goes_forward = |at: u64| at == draft.size || at > draft.size && draft.skips < MOST_SKIPS;
        is_settled && (!draft.is_open() || draft.revision.is_none() && at.is_some_and(goes_forward))
    }
}

impl File {
    pub(crate) fn with_draft<T>(&self, use_it: impl FnOnce(&mut Draft) -> T) -> Option<T> {
        self.hold.file.stream.lock().draft.as_mut().map(use_it)
    }

    /// Returns with any draft ready for use: one that is lost or released is gone, and one that was inherited
    /// has been claimed.
    pub(crate) async fn take_turn(&self) -> Turn<'_> {
        let turn = self.hold.file.turn.lock().await;
        drop(self.hold.file.publishing.lock().await);
        let lost = {
            let stream = self.hold.file.stream.lock();
            let Some(draft) = &stream.draft else { return turn };
            stream.check_epoch(draft.epoch).err()
        };
        if let Some(why) = lost {
            self.lose_draft(why, &turn).await;
        }
        if let Some(Lease::Inherited(author)) = self.with_draft(|draft| draft.lease) {
            Box::pin(self.claim_inherited(author, &turn)).await;
        }
        if self.with_draft(|draft| draft.is_released) == Some(true) {
            // Its handles have gone, so a failure shows only in the mark on the file.
            drop(Box::pin(self.end_draft(false, &turn)).await);
        }
        turn
    }

    async fn claim_inherited(&self, author: ClientId, turn: &Turn<'_>) {
        let (shared, inode) = (&self.hold.shared, self.inode());
        let is_mappable = self.can_be_mapped();
        let claim = async {
            let claim = Change::ClaimDraft { inode, author, size: None, is_mappable, is_writing: false };
            shared.change(None, claim).await?;
            shared.any_view(inode, None).await
        };
        match claim.await {
            Ok(leased) => drop(self.with_draft(|draft| {
                draft.lease = Lease::Held { is_mappable };
                draft.ended_at = leased.view.draft.and_then(|lease| lease.ended_at);
                if draft.revision.is_none() {
                    draft.size = leased.view.attr.size;
                }
            })),
            Err(_) => self.lose_draft(Refusal::DraftLost.into(), turn).await,
        }
    }

    /// Says whether the draft has its lease now. With `is_writing`, one that cannot have it is over.
    pub(crate) async fn claim(&self, is_mappable: bool, is_writing: bool, _: &Turn<'_>) -> Result<bool> {
        let Hold { shared, file } = &self.hold;
        let Some((lease, size)) = self.with_draft(|draft| (draft.lease, draft.size)) else {
            return Ok(false);
        };
        if matches!(lease, Lease::Held { is_mappable: held } if held || !is_mappable) {
            return Ok(true);
        }
        file.settle(shared).await;
        let (inode, author, size) = (self.inode(), shared.id, Some(size));
        match self.change(Change::ClaimDraft { inode, author, size, is_mappable, is_writing }).await {
            Ok(_) => Ok(self.with_draft(|draft| draft.lease = Lease::Held { is_mappable }).is_some()),
            Err(Error::Refused(refusal @ (Refusal::AppendOnly | Refusal::NeedsNewer(_)))) => {
                if is_writing {
                    tracing::info!("inode {inode} is no longer a draft: {refusal}");
                    file.stream.lock().draft = None;
                    // If power loss is why the size differs, the write must fail, and not leave a hole there.
                    Box::pin(self.sync_stream()).await?;
                }
                Ok(false)
            }
            Err(Error::Refused(Refusal::NoSpace)) if !is_writing => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Publishes the draft, and lets others write. With `keeps_mappings`, stores through them can still land.
    pub(crate) async fn end_draft(&self, keeps_mappings: bool, turn: &Turn<'_>) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        self.publish(turn).await?;
        let Some((lease, ended_at, size)) =
            self.with_draft(|draft| (draft.lease, draft.ended_at, draft.size))
        else {
            return Ok(());
        };
        let keeps_mapping = keeps_mappings && self.can_be_mapped() && size > 0 && lease != Lease::Unclaimed;
        if keeps_mapping && ended_at.is_some() {
            return Ok(());
        }
        if lease != Lease::Unclaimed {
            file.settle(shared).await;
            match shared
                .change(None, Change::EndDraft { inode: self.inode(), holder: shared.id, keeps_mapping })
                .await
            {
                Ok(_) | Err(Error::Refused(Refusal::NotFound)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut stream = file.stream.lock();
        match &mut stream.draft {
            Some(draft) if keeps_mapping => draft.ended_at = Some(draft.size),
            draft => *draft = None,
        }
        Ok(())
    }

    /// If anything of it was not published, the file's handles fail, and the master marks it.
    pub(crate) async fn lose_draft(&self, why: Error, _: &Turn<'_>) {
        let Hold { shared, file } = &self.hold;
        let Some(draft) = file.stream.lock().draft.take() else { return };
        let Some(revision) = draft.revision.filter(Revision::is_changed) else { return };
        tracing::warn!("the revisions of inode {} are lost: {why}", self.inode());
        if why != Refusal::Rebuilt.into() {
            shared.note_lost_write(self.inode());
        }
        revision.lose(&why);
        {
            let mut stream = file.stream.lock();
            if stream.epoch == draft.epoch {
                stream.break_handles(why);
            }
        }
        file.settle(shared).await;
    }

    /// Begins a draft if the file has no stored bytes.
    async fn begin_draft(&self, _: &Turn<'_>) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        let (draft, last_batch) = {
            let mut stream = file.stream.lock();
            (stream.open_draft().map(|draft| (draft.lease, draft.size)), stream.last_batch)
        };
        match draft {
            // Without a lease, it does not hear that another mount has written.
            Some((Lease::Unclaimed, _)) => {}
            Some(_) => return Ok(()),
            None => {
                let known = shared.any_view(self.inode(), self.guard()?).await?.view;
                if known.attr.size > known.attr.holes {
                    return Ok(());
                }
            }
        }
        let attr = file.attr_now(shared, self.guard()?).await?;
        let mut stream = file.stream.lock();
        match draft {
            Some((_, size)) if size == attr.size => return Ok(()),
            Some(_) => stream.draft = None,
            None => {}
        }
        // One that has ended can still get stores, unless another mount has emptied the file.
        let is_free = stream.draft.as_ref().is_none_or(|ended| attr.size == 0 && !ended.is_changed());
        if attr.size == attr.holes && stream.last_batch == last_batch && is_free {
            stream.draft = Some(Draft { size: attr.size, epoch: stream.epoch, ..Draft::default() });
            stream.note_size(attr.size);
        }
        Ok(())
    }
}

#[doc(hidden)]
impl File {
    /// From now on the handle keeps any draft of its file from being finished, until it stops writing.
    pub fn start_writing(&self) {
        if !self.is_writer.swap(true, Relaxed) {
            self.hold.file.stream.lock().writers += 1;
        }
    }

    /// What follows opening a file for writing at offsets, and emptying it.
    pub async fn join_draft(&self, wants_mapping: bool) -> Result<Drafting> {
        self.start_writing();
        let join = async {
            let turn = self.take_turn().await;
            self.begin_draft(&turn).await?;
            if !self.is_draft() {
                return Ok(Drafting::Nothing);
            }
            // A handle that could map an earlier draft of the file can map this one.
            let is_mappable = wants_mapping || self.can_be_mapped();
            if !(is_mappable && self.claim(true, false, &turn).await? && wants_mapping) {
                return Ok(Drafting::Revise);
            }
            self.count_as_mapper();
            Ok(Drafting::Map)
        };
        self.hold.shared.patiently(join).await
    }

    pub(crate) fn count_as_mapper(&self) {
        let mut stream = self.hold.file.stream.lock();
        if !self.is_mapper.swap(true, Relaxed) {
            stream.mappers += 1;
        }
    }

    /// A record is never overwritten. An append calls this by itself, so it is only for a caller that must act
    /// between the two.
    pub async fn end_draft_for_append(&self) -> Result<()> {
        if self.hold.file.stream.lock().may_stream(None) {
            return Ok(());
        }
        self.writing(async { self.end_draft(true, &self.take_turn().await).await }).await
    }

    /// Whether the file can be revised.
    pub fn is_draft(&self) -> bool {
        self.hold.file.stream.lock().open_draft().is_some_and(|draft| !draft.is_released)
    }

    /// Whether it can be revised, or stores through its mappings can still land.
    pub fn has_draft(&self) -> bool {
        self.with_draft(|draft| !draft.is_released) == Some(true)
    }

    pub fn can_be_mapped(&self) -> bool {
        self.hold.file.stream.lock().mappers > 0
    }

    /// If this was the last handle that could write, the file is finished from this moment on.
    pub fn stop_writing(&self) {
        if !self.is_writer.swap(false, Relaxed) {
            return;
        }
        let Hold { shared, file } = &self.hold;
        {
            let mut stream = file.stream.lock();
            stream.mappers -= usize::from(self.is_mapper.swap(false, Relaxed));
            stream.writers -= 1;
            if stream.writers > 0 {
                return;
            }
            stream.draft.take_if(|draft| draft.lease == Lease::Unclaimed);
            let Some(draft) = &mut stream.draft else { return };
            draft.is_released = true;
        }
        file.progress.notify_waiters();
        let last = File::new(shared, file.inode);
        shared.runtime.spawn(async move {
            drop(last.take_turn().await);
            while last.with_draft(|draft| draft.is_released) == Some(true) {
                sleep(FINISH_AGAIN).await;
                drop(last.take_turn().await);
            }
        });
    }
}
