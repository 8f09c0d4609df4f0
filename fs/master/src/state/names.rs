//! Directories: making, linking, removing and renaming.

use super::{
    Result, State,
    checks::{check_no_open_chunk, check_nothing_lost},
    rows::{NAMES, Node, ORPHANS},
};
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    limits::LINK_BYTES,
    master_api::Changed,
    node::{Attr, Kind, Mutability, NewNode, Place, RenameMode},
    redundancy::Redundancy,
    refusal::Refusal,
    time::Time,
    trash::Loss,
    version::Level,
};

/// As on ext4.
pub(super) const MOST_LINKS: u32 = 65_000;
const DIRECTORY_SIZE: u64 = 4096;
const SET_GROUP: u16 = 0o2000;

pub(super) fn is_directory(node: &Node) -> bool {
    node.attr.kind == Kind::Directory
}

pub(super) fn check_not_snapshot(node: &Node) -> Result<()> {
    if node.attr.mutability == Mutability::Snapshot { Err(Refusal::ReadOnly) } else { Ok(()) }
}

fn key(place: &Place) -> (Inode, Bytes) {
    (place.parent, place.name.clone())
}

impl State {
    pub fn find(&self, place: &Place) -> Option<Inode> {
        self.kv.get(NAMES, &key(place)).map(|(inode, _)| inode)
    }

    pub fn lookup(&self, place: &Place) -> Result<Node> {
        place.check_name()?;
        match self.find(place) {
            Some(inode) => self.node(inode),
            None => self.directory(place.parent).and(Err(Refusal::NotFound)),
        }
    }

    pub fn directory(&self, inode: Inode) -> Result<Node> {
        Some(self.node(inode)?).filter(is_directory).ok_or(Refusal::NotDirectory)
    }

    /// The node's place, then its parent's, and so on towards the root.
    pub(super) fn places(&self, inode: Inode) -> impl Iterator<Item = Place> {
        let place = |inode| self.node(inode).ok()?.place;
        std::iter::successors(place(inode), move |below| place(below.parent))
    }

    /// Whether `inode` is `top` or lies under it, by the last name that it was given.
    pub(super) fn is_within(&self, inode: Inode, top: Inode) -> bool {
        inode == top || self.places(inode).any(|place| place.parent == top)
    }

    /// One of the node's paths, or else its number.
    pub fn path(&self, inode: Inode) -> Bytes {
        self.path_from(Inode::ROOT, inode)
    }

    /// The same, as if `top` were the root.
    pub fn path_from(&self, top: Inode, inode: Inode) -> Bytes {
        let (mut places, mut reached) = (Vec::new(), inode);
        for place in self.places(inode) {
            if reached == top {
                break;
            }
            reached = place.parent;
            places.push(place);
        }
        if reached != top {
            return format!("inode {inode}").into();
        }
        let names: Vec<&[u8]> = places.iter().rev().map(|place| &place.name[..]).collect();
        [&b"/"[..], &names.join(&b'/')].concat().into()
    }

    /// The directory of a place whose name may change.
    pub(super) fn parent_to_change(&self, place: &Place) -> Result<Node> {
        place.check_name()?;
        let parent = self.directory(place.parent)?;
        check_not_snapshot(&parent)?;
        if parent.attr.links == 0 { Err(Refusal::NotFound) } else { Ok(parent) }
    }

    /// The directory of a place that can take a new name.
    pub(super) fn parent_to_add(&self, place: &Place) -> Result<Node> {
        let parent = self.parent_to_change(place)?;
        if self.find(place).is_some() { Err(Refusal::Exists) } else { Ok(parent) }
    }

    pub(super) fn new_inode(&mut self) -> Inode {
        self.meta.last_inode += 1;
        self.meta.nodes += 1;
        Inode(self.meta.last_inode)
    }

    /// A node that counts one name, and is not stored yet.
    pub(super) fn new_node(&mut self, new: &NewNode, replicas: Redundancy) -> Node {
        let mut attr = Attr::default();
        (attr.inode, attr.kind, attr.mode) = (self.new_inode(), new.kind, new.mode & 0o7777);
        (attr.uid, attr.gid, attr.device, attr.replicas) = (new.uid, new.gid, new.device, replicas);
        (attr.atime, attr.mtime, attr.ctime) = (self.now, self.now, self.now);
        (attr.links, attr.size) = if new.kind == Kind::Directory { (2, DIRECTORY_SIZE) } else { (1, 0) };
        Node { attr, made: self.time_of_making(), ..Node::default() }
    }

