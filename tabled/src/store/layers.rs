//! Merges memtables and files into rows.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::files::Files;
use super::item::{Item, Span};
use super::memtable::Memtable;
use crate::proto::FileRef;

/// The layers of a tablet that no write changes.
#[derive(Clone, Default)]
pub struct Layers {
    /// A memtable that is being written to a file.
    pub frozen: Option<Arc<Memtable>>,
    /// Oldest first.
    pub files: Arc<[FileRef]>,
}

type Source<'a> = Box<dyn Iterator<Item = io::Result<Item>> + 'a>;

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
            rows.add(Box::new(recent.into_iter().map(Ok)))?;
        }
        for span in spans {
            if let Some(items) = self.frozen.as_ref().map(|frozen| frozen.items(span).map(Ok)) {
                rows.add(if reverse { Box::new(items.rev()) } else { Box::new(items) })?;
            }
            for file in self.files.iter() {
                if let Some(cursor) = files.items(file, span, reverse, keep)? {
                    rows.add(Box::new(cursor))?;
                }
            }
        }
        Ok(rows)
    }
}

impl<'a> Rows<'a> {
    fn add(&mut self, mut source: Source<'a>) -> io::Result<()> {
        self.sources.extend(source.next().transpose()?.map(|first| (first, source)));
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
            } else if let Some(next) = source.next().transpose()? {
                items.push(std::mem::replace(head, next));
            } else {
                items.push(self.sources.swap_remove(at).0);
            }
        }
        Ok(())
    }
}
