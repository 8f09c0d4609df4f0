//! Keeping the kernel's page cache true to a file that changes.
//!
//! Only a handle that uses the page cache can be mapped. Unless it has been trusted with them, the kernel asks for
//! the attributes before each `read` through one. So it is enough to drop the pages before an answer shows a change.
//!
//! Growth needs more care. The kernel fills the rest of a file's last page with zeros, and a reader takes the
//! page first and looks at the size afterwards. So the page is dropped, and every thread that may have it in
//! hand is seen to have moved on, before the kernel is given a larger size.

mod dropping;
pub mod filling;

use crate::{
    callers::{Caller, RecentCallers},
    kernel_size::{KernelSize, Moment},
    suspects::{MOVING_ON, Suspects},
};
use cairn_client::{Attr, internal::ids::Inode};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::MutexGuard,
    task::spawn_blocking,
    time::{sleep, sleep_until},
};

/// A follower reads the last page again after each append, and the next append must wait until that is dropped.
/// When those waits come close together, followers rest for this many times as long, up to a limit.
const REST: (u32, Duration) = (8, Duration::from_millis(100));
const LOOK_EVERY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct PageCache {
    state: Mutex<State>,
    turn: tokio::sync::Mutex<()>,
    /// Has a clone for each answer that tells the kernel a size, until it has been sent.
    unsent: Arc<()>,
}

#[derive(Default)]
struct State {
    /// By number, the handles that can read.
    readers: HashMap<u64, Reader>,
    /// Reads into the cache that are under way, any of which may turn out short.
    filling: usize,
    /// The cache has nothing from here on.
    filled_to: u64,
    /// The lowest offset at which a page may go on in zeros because the file ended there, or in a refused write.
    short_at: Option<u64>,
    shown: Option<Attr>,
    size: KernelSize,
    is_dropping: bool,
    rest: Rest,
    /// Whether the pages may have anything but what `shown` describes, as they may once this mount has written.
    is_doubted: bool,
    /// How far the file had been written through the cache when its pages were last dropped for that.
    written_behind: u64,
    /// Until then any thread could read without a word to the mount. It is cleared once all such have moved on.
    trusted_until: Option<Instant>,
}

#[derive(Default)]
struct Reader {
    is_cached: bool,
    /// Those that have opened it or asked for anything through it.
    threads: RecentCallers,
}

/// Holding followers back while appends keep having to wait for them.
#[derive(Default)]
struct Rest {
    /// When a write last had to wait for pages to be dropped.
    write_waited: Option<Instant>,
    /// The thread that made that write.
    writer: Option<Caller>,
    until: Option<Instant>,
}

impl Rest {
    /// A thread's write has waited from `began` until now.
    fn note_wait(&mut self, writer: Caller, began: Instant) {
        self.writer = Some(writer).filter(|writer| writer.is_visible());
        let now = Instant::now();
        let rest = ((now - began) * REST.0).min(REST.1);
        if self.write_waited.replace(now).is_some_and(|last| began.saturating_duration_since(last) < 2 * rest)
        {
            self.until = Some(now + rest);
        }
    }

    /// Until when a reader rests. The writer gains nothing if its own reads are held back.
    fn end_for(&self, reader: Caller) -> Option<Instant> {
        self.until.filter(|until| Instant::now() < *until && self.writer != Some(reader))
    }
}

impl State {
    fn note_short(&mut self, at: u64) {
        self.short_at = Some(self.short_at.map_or(at, |before| before.min(at)));
    }

    fn has_cached_reader(&self) -> bool {
        self.readers.values().any(|reader| reader.is_cached)
    }

    /// The threads that may have one of the file's pages in hand.
    fn suspects(&self, inode: Inode) -> Suspects {
        Suspects {
            known: self.readers.values().flat_map(|reader| reader.threads.all().iter().copied()).collect(),
            holders_of: Some(inode).filter(|_| self.trusted_until.is_some() && self.has_cached_reader()),
        }
    }

    /// The kernel is about to be told to drop pages, which makes it forget the attributes too.
    fn begin_dropping(&mut self, now: Instant) {
        self.is_dropping = true;
        self.trusted_until = self.trusted_until.map(|until| until.min(now));
    }

    /// The suspects as they were at that time have moved on.
    fn clear_suspects(&mut self, as_of: Instant) {
        self.trusted_until.take_if(|until| *until <= as_of);
    }

    fn is_in_use(&self) -> bool {
        self.filled_to > 0 || self.filling > 0 || self.has_cached_reader()
    }

    /// From where on pages must go, when the file is written at an offset or else at its end.
    fn stale_from(&self, at: Option<u64>) -> Option<u64> {
        let unsure = (self.filling > 0).then(|| self.shown.as_ref().map_or(0, |shown| shown.size));
        let overwritten = at.filter(|at| *at < self.filled_to);
        [self.short_at, unsure, overwritten].into_iter().flatten().min()
    }
}

/// The right to tell the kernel about a file.
struct Turn<'a> {
    cache: &'a PageCache,
    _alone: MutexGuard<'a, ()>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.cache.state.lock().size.end_telling();
    }
}

impl PageCache {
    pub fn add_reader(&self, handle: u64, is_cached: bool) {
        let mut state = self.state.lock();
        if !state.has_cached_reader() {
            state.clear_suspects(Instant::now());
        }
        state.readers.insert(handle, Reader { is_cached, threads: RecentCallers::default() });
    }

