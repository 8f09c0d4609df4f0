//! What files hold: slices, holes, inline blocks and the open chunk.

use super::{
    Result, State,
    accounts::SliceChange,
    checks::{check_no_open_chunk, check_no_other_draft, check_nothing_lost},
    moves::{TINY_BYTES, TINY_RUN},
    rows::{
        Authors, CHUNKS, Chunk, FRAGMENTED, HELD_INLINE, INLINE, INLINE_SHARERS, Inline, MARKS, Node,
        ORPHANS, SCHEDULES, TO_DISMANTLE, XATTRS,
    },
    slices::Placed,
};
use bytes::Bytes;
use cairn_wire::{
    block::{self, Header},
    chunk_api::Summary,
    ids::{ChunkId, ClientId, Inode, ServerId},
    limits::{FILE_BYTES, INLINE_BYTES},
    master_api::{Changed, Mark},
    node::{AttrChange, INLINE_CHUNK, Kind, Mutability, NewNode, Place},
    redundancy::Redundancy,
    refusal::Refusal,
    trash::Loss,
    version::Level,
};

/// As many as the chunks that a handle remembers having read.
const CUTS: usize = 64;
/// A deleted file with more slices than this loses them in later steps.
const SLICES_AT_ONCE: usize = 16;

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
        let node = self.file_to_write(inode)?;
        check_no_open_chunk(&node)?;
        Ok(node)
    }

    /// As `settled_file`, for a change that replaces the content or makes it final. No draft survives that.
    pub(super) fn file_to_finish(&self, inode: Inode, writer: Option<ClientId>) -> Result<Node> {
        let mut node = self.settled_file(inode)?;
        check_no_other_draft(&node, writer)?;
        node.draft = None;
        Ok(node)
    }

    pub(super) fn all_slices(&self, inode: Inode) -> Vec<Placed> {
        self.slices(inode, 0).collect()
    }

    /// Has the file looked at for slices to merge, once it has gained enough tiny ones.
    pub(super) fn note_tiny_slices(&mut self, node: &mut Node, count: u32, at_once: bool) {
        node.tiny_chunks += count;
        if node.tiny_chunks as usize >= TINY_RUN || at_once {
            node.tiny_chunks = 0;
            self.kv.put(FRAGMENTED, &node.attr.inode, &());
        }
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
        writer: Option<ClientId>,
        inode: Inode,
        blocks: &Bytes,
        change: &AttrChange,
    ) -> Result<Changed> {
        let mut node = self.file_to_write(inode)?;
        if node.attr.size > 0 || node.open.is_some() {
            return Err(Refusal::Exists);
        }
        check_no_other_draft(&node, writer)?;
        let len = if (1..=INLINE_BYTES).contains(&blocks.len()) { inline_len(blocks) } else { None };
        let len = len.ok_or_else(|| Refusal::Invalid("the blocks are damaged or too large".into()))?;
        self.note_author(&mut node, writer);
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
        wanted: Redundancy,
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
        self.assert_invariant(node.open == Some(chunk), "an open chunk is the end of its file");
        if in_doubt {
            node.cuts.push((chunk, summary.tail.len));
        }
        node.cuts.drain(..node.cuts.len().saturating_sub(CUTS));
        for (writer, last) in &summary.writers {
            let mark = Mark { seq: last.seq, end: node.attr.size + u64::from(last.end) };
            self.kv.put(MARKS, &(inode, *writer), &mark);
            self.note_author(&mut node, Some(*writer));
        }
        // Only damage can have taken published bytes, and their files must then give errors.
        let len = summary.tail.len.max(open.published);
        node.attr.add_tail(len, summary.tail.time, node.stamped.take());
        node.open = None;
        let damaged = if whole && len == summary.tail.len { Vec::new() } else { replicas.clone() };
        let stored = self.stored_bytes(summary.stored);
        let sealed = Chunk { len, blocks: summary.blocks, stored, replicas, damaged, ..open };
        for (user, (_, slice)) in self.users(chunk, 0).collect::<Vec<_>>() {
            self.note_slice(user, SliceChange::Measured(slice));
        }
        if len > 0 {
            self.add_sealed(&node, chunk, len);
            let is_splintered = sealed.is_splintered(len);
            if !node.is_pack {
                self.note_tiny_slices(&mut node, u32::from(len < TINY_BYTES || is_splintered), is_splintered);
            }
        }
        self.put(&node);
        self.set_chunk(chunk, Some(sealed).filter(|sealed| sealed.len > 0));
        Ok(())
    }

    pub(super) fn share_inline(&mut self, id: u64) {
        self.kv.put(INLINE_SHARERS, &id, &(self.kv.get(INLINE_SHARERS, &id).unwrap_or(0) + 1));
    }

    pub(super) fn unshare_inline(&mut self, id: u64) {
        match self.kv.get(INLINE_SHARERS, &id) {
            None => self.kv.remove(INLINE, &id),
            Some(1) => self.kv.remove(INLINE_SHARERS, &id),
            Some(others) => self.kv.put(INLINE_SHARERS, &id, &(others - 1)),
        }
    }

    pub(super) fn release_inline(&mut self, node: &mut Node) {
        let Some(Inline { id, .. }) = node.inline.take() else { return };
        if self.kv.has_past(node.attr.inode) && self.kv.get(HELD_INLINE, &id).is_none() {
            self.kv.put(HELD_INLINE, &id, &());
        } else {
            self.unshare_inline(id);
        }
    }

    /// Empties a node, which the caller then stores. Marks stay: their writers may still ask.
    fn clear(&mut self, node: &mut Node) {
        self.end_edition(node);
        self.remove_range(node.attr.inode, 0..u64::MAX);
        self.release_inline(node);
        (node.attr.size, node.attr.holes, node.attr.mtime) = (0, 0, self.now);
        (node.attr.lost_write, node.authors) = (false, Authors::Nobody);
    }

    /// Gives an empty node the content of one that has no open chunk, and copies no data.
    pub(super) fn share(&mut self, from: &Node, to: &mut Node) {
        self.assert_invariant(to.attr.size == 0, "content goes only into an empty file");
        for placed in self.all_slices(from.attr.inode) {
            self.add_slice(to.attr.inode, placed, Redundancy::UNSET);
        }
        if let Some(Inline { id, .. }) = from.inline {
            self.share_inline(id);
        }
        (to.inline, to.attr.size, to.attr.holes) = (from.inline, from.attr.size, from.attr.holes);
        to.attr.lost_write = from.attr.lost_write;
    }

    /// Moves one node's content to an empty one, and stores the first.
    fn transfer(&mut self, mut from: Node, to: &mut Node) {
        self.share(&from, to);
        self.note_author(to, None);
        to.made = std::mem::replace(&mut from.made, self.time_of_making());
        self.clear(&mut from);
        for (_, slice) in self.all_slices(to.attr.inode) {
            self.edit_chunk(slice.chunk, |row| {
                if !row.is_open() {
                    row.inode = to.attr.inode;
                }
            });
        }
        self.touch(from);
    }

    pub(super) fn truncate(&mut self, writer: Option<ClientId>, inode: Inode, size: u64) -> Result<Changed> {
        let mut node = self.settled_file(inode)?;
        check_no_other_draft(&node, writer)?;
        match size.checked_sub(node.attr.size) {
            _ if size > FILE_BYTES => return Err(Refusal::TooLarge),
            _ if size == 0 => {
                self.trash_content(&node, Loss::Emptied);
                node.made = self.time_of_making();
                self.clear(&mut node);
                node.draft.take_if(|lease| lease.ended_at.is_some());
            }
            None => return Err(Refusal::AppendOnly),
            Some(0) => return Ok(Changed::of(node.attr)),
            Some(hole) => {
                (node.attr.size, node.attr.holes, node.attr.mtime) = (size, node.attr.holes + hole, self.now)
            }
        }
        Ok(self.touch(node))
    }

    pub(super) fn replace(
        &mut self,
        writer: Option<ClientId>,
        inode: Inode,
        with: Inode,
        must_cover: bool,
    ) -> Result<Changed> {
        let (mut node, with) = (self.file_to_finish(inode, writer)?, self.file_to_finish(with, writer)?);
        if with.attr.inode == inode || must_cover && with.attr.size < node.attr.size {
            return Err(Refusal::AppendOnly);
        }
        check_nothing_lost(&with)?;
        self.trash_content(&node, Loss::Replaced);
        self.clear(&mut node);
        self.transfer(with, &mut node);
        Ok(self.touch(node))
    }

    pub(super) fn rotate(&mut self, writer: Option<ClientId>, inode: Inode, to: &Place) -> Result<Changed> {
        self.parent_to_add(to)?;
        let log = self.file_to_finish(inode, writer)?;
        let like =
            NewNode { mode: log.attr.mode, uid: log.attr.uid, gid: log.attr.gid, ..NewNode::default() };
        let mut old = self.new_node(&like, log.attr.replicas);
        old.attr.mtime = log.attr.mtime;
        self.record_rotation(&log, old.attr.inode);
        self.transfer(log, &mut old);
        self.attach(to, old)
    }

    /// Whether a node that has no name must stay for now: only a file's chunk can be sealed, and only a
    /// directory's names dismantled.
    fn is_still_needed(&self, node: &Node) -> bool {
        let open = node.open.and_then(|chunk| self.kv.get(CHUNKS, &chunk));
        open.is_some_and(|open| open.sharers > 1) || node.entries > 0
    }

    /// Deletes a node that has no name.
    pub(super) fn reap(&mut self, inode: Inode) {
        let node = self.node(inode).ok().filter(Node::is_abandoned);
        if node.as_ref().is_some_and(|node| self.is_still_needed(node)) {
            return;
        }
        self.kv.remove(ORPHANS, &inode);
        let Some(mut node) = node else { return };
        if self.has_level(Level::SLICES) && self.slices(inode, 0).nth(SLICES_AT_ONCE).is_some() {
            self.kv.put(TO_DISMANTLE, &inode, &());
        } else {
            self.remove_range(inode, 0..u64::MAX);
        }
        self.release_inline(&mut node);
        if let Some(chunk) = node.open {
            self.release_chunk(chunk);
        }
        for (writer, _) in self.kv.under(MARKS, inode, ClientId(0)).collect::<Vec<_>>() {
            self.kv.remove(MARKS, &(inode, writer));
        }
        self.forget_rotations(inode, node.attr.edition);
        if node.attr.has_xattrs {
            self.kv.remove(XATTRS, &inode);
        }
        if node.attr.kind == Kind::Directory {
            self.kv.remove(SCHEDULES, &inode);
        }
        self.remove_node(inode);
    }
}
