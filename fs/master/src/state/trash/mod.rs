//! The trash: names and contents that were lost, each with the path that it had.
//!
//! An item holds a node as a name does, so the node is not freed while the item lasts. A file that is emptied
//! or replaced keeps its inode, and a new node takes its old content. Items know nothing of each other or of
//! the directories that exist now, so each can expire or be restored by itself.

mod access;
mod restore;
mod weight;

use super::{
    State,
    names::is_directory,
    rows::{Gate, Node, ORPHANS, SCHEDULES, TRASH, TRASH_PATHS, Trashed, XATTRS},
};
use crate::storage::kv::Key;
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    node::{Attr, NewNode, Place},
    time::Time,
    trash::{DEFAULT_KEEP_SECONDS, ItemId, Loss, PATH_BYTES},
};

/// An item below more kinds of closed directory than this is for root alone.
const MOST_GATES: usize = 8;

/// What the directories above a name say about it.
struct Lineage {
    /// From the root, without the name.
    path: Vec<u8>,
    keep_seconds: u64,
    /// See `Trashed::gates`.
    gates: Vec<Gate>,
    parent_mtime: Time,
}

/// Each length of keeping has a queue, which the leader looks at every second. So a long one is made a whole number of
/// minutes, hours or days.
fn rounded_up(seconds: u64) -> u64 {
    let unit = [1, 60, 3600].into_iter().find(|unit| seconds <= 120 * unit).unwrap_or(86_400);
    seconds.next_multiple_of(unit)
}

/// The first key of `TRASH_PATHS` for a path and all below it. Each name is followed by NUL, so those keys
/// lie together.
pub fn prefix_of(path: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(path.len() + 10);
    for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
        key.extend(name);
        key.push(0);
    }
    key
}

/// No name is empty, so the second NUL puts a path's own items before those below it.
pub fn key_of(path: &[u8], number: u64) -> Bytes {
    let mut key = prefix_of(path);
    key.push(0);
    key.extend(number.to_be_bytes());
    key.into()
}

/// The item that a row of `TRASH_PATHS` stands for.
pub fn item_at(key: &[u8], keep_seconds: u64) -> ItemId {
    ItemId { keep_seconds, number: key.last_chunk().map_or(0, |number| u64::from_be_bytes(*number)) }
}

impl Key for ItemId {
    fn write(&self, out: &mut Vec<u8>) {
        (self.keep_seconds, self.number).write(out);
    }

    fn read(from: &mut &[u8]) -> Option<ItemId> {
        let (keep_seconds, number) = Key::read(from)?;
        Some(ItemId { keep_seconds, number })
    }
}

impl Gate {
    fn of(directory: &Attr) -> Gate {
        Gate { inode: directory.inode, uid: directory.uid, gid: directory.gid, mode: directory.mode }
    }

    /// Nobody but root passes it.
    pub fn shut() -> Gate {
        Gate { inode: Inode(0), uid: 0, gid: 0, mode: 0 }
    }

    pub fn lets_everyone_through(&self) -> bool {
        self.mode & 0o111 == 0o111
    }

    fn is_like(&self, other: &Gate) -> bool {
        (self.uid, self.gid, self.mode & 0o111) == (other.uid, other.gid, other.mode & 0o111)
    }
}

impl State {
    /// `None` if the directory has no path, or one that is too long.
    fn lineage(&self, parent: Inode) -> Option<Lineage> {
        let mut directory = self.node(parent).ok()?;
        let (mut gates, parent_mtime) = (vec![Gate::of(&directory.attr)], directory.attr.mtime);
        let (mut names, mut bytes, mut keep_seconds) = (Vec::new(), 0, directory.attr.keep);
        while directory.attr.inode != Inode::ROOT {
            let place = directory.place?;
            bytes += place.name.len() + 1;
            if bytes > PATH_BYTES {
                return None;
            }
            names.push(place.name);
            directory = self.node(place.parent).ok()?;
            keep_seconds = keep_seconds.or(directory.attr.keep);
            let gate = Gate::of(&directory.attr);
            if !gate.lets_everyone_through() && !gates.iter().any(|known| known.is_like(&gate)) {
                gates.push(gate);
            }
        }
        if gates.len() > MOST_GATES {
            gates = vec![Gate::shut()];
        }
        let mut path = Vec::with_capacity(bytes);
        for name in names.iter().rev() {
            path.extend(name);
            path.push(b'/');
        }
        let keep_seconds = keep_seconds.unwrap_or(DEFAULT_KEEP_SECONDS);
        Some(Lineage { path, keep_seconds, gates, parent_mtime })
    }

