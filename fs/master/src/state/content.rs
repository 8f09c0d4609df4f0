//! What files hold: extents, holes, inline blocks and the open chunk.

use super::{
    Result, State,
    rows::{
        CHUNKS, Chunk, EXTENTS, FRAGMENTED, INLINE, INLINE_SHARERS, Inline, MARKS, NODES, Node, ORPHANS,
        SCHEDULES, XATTRS,
    },
};
use bytes::Bytes;
use cairn_wire::{
    block::{self, Header},
    chunk_api::Summary,
    ids::{ChunkId, ClientId, Inode, ServerId},
    limits::{FILE_BYTES, INLINE_BYTES},
    master_api::{Changed, Mark},
    node::{AttrChange, INLINE_CHUNK, Kind, Mutability, NewNode, Place},
    refusal::Refusal,
};

/// A chunk below this costs more to track and to fetch than its data is worth.
const TINY_BYTES: u32 = 1 << 20;
/// So many tiny chunks in a row are worth merging.
const TINY_RUN: usize = 8;
/// A chunk of at least so many blocks, of at most this size on average, is worth packing anew.
const SPLINTERS: (u32, u32) = (256, 4 << 10);
/// As many as the chunks that a handle remembers having read.
const CUTS: usize = 64;

fn is_splintered(chunk: &Chunk) -> bool {
    chunk.blocks >= SPLINTERS.0 && chunk.len / chunk.blocks <= SPLINTERS.1
}

/// Whether adjacent fragments would gain by becoming one chunk.
pub fn is_worth_merging(run: &[Chunk]) -> bool {
    run.len() >= TINY_RUN || run.iter().any(is_splintered)
}

impl Chunk {
    /// Whether it belongs in a run to merge. Merging a shared chunk would copy it.
    pub fn is_fragment(&self) -> bool {
        self.sharers == 1 && (self.len < TINY_BYTES || is_splintered(self))
    }
}

/// The leader seals first, so this refuses only a change that raced with a rename.
pub(super) fn check_no_open_chunk(node: &Node) -> Result<()> {
    node.open.map_or(Ok(()), |_| Err(Refusal::Later("the file is being written".into())))
}

/// A shell never hears that a write was lost, so the step that takes its file for finished must fail.
pub(super) fn check_nothing_lost(node: &Node) -> Result<()> {
    if node.attr.lost_write { Err(Refusal::LostWrite) } else { Ok(()) }
}

/// How much data a run of inline blocks holds.
fn inline_len(blocks: &[u8]) -> Option<u32> {
    block::headers(blocks).ok()?.iter().try_fold(0, |end, (at, header)| {
        (header.offset == end && Header::verify(INLINE_CHUNK, &blocks[*at..]).is_ok()).then(|| header.end())
    })
}

impl State {
    /// A file whose content may change.
    pub fn file_to_write(&self, inode: Inode) -> Result<Node> {
        let node = self.node(inode)?;
        match (node.attr.kind, node.attr.mutability) {
            (Kind::File, Mutability::Open) => Ok(node),
            (Kind::File, Mutability::Sealed) => Err(Refusal::Immutable),
            (Kind::File, Mutability::Snapshot) => Err(Refusal::ReadOnly),
            (Kind::Directory, _) => Err(Refusal::IsDirectory),
            _ => Err(Refusal::Invalid("not a regular file".into())),
        }
    }

    /// A file whose content may change, and whose size is therefore known here.
    pub(super) fn settled_file(&self, inode: Inode) -> Result<Node> {
        self.file_to_write(inode).and_then(|node| check_no_open_chunk(&node).map(|()| node))
    }

    pub(super) fn extents(&self, inode: Inode) -> Vec<(u64, ChunkId)> {
        self.kv.under(EXTENTS, inode, 0).collect()
    }

    pub fn mark(&self, inode: Inode, writer: ClientId) -> Mark {
        self.kv.get(MARKS, &(inode, writer)).unwrap_or_default()
    }

    pub(super) fn keep_inline(&mut self, node: &mut Node, bytes: &Bytes, len: u32) {
        self.meta.last_inline += 1;
        let id = self.meta.last_inline;
        self.kv.put(INLINE, &id, bytes);
        (node.inline, node.attr.size) = (Some(Inline { id, len }), len.into());
    }

