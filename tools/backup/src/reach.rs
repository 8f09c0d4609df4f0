//! Finding all the objects that a tree needs. What several trees share is looked at once.

use crate::{
    list::List,
    store::{Id, Store},
    tree::{Content, Entry, Named, Node, Part},
};
use anyhow::Result;
use std::collections::HashSet;

/// What an object is read as. A file may have the same bytes as a page, so having seen one says nothing of the other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Node,
    Entries,
    Parts,
    Data,
}

/// How much of a tree is there, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Found {
    All,
    /// Some objects are missing or damaged, but all are known.
    Damaged,
    /// A page cannot be read, so nobody knows what lay below it.
    Unknown,
}

#[derive(Default)]
pub struct Reach {
    seen: HashSet<(Role, Id)>,
    to_see: Vec<(Role, Id)>,
}

impl Reach {
    pub fn contains(&self, id: Id) -> bool {
        [Role::Data, Role::Parts, Role::Entries, Role::Node]
            .iter()
            .any(|role| self.seen.contains(&(*role, id)))
    }

    /// Whether a tree is all there. It forgets one that is not, as the next may share the damage.
    pub fn is_whole(&mut self, store: &Store, top: Id) -> bool {
        let is_whole = self.add(store, top) == Found::All;
        if !is_whole {
            self.seen.clear();
        }
        is_whole
    }

    /// Adds a tree, and judges those of its objects that no earlier one has.
    pub fn add(&mut self, store: &Store, top: Id) -> Found {
        let mut found = Found::All;
        self.to_see.push((Role::Node, top));
        while let Some((role, id)) = self.to_see.pop() {
            if !self.seen.insert((role, id)) {
                continue;
            }
            if self.look_into(store, role, id).is_err() {
                found = Found::Unknown;
            } else if !store.has(id) {
                found = found.max(Found::Damaged);
            }
        }
        found
    }

    fn look_into(&mut self, store: &Store, role: Role, id: Id) -> Result<()> {
        match role {
            Role::Node => self.note_node(store.get_value(id)?),
            Role::Entries => self.note_entries(store.get_value(id)?),
            Role::Parts => self.note_parts(store.get_value(id)?),
            Role::Data => {}
        }
        Ok(())
    }

    fn note_node(&mut self, node: Node) {
        match node.content {
            Content::File(file) => {
                self.to_see.extend(file.small.map(|part| (Role::Data, part.id)));
                self.note_parts(file.parts);
            }
            Content::Directory(entries) => self.note_entries(entries),
            Content::Symlink(_) | Content::Special { .. } => {}
        }
    }

    fn note_entries(&mut self, list: List<Entry>) {
        match list {
            List::Pages(pages) => self.to_see.extend(pages.into_iter().map(|page| (Role::Entries, page))),
            List::Items(entries) => {
                for entry in entries {
                    match entry.named {
                        Named::Node(node) => self.note_node(*node),
                        Named::Snapshot(snapshot) => self.to_see.push((Role::Node, snapshot.top)),
                    }
                }
            }
        }
    }

    fn note_parts(&mut self, list: List<Part>) {
        match list {
            List::Pages(pages) => self.to_see.extend(pages.into_iter().map(|page| (Role::Parts, page))),
            List::Items(parts) => self.to_see.extend(parts.into_iter().map(|part| (Role::Data, part.id))),
        }
    }
}
