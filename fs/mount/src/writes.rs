//! The rules for changing a file: it grows at its end, or is replaced whole.

use crate::{Filesystem, Result, errno::Failure, handles::Handle};
use cairn_client::{
    File, Refusal,
    internal::{Change, node::NewNode},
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
            || self.may_replace.load(Relaxed)
            || self.replacement.lock().is_some()
            || write.drop_privileges && self.opened.is_privileged.load(Relaxed);
        !must_wait && self.opened.page_cache.is_harmless() && self.file.try_write(write.at, data) == Ok(true)
    }

    /// Makes a replacement the file's content. With `must_cover`, only if no old byte would be cut off.
    async fn swap(&self, replacement: &Replacement, must_cover: bool) -> Result<()> {
        self.file.replace(&replacement.file, must_cover).await?;
        *self.replacement.lock() = None;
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
}

impl Filesystem {
    /// Says in the log which file a refusal is about, since EPERM does not.
    pub async fn explain<T>(&self, handle: &Handle, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(|failure| failure.is(&Refusal::AppendOnly))
            && !handle.was_refused.swap(true, Relaxed)
        {
            let path = self.nodes.path(handle.opened.inode).await;
            tracing::warn!("refused a change to {path:?}, as files are append-only: {}", Refusal::AppendOnly);
        }
        result
    }

    pub async fn write(&self, handle: &Handle, write: Write, data: &[u8]) -> Result<()> {
        let inode = handle.opened.inode;
        self.drop_capabilities(handle).await?;
        if write.drop_privileges && handle.opened.is_privileged.swap(false, Relaxed) {
            self.drop_privileges(inode).await?;
        }
        if handle.may_replace.swap(false, Relaxed) && write.at == Some(0) {
            let old_size = handle.file.size().await?;
            if old_size > 0 {
                let unnamed = self
                    .nodes
                    .change(Change::CreateUnnamed { like: inode, node: NewNode::default() })
                    .await?;
                let file = self.nodes.open(unnamed.inode);
                file.note_size(0);
                *handle.replacement.lock() =
                    Some(Arc::new(Replacement { file, written: 0.into(), old_size }));
            }
        }
        let replacement = handle.replacement.lock().clone();
        match replacement {
            None => handle.file.write_from(write.at, data).await?,
            Some(new) if write.at != Some(new.written.load(Relaxed)) => return Err(Failure::APPEND_ONLY),
            Some(new) => {
                new.file.write_from(write.at, data).await?;
                let before = new.written.fetch_add(data.len() as u64, Relaxed);
                if (before + 1..=before + data.len() as u64).contains(&new.old_size) {
                    // If the old content has grown meanwhile, `close` tries again.
                    handle.swap(&new, true).await.or_else(|failure| {
                        if failure.is(&Refusal::AppendOnly) { Ok(()) } else { Err(failure) }
                    })?;
                }
            }
        }
        if write.sync {
            let replacement = handle.replacement.lock().clone();
            replacement.as_ref().map_or(&handle.file, |new| &new.file).sync().await?;
        }
        self.before_growing(&handle.opened).await;
        Ok(())
    }

    pub async fn truncate(&self, handle: &Handle, size: u64) -> Result<()> {
        handle.may_replace.store(false, Relaxed);
        self.drop_capabilities(handle).await?;
        let replacement = handle.replacement.lock().clone();
        match replacement {
            _ if handle.was_refused.load(Relaxed) => Err(Failure::APPEND_ONLY),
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
                        Write { at: Some(to.1 + done), drop_privileges, sync: to.0.is_synchronous },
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