    /// The item that a node's loss would leave, and for how long, if any is to be kept.
    fn plan_item(&self, place: Option<&Place>, node: &Node, loss: Loss) -> Option<(Trashed, u64)> {
        let deleter = self.deleter?;
        let (lineage, path) = match place {
            Some(place) => {
                let lineage = self.lineage(place.parent)?;
                let path = Bytes::from([&lineage.path[..], &place.name].concat());
                (lineage, path)
            }
            // It has names, but has lost the last that it was given. Who can reach the others is not known.
            None => {
                let lineage = Lineage { gates: vec![Gate::shut()], ..self.lineage(Inode::ROOT)? };
                (lineage, format!("inode {}", node.attr.inode).into())
            }
        };
        let keep_seconds = rounded_up(node.attr.keep.unwrap_or(lineage.keep_seconds));
        if keep_seconds == 0 || path.len() > PATH_BYTES {
            return None;
        }
        let item = Trashed {
            path,
            inode: node.attr.inode,
            original: node.attr.inode,
            loss,
            time: self.now,
            steady_time: self.meta.clock.now(),
            deleter,
            gates: lineage.gates,
            parent_mtime: lineage.parent_mtime,
            fences: place.map_or(Vec::new(), |place| self.fences_from(place.parent)),
        };
        Some((item, keep_seconds))
    }

    /// The caller stores the node.
    fn add_item(&mut self, (item, keep_seconds): (Trashed, u64), node: &mut Node) {
        self.meta.last_trashed += 1;
        self.meta.trashed += 1;
        let id = ItemId { keep_seconds, number: self.meta.last_trashed };
        self.kv.put(TRASH_PATHS, &key_of(&item.path, id.number), &keep_seconds);
        self.kv.put(TRASH, &id, &item);
        node.trash_items += 1;
        node.last_trashed = Some(id);
    }

    /// Call it before the name is dropped, which stores the node.
    pub(super) fn trash_name(&mut self, place: &Place, node: &mut Node, loss: Loss) {
        if let Some(planned) = self.plan_item(Some(place), node, loss) {
            self.add_item(planned, node);
            if is_directory(node) {
                self.kv.remove(SCHEDULES, &node.attr.inode);
            }
        }
    }

    /// Call it before a file that has no open chunk is cleared.
    pub(super) fn trash_content(&mut self, file: &Node, loss: Loss) {
        if file.attr.links == 0 || file.attr.size == file.attr.holes {
            return;
        }
        let Some((item, keep_seconds)) = self.plan_item(file.place.as_ref(), file, loss) else { return };
        let mut old = self.new_node_like(file);
        old.attr.links = 0;
        self.share(file, &mut old);
        self.add_item((Trashed { inode: old.attr.inode, ..item }, keep_seconds), &mut old);
        self.put(&old);
    }

    /// An empty node with another's attributes, which counts one name and is not stored yet.
    fn new_node_like(&mut self, like: &Node) -> Node {
        let Attr { kind, mode, uid, gid, .. } = like.attr;
        let mut node =
            self.new_node(&NewNode { kind, mode, uid, gid, ..NewNode::default() }, like.attr.replicas);
        (node.attr.atime, node.attr.mtime, node.attr.keep) =
            (like.attr.atime, like.attr.mtime, like.attr.keep);
        node.made = like.made;
        if like.attr.has_xattrs
            && let Some(xattrs) = self.kv.get(XATTRS, &like.attr.inode)
        {
            node.attr.has_xattrs = true;
            self.kv.put(XATTRS, &node.attr.inode, &xattrs);
        }
        node
    }

    /// The caller stores the node.
    fn remove_item(&mut self, id: ItemId, item: &Trashed, node: &mut Node) {
        self.kv.remove(TRASH, &id);
        self.kv.remove(TRASH_PATHS, &key_of(&item.path, id.number));
        self.meta.trashed -= 1;
        node.trash_items = node.trash_items.checked_sub(1).expect("an item is counted by its node");
        node.last_trashed.take_if(|last| *last == id);
    }

    /// Lets go of an item, if it is there. Its node then goes as any deleted file does.
    pub(super) fn purge(&mut self, id: ItemId) {
        let Some(item) = self.kv.get(TRASH, &id) else { return };
        let Ok(mut node) = self.node(item.inode) else { return };
        self.remove_item(id, &item, &mut node);
        if node.is_abandoned() {
            self.kv.put(ORPHANS, &item.inode, &());
        }
        self.put(&node);
    }

    /// The first item of each length of keeping.
    pub fn first_items(&self) -> impl Iterator<Item = (ItemId, Trashed)> {
        let from = |keep_seconds| self.kv.all(TRASH, ItemId { keep_seconds, number: 0 }).next();
        std::iter::successors(from(0), move |(id, _)| from(id.keep_seconds + 1))
    }

    /// The first key of `TRASH_PATHS` for what lay at a node's path or below it.
    pub fn trash_prefix(&self, inode: Inode) -> Option<Bytes> {
        let path = self.path(inode);
        path.starts_with(b"/").then(|| prefix_of(&path).into())
    }

    /// Where a file that only the trash holds had its name, for a message.
    pub fn path_in_trash(&self, inode: Inode) -> Option<String> {
        let node = self.node(inode).ok().filter(|node| node.attr.links == 0)?;
        let item = self.kv.get(TRASH, &node.last_trashed?)?;
        Some(format!("/{} (in the trash)", String::from_utf8_lossy(&item.path)))
    }
}
