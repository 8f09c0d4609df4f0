//! A program that has listed a directory and goes through it in order finds the next names leased.

use bytes::Bytes;
use cairn_wire::{ids::Inode, node::Place};
use std::collections::VecDeque;

/// Few enough to be used within their leases.
const AHEAD_NAMES: usize = 32;
/// A walk comes back to a directory's page after those below it.
const MOST_PAGES: usize = 16;

struct Page {
    directory: Inode,
    /// In order.
    names: Vec<Bytes>,
    last_used: Option<usize>,
    asked_until: usize,
}

#[derive(Default)]
pub struct LookAhead(VecDeque<Page>);

impl LookAhead {
    pub fn note_listed(&mut self, directory: Inode, names: Vec<Bytes>) {
        self.0.truncate(MOST_PAGES - 1);
        self.0.push_front(Page { directory, names, last_used: None, asked_until: 0 });
    }

    /// The places to look up in the background, now that a program has looked up `place`.
    pub fn after(&mut self, place: &Place) -> Vec<Place> {
        let mut pages = self.0.iter_mut().filter(|page| page.directory == place.parent);
        let found = pages.find_map(|page| Some((page.names.binary_search(&place.name).ok()?, page)));
        let Some((at, page)) = found else { return Vec::new() };
        let in_order =
            page.last_used.replace(at).is_some_and(|last| last < at && at - last <= AHEAD_NAMES / 4);
        if !in_order || page.asked_until > at + AHEAD_NAMES / 4 {
            return Vec::new();
        }
        let from = page.asked_until.max(at + 1);
        page.asked_until = page.names.len().min(from + AHEAD_NAMES);
        let names = page.names[from..page.asked_until].iter().cloned();
        names.map(|name| Place { parent: place.parent, name }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked_for(looked_up: impl Iterator<Item = u8>) -> Vec<u8> {
        let mut ahead = LookAhead::default();
        ahead.note_listed(Inode(1), (0..100).map(|name| vec![name].into()).collect());
        let places = looked_up.flat_map(|name| ahead.after(&Place::new(Inode(1), [name])));
        places.map(|place| place.name[0]).collect()
    }

    #[test]
    fn only_a_walk_in_order_is_run_ahead_of_and_each_name_once() {
        assert_eq!(asked_for(0..100), Vec::from_iter(2..100));
        assert_eq!(asked_for([7, 7, 90, 3, 200].into_iter()), [0u8; 0]);
    }
}
