//! The requests that carry a file's bytes, and those that wait until they have landed.

use crate::{
    callers::Caller,
    edit::Write,
    errno::{Failure, Result},
    filesystem::Filesystem,
    handle::Handle,
    ledger::Flag,
    page_cache::filling::Filling,
    records, request,
    waiting::Call,
};
use bytes::Bytes;
use fuser::{FileHandle, ReplyData, ReplyWrite, Request};
use std::{io::IoSlice, ops::Range, sync::Arc};

/// One call to the kernel takes at most 1,024 buffers.
const MOST_PARTS: usize = 1000;
/// Copying this much takes far longer than handing it to another thread.
const BULKY_BYTES: usize = 256 << 10;

impl Filesystem {
    pub fn answer_read(
        self: &Arc<Self>,
        req: &Request,
        fh: FileHandle,
        range: Range<u64>,
        fills_cache: bool,
        reply: ReplyData,
    ) {
        let handle = self.handles.lock().file(fh);
        let len = (range.end - range.start) as usize;
        let read = |_| async move {
            let (handle, mut filling) = (handle?, None);
            handle.finish_rollback().await?;
            if fills_cache {
                handle.note_thread(request::caller());
                filling = Some(Filling::begin(&handle.opened, range.clone()));
            }
            let parts = loop {
                let parts = handle.file.read_parts(range.start, len).await?;
                let end = range.start + parts.iter().map(Bytes::len).sum::<usize>() as u64;
                let Some(filling) = filling.as_mut().filter(|_| end < range.end) else { break parts };
                if filling.may_end_at(end).await? {
                    break parts;
                }
            };
            Ok((if parts.len() > MOST_PARTS { vec![parts.concat().into()] } else { parts }, filling))
        };
        let call = if fills_cache { Call::Fill } else { Call::Repeatable };
        self.run(req, call, reply, read, move |reply, (parts, filling), fs| {
            let read_bytes: usize = parts.iter().map(Bytes::len).sum();
            fs.nodes.count_read(read_bytes as u64);
            // What goes with a short read is kept only until this returns.
            let is_bulky = len >= BULKY_BYTES && read_bytes == len;
            let answer = move || {
                reply.data_vectored(&parts.iter().map(|part| IoSlice::new(part)).collect::<Vec<_>>());
                drop(filling);
            };
            if is_bulky { fs.answer_aside(answer) } else { answer() }
        });
    }

    /// `offset` is where the kernel takes the write to go.
    pub fn answer_write(
        self: &Arc<Self>,
        req: &Request,
        fh: FileHandle,
        (write, offset): (Write, u64),
        data: &[u8],
        reply: ReplyWrite,
    ) {
        let (handle, len) = (self.handles.lock().file(fh), data.len() as u32);
        let (caller, end) = (Caller(req.pid()), offset.saturating_add(len.into()));
        self.note_request_of(caller);
        self.nodes.count_written(len.into());
        let may_be_cut_off = write.is_cached && write.at.is_none() && records::may_be_cut_off(offset..end);
        if let Ok(handle) = &handle {
            if write.is_cached {
                self.begun_records.forget(handle.opened.inode);
            }
            let unanswered = handle.slot.begin_write();
            if !may_be_cut_off && handle.try_write(write, data) {
                let unsent = self.note_written(&handle.opened, caller, end, write.is_cached);
                reply.written(len);
                drop((unsent, unanswered));
                return self.intake.linger(caller);
            }
        }
        let data = self.intake.keep(data);
        let work = |fs: Arc<Filesystem>| async move {
            let handle = handle?;
            let written = async {
                fs.confirm(&handle).await?;
                let unanswered = handle.slot.begin_write();
                if may_be_cut_off {
                    fs.begin_record(&handle, write, data.as_ref()).await?;
                } else {
                    fs.write(&handle, write, data).await?;
                }
                Ok(unanswered)
            };
            let written = fs.explain(&handle, written.await).await;
            if written.is_ok() {
                request::keep_until_answered(fs.note_written(&handle.opened, caller, end, write.is_cached));
            } else if write.is_cached {
                fs.note_refused(&handle.opened, offset);
            }
            written
        };
        self.run(req, Call::Repeatable, reply, work, move |reply, _unanswered, _| reply.written(len));
    }

    /// For pages that were changed through a mapping.
    pub fn answer_store(
        self: &Arc<Self>,
        req: &Request,
        fh: FileHandle,
        at: u64,
        data: &[u8],
        reply: ReplyWrite,
    ) {
        let (handle, len) = (self.handles.lock().file(fh), data.len() as u32);
        self.nodes.count_written(len.into());
        let data = self.intake.keep(data);
        let store = |fs: Arc<Filesystem>| async move {
            let handle = handle?;
            let unanswered = handle.slot.begin_write();
            fs.explain(&handle, fs.store(&handle, at, data.as_ref()).await).await.map(|()| unanswered)
        };
        self.run(req, Call::Persistent, reply, store, move |reply, _unanswered, _| reply.written(len));
    }

    pub async fn flush(&self, handle: &Handle, lock_owner: u64) -> Result<()> {
        let (replaced, mut flushed) = (handle.finish_replacing().await, Ok(()));
        if handle.slot.has(Flag::Writable) || handle.slot.has(Flag::Broken) {
            flushed = handle.file.flush().await.map_err(Failure::from);
        }
        let unlocked = handle.free_locks_of(lock_owner).await;
        replaced.and(self.explain(handle, flushed).await).and(unlocked)
    }

    pub async fn sync(&self, handle: &Handle) -> Result<()> {
        handle.finish_replacing().await?;
        self.explain(handle, handle.file.sync().await.map_err(Failure::from)).await
    }

    pub async fn release(&self, handle: &Handle) -> Result<()> {
        let unlocked = handle.free_own_locks().await;
        if handle.replacement().is_some() {
            // Its `close` was refused, and now it is certain that this was the last.
            drop(self.explain::<()>(handle, Err(Failure::APPEND_ONLY)).await);
        }
        unlocked
    }
}
