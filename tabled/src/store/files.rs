//! The directory of SSTables, and bounded caches of their descriptors, indexes and blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::cache::Cache;
use super::item::{Item, Key, Span, damaged};
use super::sstable::{Block, Index, STAMP_BYTES, check_stamp};
use crate::proto::{FileRef, Range};
use crate::range::after;

/// Leaves room for connections within `ulimit -n 1024`.
const OPEN_FILES: usize = 384;
/// A scan's reads double up to this size.
const READ_BYTES: u64 = 512 << 10;

/// The server that made a file, and its number there.
pub type FileId = (u64, u64);

pub fn id(file: &FileRef) -> FileId {
    (file.server, file.number)
}

pub fn name((server, number): FileId) -> String {
    format!("{server:016x}-{number}.sst")
}

pub fn parse_name(name: &str) -> Option<FileId> {
    let (server, number) = name.strip_suffix(".sst")?.split_once('-')?;
    Some((u64::from_str_radix(server, 16).ok()?, number.parse().ok()?))
}

pub struct Files {
    dir: PathBuf,
    open: Cache<FileId, Arc<File>>,
    indexes: Cache<FileId, Arc<Index>>,
    blocks: Cache<(FileId, usize), Arc<Block>>,
}

impl Files {
    pub fn new(dir: &Path, index_bytes: usize, block_bytes: usize) -> Files {
        let (indexes, blocks) = (Cache::new(index_bytes), Cache::new(block_bytes));
        Files { dir: dir.to_owned(), open: Cache::new(OPEN_FILES), indexes, blocks }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A file that is open keeps its space, even once it is deleted.
    pub fn close(&self, file: &FileRef) {
        self.open.remove(&id(file));
    }

    fn naming<T>(&self, file: &FileRef, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            // It may be a handle on a mount that has since been replaced.
            self.close(file);
            io::Error::new(
                error.kind(),
                format!("cannot read {}: {error}", self.dir.join(name(id(file))).display()),
            )
        })
    }

    fn read(&self, file: &FileRef, bytes: std::ops::Range<u64>) -> io::Result<Vec<u8>> {
        if bytes.is_empty() || bytes.end > file.size {
            return Err(damaged("an offset lies outside the file"));
        }
        let open = || File::open(self.dir.join(name(id(file)))).map(|open| (Arc::new(open), 1));
        let mut buffer = vec![0; (bytes.end - bytes.start) as usize];
        self.open.get_or(id(file), open)?.read_exact_at(&mut buffer, bytes.start).map(|()| buffer)
    }

    pub fn index(&self, file: &FileRef) -> io::Result<Arc<Index>> {
        let load = || {
            let version = check_stamp(&self.read(file, 0..STAMP_BYTES as u64)?)?;
            let end = file.size.saturating_sub(8);
            let at = bytes::Buf::get_u64_le(&mut &self.read(file, end..end + 8)?[..]);
            let index = Index::decode(version, at, &self.read(file, at..end)?)?;
            let weight = index.weight;
            Ok((Arc::new(index), weight))
        };
        self.naming(file, self.indexes.get_or(id(file), load))
    }

    /// The items of a span, unless the index shows that there are none. With `keep`, their blocks are cached.
    pub fn items<'a>(
        &'a self,
        file: &'a FileRef,
        span: &Span,
        reverse: bool,
        keep: bool,
    ) -> io::Result<Option<Cursor<'a>>> {
        let Some(span) = file.rows.as_ref().map_or_else(|| Some(span.clone()), |rows| span.within(rows))
        else {
            return Ok(None);
        };
        let index = self.index(file)?;
        let (unread, step) = (index.find(&span), if keep { 0 } else { READ_BYTES });
        let (ready, current) = Default::default();
        let cursor = Cursor { files: self, file, index, span, reverse, keep, unread, step, ready, current };
        Ok((!cursor.unread.is_empty()).then_some(cursor))
    }
}

pub struct Cursor<'a> {
    files: &'a Files,
    file: &'a FileRef,
    index: Arc<Index>,
    span: Span,
    reverse: bool,
    keep: bool,
    unread: std::ops::Range<usize>,
    /// How much the next read may take beyond its first block.
    step: u64,
    /// Blocks that were read ahead, the next one last.
    ready: Vec<Arc<Block>>,
    current: Option<(Arc<Block>, std::ops::Range<usize>)>,
}

