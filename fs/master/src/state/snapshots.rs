//! Snapshots: read-only copies of a tree that share its slices.
//!
//! A snapshot is of the instant at which it began, and is copied in small steps while the tree goes on changing.
//! Until it is finished, the rows that change are kept as they were, and their chunks are held. It gets its name
//! last. Deleting one takes its name away first, and dismantles the rest in steps.

use super::{
    Result, State,
    names::is_directory,
    rows::{
        Copying, HELD_CHUNKS, HELD_INLINE, NAMES, NODES, Node, ORPHANS, SLICES, SNAPSHOT_TIMES, TO_COPY,
        TO_DISMANTLE, TWINS, Unfinished, XATTRS,
    },
};
use crate::storage::kv::{Key, PAST, Table};
use bytes::Bytes;
use cairn_wire::{
    ids::{ChunkId, Inode},
    master_api::{Changed, RequestId},
    node::{Mutability, Place},
    redundancy::Redundancy,
    refusal::Refusal,
    version::Level,
};
use serde::de::DeserializeOwned;

/// The names and slices in one step, which then takes a few milliseconds.
const STEP_ROWS: usize = 256;
/// Extended attributes count as one more row for each so many bytes.
const ROW_BYTES: usize = 4096;

pub(super) fn is_snapshot(node: &Node) -> bool {
    node.attr.mutability == Mutability::Snapshot
}

/// What stands for the name of a hidden copy, which gets none. No directory has this number.
pub fn nowhere() -> Place {
    Place::new(Inode(0), "")
}

impl State {
    pub fn has_name(&self, inode: Inode) -> bool {
        self.node(inode).is_ok_and(|node| node.attr.links > 0)
    }

    /// A read-only twin, not stored yet, of a node without its names and slices.
    pub(super) fn twin(&mut self, of: &Node, xattrs: Option<Vec<(Bytes, Bytes)>>) -> Node {
        let mut twin = Node { attr: of.attr.clone(), inline: of.inline, ..Node::default() };
        twin.attr.inode = self.new_inode();
        twin.attr.mutability = Mutability::Snapshot;
        twin.attr.links = if is_directory(of) { 2 } else { 1 };
        if let Some(inline) = of.inline {
            self.share_inline(inline.id);
        }
        if let Some(xattrs) = xattrs {
            self.kv.put(XATTRS, &twin.attr.inode, &xattrs);
        }
        twin
    }

    /// Stores a twin under a name in another, which the caller then stores. No time changes.
    pub(super) fn name_twin(&mut self, parent: &mut Node, name: Bytes, mut twin: Node) {
        parent.entries += 1;
        parent.attr.links += u32::from(is_directory(&twin));
        self.kv.put(NAMES, &(parent.attr.inode, name.clone()), &(twin.attr.inode, twin.attr.kind));
        let place = Place { parent: parent.attr.inode, name };
        self.note_name(&place, twin.attr.inode, true);
        twin.place = Some(place);
        self.put(&twin);
    }

    /// Returns the twin, and what it has cost. Its names or slices come later.
    fn begin_twin(&mut self, of: &Node, is_hidden: bool) -> (Node, usize) {
        let xattrs = if of.attr.has_xattrs { self.kv.past_get(XATTRS, &of.attr.inode) } else { None };
        let bytes: usize = xattrs.iter().flatten().map(|(name, value)| name.len() + value.len()).sum();
        let mut twin = self.twin(of, xattrs);
        if is_hidden {
            twin.attr.mutability = of.attr.mutability;
        }
        let has_slices = !is_directory(of) && of.attr.size - of.attr.holes > of.inline_len();
        if of.entries > 0 || has_slices {
            self.kv.put(TO_COPY, &twin.attr.inode, &(of.attr.inode, Bytes::new()));
        }
        (twin, bytes / ROW_BYTES)
    }

    /// Takes the first step too, which finishes a small snapshot. Without `to`, it is a hidden copy.
    pub(super) fn begin_snapshot(
        &mut self,
        id: Option<RequestId>,
        inode: Inode,
        to: Option<Place>,
        replicas: Redundancy,
    ) -> Result<Changed> {
        if self.meta.snapshot.is_some() {
            return Err(Refusal::Later("another snapshot is being taken".into()));
        }
        if let Some(to) = &to {
            self.parent_to_add(to)?;
        }
        let top = Some(self.node(inode)?).filter(|top| top.attr.links > 0).ok_or(Refusal::NotFound)?;
        let is_open = |inode: &Inode| self.node(*inode).is_ok_and(|node| node.open.is_some());
        if self.being_written_under(inode).iter().any(is_open) {
            return Err(Refusal::Later("the file is being written".into()));
        }
        let last_inode = Inode(self.meta.last_inode);
        self.kv.keep_past(Some(last_inode));
        let is_hidden = to.is_none();
        if is_hidden {
            self.date_era();
        }
        let (root, _) = self.begin_twin(&top, is_hidden);
        self.put(&root);
        let (root, is_of_snapshot) = (root.attr.inode, is_snapshot(&top));
        if self.has_level(Level::RECOVERY) {
            self.kv.put(SNAPSHOT_TIMES, &root, &self.now);
        }
        let to = to.unwrap_or_else(nowhere);
        let copying = Copying { id, root, to, last_inode, is_of_snapshot, replicas, is_hidden };
        self.meta.snapshot = Some(Unfinished::Copying(copying));
        self.continue_snapshot(None)
    }

