//! Dropping the pages that a write or a change on another mount has outdated.

use crate::{callers::Caller, errno::Result, filesystem::Filesystem, opened::Opened, request};
use bytes::Bytes;
use cairn_client::{Attr, File, internal::Effects};
use std::{sync::Arc, time::Instant};
use tokio::task::spawn_blocking;

/// No machine's pages are larger.
const PAGE_BYTES: u64 = 64 << 10;
/// The kernel drops the pages that were written through the cache at the next `stat`, which for a large file takes
/// long. So they are dropped whenever there are this many more.
const WRITTEN_BYTES: u64 = 64 << 20;

/// Whether the bytes that two sets of attributes describe may differ. Only they can have moved a ctime that
/// nothing else explains.
fn may_differ(before: &Attr, now: &Attr) -> bool {
    let rest = |attr: &Attr| (attr.mode, attr.uid, attr.gid, attr.links);
    (before.size, before.mtime) != (now.size, now.mtime)
        || before.ctime != now.ctime && rest(before) == rest(now)
}

/// The size, with the byte before it. Storing that in the kernel's cache makes the kernel take the size.
async fn last_byte(file: &File, size: u64) -> Option<(u64, Bytes)> {
    let byte = file.read(size.checked_sub(1)?, 1).await.ok()?;
    if byte.is_empty() { None } else { Some((size, byte)) }
}

impl Filesystem {
    /// A thread's write is about to be answered. For an append, `end` is the kernel's guess. If the write went
    /// through the cache, the kernel keeps the pages right by itself. Keep what it returns until the answer is sent.
    pub fn note_written(&self, opened: &Opened, thread: Caller, end: u64, is_cached: bool) -> Arc<()> {
        let (mut state, unsent) = (opened.page_cache.state.lock(), opened.page_cache.unsent.clone());
        state.size.write(thread, end);
        if !is_cached {
            return unsent;
        }
        state.filled_to = state.filled_to.max(end.next_multiple_of(PAGE_BYTES));
        if let Some(shown) = &mut state.shown {
            shown.size = shown.size.max(end);
        }
        if end >= state.written_behind + WRITTEN_BYTES {
            let inode = opened.inode;
            state.written_behind = end;
            drop(self.notices.send(move |kernel| kernel.drop_pages(inode, 0)));
        }
        unsent
    }

    /// The kernel may keep the bytes of a write through the cache even though it is refused.
    pub fn note_refused(&self, opened: &Opened, at: u64) {
        let inode = opened.inode;
        opened.page_cache.state.lock().note_short(at);
        drop(self.notices.send(move |kernel| kernel.drop_pages(inode, at / PAGE_BYTES * PAGE_BYTES)));
    }

    /// Call it with the turn. Afterwards it has the kernel take a size, with the byte before that.
    async fn drop_pages(&self, opened: &Opened, from: u64, last_byte: Option<(u64, Bytes)>) {
        let (inode, from) = (opened.inode, from / PAGE_BYTES * PAGE_BYTES);
        let began = Instant::now();
        let suspects = {
            let mut state = opened.page_cache.state.lock();
            state.begin_dropping(began);
            state.short_at.take_if(|short_at| *short_at >= from);
            if state.filling == 0 {
                state.filled_to = state.filled_to.min(from);
            }
            // A byte that starts a page makes that page count as read, zeros and all.
            if let Some((size, _)) = last_byte.as_ref().filter(|(size, _)| (size - 1).is_multiple_of(4096)) {
                state.note_short(*size);
            }
            state.suspects(inode)
        };
        // What was known about the pages has been taken, so this must not be cut short.
        Effects::note();
        let job = self.notices.send(move |kernel| {
            kernel.drop_pages(inode, from);
            suspects.await_moving_on();
            if let Some((size, byte)) = last_byte {
                kernel.store(inode, size - 1, &byte);
            }
        });
        job.await;
        let mut state = opened.page_cache.state.lock();
        state.is_dropping = false;
        state.clear_suspects(began);
        state.size.note_notice();
    }

    /// For a write that goes round the cache. It must not be called for one that goes through it, as the kernel
    /// has that one's page locked until it is answered.
    pub async fn drop_stale_pages(&self, opened: &Opened, at: Option<u64>) {
        let (cache, began) = (&opened.page_cache, Instant::now());
        let _turn = cache.take_turn(0).await;
        let Some(from) = cache.state.lock().stale_from(at) else { return };
        self.drop_pages(opened, from, None).await;
        cache.state.lock().rest.note_wait(request::caller(), began);
    }

    /// Call it with the turn. Drops the pages that a file with these attributes no longer has.
    async fn drop_outdated_pages(&self, opened: &Opened, attr: &Attr) {
        let (before, stale_from) = {
            let mut state = opened.page_cache.state.lock();
            // They were read through a mapping, at a time that is not known.
            state.is_doubted |= state.shown.is_none() && state.filled_to > 0;
            let stale_from = state.stale_from(None).filter(|from| *from < attr.size);
            (state.shown.clone().filter(|_| state.is_in_use()), stale_from)
        };
        let has_new_ctime = before.as_ref().is_some_and(|before| before.ctime != attr.ctime);
        // A smaller size makes the kernel drop the pages by itself.
        let mut changed = before.filter(|before| may_differ(before, attr) && attr.size >= before.size);
        let file = (changed.is_some() || stale_from.is_some()).then(|| self.nodes.open(opened.inode));
        // A draft that can be mapped has its lease, and so changes only through this kernel.
        if file.as_ref().is_some_and(|file| file.can_be_mapped() && file.is_draft()) {
            changed = None;
        }
        if changed.is_none() && has_new_ctime {
            opened.page_cache.doubt();
        }
        let from = if changed.is_some() { Some(0) } else { stale_from };
        let (Some(from), Some(file)) = (from, file) else { return };
        // Dropping pages makes the kernel ignore this answer, and so does another answer that overtakes it. A
        // reader would then see the old end once more. Storing the last byte raises the size another way, but
        // could undo a store through a mapping.
        let has_grown = changed.is_some_and(|before| attr.size > before.size);
        let last_byte =
            if has_grown || !file.can_be_mapped() { last_byte(&file, attr.size).await } else { None };
        self.drop_pages(opened, from, last_byte).await;
    }

    /// For a call that the kernel has cut off at the size that it has, which is at least `known`, without asking first.
    pub async fn show_growth(&self, opened: &Opened, file: &File, known: u64) -> Result<()> {
        let (cache, size) = (&opened.page_cache, self.nodes.stat(opened.inode).await?.size);
        let known = known.max(cache.state.lock().size.at_most());
        // The last byte could undo a store through a mapping.
        if size > known && !file.can_be_mapped() {
            let _turn = cache.take_turn(size).await;
            self.drop_pages(opened, 0, last_byte(file, size).await).await;
        }
        Ok(())
    }

    pub async fn before_showing(&self, opened: &Opened, attr: &Attr) {
        let (state, _turn) = (&opened.page_cache.state, opened.page_cache.take_turn(attr.size).await);
        self.drop_outdated_pages(opened, attr).await;
        // A kernel that lowers the size puts zeros into the page that is then the last, even while it is being read.
        let suspects = {
            let state = state.lock();
            (state.size.at_most() > attr.size && state.filled_to > 0).then(|| state.suspects(opened.inode))
        };
        if let Some(suspects) = suspects {
            drop(spawn_blocking(move || suspects.await_moving_on()).await);
        }
        let mut state = state.lock();
        state.shown = Some(attr.clone());
        state.size.show(request::caller(), attr.size);
        request::keep_until_answered(opened.page_cache.unsent.clone());
    }
}