fn next_in(numbers: &mut std::ops::Range<usize>, reverse: bool) -> Option<usize> {
    if reverse { numbers.next_back() } else { numbers.next() }
}

impl<'a> Cursor<'a> {
    pub fn is_newest_first(&self) -> bool {
        self.index.is_newest_first
    }

    fn over(&self, span: Span, reverse: bool) -> Cursor<'a> {
        let (index, unread) = (self.index.clone(), self.index.find(&span));
        Cursor { index, span, reverse, unread, step: 0, ready: Vec::new(), current: None, ..*self }
    }

    /// Goes on after a row, and returns a cursor for all that it had of that row, which goes forward.
    pub fn split_off(&mut self, row: &Bytes) -> Cursor<'a> {
        let mut rest = self.span.clone();
        let own = if rest.is_one_row { rest.clone() } else { Span::rows(rest.family, &Range::single(row)) };
        if self.reverse || rest.is_one_row {
            rest.to = Some((row.clone(), None));
        } else {
            rest.from = (after(row), None);
        }
        *self = self.over(rest, self.reverse);
        self.over(own, false)
    }

    /// Goes on after a column, without reading the blocks that hold nothing else. It must go forward in one row.
    pub fn skip_column(&mut self, (row, qualifier): &Key) {
        let from = (row.clone(), Some(qualifier.as_deref().map(after).unwrap_or_default()));
        *self = self.over(Span { from: from.max(self.span.from.clone()), ..self.span.clone() }, false);
    }

    fn next_block(&mut self) -> io::Result<Option<Arc<Block>>> {
        if let Some(block) = self.ready.pop() {
            return Ok(Some(block));
        }
        let Some(first) = next_in(&mut self.unread, self.reverse) else { return Ok(None) };
        let (cache, key) = (&self.files.blocks, |number| (id(self.file), number));
        if let Some(block) = self.keep.then(|| cache.get(&key(first))).flatten() {
            return Ok(Some(block));
        }
        let (blocks, mut taken) = (&self.index.blocks, first..first + 1);
        let extent = |taken: &std::ops::Range<usize>| {
            blocks[taken.start].stored.start..blocks[taken.end - 1].stored.end
        };
        let unpacked = |taken: &std::ops::Range<usize>| {
            blocks[taken.clone()].iter().map(|block| block.raw_bytes).sum::<u64>()
        };
        while unpacked(&taken) < self.step
            && let Some(next) = next_in(&mut self.unread.clone(), self.reverse)
            && !(self.keep && cache.contains(&key(next)))
        {
            next_in(&mut self.unread, self.reverse);
            taken = taken.start.min(next)..taken.end.max(next + 1);
        }
        self.step = (4 * unpacked(&taken)).min(READ_BYTES);
        let (start, bytes) = (extent(&taken).start, self.files.read(self.file, extent(&taken))?);
        while let Some(number) = next_in(&mut taken, !self.reverse) {
            let stored = &blocks[number].stored;
            let block = Block::decode(
                stored.start,
                &bytes[(stored.start - start) as usize..(stored.end - start) as usize],
            )?;
            let block = Arc::new(block);
            if self.keep {
                cache.insert(key(number), block.clone(), block.weight());
            }
            self.ready.push(block);
        }
        Ok(self.ready.pop())
    }
}

impl Iterator for Cursor<'_> {
    type Item = io::Result<Item>;

    fn next(&mut self) -> Option<io::Result<Item>> {
        loop {
            if let Some((block, numbers)) = &mut self.current
                && let Some(number) = next_in(numbers, self.reverse)
            {
                let mut item = block.item(number);
                // The items of a load count as written at its commit.
                if self.file.written != 0 {
                    item.entry.written = (self.file.written, self.file.rank as u32);
                }
                return Some(Ok(item));
            }
            let block = self.next_block();
            match self.files.naming(self.file, block).transpose()? {
                Ok(block) => self.current = Some((block.clone(), block.find(&self.span))),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