    pub(super) fn time_of_making(&self) -> Option<Time> {
        (self.meta.level >= Level::RECOVERY).then_some(self.now)
    }

    /// Gives a stored directory one more name, or one less, and returns what it then looks like.
    fn count_entry(&mut self, parent: Inode, node: &Node, by: i32) -> Result<Attr> {
        let mut parent = self.node(parent)?;
        parent.entries = parent.entries.saturating_add_signed(by.into());
        parent.attr.links = parent.attr.links.saturating_add_signed(if is_directory(node) { by } else { 0 });
        (parent.attr.mtime, parent.attr.ctime) = (self.now, self.now);
        self.put(&parent);
        Ok(parent.attr)
    }

    /// Stores a node under a free name. Its own count of links is the caller's to keep.
    pub(super) fn attach(&mut self, place: &Place, mut node: Node) -> Result<Changed> {
        self.assert_invariant(self.find(place).is_none(), "a name is free before it is given");
        self.kv.put(NAMES, &key(place), &(node.attr.inode, node.attr.kind));
        self.note_name(place, node.attr.inode, true);
        let parent = Some(self.count_entry(place.parent, &node, 1)?);
        node.place = Some(place.clone());
        Ok(Changed { parent, ..self.touch(node) })
    }

    fn detach(&mut self, place: &Place, node: &Node) -> Result<Attr> {
        self.kv.remove(NAMES, &key(place));
        self.note_name(place, node.attr.inode, false);
        self.count_entry(place.parent, node, -1)
    }

    /// Takes a name away for good.
    pub(super) fn drop_name(&mut self, place: &Place, mut node: Node) -> Result<Changed> {
        let parent = Some(self.detach(place, &node)?);
        node.place.take_if(|known| known == place);
        node.attr.links = if is_directory(&node) { 0 } else { node.attr.links.saturating_sub(1) };
        if node.is_abandoned() {
            self.kv.put(ORPHANS, &node.attr.inode, &());
        }
        Ok(Changed { parent, ..self.touch(node) })
    }

    pub(super) fn create(&mut self, place: &Place, new: &NewNode) -> Result<Changed> {
        let parent = self.parent_to_add(place)?.attr;
        if new.target.len() > LINK_BYTES {
            return Err(Refusal::NameTooLong);
        }
        let mut node = self.new_node(new, parent.replicas);
        if parent.mode & SET_GROUP != 0 {
            node.attr.gid = parent.gid;
            if is_directory(&node) {
                node.attr.mode |= SET_GROUP;
            }
        }
        if new.kind == Kind::Symlink {
            self.keep_inline(&mut node, &new.target, new.target.len() as u32);
        }
        self.attach(place, node)
    }

    pub(super) fn create_unnamed(&mut self, like: Inode, new: &NewNode) -> Result<Changed> {
        let like = self.node(like)?;
        check_not_snapshot(&like)?;
        let mut node = self.new_node(&NewNode { kind: Kind::File, ..new.clone() }, like.attr.replicas);
        if is_directory(&like) && like.attr.mode & SET_GROUP != 0 {
            node.attr.gid = like.attr.gid;
        }
        node.attr.links = 0;
        let inode = node.attr.inode;
        self.kv.put(ORPHANS, &inode, &());
        let changed = self.touch(node);
        // It may stand in for a file with several names, and must be within reach wherever that is.
        let line = match is_directory(&like) {
            true => self.line_from(like.attr.inode),
            false => self.line_of_fences(like.attr.inode),
        };
        self.remember_line(inode, line);
        Ok(changed)
    }

    pub(super) fn link(&mut self, inode: Inode, place: &Place) -> Result<Changed> {
        self.parent_to_add(place)?;
        let mut node = self.node(inode)?;
        check_not_snapshot(&node)?;
        match node.attr.links {
            _ if is_directory(&node) => return Err(Refusal::IsDirectory),
            MOST_LINKS.. => return Err(Refusal::TooManyLinks),
            // A racing unlink must not be undone.
            0 => return Err(Refusal::NotFound),
            _ => node.attr.links += 1,
        }
        self.attach(place, node)
    }

