//! Snapshots below `Level::SLICES`, where each is made or deleted in one step. Every master must do that
//! alike while a cluster is being upgraded, and older logs have such steps.

use super::{
    Result, State,
    checks::check_no_open_chunk,
    names::is_directory,
    rows::{NAMES, NODE_BYTES, Node, ORPHANS, XATTRS},
    snapshots::is_snapshot,
};
use crate::storage::backend::PAGE_BYTES;
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    master_api::{Change, Changed},
    node::Place,
    redundancy::Redundancy,
    refusal::Refusal,
};
use std::collections::BTreeMap;

/// A snapshot is one step, whose rows all wait in memory for the next checkpoint.
const MOST_NAMES: usize = 1_000_000;
/// What one of a file's chunks takes in the list of its extents.
const EXTENT_BYTES: u64 = 64;

impl State {
    /// The names under `top`, each directory's before its own, leaving out snapshots nested in it.
    fn walk(&self, top: &Node) -> Result<Vec<(Place, Inode)>> {
        let (mut names, mut directories) = (Vec::new(), vec![top.attr.inode]);
        check_no_open_chunk(top)?;
        while let Some(parent) = directories.pop() {
            for (name, (inode, _)) in self.kv.under(NAMES, parent, Bytes::new()) {
                let node = self.node(inode)?;
                if is_snapshot(&node) != is_snapshot(top) {
                    continue;
                }
                check_no_open_chunk(&node)?;
                if names.len() == MOST_NAMES {
                    return Err(Refusal::Invalid(format!(
                        "a snapshot holds at most {MOST_NAMES} names; take one of each subdirectory"
                    )));
                }
                if is_directory(&node) {
                    directories.push(inode);
                }
                names.push((Place { parent, name }, inode));
            }
        }
        Ok(names)
    }

    /// About how much disk the next checkpoint takes, if `change` makes or deletes a snapshot.
    pub fn snapshot_cost(&self, change: &Change, database_bytes: u64) -> Result<u64> {
        let (top, is_copied) = match change {
            Change::Snapshot { inode, .. } => (self.node(*inode)?, true),
            Change::DeleteSnapshot { place } => (self.lookup(place)?, false),
            _ => return Ok(0),
        };
        let (mut new_bytes, mut edited_rows) = (0, 0);
        for (place, inode) in self.walk(&top)? {
            new_bytes += NODE_BYTES + 2 * place.name.len() as u64;
            if !is_copied {
                continue;
            }
            let xattrs = self.kv.get(XATTRS, &inode).unwrap_or_default();
            // A large row gets a page of its own, whose size is a power of two.
            new_bytes +=
                2 * xattrs.iter().map(|(name, value)| (name.len() + value.len()) as u64).sum::<u64>();
            let extents = self.slices(inode, 0).count() as u64;
            new_bytes += extents * EXTENT_BYTES;
            edited_rows += extents;
        }
        Ok(new_bytes + (edited_rows * PAGE_BYTES).min(database_bytes))
    }

    fn whole_twin(&mut self, of: &Node) -> Node {
        let twin = self.twin(of, self.kv.get(XATTRS, &of.attr.inode));
        for placed in self.all_slices(of.attr.inode) {
            self.add_slice(twin.attr.inode, placed, Redundancy::UNSET);
        }
        twin
    }

    pub(super) fn snapshot_whole(&mut self, inode: Inode, to: &Place) -> Result<Changed> {
        self.parent_to_add(to)?;
        let top = Some(self.node(inode)?).filter(|top| top.attr.links > 0).ok_or(Refusal::NotFound)?;
        let names = self.walk(&top)?;
        let root = self.whole_twin(&top);
        self.put(&root);
        // Of directories, and of files that may be met again under another name.
        let mut twins = BTreeMap::from([(inode, root.attr.inode)]);
        for (Place { parent, name }, inode) in names {
            let original = self.node(inode)?;
            let mut twin = match twins.get(&inode) {
                Some(twin) => self.node(*twin)?,
                None => self.whole_twin(&original),
            };
            if original.attr.links > 1 && twins.insert(inode, twin.attr.inode).is_some() {
                twin.attr.links += 1;
            }
            let mut parent = self.node(twins[&parent])?;
            self.name_twin(&mut parent, name, twin);
            self.put(&parent);
        }
        self.attach(to, self.node(root.attr.inode)?)
    }

    pub(super) fn delete_snapshot_whole(&mut self, place: &Place) -> Result<Changed> {
        let top = self.snapshot_to_delete(place)?;
        for (Place { parent, name }, inode) in self.walk(&top)? {
            let mut node = self.node(inode)?;
            (node.attr.links, node.entries, node.place) = (0, 0, None);
            self.put(&node);
            self.kv.remove(NAMES, &(parent, name));
            self.kv.put(ORPHANS, &inode, &());
        }
        self.drop_name(place, Node { entries: 0, ..top })
    }
}