    /// Says what was made, if this step has finished it. With `why_not`, gives it up.
    pub(super) fn continue_snapshot(&mut self, why_not: Option<Refusal>) -> Result<Changed> {
        let Some(Unfinished::Copying(copying)) = self.meta.snapshot.clone() else {
            self.clear_up_after_snapshot();
            return Ok(Changed::default());
        };
        let why_not = match why_not.map_or_else(|| self.copy_some(&copying), Err) {
            Ok(false) => return Ok(Changed::default()),
            copied => copied.err(),
        };
        self.kv.keep_past(None);
        self.meta.snapshot = Some(Unfinished::Clearing);
        let mut root = self.node(copying.root)?;
        let taken_place = if copying.is_hidden { None } else { self.parent_to_add(&copying.to).err() };
        let outcome = match why_not.or(taken_place) {
            None if copying.is_hidden => {
                // Its caller learns from this which instant it is of.
                root.attr.ctime = self.time_of_snapshot(&root);
                Ok(self.hide(root, copying.id.map(|id| id.client).unwrap_or_default()))
            }
            None => self.attach(&copying.to, root),
            Some(refusal) => {
                self.orphan_top(root);
                Err(refusal)
            }
        };
        self.remember_outcome(copying.id.filter(|id| self.earlier_outcome(*id).is_none()), &outcome);
        self.clear_up_after_snapshot();
        outcome
    }

    /// Says whether all has been copied.
    fn copy_some(&mut self, copying: &Copying) -> Result<bool> {
        // Twins that are added have higher numbers.
        let (mut rows, mut first) = (0, Inode(0));
        while rows < STEP_ROWS {
            let Some((twin, (original, from))) = self.kv.all(TO_COPY, first).next() else { return Ok(true) };
            first = twin;
            let (node, most) = (self.node(twin)?, STEP_ROWS - rows);
            let (copied, next) = match is_directory(&node) {
                true => self.copy_names(node, original, from, most, copying)?,
                false => self.copy_slices(&node, original, from, most, copying),
            };
            match next {
                Some(next) => self.kv.put(TO_COPY, &twin, &(original, next)),
                None => self.kv.remove(TO_COPY, &twin),
            }
            rows += copied.max(1);
        }
        Ok(false)
    }

    /// Returns how many rows it took, and the key to go on from.
    fn copy_slices(
        &mut self,
        twin: &Node,
        original: Inode,
        from: Bytes,
        most: usize,
        copying: &Copying,
    ) -> (usize, Option<Bytes>) {
        let from = u64::read(&mut &from[..]).unwrap_or(0);
        let rows: Vec<_> = self.kv.past_under(SLICES, original, from).take(most + 1).collect();
        for (end, row) in rows.iter().take(most) {
            if let Some(slice) = self.slice(*row) {
                self.add_slice(twin.attr.inode, (*end, slice), twin.wanted(copying.replicas));
            }
        }
        (rows.len(), rows.get(most).map(|(end, _)| Bytes::copy_from_slice(&end.to_be_bytes())))
    }

    /// The same for a directory. Snapshots that are nested in it are left out, or borrowed by a hidden copy.
    fn copy_names(
        &mut self,
        mut parent: Node,
        original: Inode,
        from: Bytes,
        most: usize,
        copying: &Copying,
    ) -> Result<(usize, Option<Bytes>)> {
        let names: Vec<_> = self.kv.past_under(NAMES, original, from).take(most + 1).collect();
        let (mut rows, mut next) = (0, None);
        for (name, (inode, _)) in names {
            if rows >= most {
                next = Some(name);
                break;
            }
            rows += 1;
            // A snapshot that is being dismantled can have names of files that are gone.
            let Some(node) = self.kv.past_get(NODES, &inode) else { continue };
            if is_snapshot(&node) != copying.is_of_snapshot {
                if copying.is_hidden {
                    self.borrow_snapshot(&mut parent, name, &node);
                }
                continue;
            }
            let has_other_names = !is_directory(&node) && node.attr.links > 1;
            let earlier_twin = if has_other_names { self.kv.get(TWINS, &inode) } else { None };
            let twin = match earlier_twin {
                Some(twin) => {
                    let mut twin = self.node(twin)?;
                    twin.attr.links += 1;
                    twin
                }
                None => {
                    let (twin, cost) = self.begin_twin(&node, copying.is_hidden);
                    if has_other_names {
                        self.kv.put(TWINS, &inode, &twin.attr.inode);
                    }
                    rows += cost;
                    twin
                }
            };
            self.name_twin(&mut parent, name, twin);
        }
        self.put(&parent);
        Ok((rows, next))
    }

