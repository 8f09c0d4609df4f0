//! Who may see, restore and discard an item. The kernel cannot check a file that has no name, so its rules are
//! applied here, to the directories as they were when the item was deleted.

use super::{item_at, key_of, prefix_of};
use crate::state::{
    Result, State,
    names::is_directory,
    rows::{Gate, Node, TRASH, TRASH_PATHS, Trashed},
};
use bytes::Bytes;
use cairn_wire::{
    grant::{READ, SEARCH, STICKY, WRITE, mode_allows},
    ids::Inode,
    node::{Attr, Kind, Place},
    refusal::Refusal,
    trash::{Asker, Item, ItemId, Listing, PATH_BYTES},
};

/// An asker, and where their directory is now.
pub struct Reach<'a> {
    asker: &'a Asker,
    /// From the root, with a slash after each name.
    path: Vec<u8>,
    /// The directories above theirs, which they have no need to pass. A bind mount may have let them in.
    above: Vec<Inode>,
}

impl Reach<'_> {
    fn is_root(&self) -> bool {
        self.asker.uid == 0
    }

    fn passes(&self, gate: &Gate, wanted: u16) -> bool {
        mode_allows((gate.uid, gate.gid, gate.mode), self.asker.uid, &self.asker.groups, wanted)
    }

    pub fn may(&self, node: &Attr, wanted: u16) -> bool {
        self.passes(&Gate::of(node), wanted)
    }

    /// Users have their own files, and those that they could have both read and moved away.
    fn has(&self, item: &Trashed, node: &Attr) -> bool {
        let is_in_the_way = |gate: &Gate| !self.above.contains(&gate.inode) && !self.passes(gate, SEARCH);
        let Some(parent) = item.gates.first() else { return false };
        let is_fenced_off = self.asker.fence.is_some_and(|fence| !item.fences.contains(&fence));
        if is_fenced_off || !item.path.starts_with(&self.path) || item.gates.iter().any(is_in_the_way) {
            return false;
        }
        let could_read = node.kind == Kind::Symlink || self.may(node, READ);
        let could_move = self.passes(parent, READ | WRITE | SEARCH)
            && (parent.mode & STICKY == 0 || parent.uid == self.asker.uid);
        self.is_root() || node.uid == self.asker.uid || could_read && could_move
    }

    /// Sharing a directory is not enough to destroy the last copy of another's file.
    pub fn may_discard(&self, item: &Trashed, node: &Attr) -> bool {
        let owns_parent = item.gates.first().is_some_and(|parent| parent.uid == self.asker.uid);
        self.is_root() || node.uid == self.asker.uid || owns_parent
    }
}

/// What a look through some of the trash has found.
pub struct Page {
    pub items: Vec<Item>,
    /// The key to go on from, unless it has come to the end.
    pub next: Option<Bytes>,
}

impl State {
    pub fn reach<'a>(&self, asker: &'a Asker) -> Result<Reach<'a>> {
        self.directory(asker.top)?;
        let path = self.lineage(asker.top).ok_or(Refusal::NotFound)?.path;
        let above = self.places(asker.top).map(|place| place.parent).collect();
        Ok(Reach { asker, path, above })
    }

    /// To an asker who may not have it, an item is not there.
    pub(super) fn item_for(&self, reach: &Reach, id: ItemId) -> Result<(Trashed, Node)> {
        let item = self.kv.get(TRASH, &id).ok_or(Refusal::NotInTrash)?;
        let node = self.node(item.inode)?;
        if reach.has(&item, &node.attr) { Ok((item, node)) } else { Err(Refusal::NotInTrash) }
    }

    /// The directory at a path, if the asker may make a name in it.
    pub(super) fn directory_for(&self, reach: &Reach, path: &[u8]) -> Result<Inode> {
        if path.len() > PATH_BYTES {
            return Err(Refusal::NameTooLong);
        }
        let mut directory = self.directory(reach.asker.top)?;
        for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            if !reach.may(&directory.attr, SEARCH) {
                return Err(Refusal::Denied);
            }
            directory = self.lookup(&Place::new(directory.attr.inode, name))?;
            if !is_directory(&directory) {
                return Err(Refusal::NotDirectory);
            }
        }
        if reach.may(&directory.attr, WRITE | SEARCH) {
            Ok(directory.attr.inode)
        } else {
            Err(Refusal::Denied)
        }
    }

    /// Looks at up to `rows` items, from the key `from` or else from where the listing says.
    pub fn list_trash(
        &self,
        asker: &Asker,
        listing: &Listing,
        from: Option<Bytes>,
        rows: usize,
    ) -> Result<Page> {
        let reach = self.reach(asker)?;
        let whole = |path: &[u8]| [&reach.path[..], path].concat();
        let mut prefix = prefix_of(&whole(&listing.path));
        if !listing.is_deep {
            prefix.push(0);
        }
        let after =
            listing.after.as_ref().map(|(path, number)| key_of(&whole(path), number.saturating_add(1)));
        let from = from.or(after).unwrap_or_default().max(prefix.clone().into());
        let mut page = Page { items: Vec::new(), next: None };
        let keys = self.kv.all(TRASH_PATHS, from).take_while(|(key, _)| key.starts_with(&prefix));
        for (count, (key, keep_seconds)) in keys.enumerate() {
            if count == rows {
                page.next = Some(key);
                break;
            }
            let id = item_at(&key, keep_seconds);
            if let Ok((item, Node { attr, made, .. })) = self.item_for(&reach, id) {
                let Attr { kind, mode, uid, gid, size, .. } = attr;
                let Trashed { time, loss, deleter, .. } = item;
                let path = item.path.slice(reach.path.len()..);
                page.items.push(Item { id, path, time, made, loss, deleter, kind, mode, uid, gid, size });
            }
        }
        Ok(page)
    }
}
