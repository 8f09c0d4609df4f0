//! The record of open handles, in shared memory that the keeper holds. It is always ready for the next
//! process to take up, since this one may be killed at any instruction.
//!
//! The file has a header, then the slots, then two cursors for each slot. It is sparse. Header and slots are
//! each sixteen 64-bit words in the machine's byte order, and the constants below say which word is which.
//! A later release must read this layout. It may give meaning to words, flags and kinds that are zero here;
//! any other change needs a new `VERSION`, which the earlier release refuses.

use cairn_client::internal::{
    Position, Witness,
    ids::{ChunkId, ClientId, Inode},
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    fs::File,
    io,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::FileExt,
    },
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};
use tokio::sync::Notify;

const MAGIC: u64 = u64::from_le_bytes(*b"cairnmnt");
/// Version 2 has the layout of 1. It turns away the releases that cannot answer `READDIRPLUS`, which the kernel of
/// such a mount may send.
const VERSION: u64 = 2;
/// As many handles as Linux lets one process have by default. Beyond it, `open` gives `ENFILE`.
const MOST_HANDLES: usize = 1 << 20;
/// Losses count as handles when one is opened, and each handle can add at most one.
const MOST_SLOTS: usize = 2 * MOST_HANDLES;
/// The room for one cursor, which limits the names in one answer to `readdir`.
pub const CURSOR_BYTES: usize = 64 << 10;
const PAGE_BYTES: usize = 4096;

type Words = [AtomicU64; 16];
const MAPPED_BYTES: usize = (1 + MOST_SLOTS) * size_of::<Words>();

/// The header's words.
const HEADER_MAGIC: usize = 0;
const HEADER_VERSION: usize = 1;
/// Slots from this one on have never been used.
const HEADER_USED: usize = 2;
/// One more than the generation of the masters that the handles were opened under, or zero if that is not known.
const HEADER_MASTERS: usize = 3;

/// A slot's words. `KIND` is written last when it is taken, and is zero while it is free.
const KIND: usize = 0;
/// Counts the slot's uses, so that a handle's number is not given out twice.
const GENERATION: usize = 1;
const INODE: usize = 2;
const FLAGS: usize = 3;
/// The writes that are not yet answered, the batches that have not yet landed, and a revision that has not
/// been published.
const UNSETTLED: usize = 4;
/// The number of the request that opened it.
const OPENED_BY: usize = 5;
/// Each of these is a chunk and then a length: the last unsynced write, and the last read of an open chunk.
const WRITTEN: usize = 6;
const READ: usize = 8;
/// The length of a directory's cursor, times two, plus which of the two it is.
const CURSOR: usize = 10;
/// The client that began a draft, or holds its lease.
const AUTHOR: usize = 11;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File = 1,
    Directory = 2,
    /// No handle, but a file that has lost writes, until the cluster has been told.
    Loss = 3,
    /// No handle, but a file that has a draft here.
    Draft = 4,
}

#[derive(Clone, Copy)]
pub enum Flag {
    /// The kernel has been given the handle, and has not released it.
    Held = 1 << 0,
    Writable = 1 << 1,
    Synchronous = 1 << 2,
    Immutable = 1 << 3,
    /// It was made with `O_TMPFILE`.
    Unnamed = 1 << 4,
    /// It is write-only and has not been used, so that a write at 0 begins a replacement.
    MayReplace = 1 << 5,
    Replacing = 1 << 6,
    /// It has tried to change stored bytes. Its program is then mistaken about the file's content, and must
    /// not be allowed to cut it.
    Refused = 1 << 7,
    /// Someone on this mount holds a lock on the file. One of the file's slots says so for all.
    Locked = 1 << 8,
    /// Its writes fail for good.
    Failed = 1 << 9,
    /// All its calls fail for good.
    Broken = 1 << 10,
    /// It has found no space, and takes no more writes.
    CutOff = 1 << 11,
    /// It reads and writes through the page cache.
    Cached = 1 << 12,
    /// It was opened for writing without `O_APPEND`.
    Positional = 1 << 13,
    /// It can store through a mapping of a draft.
    Mapper = 1 << 14,
    /// Its changes go to a copy of the file, as SQLite is playing a journal back.
    RollingBack = 1 << 15,
}

