//! Snapshots: read-only copies of a tree that share its chunks.

use super::{
    Result, State,
    content::check_no_open_chunk,
    names::is_directory,
    rows::{NAMES, NODE_BYTES, Node, ORPHANS, SCHEDULES, XATTRS},
};
use crate::storage::backend::PAGE_BYTES;
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    master_api::{Change, Changed},
    node::{Mutability, Place},
    refusal::Refusal,
    status::Schedule,
};
use std::collections::BTreeMap;

/// A snapshot is one step, whose rows all wait in memory for the next checkpoint.
const MOST_NAMES: usize = 1_000_000;
/// What one of a file's chunks takes in the list of its extents.
const EXTENT_BYTES: u64 = 64;

fn is_snapshot(node: &Node) -> bool {
    node.attr.mutability == Mutability::Snapshot
}

impl State {
    pub fn has_name(&self, inode: Inode) -> bool {
        self.node(inode).is_ok_and(|node| node.attr.links > 0)
    }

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
                directories.extend(is_directory(&node).then_some(inode));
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
            let extents = self.extents(inode).len() as u64;
            new_bytes += extents * EXTENT_BYTES;
            edited_rows += extents;
        }
        Ok(new_bytes + (edited_rows * PAGE_BYTES).min(database_bytes))
    }

    /// A read-only twin, not stored yet, of a node without its entries.
    fn twin(&mut self, of: &Node) -> Node {
        let mut twin = Node { attr: of.attr.clone(), ..Node::default() };
        twin.attr.inode = self.new_inode();
        (twin.attr.mutability, twin.attr.links) =
            (Mutability::Snapshot, if is_directory(of) { 2 } else { 1 });
        self.share(of, &mut twin);
        if let Some(xattrs) = of.attr.has_xattrs.then(|| self.kv.get(XATTRS, &of.attr.inode)).flatten() {
            self.kv.put(XATTRS, &twin.attr.inode, &xattrs);
        }
        twin
    }

    pub(super) fn snapshot(&mut self, inode: Inode, to: &Place) -> Result<Changed> {
        self.parent_to_add(to)?;
        let top = Some(self.node(inode)?).filter(|top| top.attr.links > 0).ok_or(Refusal::NotFound)?;
        let names = self.walk(&top)?;
        let root = self.twin(&top);
        self.put(&root);
        // Of directories, and of files that may be met again under another name.
        let mut twins = BTreeMap::from([(inode, root.attr.inode)]);
        for (Place { parent, name }, inode) in names {
            let original = self.node(inode)?;
            let mut twin = match twins.get(&inode) {
                Some(twin) => self.node(*twin)?,
                None => self.twin(&original),
            };
            if original.attr.links > 1 && twins.insert(inode, twin.attr.inode).is_some() {
                twin.attr.links += 1;
            }
            let mut parent = self.node(twins[&parent])?;
            parent.entries += 1;
            parent.attr.links += u32::from(is_directory(&twin));
            self.kv.put(NAMES, &(parent.attr.inode, name.clone()), &(twin.attr.inode, twin.attr.kind));
            twin.place = Some(Place { parent: parent.attr.inode, name });
            self.put(&twin);
            self.put(&parent);
        }
        self.attach(to, self.node(root.attr.inode)?)
    }

    pub(super) fn delete_snapshot(&mut self, place: &Place) -> Result<Changed> {
        self.parent_to_change(place)?;
        let top = self.lookup(place)?;
        if !is_snapshot(&top) {
            return Err(Refusal::Invalid("not a snapshot".into()));
        }
        for (Place { parent, name }, inode) in self.walk(&top)? {
            let mut node = self.node(inode)?;
            (node.attr.links, node.entries, node.place) = (0, 0, None);
            self.put(&node);
            self.kv.remove(NAMES, &(parent, name));
            self.kv.put(ORPHANS, &inode, &());
        }
        self.drop_name(place, Node { entries: 0, ..top })
    }

    pub(super) fn set_schedule(&mut self, directory: Inode, schedule: Option<Schedule>) -> Result<Changed> {
        super::names::check_not_snapshot(&self.directory(directory)?)?;
        let present = self.kv.get(SCHEDULES, &directory);
        match schedule {
            Some(Schedule { every_seconds: 0, .. } | Schedule { keep: 0, .. }) => {
                return Err(Refusal::Invalid("a schedule needs a period and a count of at least 1".into()));
            }
            Some(schedule) => {
                self.node(schedule.source)?;
                // The new schedule would delete the other's snapshots as its own oldest.
                if let Some(Schedule { source, .. }) = present
                    && source != schedule.source
                    && self.has_name(source)
                {
                    return Err(Refusal::Invalid(format!(
                        "that directory takes the snapshots of {}; use another, or end them with --stop",
                        String::from_utf8_lossy(&self.path(source))
                    )));
                }
                self.kv.put(SCHEDULES, &directory, &schedule);
            }
            None if present.is_none() => {
                return Err(Refusal::Invalid("it has none; cairn status lists the schedules".into()));
            }
            None => self.kv.remove(SCHEDULES, &directory),
        }
        Ok(Changed::default())
    }
}
