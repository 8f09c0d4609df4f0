//! Writing over a finished file from its start, as `scp` does. The new content goes to a file without a name,
//! and is swapped in whole. The same calls may turn out to fill a hole at the start, as a downloader does.

use crate::{
    edit::Payload,
    errno::{Failure, Result},
    filesystem::Filesystem,
    handle::{Handle, Replacement},
    handover::ReplacementState,
    ledger::Flag,
};
use cairn_client::{
    Error, File, Refusal,
    internal::{Change, ids::Inode, node::NewNode},
};
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Copies a file's first `len` bytes to the start of another.
pub async fn copy_start(from: &File, to: &File, len: u64) -> Result<()> {
    let mut at = 0;
    while at < len {
        match to.copy_from(from, at, at, len - at).await? {
            0 => return Err(Failure::Errno(libc::EIO)),
            copied => at += copied,
        }
    }
    Ok(())
}

impl Handle {
    pub fn replacement(&self) -> Option<Arc<Replacement>> {
        self.replacement.lock().clone()
    }

    fn begin_replacing(&self, replacement: Replacement) {
        self.slot.set(Flag::Replacing);
        *self.replacement.lock() = Some(Arc::new(replacement));
    }

    fn end_replacing(&self) {
        *self.replacement.lock() = None;
        self.slot.clear(Flag::Replacing);
    }

    /// Makes a replacement the file's content. With `must_cover`, only if no old byte would be cut off.
    async fn swap(&self, new: &Replacement, must_cover: bool) -> Result<()> {
        self.file.replace(&new.file, must_cover).await?;
        self.end_replacing();
        Ok(())
    }

    /// Puts what was written into the hole at the file's start, if it fits. Says whether it did.
    async fn fill_hole(&self, new: &Replacement) -> Result<bool> {
        let len = new.written.load(Relaxed);
        if self.file.next_stored(0).await? < len {
            return Ok(false);
        }
        new.file.flush().await?;
        copy_start(&new.file, &self.file, len).await?;
        self.end_replacing();
        Ok(true)
    }

    /// What `close` and `fsync` do first. A refusal leaves the replacement as it is, since a child process
    /// that closes its copy of the descriptor causes one too.
    pub async fn finish_replacing(&self) -> Result<()> {
        let Some(new) = self.replacement() else { return self.finish_rollback().await };
        if self.fill_hole(&new).await? {
            return Ok(());
        }
        // Settled here if it can be, since the master would seal both files first.
        if new.written.load(Relaxed) < self.file.size().await? {
            return Err(Failure::APPEND_ONLY);
        }
        self.swap(&new, true).await
    }

    /// For a write that must be stable when it returns. If it is refused, its bytes must not be swapped in later.
    pub async fn finish_or_drop_replacement(&self) -> Result<()> {
        self.finish_replacing().await.inspect_err(|_| self.end_replacing())
    }

    pub async fn write_to_replacement(
        &self,
        new: &Replacement,
        at: Option<u64>,
        payload: Payload<'_>,
    ) -> Result<u64> {
        if at != Some(new.written.load(Relaxed)) {
            if !self.fill_hole(new).await? {
                return Err(Failure::APPEND_ONLY);
            }
            return payload.put(&self.file, at).await;
        }
        let len = payload.put(&new.file, at).await?;
        let before = new.written.fetch_add(len, Relaxed);
        if !(before + 1..=before + len).contains(&new.old_size) {
            return Ok(len);
        }
        match self.swap(new, true).await {
            // The old content has grown meanwhile, and `close` tries again.
            Err(failure) if failure.is(&Refusal::AppendOnly) => Ok(len),
            swapped => swapped.map(|()| len),
        }
    }

    pub async fn truncate_replacement(&self, new: &Replacement, size: u64) -> Result<()> {
        if size == new.written.load(Relaxed) {
            return self.swap(new, false).await;
        }
        if size == 0 || !self.fill_hole(new).await? {
            return Err(Failure::APPEND_ONLY);
        }
        Ok(self.file.truncate(size).await?)
    }

    pub fn describe_replacement(&self) -> Option<ReplacementState> {
        let Replacement { file, written, old_size } = &*self.replacement()?;
        Some(ReplacementState { inode: file.inode().0, written: written.load(Relaxed), old_size: *old_size })
    }

    /// Makes a replacement in progress stable, or fails the handle.
    pub async fn sync_replacement(&self) {
        if self.finish_rollback().await.is_err() {
            self.file.fail(Error::Orphaned);
        }
        if let Some(new) = self.replacement()
            && let Err(error) = new.file.sync().await
        {
            self.file.fail(error);
        }
    }
}

impl Filesystem {
    /// An empty file without a name, for content that is to replace that of `original`.
    pub async fn create_like(&self, original: &File) -> Result<File> {
        let create = Change::CreateUnnamed { like: original.inode(), node: NewNode::default() };
        let file = self.nodes.open(self.nodes.change(create).await?.inode);
        file.note_size(0);
        Ok(file)
    }

    /// Call it for the first write through a handle, if that is at offset 0.
    pub async fn replace_if_finished(&self, handle: &Handle) -> Result<()> {
        let old_size = handle.file.size().await?;
        if old_size > 0 && !handle.file.is_draft() {
            let file = self.create_like(&handle.file).await?;
            handle.begin_replacing(Replacement { file, written: 0.into(), old_size });
        }
        Ok(())
    }

    pub fn adopt_replacement(&self, handle: &Handle, state: &ReplacementState) {
        let file = self.nodes.open(Inode(state.inode));
        handle.begin_replacing(Replacement { file, written: state.written.into(), old_size: state.old_size });
    }
}