pub struct Ledger {
    file: File,
    header: &'static Words,
    slots: &'static [Words],
    book: Mutex<Book>,
    /// Wakes all who wait when a loss is noted or cleared.
    pub losses_changed: Notify,
}

/// What this process has worked out from the slots.
#[derive(Default)]
struct Book {
    free: Vec<usize>,
    handles: usize,
    losses: HashMap<Inode, Loss>,
}

struct Loss {
    index: usize,
    /// Whether it has been noted since it was last taken up.
    is_new: bool,
}

impl Ledger {
    pub fn create() -> io::Result<File> {
        // SAFETY: the name is a valid C string.
        let descriptor = unsafe { libc::memfd_create(c"cairn-handles".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(MAPPED_BYTES as u64)?;
        file.write_all_at(&[MAGIC.to_ne_bytes(), VERSION.to_ne_bytes()].concat(), 0)?;
        Ok(file)
    }

    /// Gives the slot of every handle too. Dropping one frees it, so the caller must not fail after this.
    pub fn open(file: File) -> io::Result<(Arc<Ledger>, Vec<Arc<Slot>>)> {
        let (header, slots) = map(&file)?;
        if header[HEADER_MAGIC].load(SeqCst) != MAGIC || header[HEADER_VERSION].load(SeqCst) > VERSION {
            return Err(io::Error::other(
                "a later release has recorded the mount's handles; unmount it first",
            ));
        }
        let ledger =
            Arc::new(Ledger { file, header, slots, book: Mutex::default(), losses_changed: Notify::new() });
        let (mut book, mut handles) = (Book::default(), Vec::new());
        for (index, words) in slots.iter().enumerate().take(header[HEADER_USED].load(SeqCst) as usize) {
            match words[KIND].load(SeqCst) {
                0 => book.free.push(index),
                kind if kind == Kind::Loss as u64 => {
                    book.losses.insert(Inode(words[INODE].load(SeqCst)), Loss { index, is_new: true });
                }
                _ => handles.push(Arc::new(Slot { ledger: ledger.clone(), index })),
            }
        }
        book.handles = handles.len();
        *ledger.book.lock() = book;
        Ok((ledger, handles))
    }

    pub fn masters_generation(&self) -> Option<u64> {
        self.header[HEADER_MASTERS].load(SeqCst).checked_sub(1)
    }

    /// If the masters have been rebuilt, no handle that is open now may work under a later process.
    pub fn note_masters_generation(&self, generation: u64) {
        if self.masters_generation().is_some() {
            let used = &self.slots[..self.header[HEADER_USED].load(SeqCst) as usize];
            for words in used.iter().filter(|words| words[KIND].load(SeqCst) == Kind::File as u64) {
                words[FLAGS].fetch_or(Flag::Broken as u64, SeqCst);
            }
        }
        self.header[HEADER_MASTERS].store(generation + 1, SeqCst);
    }

    /// A slot for a new handle, unless there are too many.
    pub fn add(self: &Arc<Self>, kind: Kind, inode: Inode) -> Option<Arc<Slot>> {
        let mut book = self.book.lock();
        if book.handles + book.losses.len() >= MOST_HANDLES {
            return None;
        }
        book.handles += 1;
        Some(Arc::new(Slot { ledger: self.clone(), index: self.take(&mut book, kind, inode) }))
    }

    fn take(&self, book: &mut Book, kind: Kind, inode: Inode) -> usize {
        let index = book.free.pop().unwrap_or_else(|| self.header[HEADER_USED].fetch_add(1, SeqCst) as usize);
        let words = &self.slots[index];
        for word in &words[FLAGS..] {
            word.store(0, SeqCst);
        }
        words[GENERATION].fetch_add(1, SeqCst);
        words[INODE].store(inode.0, SeqCst);
        words[KIND].store(kind as u64, SeqCst);
        index
    }

    fn free(&self, book: &mut Book, index: usize) {
        self.slots[index][KIND].store(0, SeqCst);
        book.free.push(index);
    }

    /// Remembers that writes to the file have been lost, though they had returned.
    pub fn note_loss(&self, inode: Inode) {
        let mut book = self.book.lock();
        let known = book.losses.get(&inode).map(|loss| loss.index);
        let index = known.unwrap_or_else(|| self.take(&mut book, Kind::Loss, inode));
        book.losses.insert(inode, Loss { index, is_new: true });
        self.losses_changed.notify_waiters();
    }

    /// The losses that nobody has taken up. The caller must deal with each, and then clear it.
    pub fn take_up_losses(&self) -> Vec<Inode> {
        let mut taken = Vec::new();
        for (inode, loss) in self.book.lock().losses.iter_mut().filter(|(_, loss)| loss.is_new) {
            loss.is_new = false;
            taken.push(*inode);
        }
        taken
    }

    pub fn has_loss(&self, inode: Inode) -> bool {
        self.book.lock().losses.contains_key(&inode)
    }

    /// It stays if it has been noted again meanwhile.
    pub fn clear_loss(&self, inode: Inode) {
        let mut book = self.book.lock();
        if let Some(&Loss { index, is_new: false }) = book.losses.get(&inode) {
            book.losses.remove(&inode);
            self.free(&mut book, index);
            self.losses_changed.notify_waiters();
        }
    }
}

/// The header and the slots. They stay mapped until the process ends.
fn map(file: &File) -> io::Result<(&'static Words, &'static [Words])> {
    if file.metadata()?.len() < MAPPED_BYTES as u64 {
        return Err(io::Error::other("the record of the mount's handles is too short"));
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel chooses the address, so no memory in use is affected.
    let start = unsafe {
        libc::mmap(std::ptr::null_mut(), MAPPED_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
    };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the range is aligned, within the file and never unmapped, and every process uses it only as atomics.
    let all = unsafe { std::slice::from_raw_parts(start.cast::<Words>(), 1 + MOST_SLOTS) };
    Ok((&all[0], &all[1..]))
}

/// One handle's record. It is freed when this is dropped, which is after the handle's last write has settled.
pub struct Slot {
    ledger: Arc<Ledger>,
    index: usize,
}

/// A write that may have been taken, until it has been answered. If the process dies meanwhile, the kernel asks
/// for the write again, and it must not land twice.
pub struct Unanswered(Arc<Slot>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.word(UNSETTLED).fetch_sub(1, SeqCst);
    }
}

impl Slot {
    fn word(&self, word: usize) -> &AtomicU64 {
        &self.ledger.slots[self.index][word]
    }

    /// The number by which the kernel knows the handle.
    pub fn number(&self) -> u64 {
        self.word(GENERATION).load(SeqCst) << 32 | self.index as u64
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.word(KIND).load(SeqCst) == kind as u64
    }

    pub fn inode(&self) -> Inode {
        Inode(self.word(INODE).load(SeqCst))
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.word(FLAGS).load(SeqCst) & flag as u64 != 0
    }

    pub fn set(&self, flag: Flag) {
        self.word(FLAGS).fetch_or(flag as u64, SeqCst);
    }

    pub fn clear(&self, flag: Flag) {
        self.word(FLAGS).fetch_and(!(flag as u64), SeqCst);
    }

    /// The kernel is about to be given the handle, in answer to this request.
    pub fn give_out(&self, request: u64) {
        self.word(OPENED_BY).store(request, SeqCst);
        self.set(Flag::Held);
    }

    pub fn opened_by(&self) -> u64 {
        self.word(OPENED_BY).load(SeqCst)
    }

    pub fn author(&self) -> ClientId {
        ClientId(self.word(AUTHOR).load(SeqCst))
    }

    pub fn set_author(&self, author: ClientId) {
        self.word(AUTHOR).store(author.0, SeqCst);
    }

    pub fn begin_write(self: &Arc<Self>) -> Unanswered {
        self.word(UNSETTLED).fetch_add(1, SeqCst);
        Unanswered(self.clone())
    }

    pub fn has_unsettled_writes(&self) -> bool {
        self.word(UNSETTLED).load(SeqCst) > 0
    }

    /// Gives up the writes and the replacement of a process that died.
    pub fn write_off(&self) {
        self.ledger.note_loss(self.inode());
        self.set(Flag::Failed);
        self.clear(Flag::Replacing);
        self.word(UNSETTLED).store(0, SeqCst);
    }

    /// What the handle has written or read that may not be stable.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let position = |word| Position {
            chunk: ChunkId(self.word(word).load(SeqCst)),
            len: self.word(word + 1).load(SeqCst) as u32,
        };
        [WRITTEN, READ].map(position).into_iter().filter(|position| position.len > 0)
    }

    fn set_position(&self, word: usize, position: Position) {
        // One chunk must never be found with another's length.
        if self.word(word).load(SeqCst) != position.chunk.0 {
            self.word(word + 1).store(0, SeqCst);
            self.word(word).store(position.chunk.0, SeqCst);
        }
        self.word(word + 1).store(position.len.into(), SeqCst);
    }

    fn cursor_offset(&self, which: u64) -> u64 {
        MAPPED_BYTES.next_multiple_of(CURSOR_BYTES) as u64
            + (2 * self.index as u64 + which) * CURSOR_BYTES as u64
    }

    pub fn cursor(&self) -> io::Result<Vec<u8>> {
        let word = self.word(CURSOR).load(SeqCst);
        let mut cursor = vec![0; (word / 2) as usize];
        self.ledger.file.read_exact_at(&mut cursor, self.cursor_offset(word % 2))?;
        Ok(cursor)
    }

    /// The last cursor stays whole until this one is.
    pub fn set_cursor(&self, cursor: &[u8]) -> io::Result<()> {
        assert!(cursor.len() <= CURSOR_BYTES, "a cursor would overwrite its neighbour");
        let other = 1 - self.word(CURSOR).load(SeqCst) % 2;
        self.ledger.file.write_all_at(cursor, self.cursor_offset(other))?;
        self.word(CURSOR).store(2 * cursor.len() as u64 + other, SeqCst);
        Ok(())
    }

    /// Gives back the memory of cursors that were long. A first page is kept for the slot's next use.
    pub fn shrink_cursors(&self, longest: usize) {
        if longest > PAGE_BYTES {
            let (mode, start) =
                (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, self.cursor_offset(0));
            // SAFETY: the call takes no pointers.
            unsafe {
                libc::fallocate(self.ledger.file.as_raw_fd(), mode, start as i64, 2 * CURSOR_BYTES as i64)
            };
        }
    }
}

impl Witness for Slot {
    fn accepted(&self) {
        self.word(UNSETTLED).fetch_add(1, SeqCst);
    }

    fn landed(&self, unsynced: Option<Position>) {
        if let Some(position) = unsynced {
            self.set_position(WRITTEN, position);
        }
        self.word(UNSETTLED).fetch_sub(1, SeqCst);
    }

    fn lost(&self) {
        self.ledger.note_loss(self.inode());
        self.set(Flag::Failed);
        self.word(UNSETTLED).fetch_sub(1, SeqCst);
    }

    fn read(&self, up_to: Position) {
        self.set_position(READ, up_to);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut book = self.ledger.book.lock();
        book.handles -= 1;
        self.ledger.free(&mut book, self.index);
    }
}
