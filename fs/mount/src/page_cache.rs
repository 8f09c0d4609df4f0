//! Keeping the kernel's page cache true to a file that changes.
//!
//! Only a handle that uses the page cache can be mapped. Unless it has been trusted with them, the kernel asks for
//! the attributes before each `read` through one. So it is enough to drop the pages before an answer shows a change.
//!
//! Growth needs more care. The kernel fills the rest of a file's last page with zeros, and a reader takes the
//! page first and looks at the size afterwards. So the page is dropped, and every thread that may have it in
//! hand is seen to have moved on, before the kernel is given a larger size.

use crate::{
    Filesystem, Result,
    callers::{Caller, RecentCallers},
    errno::Failure,
    handles::Opened,
    kernel_size::{KernelSize, Moment, Verdict},
    request,
    suspects::{MOVING_ON, Suspects},
};
use bytes::Bytes;
use cairn_client::{
    Attr, File,
    internal::{Effects, ids::Inode},
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::MutexGuard,
    task::spawn_blocking,
    time::{sleep, sleep_until},
};

/// No machine's pages are larger.
const PAGE_BYTES: u64 = 64 << 10;
/// The kernel drops the pages that were written through the cache at the next `stat`, which for a large file takes
/// long. So they are dropped whenever there are this many more.
const WRITTEN_BYTES: u64 = 64 << 20;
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
    until: Option<Instant>,
}

impl Rest {
    /// A write has waited from `began` until now.
    fn note_wait(&mut self, began: Instant) {
        let now = Instant::now();
        let rest = ((now - began) * REST.0).min(REST.1);
        if self.write_waited.replace(now).is_some_and(|last| began.saturating_duration_since(last) < 2 * rest)
        {
            self.until = Some(now + rest);
        }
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

/// A read into the page cache, until it has been answered.
pub struct Filling {
    opened: Arc<Opened>,
    range: Range<u64>,
    made: Option<Moment>,
    /// The largest size that the kernel may have had when the file was last looked at.
    size_before: u64,
}

impl Filling {
    pub fn begin(opened: &Arc<Opened>, range: Range<u64>) -> Filling {
        let mut state = opened.page_cache.state.lock();
        (state.filling, state.filled_to) = (state.filling + 1, state.filled_to.max(range.end));
        let made = state.size.date_read(request::caller(), range.start);
        Filling { opened: opened.clone(), range, made, size_before: state.size.at_most() }
    }

    /// Says whether the kernel may be told that the file ends here. If not, the file has grown meanwhile, and must be
    /// read again. It fails if the kernel must ask again.
    pub async fn may_end_at(&mut self, at: u64) -> Result<bool> {
        let (cache, thread) = (&self.opened.page_cache, request::caller());
        loop {
            let verdict = {
                let mut state = cache.state.lock();
                if state.size.at_most() > self.size_before.max(at) {
                    self.size_before = state.size.at_most();
                    return Ok(false);
                }
                let verdict = state.size.judge_short_read(thread, self.made, at);
                if let Verdict::Answer = verdict {
                    state.note_short(at);
                    request::keep_until_answered(cache.unsent.clone());
                    return Ok(true);
                }
                verdict
            };
            // Pages that are being dropped may be waiting for this read.
            while cache.is_told_without_drop() {
                sleep(LOOK_EVERY).await;
            }
            let acted = cache.await_acting().await;
            if let Verdict::Fail = verdict {
                cache.state.lock().size.expect_retry(self.range.clone(), acted);
                return Err(Failure::Errno(libc::EINTR));
            }
        }
    }
}

impl Drop for Filling {
    fn drop(&mut self) {
        self.opened.page_cache.state.lock().filling -= 1;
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
    pub async fn make_way_for_writers(&self) {
        let until = self.state.lock().rest.until.filter(|until| Instant::now() < *until);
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
            state.is_dropping = true;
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
        cache.state.lock().rest.note_wait(began);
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
