//! The calls that ask where a file stores bytes: `fallocate`, and `lseek` to data or to a hole.

use crate::{Filesystem, Result, errno::Failure, handles::Handle};

const PAST_THE_END: Failure = Failure::Errno(libc::ENXIO);

impl Filesystem {
    /// Succeeds only where there is nothing to do: space is neither reserved nor given back.
    pub async fn allocate(&self, handle: &Handle, offset: u64, len: u64, mode: i32) -> Result<()> {
        let (inode, end, size) = (handle.opened.inode, offset.saturating_add(len), handle.file.size().await?);
        let keeps_size = mode & libc::FALLOC_FL_KEEP_SIZE != 0 || end <= size;
        let frees_nothing = match mode & !libc::FALLOC_FL_KEEP_SIZE {
            0 => true,
            libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE => {
                self.nodes.stored_from(inode, offset).await?.first().is_none_or(|run| run.start >= end)
            }
            _ => false,
        };
        if keeps_size && frees_nothing { Ok(()) } else { Err(Failure::Errno(libc::EOPNOTSUPP)) }
    }

    /// `SEEK_DATA` and `SEEK_HOLE`; the kernel deals with the other ways to seek.
    pub async fn seek(&self, handle: &Handle, offset: i64, whence: i32) -> Result<u64> {
        let (inode, to_data) = (handle.opened.inode, whence == libc::SEEK_DATA);
        let attr = self.nodes.stat(inode).await?.attr;
        let mut at = u64::try_from(offset).ok().filter(|at| *at < attr.size).ok_or(PAST_THE_END)?;
        if attr.holes == 0 {
            return Ok(if to_data { at } else { attr.size });
        }
        if to_data {
            return Ok(self.nodes.stored_from(inode, at).await?.first().ok_or(PAST_THE_END)?.start.max(at));
        }
        loop {
            let runs = self.nodes.stored_from(inode, at).await?;
            let end = runs.iter().fold(at, |end, run| if run.start <= end { run.end } else { end });
            if end >= attr.size || runs.last().is_none_or(|last| last.end > end) {
                return Ok(end);
            }
            at = end;
        }
    }
}
