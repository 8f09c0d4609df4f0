//! The directory of SSTables, and bounded caches of their descriptors, indexes and blocks.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use cairn_tabled_client::cache::Cache;
use cairn_tabled_client::proto::{FileRef, Range};
use cairn_tabled_client::range::after;
use rustix::fs::{Advice, XattrFlags, fadvise, setxattr};

use super::block::Block;
use super::index::{BlockRef, Index};
use super::item::{Item, Key, Span, damaged};
use super::stamp::{STAMP_BYTES, check_stamp};

/// Leaves room for connections within `ulimit -n 1024`.
const OPEN_FILES: usize = 384;
/// A cursor's reads take the first size at most, unpacked, and grow to the second as it goes on.
const READ_BYTES: (u64, u64) = (32 << 10, 512 << 10);
/// Fetching this much through a mount costs a few times what one block does, and brings some twenty.
const WINDOW_BYTES: u64 = 64 << 10;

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

/// Tells a mount that a file is final, so that the kernel serves its pages without asking whether it has changed.
pub fn seal(path: &Path) {
    // If it fails, reads are merely slower.
    let _ = setxattr(path, "user.cairn.sealed", b"1", XattrFlags::empty());
}

struct OpenFile {
    file: File,
    /// For each window of the file, whether it has been prefetched whole.
    fetched: Vec<AtomicBool>,
}

impl OpenFile {
    fn new(file: File, size: u64) -> OpenFile {
        OpenFile { file, fetched: (0..size.div_ceil(WINDOW_BYTES)).map(|_| AtomicBool::new(false)).collect() }
    }

    /// Takes in the rest of the windows at both ends of `bytes`, each only the first time. So a table that the kernel
    /// can cache gets there in few trips, and a larger one wastes no more than one reading of each file.
    fn widen(&self, mut bytes: std::ops::Range<u64>) -> std::ops::Range<u64> {
        let (first, last) = (bytes.start / WINDOW_BYTES, bytes.end.saturating_sub(1) / WINDOW_BYTES);
        for window in first..=last {
            let Some(fetched) = self.fetched.get(window as usize) else { break };
            if !fetched.swap(true, Relaxed) {
                bytes = bytes.start.min(window * WINDOW_BYTES)..bytes.end.max((window + 1) * WINDOW_BYTES);
            }
        }
        bytes
    }
}

/// A block's file, and where it starts there.
type BlockId = (FileId, u64);

fn block_id(file: &FileRef, block: &BlockRef) -> BlockId {
    (id(file), block.stored.start)
}

pub struct Files {
    dir: PathBuf,
    open: Cache<FileId, Arc<OpenFile>>,
    indexes: Cache<FileId, Arc<Index>>,
    blocks: Cache<BlockId, Arc<Block>>,
    misses: AtomicU64,
}

