//! Merges memtables and files into rows.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cairn_tabled_client::proto::{Family, FileRef};

use super::files::{Cursor, Files};
use super::history::{View, resolve};
use super::item::{Item, Span};
use super::memtable::Memtable;
use super::newest::resolve_newest;

/// Once a file has given this much of a row's older versions, seeking past the rest is quicker than reading them.
const OLD_VERSION_BYTES: usize = 16 << 10;

/// The layers of a tablet that no write changes.
#[derive(Clone, Default)]
pub struct Layers {
    /// A memtable that is being written to a file.
    pub frozen: Option<Arc<Memtable>>,
    /// Oldest first.
    pub files: Arc<[FileRef]>,
}

enum Source<'a> {
    Memory(Box<dyn Iterator<Item = Item> + 'a>),
    File(Box<Cursor<'a>>),
}

impl Source<'_> {
    fn next(&mut self) -> io::Result<Option<Item>> {
        match self {
            Source::Memory(items) => Ok(items.next()),
            Source::File(cursor) => cursor.next().transpose(),
        }
    }
}

/// The items of one family, a row at a time.
pub struct Rows<'a> {
    /// Each with its next item.
    sources: Vec<(Item, Source<'a>)>,
    reverse: bool,
}

impl Layers {
    /// `recent` are the items of `spans` in the memtable that takes writes. Several spans must be of one row.
    pub fn rows<'a>(
        &'a self,
        files: &'a Files,
        spans: &[Span],
        mut recent: Vec<Item>,
        reverse: bool,
        keep: bool,
    ) -> io::Result<Rows<'a>> {
        let mut rows = Rows { sources: Vec::new(), reverse };
        if reverse {
            recent.reverse();
        }
        if !recent.is_empty() {
            rows.add(Source::Memory(Box::new(recent.into_iter())))?;
        }
        for span in spans {
            if let Some(items) = self.frozen.as_ref().map(|frozen| frozen.items(span)) {
                rows.add(Source::Memory(if reverse { Box::new(items.rev()) } else { Box::new(items) }))?;
            }
            for file in self.files.iter() {
                if let Some(cursor) = files.items(file, span, reverse, keep)? {
                    rows.add(Source::File(Box::new(cursor)))?;
                }
            }
        }
        Ok(rows)
    }
}

impl<'a> Rows<'a> {
    fn add(&mut self, mut source: Source<'a>) -> io::Result<()> {
        self.sources.extend(source.next()?.map(|first| (first, source)));
        Ok(())
    }

    pub fn next_key(&self) -> Option<&Bytes> {
        let heads = self.sources.iter().map(|(head, _)| &head.key.0);
        if self.reverse { heads.max() } else { heads.min() }
    }

    /// Adds the items of `row`, if that is the next, in no order.
    pub fn take(&mut self, row: &[u8], items: &mut Vec<Item>) -> io::Result<()> {
        let mut at = 0;
        while let Some((head, source)) = self.sources.get_mut(at) {
            if head.key.0 != row {
                at += 1;
            } else if let Some(next) = source.next()? {
                items.push(std::mem::replace(head, next));
            } else {
                items.push(self.sources.swap_remove(at).0);
            }
        }
        Ok(())
    }

    /// Adds the items of `row` as [`Rows::take`] does, and resolves them. With `versions`, a column's cells below the
    /// first so many that the view shows may be left out, and unread.
    pub fn take_cells(
        &mut self,
        row: &Bytes,
        items: &mut Vec<Item>,
        family: &Family,
        view: &View,
        versions: Option<usize>,
    ) -> io::Result<()> {
        if let Some(versions) = versions {
            let deep = self.take_shallow(row, items)?;
            if !deep.is_empty() {
                return resolve_newest(items, deep, family, view, versions);
            }
        } else {
            self.take(row, items)?;
        }
        resolve(items, family, view);
        Ok(())
    }

    /// For a file that has many versions in the row, it returns a cursor in place of adding the items.
    fn take_shallow(&mut self, row: &Bytes, items: &mut Vec<Item>) -> io::Result<Vec<Cursor<'a>>> {
        let (mut deep, mut at) = (Vec::new(), 0);
        // Where the items of the source at `at` begin, and the size of the older versions among them.
        let (mut first, mut old_bytes) = (items.len(), 0);
        while let Some((head, source)) = self.sources.get_mut(at) {
            if head.key.0 != row {
                (at, first, old_bytes) = (at + 1, items.len(), 0);
                continue;
            }
            let mut next = source.next()?;
            if let Some(older) = next.as_ref().filter(|next| next.key == head.key) {
                old_bytes += older.size();
            }
            let mut is_deep = false;
            if old_bytes > OLD_VERSION_BYTES
                && let Source::File(cursor) = source
                && cursor.is_newest_first()
            {
                deep.push(cursor.split_off(row));
                (next, is_deep) = (source.next()?, true);
            }
            let has_ended = next.is_none();
            items.push(match next {
                Some(next) => std::mem::replace(head, next),
                None => self.sources.swap_remove(at).0,
            });
            if is_deep {
                items.truncate(first);
            }
            if has_ended {
                (first, old_bytes) = (items.len(), 0);
            }
        }
        Ok(deep)
    }

    /// Whether any item that is left passes the test. None is kept in memory.
    pub fn any(self, test: impl Fn(&Item) -> bool) -> io::Result<bool> {
        for (head, mut source) in self.sources {
            let mut next = Some(head);
            while let Some(item) = next {
                if test(&item) {
                    return Ok(true);
                }
                next = source.next()?;
            }
        }
        Ok(false)
    }
}
