//! Listing a directory. An offset counts entries, and stands for the name that was given with it, so it
//! survives deletes.
//!
//! The kernel goes on from some entry of the last answer. That answer's names are the handle's cursor in the
//! ledger: an offset of eight bytes, then from that offset on each name, after a byte for its length.
//! The entries in memory only save asking the master again, and serve `seekdir`.

use crate::{
    attributes::file_type,
    errno::{Failure, Result},
    ledger::{CURSOR_BYTES, Slot},
};
use bytes::Bytes;
use cairn_client::{
    Entry, Kind,
    internal::{Nodes, ids::Inode},
};
use fuser::{INodeNo, ReplyDirectory};
use std::{
    collections::VecDeque,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

const DOTS: u64 = 2;
/// The entries that a handle keeps from before its offset. A seek to an earlier one counts from the start.
const ENTRIES_BEHIND: u64 = 8192;
/// The entries that all handles keep together: some 20 MiB, or 80 MiB if every name is as long as can be.
const MOST_ENTRIES: usize = 1 << 18;

#[derive(Default)]
struct Window {
    /// The offset that leads to the first of `entries`, and the name that was given with it.
    offset: u64,
    before: Bytes,
    entries: VecDeque<Entry>,
    is_complete: bool,
}

impl Window {
    fn end(&self) -> u64 {
        self.offset + self.entries.len() as u64
    }

    /// The name after which the master's listing goes on, for an offset within the window.
    fn name_before(&self, offset: u64) -> &[u8] {
        if offset <= DOTS {
            &[]
        } else if offset == self.offset {
            &self.before
        } else {
            &self.entries[(offset - self.offset - 1) as usize].name
        }
    }

    fn drop_before(&mut self, offset: u64) {
        let offset = offset.clamp(self.offset, self.end());
        self.before = Bytes::copy_from_slice(self.name_before(offset));
        self.entries.drain(..(offset - self.offset) as usize);
        self.offset = offset;
    }

    /// An empty window at `offset`, if the cursor has the name for it.
    fn from_cursor(cursor: &[u8], offset: u64) -> Option<Window> {
        let (first, mut names) = cursor.split_first_chunk().filter(|_| offset >= DOTS)?;
        let mut before = None;
        for _ in u64::from_ne_bytes(*first)..=offset {
            let (len, rest) = names.split_first()?;
            let (name, rest) = rest.split_at_checked((*len).into())?;
            (before, names) = (Some(name), rest);
        }
        Some(Window { offset, before: Bytes::copy_from_slice(before?), ..Window::default() })
    }
}

pub struct Listing {
    slot: Arc<Slot>,
    window: Window,
    longest_cursor: usize,
    /// The entries that all handles keep, and this one's part of that count.
    kept_by_all: Arc<AtomicUsize>,
    kept: usize,
}

impl Listing {
    pub fn new(slot: Arc<Slot>, kept_by_all: Arc<AtomicUsize>) -> Listing {
        Listing { slot, window: Window::default(), longest_cursor: 0, kept_by_all, kept: 0 }
    }

    pub fn directory(&self) -> Inode {
        self.slot.inode()
    }

    /// Reads on until the listing has the entry at `offset`, or all of them. Offset 0 starts afresh.
    pub async fn read_to(&mut self, nodes: &Nodes, offset: u64) -> Result<()> {
        let (inode, window) = (self.slot.inode(), &mut self.window);
        if offset == 0 {
            *window = Window::default();
        } else if !(window.offset..=window.end()).contains(&offset) {
            let cursor = self.slot.cursor().map_err(|_| Failure::Errno(libc::EIO))?;
            *window = Window::from_cursor(&cursor, offset).unwrap_or_default();
        }
        while !window.is_complete && window.end() <= offset {
            window.drop_before(offset.saturating_sub(ENTRIES_BEHIND));
            let page = nodes.list(inode, Bytes::copy_from_slice(window.name_before(window.end()))).await?;
            if window.end() == 0 {
                let dots = [(".", inode), ("..", page.parent)];
                window.entries.extend(dots.map(|(name, inode)| Entry {
                    name: name.into(),
                    inode,
                    kind: Kind::Directory,
                }));
            }
            window.entries.extend(page.entries);
            window.is_complete = !page.more;
        }
        Ok(())
    }

    /// Call it after `read_to`.
    pub fn entries_from(&self, offset: u64) -> impl Iterator<Item = &Entry> {
        let skipped = usize::try_from(offset - self.window.offset).unwrap_or(usize::MAX);
        self.window.entries.iter().skip(skipped)
    }

    /// Call it after `read_to`. Passes `add` each entry with the offset that follows it, until that says that the answer is full.
    pub fn fill(&mut self, offset: u64, mut add: impl FnMut(&Entry, u64) -> bool) -> Result<()> {
        let window = &self.window;
        if offset > window.end() {
            self.keep_within_bounds();
            return Ok(());
        }
        let mut cursor = offset.to_ne_bytes().to_vec();
        let add_name = |cursor: &mut Vec<u8>, name: &[u8]| {
            cursor.push(name.len() as u8);
            cursor.extend(name);
        };
        add_name(&mut cursor, window.name_before(offset));
        for (entry, next) in self.entries_from(offset).zip(offset + 1..) {
            if cursor.len() + 1 + entry.name.len() > CURSOR_BYTES || add(entry, next) {
                break;
            }
            add_name(&mut cursor, window.name_before(next));
        }
        self.longest_cursor = self.longest_cursor.max(cursor.len());
        self.keep_within_bounds();
        self.slot.set_cursor(&cursor).map_err(|_| Failure::Errno(libc::ENOMEM))
    }

    /// Call it after `read_to`.
    pub fn answer(&mut self, mut reply: ReplyDirectory, offset: u64) {
        let filled = self.fill(offset, |entry, next| {
            reply.add(INodeNo(entry.inode.0), next, file_type(entry.kind), OsStr::from_bytes(&entry.name))
        });
        match filled {
            Ok(()) => reply.ok(),
            Err(failure) => reply.error(failure.into()),
        }
    }

    /// Counts the entries that it keeps, and lets go of them if all handles together keep too many.
    fn keep_within_bounds(&mut self) {
        let others = self.kept_by_all.fetch_sub(self.kept, Relaxed) - self.kept;
        if others + self.window.entries.len() > MOST_ENTRIES {
            self.window = Window::default();
        }
        self.kept = self.window.entries.len();
        self.kept_by_all.fetch_add(self.kept, Relaxed);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.kept_by_all.fetch_sub(self.kept, Relaxed);
        self.slot.shrink_cursors(self.longest_cursor);
    }
}