    pub(super) fn write_inline(
        &mut self,
        inode: Inode,
        blocks: &Bytes,
        change: &AttrChange,
    ) -> Result<Changed> {
        let mut node = self.file_to_write(inode)?;
        if node.attr.size > 0 || node.open.is_some() {
            return Err(Refusal::Exists);
        }
        let len = (1..=INLINE_BYTES).contains(&blocks.len()).then(|| inline_len(blocks)).flatten();
        let len = len.ok_or_else(|| Refusal::Invalid("the blocks are damaged or too large".into()))?;
        self.keep_inline(&mut node, blocks, len);
        node.attr.mtime = self.now;
        change.apply_to(&mut node.attr);
        Ok(self.touch(node))
    }

    pub(super) fn add_chunk(
        &mut self,
        inode: Inode,
        chunk: ChunkId,
        replicas: Vec<ServerId>,
        wanted: u8,
    ) -> Result<()> {
        let mut node = self.settled_file(inode)?;
        if node.attr.size >= FILE_BYTES {
            return Err(Refusal::TooLarge);
        }
        node.open = Some(chunk);
        self.put(&node);
        self.set_chunk(chunk, Some(Chunk { inode, sharers: 1, wanted, replicas, ..Chunk::default() }));
        Ok(())
    }

    pub(super) fn seal(
        &mut self,
        chunk: ChunkId,
        summary: &Summary,
        replicas: Vec<ServerId>,
        whole: bool,
        in_doubt: bool,
    ) -> Result<()> {
        let Some(open) = self.kv.get(CHUNKS, &chunk).filter(Chunk::is_open) else { return Ok(()) };
        let (inode, mut node) = (open.inode, self.node(open.inode)?);
        node.cuts.extend(in_doubt.then_some((chunk, summary.tail.len)));
        node.cuts.drain(..node.cuts.len().saturating_sub(CUTS));
        for (writer, last) in &summary.writers {
            self.kv.put(
                MARKS,
                &(inode, *writer),
                &Mark { seq: last.seq, end: node.attr.size + u64::from(last.end) },
            );
        }
        node.attr.add_tail(summary.tail.len, summary.tail.time, node.stamped.take());
        node.open = None;
        let damaged = if whole { Vec::new() } else { replicas.clone() };
        let sealed = Chunk { len: summary.tail.len, blocks: summary.blocks, replicas, damaged, ..open };
        if sealed.len > 0 {
            self.kv.put(EXTENTS, &(inode, node.attr.size), &chunk);
            node.tiny_chunks += u32::from(sealed.is_fragment());
            if node.tiny_chunks as usize >= TINY_RUN || is_splintered(&sealed) {
                node.tiny_chunks = 0;
                self.kv.put(FRAGMENTED, &inode, &());
            }
        }
        self.put(&node);
        self.set_chunk(chunk, Some(sealed).filter(|sealed| sealed.len > 0));
        Ok(())
    }

    pub(super) fn merge(
        &mut self,
        inode: Inode,
        parts: &[(u64, ChunkId)],
        chunk: ChunkId,
        blocks: u32,
        replicas: Vec<ServerId>,
    ) -> Result<()> {
        let row = |(end, part): &(u64, ChunkId)| {
            self.kv
                .get(EXTENTS, &(inode, *end))
                .filter(|found| found == part)
                .and_then(|_| self.kv.get(CHUNKS, part))
        };
        let rows: Vec<Chunk> = parts.iter().map(row).collect::<Option<_>>().ok_or(Refusal::NotFound)?;
        let (end, _) = parts.last().ok_or(Refusal::NotFound)?;
        let len = rows.iter().map(|row| row.len).sum();
        let wanted = rows.iter().map(|row| row.wanted).max().unwrap_or(1);
        for (end, part) in parts {
            self.kv.remove(EXTENTS, &(inode, *end));
            self.release_chunk(*part);
        }
        self.kv.put(EXTENTS, &(inode, *end), &chunk);
        self.set_chunk(
            chunk,
            Some(Chunk { inode, len, blocks, sharers: 1, wanted, replicas, ..Chunk::default() }),
        );
        Ok(())
    }