    /// The kernel has these attributes, and may use them and the pages without asking.
    pub fn note_trusted(&self, attr: &Attr, until: Instant) {
        let mut state = self.state.lock();
        state.trusted_until = state.trusted_until.max(Some(until));
        if state.shown.is_none() {
            state.is_doubted |= state.filled_to > 0;
            state.shown = Some(attr.clone());
            state.size.allow_for(attr.size);
        }
    }

    /// Has `forget` take the attributes from the kernel, at a time when that makes it ignore no answer that a reader needs.
    pub async fn end_trust(&self, forget: impl FnOnce()) {
        let _turn = self.take_turn(0).await;
        if self.state.lock().has_cached_reader() {
            self.await_acting().await;
        }
        forget();
        let mut state = self.state.lock();
        state.size.note_notice();
        state.trusted_until = Some(Instant::now());
    }

    pub fn remove_reader(&self, handle: u64) {
        self.state.lock().readers.remove(&handle);
    }

    pub fn note_thread(&self, handle: u64, thread: Caller) {
        if let Some(reader) = self.state.lock().readers.get_mut(&handle) {
            reader.threads.note(thread);
        }
    }

    /// Call it before a reader is told what the file is like now.
    pub async fn make_way_for_writers(&self, reader: Caller) {
        let until = self.state.lock().rest.end_for(reader);
        if let Some(until) = until {
            sleep_until(until.into()).await;
        }
    }

    pub fn doubt(&self) {
        self.state.lock().is_doubted = true;
    }

    /// Whether there are pages that a later `open` may be able to keep.
    pub fn is_worth_keeping(&self) -> bool {
        let state = self.state.lock();
        state.filled_to > 0 && !state.is_doubted
    }

    /// Whether the pages are those of the file as it is now.
    pub fn is_true_to(&self, attr: &Attr) -> bool {
        let version = |attr: &Attr| (attr.size, attr.mtime, attr.ctime);
        self.is_worth_keeping() && self.state.lock().shown.as_ref().map(version) == Some(version(attr))
    }

    /// For a file whose pages an earlier process may have filled.
    pub fn suspect_all(&self) {
        let mut state = self.state.lock();
        (state.is_doubted, state.trusted_until) = (true, Some(Instant::now()));
        (state.short_at, state.filled_to, state.shown) = (Some(0), u64::MAX, Some(Attr::default()));
    }

    /// The kernel is about to cut or grow the pages to this size.
    pub fn note_resized(&self, attr: &Attr) {
        let mut state = self.state.lock();
        if state.filled_to > attr.size {
            state.note_short(attr.size);
        }
        state.shown = Some(attr.clone());
        state.size.reset(attr.size);
    }

    fn is_told_without_drop(&self) -> bool {
        let state = self.state.lock();
        state.size.is_being_told() && !state.is_dropping
    }

    /// Returns once the kernel has acted on the sizes that it had been given, and says when that was.
    async fn await_acting(&self) -> Moment {
        let ((told, moment), began) = (self.state.lock().size.told(), Instant::now());
        while Arc::strong_count(&self.unsent) > 1 && began.elapsed() < MOVING_ON {
            sleep(LOOK_EVERY).await;
        }
        if !told.is_empty() {
            drop(spawn_blocking(move || Suspects { known: told, holders_of: None }.await_moving_on()).await);
        }
        self.state.lock().size.note_acted(moment);
        moment
    }

    /// Returns once the kernel may be told about the file, and of sizes up to `size`.
    async fn take_turn(&self, size: u64) -> Turn<'_> {
        let alone = self.turn.lock().await;
        let is_being_lowered = loop {
            {
                let known = &mut self.state.lock().size;
                if !known.is_retry_awaited() {
                    known.begin_telling(size);
                    break known.is_being_lowered();
                }
            }
            sleep(LOOK_EVERY).await;
        };
        let turn = Turn { cache: self, _alone: alone };
        if is_being_lowered {
            self.await_acting().await;
        }
        turn
    }

    /// Whether a write that goes round the cache, at an offset or else at the end, leaves it right.
    pub fn is_harmless(&self, at: Option<u64>) -> bool {
        let state = self.state.lock();
        state.stale_from(at).is_none() && !state.size.is_retry_awaited() && self.turn.try_lock().is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_holders_of_a_trusted_file_are_suspects_at_its_first_drop_and_not_at_the_next() {
        let (cache, inode) = (PageCache::default(), Inode(7));
        cache.add_reader(1, true);
        let drop_pages = || {
            let (mut state, now) = (cache.state.lock(), Instant::now());
            state.begin_dropping(now);
            let suspects = state.suspects(inode);
            state.clear_suspects(now);
            suspects.holders_of
        };
        for _ in 0..2 {
            cache.note_trusted(&Attr::default(), Instant::now() + Duration::from_secs(100));
            assert_eq!([drop_pages(), drop_pages()], [Some(inode), None]);
        }
    }

    #[test]
    fn a_follower_rests_for_a_busy_writer_unless_it_is_that_writer() {
        let (writer, unseen) = (Caller(5), Caller(0));
        let mut rest = Rest { until: Some(Instant::now() + Duration::from_secs(100)), ..Rest::default() };
        rest.note_wait(writer, Instant::now());
        assert!(rest.end_for(Caller(6)).is_some() && rest.end_for(writer).is_none());

        rest.write_waited = None;
        rest.note_wait(unseen, Instant::now());
        assert!(rest.end_for(unseen).is_some());
    }
}
