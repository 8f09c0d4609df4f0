//! The calls that ask where a file stores bytes: `fallocate`, and `lseek` to data or to a hole.

use crate::{
    errno::{Failure, Result},
    filesystem::Filesystem,
    handle::Handle,
};

const UNSUPPORTED: Failure = Failure::Errno(libc::EOPNOTSUPP);
const PAST_THE_END: Failure = Failure::Errno(libc::ENXIO);

impl Filesystem {
    /// It can grow a file by a hole, and make a range of a draft one. No space is reserved.
    pub async fn allocate(&self, handle: &Handle, offset: u64, len: u64, mode: i32) -> Result<()> {
        let (range, grows) = (offset..offset.saturating_add(len), mode & libc::FALLOC_FL_KEEP_SIZE == 0);
        let zeroes = match mode & !libc::FALLOC_FL_KEEP_SIZE {
            0 => false,
            libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE => true,
            _ => return Err(UNSUPPORTED),
        };
        self.confirm(handle).await?;
        if zeroes && handle.file.punch(range.clone(), grows).await? {
            return Ok(());
        }
        if zeroes && handle.file.next_stored(offset).await? < range.end {
            return Err(UNSUPPORTED);
        }
        if grows && range.end > handle.file.size().await? {
            handle.file.truncate(range.end).await?;
        }
        Ok(())
    }

    /// `SEEK_DATA` and `SEEK_HOLE`; the kernel deals with the other ways to seek.
    pub async fn seek(&self, handle: &Handle, offset: i64, whence: i32) -> Result<u64> {
        let (inode, to_data) = (handle.opened.inode, whence == libc::SEEK_DATA);
        let attr = self.nodes.stat(inode).await?;
        let mut at = u64::try_from(offset).ok().filter(|at| *at < attr.size).ok_or(PAST_THE_END)?;
        // The kernel may have stores into a hole that it has not written back.
        if attr.holes == 0 || handle.file.can_be_mapped() {
            return Ok(if to_data { at } else { attr.size });
        }
        loop {
            let runs = self.nodes.patiently(handle.file.stored_from(at)).await??;
            if to_data {
                return Ok(runs.first().ok_or(PAST_THE_END)?.start.max(at));
            }
            let end = runs.iter().fold(at, |end, run| if run.start <= end { run.end } else { end });
            if end >= attr.size || runs.last().is_none_or(|last| last.end > end) {
                return Ok(end);
            }
            at = end;
        }
    }
}