    fn clear_up_after_snapshot(&mut self) {
        let chunks = self.take_rows(HELD_CHUNKS, ChunkId(0));
        let inline = self.take_rows(HELD_INLINE, 0);
        let others = [
            self.take_rows(PAST, Bytes::new()).len(),
            self.take_rows(TWINS, Inode(0)).len(),
            self.take_rows(TO_COPY, Inode(0)).len(),
        ];
        if others.into_iter().chain([chunks.len(), inline.len()]).all(|taken| taken < STEP_ROWS) {
            self.meta.snapshot = None;
        }
        for chunk in chunks {
            self.release_chunk(chunk);
        }
        for id in inline {
            self.unshare_inline(id);
        }
    }

    /// Removes one step's worth of a table's rows, and returns their keys.
    fn take_rows<K: Key, V: DeserializeOwned>(&mut self, table: Table<K, V>, first: K) -> Vec<K> {
        let keys: Vec<K> = self.kv.all(table, first).take(STEP_ROWS).map(|(key, _)| key).collect();
        for key in &keys {
            self.kv.remove(table, key);
        }
        keys
    }

    pub(super) fn snapshot_to_delete(&self, place: &Place) -> Result<Node> {
        self.parent_to_change(place)?;
        Some(self.lookup(place)?).filter(is_snapshot).ok_or_else(|| Refusal::Invalid("not a snapshot".into()))
    }

    pub(super) fn delete_snapshot(&mut self, place: &Place) -> Result<Changed> {
        let top = self.snapshot_to_delete(place)?;
        if let Some(Unfinished::Copying(Copying { is_hidden: true, .. })) = self.meta.snapshot {
            return Err(Refusal::Later("a backup is beginning, and may need the snapshot".into()));
        }
        let (inode, has_names) = (top.attr.inode, top.entries > 0);
        let changed = self.drop_name(place, top)?;
        if self.is_borrowed(inode) {
            self.kv.remove(ORPHANS, &inode);
            return Ok(changed);
        }
        self.forget_time(inode);
        if has_names {
            self.kv.put(TO_DISMANTLE, &inode, &());
        }
        self.dismantle_some();
        Ok(changed)
    }

    fn forget_time(&mut self, top: Inode) {
        if self.kv.get(SNAPSHOT_TIMES, &top).is_some() {
            self.kv.remove(SNAPSHOT_TIMES, &top);
        }
    }

    /// As `orphan_twin`, for the top of a snapshot or of a hidden tree.
    pub(super) fn orphan_top(&mut self, top: Node) {
        self.forget_time(top.attr.inode);
        self.orphan_twin(top);
    }

    /// Its files go once nobody has them open, as other deleted files do.
    fn orphan_twin(&mut self, mut node: Node) {
        (node.attr.links, node.place) = (0, None);
        self.kv.put(ORPHANS, &node.attr.inode, &());
        if node.entries > 0 {
            self.kv.put(TO_DISMANTLE, &node.attr.inode, &());
        }
        self.put(&node);
    }

    pub(super) fn dismantle_some(&mut self) {
        let mut rows = 0;
        for (inode, ()) in self.kv.all(TO_DISMANTLE, Inode(0)).take(STEP_ROWS).collect::<Vec<_>>() {
            if rows >= STEP_ROWS {
                return;
            }
            let most = STEP_ROWS - rows;
            let removed = match self.node(inode) {
                Ok(directory) => self.dismantle_names(directory, most),
                Err(_) => {
                    let ends: Vec<u64> =
                        self.kv.under(SLICES, inode, 0).take(most).map(|(end, _)| end).collect();
                    for end in &ends {
                        self.remove_slice(inode, *end);
                    }
                    ends.len()
                }
            };
            if removed < most {
                self.kv.remove(TO_DISMANTLE, &inode);
            }
            rows += removed.max(1);
        }
    }

    fn dismantle_names(&mut self, mut directory: Node, most: usize) -> usize {
        let parent = directory.attr.inode;
        let names: Vec<_> = self.kv.under(NAMES, parent, Bytes::new()).take(most).collect();
        for (name, (inode, _)) in &names {
            self.kv.remove(NAMES, &(parent, name.clone()));
            self.note_name(&Place { parent, name: name.clone() }, *inode, false);
            // A file with several names may have gone with the first.
            if let Ok(node) = self.node(*inode)
                && !self.give_back(parent, &node)
            {
                self.orphan_twin(node);
            }
        }
        directory.entries -= names.len() as u64;
        self.put(&directory);
        names.len()
    }
}