    pub(super) fn give_name(&mut self, inode: Inode, place: &Place) -> Result<Changed> {
        self.parent_to_add(place)?;
        let mut node = self.node(inode)?;
        if node.attr.links > 0 || is_directory(&node) {
            return self.link(inode, place);
        }
        check_not_snapshot(&node)?;
        check_nothing_lost(&node)?;
        node.attr.links = 1;
        self.kv.remove(ORPHANS, &inode);
        self.attach(place, node)
    }

    pub(super) fn remove(&mut self, place: &Place, directory: bool) -> Result<Changed> {
        self.parent_to_change(place)?;
        let mut node = self.lookup(place)?;
        check_removable(&node, directory)?;
        self.trash_name(place, &mut node, Loss::Deleted);
        self.drop_name(place, node)
    }

    pub(super) fn rename(&mut self, from: &Place, to: &Place, mode: RenameMode) -> Result<Changed> {
        self.parent_to_change(from)?;
        self.parent_to_change(to)?;
        let moved = self.lookup(from)?;
        let other = match (self.find(to), mode) {
            (Some(_), RenameMode::NoReplace) => return Err(Refusal::Exists),
            (None, RenameMode::Exchange) => return Err(Refusal::NotFound),
            (Some(inode), _) if inode == moved.attr.inode => return Ok(Changed::default()),
            (inode, _) => inode.map(|inode| self.node(inode)).transpose()?,
        };
        self.check_not_into_itself(&moved, to)?;
        match other {
            Some(other) if mode == RenameMode::Exchange => {
                self.check_not_into_itself(&other, from)?;
                // An open chunk is no ground for refusal here: the logs of 0.1.0 have such exchanges.
                check_nothing_lost(&moved)?;
                check_nothing_lost(&other)?;
                self.detach(from, &moved)?;
                self.detach(to, &other)?;
                self.attach(from, other)?;
            }
            Some(mut other) => {
                check_removable(&other, is_directory(&moved))?;
                check_no_open_chunk(&moved)?;
                check_nothing_lost(&moved)?;
                self.trash_name(to, &mut other, Loss::RenamedOver);
                self.detach(from, &moved)?;
                self.drop_name(to, other)?;
            }
            None => _ = self.detach(from, &moved)?,
        }
        self.attach(to, moved)
    }

    fn check_not_into_itself(&self, moved: &Node, to: &Place) -> Result<()> {
        if is_directory(moved) && self.is_within(to.parent, moved.attr.inode) {
            return Err(Refusal::Invalid("a directory cannot move into itself".into()));
        }
        Ok(())
    }
}

fn check_removable(node: &Node, as_directory: bool) -> Result<()> {
    match (is_directory(node), as_directory) {
        (true, false) => Err(Refusal::IsDirectory),
        (false, true) => Err(Refusal::NotDirectory),
        _ if node.entries > 0 => check_not_snapshot(node).and(Err(Refusal::NotEmpty)),
        _ => check_not_snapshot(node),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{database::Database, kv::Kv};
    use cairn_wire::{
        ids::{ChunkId, ServerId},
        os::OsDisk,
        time::Time,
    };

    #[test]
    fn an_exchange_of_files_with_open_chunks_replays_as_it_was_acknowledged() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::create(&*OsDisk::shared(directory.path()).unwrap(), 1 << 20).unwrap();
        let mut state = State::new(Kv::new(database.rows().unwrap()));
        state.begin(Time::default(), 1, (0, 0));
        let places = ["new", "current"].map(|name| Place::new(Inode(1), name));
        let mut inodes = Vec::new();
        for (chunk, place) in (1..).zip(&places) {
            let file =
                state.new_node(&NewNode { kind: Kind::File, ..NewNode::default() }, Redundancy::of_copies(0));
            let inode = file.attr.inode;
            state.attach(place, file).unwrap();
            state.add_chunk(inode, ChunkId(chunk), vec![ServerId(1)], Redundancy::of_copies(1)).unwrap();
            inodes.push(Some(inode));
        }
        state.rename(&places[0], &places[1], RenameMode::Exchange).unwrap();
        assert_eq!(inodes, [state.find(&places[1]), state.find(&places[0])]);
    }
}