    /// Empties a node, which the caller then stores. Marks stay: their writers may still ask.
    fn clear(&mut self, node: &mut Node) {
        for (end, chunk) in self.extents(node.attr.inode) {
            self.kv.remove(EXTENTS, &(node.attr.inode, end));
            self.release_chunk(chunk);
        }
        if let Some(chunk) = node.open.take() {
            self.release_chunk(chunk);
        }
        if let Some(Inline { id, .. }) = node.inline.take() {
            match self.kv.get(INLINE_SHARERS, &id) {
                None => self.kv.remove(INLINE, &id),
                Some(1) => self.kv.remove(INLINE_SHARERS, &id),
                Some(others) => self.kv.put(INLINE_SHARERS, &id, &(others - 1)),
            }
        }
        (node.attr.size, node.attr.holes, node.attr.mtime) = (0, 0, self.now);
        node.attr.lost_write = false;
    }

    /// Gives an empty node the content of one that has no open chunk, and copies no data.
    pub(super) fn share(&mut self, from: &Node, to: &mut Node) {
        for (end, chunk) in self.extents(from.attr.inode) {
            self.kv.put(EXTENTS, &(to.attr.inode, end), &chunk);
            self.edit_chunk(chunk, |row| row.sharers += 1);
        }
        if let Some(Inline { id, .. }) = from.inline {
            self.kv.put(INLINE_SHARERS, &id, &(self.kv.get(INLINE_SHARERS, &id).unwrap_or(0) + 1));
        }
        (to.inline, to.attr.size, to.attr.holes) = (from.inline, from.attr.size, from.attr.holes);
        to.attr.lost_write = from.attr.lost_write;
    }

    /// Moves one node's content to an empty one, and stores the first.
    fn transfer(&mut self, mut from: Node, to: &mut Node) {
        self.share(&from, to);
        self.clear(&mut from);
        for (_, chunk) in self.extents(to.attr.inode) {
            self.edit_chunk(chunk, |row| row.inode = to.attr.inode);
        }
        self.touch(from);
    }

    pub(super) fn truncate(&mut self, inode: Inode, size: u64) -> Result<Changed> {
        let mut node = self.settled_file(inode)?;
        match size.checked_sub(node.attr.size) {
            _ if size > FILE_BYTES => return Err(Refusal::TooLarge),
            _ if size == 0 => self.clear(&mut node),
            None => return Err(Refusal::AppendOnly),
            Some(0) => return Ok(Changed { node: Some(node.attr), parent: None }),
            Some(hole) => {
                (node.attr.size, node.attr.holes, node.attr.mtime) = (size, node.attr.holes + hole, self.now)
            }
        }
        Ok(self.touch(node))
    }

    pub(super) fn replace(&mut self, inode: Inode, with: Inode, must_cover: bool) -> Result<Changed> {
        let (mut node, with) = (self.settled_file(inode)?, self.settled_file(with)?);
        if with.attr.inode == inode || must_cover && with.attr.size < node.attr.size {
            return Err(Refusal::AppendOnly);
        }
        check_nothing_lost(&with)?;
        self.clear(&mut node);
        self.transfer(with, &mut node);
        Ok(self.touch(node))
    }

    pub(super) fn rotate(&mut self, inode: Inode, to: &Place) -> Result<Changed> {
        self.parent_to_add(to)?;
        let log = self.settled_file(inode)?;
        let like =
            NewNode { mode: log.attr.mode, uid: log.attr.uid, gid: log.attr.gid, ..NewNode::default() };
        let mut old = self.new_node(&like, log.attr.replicas);
        old.attr.mtime = log.attr.mtime;
        self.transfer(log, &mut old);
        self.attach(to, old)
    }

    /// Deletes a node that has no name.
    pub(super) fn reap(&mut self, inode: Inode) {
        self.kv.remove(ORPHANS, &inode);
        let Some(mut node) = self.node(inode).ok().filter(|node| node.attr.links == 0) else { return };
        self.clear(&mut node);
        for (writer, _) in self.kv.under(MARKS, inode, ClientId(0)).collect::<Vec<_>>() {
            self.kv.remove(MARKS, &(inode, writer));
        }
        if node.attr.has_xattrs {
            self.kv.remove(XATTRS, &inode);
        }
        if node.attr.kind == Kind::Directory {
            self.kv.remove(SCHEDULES, &inode);
        }
        self.kv.remove(NODES, &inode);
        self.meta.nodes -= 1;
    }
}
