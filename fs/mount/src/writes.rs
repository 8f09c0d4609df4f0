//! What comes before and after a write, whichever way it then goes: privileges, the page cache, and refusals.

use crate::{
    edit::{Edit, Payload, Write},
    errno::{Failure, Result},
    filesystem::Filesystem,
    handle::Handle,
    ledger::Flag,
    request, sqlite_files,
};
use cairn_client::Refusal;
use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

/// One `copy_file_range` returns after this many bytes, which fit its answer, or after this long.
const COPY_BYTES: u64 = 1 << 30;
const COPY_TIME: Duration = Duration::from_secs(1);

impl Handle {
    /// Accepts the write if that takes no waiting, and cannot fail.
    pub fn try_write(&self, write: Write, data: &[u8]) -> bool {
        let must_wait = write.sync
            || self.may_have_capabilities.load(Relaxed)
            || self.is_inherited.load(Relaxed)
            || self.slot.has(Flag::MayReplace)
            || self.slot.has(Flag::Replacing)
            || self.slot.has(Flag::RollingBack)
            || write.drop_privileges && self.opened.is_privileged.load(Relaxed)
            || write.at.is_none() && self.opened.draft_record.lock().is_some()
            || write.at == Some(0) && sqlite_files::suffix_for(data).is_some()
            || !write.is_cached && !self.opened.page_cache.is_harmless(write.at);
        !must_wait && self.file.try_write(write.at, data) == Ok(true)
    }
}

impl Filesystem {
    /// Takes note of a failure, and says in the log which file a refusal is about, since EPERM does not.
    pub async fn explain<T>(&self, handle: &Handle, result: Result<T>) -> Result<T> {
        let Err(failure) = &result else { return result };
        handle.record_failure();
        if failure.is(&Refusal::AppendOnly) && !handle.slot.has(Flag::Refused) {
            handle.slot.set(Flag::Refused);
            let path = self.nodes.path(handle.opened.inode).await;
            tracing::warn!("refused a change to {path:?}, as files are append-only: {}", Refusal::AppendOnly);
        }
        result
    }

    /// Call it after `confirm`. It can be dropped while it has had no effect, and then leaves the handle as it was.
    pub async fn write(&self, handle: &Handle, write: Write, data: impl AsRef<[u8]>) -> Result<()> {
        let taken = self.take(handle, write, Payload::Bytes(data.as_ref())).await;
        // What follows may wait for requests that are not read while too many bytes are kept.
        drop(data);
        taken?;
        self.finish_write(handle, write).await
    }

    /// As `write`. If it is to be synced, the kernel asks for that once it has sent all of the record.
    pub async fn begin_record(&self, handle: &Arc<Handle>, write: Write, start: &[u8]) -> Result<()> {
        self.take(handle, write, Payload::StartOfRecord(start)).await?;
        self.begun_records.note(handle, request::caller());
        Ok(())
    }

    async fn take(&self, handle: &Handle, write: Write, payload: Payload<'_>) -> Result<u64> {
        let inode = handle.opened.inode;
        self.drop_capabilities(handle).await?;
        if write.drop_privileges && handle.opened.is_privileged.load(Relaxed) {
            self.drop_privileges(inode).await?;
            handle.opened.is_privileged.store(false, Relaxed);
        }
        if let (Some(0), Payload::Bytes(data)) = (write.at, payload) {
            self.check_not_a_journal_of_finished(inode, data).await?;
        }
        if write.at == Some(0) && handle.slot.has(Flag::MayReplace) {
            self.replace_if_finished(handle).await?;
        }
        // A page that was changed through a mapping would later undo the write.
        if !write.is_cached && write.at.is_some() && handle.file.can_be_mapped() {
            self.drop_stale_pages(&handle.opened, write.at).await;
        }
        // The next process must not take up a draft that a record has ended.
        if write.at.is_none() {
            handle.file.end_draft_for_append().await?;
            self.record_draft(handle);
        }
        let taken = match handle.replacement() {
            Some(new) => handle.write_to_replacement(&new, write.at, payload).await,
            None => self.edit(handle, Edit::Put(payload, write.at)).await,
        };
        handle.slot.clear(Flag::MayReplace);
        taken
    }

    async fn edit(&self, handle: &Handle, edit: Edit<'_>) -> Result<u64> {
        if !handle.slot.has(Flag::RollingBack) {
            let edited = edit.apply(&handle.file).await;
            let is_refused = edited.as_ref().is_err_and(|failure| failure.is(&Refusal::AppendOnly));
            if !is_refused || !self.is_playing_journal_back(handle).await? {
                return edited;
            }
        }
        Box::pin(self.roll_back(handle, edit)).await
    }

    async fn finish_write(&self, handle: &Handle, write: Write) -> Result<()> {
        if write.sync {
            handle.finish_or_drop_replacement().await?;
            handle.file.sync().await?;
        }
        if !write.is_cached {
            self.drop_stale_pages(&handle.opened, write.at).await;
        }
        Ok(())
    }

    pub async fn truncate(&self, handle: &Handle, size: u64) -> Result<()> {
        self.confirm(handle).await?;
        handle.slot.clear(Flag::MayReplace);
        self.drop_capabilities(handle).await?;
        match handle.replacement() {
            _ if handle.slot.has(Flag::Refused) => return Err(Failure::APPEND_ONLY),
            Some(new) => return handle.truncate_replacement(&new, size).await,
            None => _ = self.edit(handle, Edit::Resize(size)).await?,
        }
        if size == 0 {
            self.join_draft(handle, false).await?;
        }
        Ok(())
    }

    /// Otherwise the kernel would copy through the page cache.
    pub async fn copy(
        &self,
        (from, offset): (&Handle, u64),
        (to, at): (&Handle, u64),
        len: u64,
        drop_privileges: bool,
    ) -> Result<u32> {
        // Only when a copy begins, as one that looked at every step might never catch up with a busy log.
        if *from.copied_to.lock() != Some(offset) {
            self.show_growth(&from.opened, &from.file, offset + len).await?;
        }
        let sync = to.slot.has(Flag::Synchronous);
        let (write, began) =
            (Write { at: Some(at), drop_privileges, sync, is_cached: false }, Instant::now());
        let (len, mut done) = (len.min(COPY_BYTES), 0);
        while done < len && (done == 0 || began.elapsed() < COPY_TIME) {
            let payload = Payload::Copy { from: &from.file, offset: offset + done, len: len - done };
            match self.take(to, Write { at: Some(at + done), ..write }, payload).await {
                Err(failure) if done == 0 => return Err(failure),
                Ok(0) | Err(_) => break,
                Ok(copied) => done += copied,
            }
        }
        *from.copied_to.lock() = Some(offset + done);
        self.finish_write(to, write).await?;
        request::keep_until_answered(self.note_written(&to.opened, request::caller(), at + done, false));
        Ok(done as u32)
    }
}