impl Files {
    pub fn new(dir: &Path, index_bytes: usize, block_bytes: usize) -> Files {
        let (indexes, blocks) = (Cache::new(index_bytes), Cache::new(block_bytes));
        Files {
            dir: dir.to_owned(),
            open: Cache::new(OPEN_FILES),
            indexes,
            blocks,
            misses: AtomicU64::new(0),
        }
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

    fn open(&self, file: &FileRef) -> io::Result<Arc<OpenFile>> {
        self.open.get_or(id(file), || {
            let opened = File::open(self.dir.join(name(id(file))))?;
            Ok((Arc::new(OpenFile::new(opened, file.size)), 1))
        })
    }

    fn read(&self, file: &FileRef, bytes: std::ops::Range<u64>) -> io::Result<Vec<u8>> {
        if bytes.is_empty() || bytes.end > file.size {
            return Err(damaged("an offset lies outside the file"));
        }
        let mut buffer = vec![0; (bytes.end - bytes.start) as usize];
        self.open(file)?.file.read_exact_at(&mut buffer, bytes.start).map(|()| buffer)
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

    /// How often a block has been looked for in the cache in vain.
    pub fn misses(&self) -> u64 {
        self.misses.load(Relaxed)
    }

    /// Where the first block of a span lies, unless there is none or it is cached.
    pub fn first_uncached(&self, file: &FileRef, span: &Span) -> io::Result<Option<std::ops::Range<u64>>> {
        let Some(mut cursor) = self.items(file, span, false, true)? else { return Ok(None) };
        let first = cursor.peek_unread()?.filter(|first| !self.blocks.contains(&block_id(file, first)));
        Ok(first.map(|first| first.stored))
    }

    /// Has the kernel begin to fetch some bytes, and does not wait for them.
    pub fn prefetch(&self, file: &FileRef, bytes: std::ops::Range<u64>) -> io::Result<()> {
        let open = self.open(file)?;
        let bytes = open.widen(bytes);
        Ok(fadvise(&open.file, bytes.start, NonZeroU64::new(bytes.end - bytes.start), Advice::WillNeed)?)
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
        let sections = index.find(&span);
        if sections.is_empty() {
            return Ok(None);
        }
        let step = if keep { READ_BYTES.0 } else { READ_BYTES.1 };
        let (unread, ready, current) = Default::default();
        Ok(Some(Cursor {
            files: self,
            file,
            index,
            span,
            reverse,
            keep,
            sections,
            unread,
            step,
            ready,
            current,
        }))
    }
}

pub struct Cursor<'a> {
    files: &'a Files,
    file: &'a FileRef,
    index: Arc<Index>,
    span: Span,
    reverse: bool,
    keep: bool,
    /// The sections that it has not come to, and the blocks that are left of the one before, the next one last.
    sections: std::ops::Range<usize>,
    unread: Vec<BlockRef>,
    /// How much the next read may take, unless its first block is larger.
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
        let (index, sections) = (self.index.clone(), self.index.find(&span));
        let (unread, ready, current) = Default::default();
        Cursor { index, span, reverse, sections, unread, step: READ_BYTES.0, ready, current, ..*self }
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

    /// The next block that has not been read.
    fn peek_unread(&mut self) -> io::Result<Option<BlockRef>> {
        if self.unread.is_empty()
            && let Some(number) = next_in(&mut self.sections, self.reverse)
        {
            self.unread = self.index.sections[number].blocks(&self.span)?;
            if !self.reverse {
                self.unread.reverse();
            }
        }
        Ok(self.unread.last().cloned())
    }

    fn next_block(&mut self) -> io::Result<Option<Arc<Block>>> {
        if let Some(block) = self.ready.pop() {
            return Ok(Some(block));
        }
        let Some(first) = self.peek_unread()? else { return Ok(None) };
        self.unread.pop();
        let (files, file) = (self.files, self.file);
        if self.keep {
            if let Some(block) = files.blocks.get(&block_id(file, &first)) {
                return Ok(Some(block));
            }
            files.misses.fetch_add(1, Relaxed);
        }
        let (mut extent, mut raw_bytes, mut taken) = (first.stored.clone(), first.raw_bytes, vec![first]);
        while let Some(next) = self.peek_unread()?
            && raw_bytes.saturating_add(next.raw_bytes) <= self.step
            && !(self.keep && files.blocks.contains(&block_id(file, &next)))
        {
            self.unread.pop();
            extent = extent.start.min(next.stored.start)..extent.end.max(next.stored.end);
            raw_bytes += next.raw_bytes;
            taken.push(next);
        }
        self.step = (4 * self.step).min(READ_BYTES.1);
        let bytes = files.read(file, extent.clone())?;
        for place in taken.iter().rev() {
            let within =
                (place.stored.start - extent.start) as usize..(place.stored.end - extent.start) as usize;
            let block = Arc::new(Block::decode(place.stored.start, &bytes[within])?);
            if self.keep {
                files.blocks.insert(block_id(file, place), block.clone(), block.weight());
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::item::{Action, Entry};
    use crate::store::sstable::Builder;
    use cairn_tabled_client::proto::Family;

    fn key(row: usize) -> Bytes {
        format!("{row:04}").into()
    }

    /// A thousand rows of a thousand bytes.
    fn one_file(dir: &Path) -> (Files, FileRef) {
        let mut builder = Builder::new(File::create(dir.join(name((0, 0)))).unwrap(), 128 << 10);
        for row in 0..1000 {
            let entry = Entry { written: (1, 0), timestamp: 5, action: Action::Put(vec![7; 1000].into()) };
            let item = Item { key: (key(row), Some(Bytes::new())), entry };
            builder.add(&Family { id: 1, uncompressed: true, ..Family::default() }, item).unwrap();
        }
        let (_, size) = builder.finish().unwrap();
        (Files::new(dir, 8 << 20, 8 << 20), FileRef { size, ..FileRef::default() })
    }

    fn rows(files: &Files, file: &FileRef, span: &Span, reverse: bool) -> Vec<Bytes> {
        files.items(file, span, reverse, true).unwrap().unwrap().map(|item| item.unwrap().key.0).collect()
    }

    #[test]
    fn a_block_is_worth_prefetching_until_it_is_cached() {
        let dir = tempfile::tempdir().unwrap();
        let (files, file) = one_file(dir.path());
        let span = Span::rows(1, &Range::single(&key(500)));
        let bytes = files.first_uncached(&file, &span).unwrap().unwrap();
        let stored = files.read(&file, bytes.clone()).unwrap();
        assert_eq!(Block::decode(bytes.start, &stored).unwrap().find(&span).len(), 1);
        files.prefetch(&file, bytes).unwrap();
        for _ in 0..2 {
            assert_eq!(rows(&files, &file, &span, false), [key(500)]);
        }
        assert_eq!(files.misses(), 1);
        assert_eq!(files.first_uncached(&file, &span).unwrap(), None);
    }

    #[test]
    fn a_window_is_prefetched_whole_only_once() {
        const W: u64 = WINDOW_BYTES;
        let open = OpenFile::new(tempfile::tempfile().unwrap(), 4 * W);
        assert_eq!(open.widen(W + 10..W + 20), W..2 * W);
        assert_eq!(open.widen(W + 30..2 * W), W + 30..2 * W);
        assert_eq!(open.widen(2 * W - 10..2 * W + 10), 2 * W - 10..3 * W);
        assert_eq!(open.widen(W - 10..W + 10), 0..W + 10);
    }

    #[test]
    fn a_scan_takes_few_reads_in_either_direction_and_goes_round_cached_blocks() {
        let span = Span::rows(1, &Range::new(key(100), key(900)));
        for reverse in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let (files, file) = one_file(dir.path());
            rows(&files, &file, &Span::rows(1, &Range::single(&key(500))), false);
            let mut found = rows(&files, &file, &span, reverse);
            if reverse {
                found.reverse();
            }
            assert_eq!(found, (100..900).map(key).collect::<Vec<_>>());
            assert!(files.misses() <= 6, "{} reads", files.misses());
        }
    }
}
