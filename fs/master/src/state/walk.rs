//! Reading a hidden tree in bulk, a page at a time. The caller carries the cursor, so any leader can go on.

use super::{
    Result, State,
    rows::{HIDDEN, INLINE, NAMES, Node, XATTRS},
    snapshots::is_snapshot,
    start_of,
};
use bytes::Bytes;
use cairn_wire::{
    backup::{Cursor, Entered, SMALL_FILES, SnapshotName, Step, WalkedNode},
    ids::Inode,
    node::Kind,
    refusal::Refusal,
};

/// The names and slices in a page, which then takes a few milliseconds. Its small files fit in one question.
const PAGE_ROWS: usize = SMALL_FILES;
/// Attributes and targets count as one more row for each so many bytes, so that a page fits in a message.
const ROW_BYTES: usize = 2048;

struct Walk<'a> {
    state: &'a State,
    /// Whether the walk is in a snapshot, where no other can be nested.
    is_in_snapshot: bool,
    entered: Vec<Entered>,
    steps: Vec<Step>,
    rows: usize,
}

impl State {
    pub fn walk_hidden(&self, tree: Inode, cursor: Cursor) -> Result<(Vec<Step>, Option<Cursor>)> {
        if self.kv.get(HIDDEN, &tree).is_none() {
            return Err(Refusal::Invalid("the masters have let its snapshot go, as it was silent".into()));
        }
        let mut walk =
            Walk { state: self, is_in_snapshot: false, entered: Vec::new(), steps: Vec::new(), rows: 0 };
        match cursor {
            Cursor::Top(top) => walk.enter(Bytes::new(), self.node(top)?),
            Cursor::Inside(entered) => walk.entered = entered,
        }
        if let Some(Entered::Directory { inode, .. }) = walk.entered.first() {
            walk.is_in_snapshot = is_snapshot(&self.node(*inode)?);
        }
        while walk.rows < PAGE_ROWS {
            match walk.entered.pop() {
                Some(Entered::Directory { inode, after }) => walk.go_through_names(inode, after)?,
                Some(Entered::File { inode, offset }) => walk.go_through_slices(inode, offset),
                None => break,
            }
        }
        let next = if walk.entered.is_empty() { None } else { Some(Cursor::Inside(walk.entered)) };
        Ok((walk.steps, next))
    }

    pub fn small_blocks(&self, inode: Inode) -> Result<Bytes> {
        let inline = self.node(inode)?.inline.ok_or(Refusal::NotFound)?;
        self.kv.get(INLINE, &inline.id).ok_or(Refusal::NotFound)
    }
}

impl Walk<'_> {
    fn enter(&mut self, name: Bytes, node: Node) {
        let (kv, inode) = (&self.state.kv, node.attr.inode);
        let has_slices = node.attr.size - node.attr.holes > node.inline_len();
        let mut walked =
            WalkedNode { name, attr: node.attr, xattrs: Vec::new(), target: Bytes::new(), small: None };
        if walked.attr.has_xattrs {
            walked.xattrs = kv.get(XATTRS, &inode).unwrap_or_default();
        }
        let kind = walked.attr.kind;
        match node.inline {
            Some(inline) if kind == Kind::Symlink => {
                walked.target = kv.get(INLINE, &inline.id).unwrap_or_default();
            }
            inline => walked.small = inline.map(|inline| inline.id),
        }
        let xattr_bytes: usize = walked.xattrs.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.rows += 1 + (xattr_bytes + walked.target.len()) / ROW_BYTES;
        self.steps.push(Step::Enter(Box::new(walked)));
        match kind {
            Kind::Directory => self.entered.push(Entered::Directory { inode, after: Bytes::new() }),
            Kind::File if has_slices => self.entered.push(Entered::File { inode, offset: 0 }),
            _ => self.steps.push(Step::Leave),
        }
    }

    /// Stops at the end of the page, and at a node that has names or slices of its own.
    fn go_through_names(&mut self, directory: Inode, after: Bytes) -> Result<()> {
        let state = self.state;
        for (name, (inode, _)) in state.kv.under(NAMES, directory, after.clone()) {
            if name == after {
                continue;
            }
            self.entered.push(Entered::Directory { inode: directory, after: name.clone() });
            let (depth, node) = (self.entered.len(), state.node(inode)?);
            if is_snapshot(&node) && !self.is_in_snapshot {
                let taken = state.time_of_snapshot(&node);
                self.steps.push(Step::Snapshot(SnapshotName { name, inode, taken }));
                self.rows += 1;
            } else {
                self.enter(name, node);
            }
            if self.entered.len() > depth || self.rows >= PAGE_ROWS {
                return Ok(());
            }
            self.entered.pop();
        }
        self.steps.push(Step::Leave);
        Ok(())
    }

    fn go_through_slices(&mut self, inode: Inode, offset: u64) {
        for placed in self.state.slices(inode, offset) {
            let (start, slice) = (start_of(placed), placed.1);
            if self.rows >= PAGE_ROWS {
                self.entered.push(Entered::File { inode, offset: start });
                return;
            }
            self.steps.push(Step::Slice { start, chunk: slice.chunk, offset: slice.offset, len: slice.len });
            self.rows += 1;
        }
        self.steps.push(Step::Leave);
    }
}
