//! Keeping NUL bytes out of `sendfile` and `mmap`, which use the page cache even with direct I/O.
//!
//! The kernel fills the rest of a file's last page with zeros, and raises the size before it drops
//! that page. So once it has read such a page, the page is dropped, and readers are given time to
//! let go of it, before any reply shows a larger size.

use crate::{Filesystem, Result, handles::Opened};
use cairn_client::internal::Effects;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};

const LETTING_GO: Duration = Duration::from_millis(10);
/// No machine's pages are larger.
const PAGE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct PageCache {
    state: Mutex<State>,
    dropping: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Reads into the cache that are under way, any of which may turn out short.
    filling: usize,
    /// The lowest offset at which one has met the end of the file.
    short_at: Option<u64>,
    shown_size: u64,
}

/// A read into the page cache, until it has been answered.
pub struct Filling(Arc<Opened>);

impl Filling {
    pub fn begin(opened: &Arc<Opened>) -> Filling {
        opened.page_cache.state.lock().filling += 1;
        Filling(opened.clone())
    }

    pub fn met_end(&self, at: u64) {
        let short_at = &mut self.0.page_cache.state.lock().short_at;
        *short_at = Some(short_at.map_or(at, |before| before.min(at)));
    }
}

impl Drop for Filling {
    fn drop(&mut self) {
        self.0.page_cache.state.lock().filling -= 1;
    }
}

impl PageCache {
    /// For a file whose pages an earlier process may have filled.
    pub fn suspect_all(&self) {
        self.state.lock().short_at = Some(0);
    }

    /// Whether the file can be shown to grow without more ado.
    pub fn is_harmless(&self) -> bool {
        let state = self.state.lock();
        state.filling == 0 && state.short_at.is_none() && self.dropping.try_lock().is_ok()
    }
}

impl Filesystem {
    /// Drops the pages that may end in zeros. Returns whether there were any.
    pub async fn before_growing(&self, opened: &Opened) -> bool {
        let _alone = opened.page_cache.dropping.lock().await;
        let from = {
            let mut state = opened.page_cache.state.lock();
            let unsure = (state.filling > 0).then_some(state.shown_size);
            state.short_at.take().into_iter().chain(unsure).min()
        };
        let Some(from) = from else { return false };
        // What was known about the pages has been taken, so this must not be cut short.
        Effects::note();
        let (inode, from) = (opened.inode, from / PAGE_BYTES * PAGE_BYTES);
        self.notices.send(move |kernel| kernel.drop_pages(inode, from)).await;
        tokio::time::sleep(LETTING_GO).await;
        true
    }

    pub async fn before_showing_size(&self, opened: &Opened, size: u64) -> Result<()> {
        let grown = {
            let state = opened.page_cache.state.lock();
            size > state.short_at.map_or(state.shown_size, |short_at| short_at.min(state.shown_size))
        };
        // Dropping pages makes the kernel ignore the size in this reply, and a reader would see the
        // old end once more. Storing the last byte raises the size another way.
        if grown && self.before_growing(opened).await {
            let inode = opened.inode;
            let last = self.nodes.open(inode).read(size - 1, 1).await?;
            self.notices.send(move |kernel| kernel.store(inode, size - 1, &last)).await;
            // A byte that starts a page makes that page count as read, zeros and all.
            if (size - 1).is_multiple_of(4096) {
                opened.page_cache.state.lock().short_at.get_or_insert(size);
            }
        }
        opened.page_cache.state.lock().shown_size = size;
        Ok(())
    }
}
