//! The rules for changing a file: it grows at its end, or is replaced whole.

use crate::{Filesystem, Result, errno::Failure, handles::Handle, handover::ReplacementState, ledger::Flag};
use cairn_client::{
    File, Refusal,
    internal::{Change, ids::Inode, node::NewNode},
};
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// What one `copy_file_range` does before it returns, and in what steps.
const COPY_BYTES: u64 = 256 << 20;
const COPY_STEP: u64 = 1 << 20;

/// New content for a file that is being written over from its start, as `scp` does it.
pub struct Replacement {
    file: File,
    written: AtomicU64,
    old_size: u64,
}

#[derive(Clone, Copy)]
pub struct Write {
    /// `None` appends.
    pub at: Option<u64>,
    pub drop_privileges: bool,
    /// `O_SYNC` or `O_DSYNC`. With direct I/O the kernel sends no `fsync` for them.
    pub sync: bool,
}

impl Handle {
    /// Accepts the write if that takes no waiting, and cannot fail.
    pub fn try_write(&self, write: Write, data: &[u8]) -> bool {
        let must_wait = write.sync
            || self.may_have_capabilities.load(Relaxed)
            || self.is_inherited.load(Relaxed)
            || self.slot.has(Flag::MayReplace)
            || self.slot.has(Flag::Replacing)
            || write.drop_privileges && self.opened.is_privileged.load(Relaxed);
        !must_wait && self.opened.page_cache.is_harmless() && self.file.try_write(write.at, data) == Ok(true)
    }

    /// Makes a replacement the file's content. With `must_cover`, only if no old byte would be cut off.
    async fn swap(&self, replacement: &Replacement, must_cover: bool) -> Result<()> {
        self.file.replace(&replacement.file, must_cover).await?;
        *self.replacement.lock() = None;
        self.slot.clear(Flag::Replacing);
        Ok(())
    }

    /// What `close` and `fsync` do first.
    pub async fn finish_replacing(&self) -> Result<()> {
        let replacement = self.replacement.lock().clone();
        match replacement {
            Some(replacement) => self.swap(&replacement, true).await,
            None => Ok(()),
        }
    }

    pub fn describe_replacement(&self) -> Option<ReplacementState> {
        let Replacement { file, written, old_size } = &*self.replacement.lock().clone()?;
        Some(ReplacementState { inode: file.inode().0, written: written.load(Relaxed), old_size: *old_size })
    }

    /// Makes a replacement in progress stable, or fails the handle.
    pub async fn sync_replacement(&self) {
        let replacement = self.replacement.lock().clone();
        if let Some(replacement) = replacement
            && let Err(error) = replacement.file.sync().await
        {
            self.file.fail(error);
        }
    }

    fn begin_replacing(&self, replacement: Replacement) {
        self.slot.set(Flag::Replacing);
        *self.replacement.lock() = Some(Arc::new(replacement));
    }
}

impl Filesystem {
    pub fn adopt_replacement(&self, handle: &Handle, state: &ReplacementState) {
        let file = self.nodes.open(Inode(state.inode));
        handle.begin_replacing(Replacement { file, written: state.written.into(), old_size: state.old_size });
    }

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
        let inode = handle.opened.inode;
        self.drop_capabilities(handle).await?;
        if write.drop_privileges && handle.opened.is_privileged.load(Relaxed) {
            self.drop_privileges(inode).await?;
            handle.opened.is_privileged.store(false, Relaxed);
        }
        if handle.slot.has(Flag::MayReplace) && write.at == Some(0) {
            let old_size = handle.file.size().await?;
            if old_size > 0 {
                let unnamed = self
                    .nodes
                    .change(Change::CreateUnnamed { like: inode, node: NewNode::default() })
                    .await?;
                let file = self.nodes.open(unnamed.inode);
                file.note_size(0);
                handle.begin_replacing(Replacement { file, written: 0.into(), old_size });
            }
        }
        let taken = self.take(handle, write.at, data.as_ref()).await;
        handle.slot.clear(Flag::MayReplace);
        // What follows may wait for requests that are not read while too many bytes are kept.
        drop(data);
        taken?;
        if write.sync {
            let replacement = handle.replacement.lock().clone();
            replacement.as_ref().map_or(&handle.file, |new| &new.file).sync().await?;
        }
        self.before_growing(&handle.opened).await;
        Ok(())
    }

    async fn take(&self, handle: &Handle, at: Option<u64>, data: &[u8]) -> Result<()> {
        let replacement = handle.replacement.lock().clone();
        let Some(new) = replacement else { return Ok(handle.file.write_from(at, data).await?) };
        if at != Some(new.written.load(Relaxed)) {
            return Err(Failure::APPEND_ONLY);
        }
        new.file.write_from(at, data).await?;
        let before = new.written.fetch_add(data.len() as u64, Relaxed);
        if !(before + 1..=before + data.len() as u64).contains(&new.old_size) {
            return Ok(());
        }
        match handle.swap(&new, true).await {
            // The old content has grown meanwhile, and `close` tries again.
            Err(failure) if failure.is(&Refusal::AppendOnly) => Ok(()),
            swapped => swapped,
        }
    }

    pub async fn truncate(&self, handle: &Handle, size: u64) -> Result<()> {
        self.confirm(handle).await?;
        handle.slot.clear(Flag::MayReplace);
        self.drop_capabilities(handle).await?;
        let replacement = handle.replacement.lock().clone();
        match replacement {
            _ if handle.slot.has(Flag::Refused) => Err(Failure::APPEND_ONLY),
            Some(new) if size == new.written.load(Relaxed) => handle.swap(&new, false).await,
            Some(_) => Err(Failure::APPEND_ONLY),
            None => Ok(handle.file.truncate(size).await?),
        }
    }

    /// Otherwise the kernel would copy through the page cache.
    pub async fn copy(
        &self,
        from: (&Handle, u64),
        to: (&Handle, u64),
        len: u64,
        drop_privileges: bool,
    ) -> Result<u32> {
        let (len, mut done) = (len.min(COPY_BYTES), 0);
        while done < len {
            let step = async {
                let data = from.0.file.read(from.1 + done, (len - done).min(COPY_STEP) as usize).await?;
                if !data.is_empty() {
                    self.write(
                        to.0,
                        Write {
                            at: Some(to.1 + done),
                            drop_privileges,
                            sync: to.0.slot.has(Flag::Synchronous),
                        },
                        &data,
                    )
                    .await?;
                }
                Result::Ok(data.len() as u64)
            };
            match step.await {
                Err(failure) if done == 0 => return Err(failure),
                Ok(COPY_STEP) => done += COPY_STEP,
                short => return Ok((done + short.unwrap_or(0)) as u32),
            }
        }
        Ok(done as u32)
    }
}
