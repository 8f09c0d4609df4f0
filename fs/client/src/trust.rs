//! For how long a cache above the client, such as a kernel's, may answer by itself.

use crate::{leases::Leased, nodes::Nodes};
use cairn_wire::{
    node::{Attr, Kind, Mutability, Place, View},
    version::Level,
};
use tokio::time::Instant;

/// Until when each holds, unless the `Watcher` is told first.
#[derive(Clone, Copy, Default)]
pub struct Trust {
    pub name: Option<Instant>,
    pub attributes: Option<Instant>,
}

impl Nodes {
    /// For a node that is about to be shown with these attributes, and was perhaps found by a name. A recall
    /// reaches the watcher only after this has stopped allowing anything.
    pub fn trust(&self, attr: &Attr, place: Option<&Place>) -> Trust {
        let (named, leased) = {
            let leases = self.0.leases.lock();
            (place.and_then(|place| leases.lookup(place)), leases.view(attr.inode))
        };
        let Some(Leased { view, until }) = leased else { return Trust::default() };
        let can_change = attr.kind != Kind::Directory && attr.mutability == Mutability::Open;
        if can_change && view.level < Level::CACHING {
            return Trust::default();
        }
        Trust {
            name: named.filter(|named| named.view.attr.inode == attr.inode).and_then(|named| named.until),
            attributes: until.filter(|_| view.attr == *attr && self.is_at_rest(&view)),
        }
    }

    /// The attributes of what has a name, if they are leased and the file is not being written.
    pub fn at_rest(&self, place: &Place) -> Option<Attr> {
        let view = self.0.leases.lock().lookup(place)?.view;
        self.is_at_rest(&view).then(|| view.attr.clone())
    }

    fn is_at_rest(&self, view: &View) -> bool {
        // An open chunk grows without a recall.
        view.open.is_none() && view.draft.is_none() && self.is_left_alone(&view.attr)
    }

    /// Whether nothing on this client changes the file, and none of its handles here has failed or may fail.
    fn is_left_alone(&self, attr: &Attr) -> bool {
        let Some(file) = self.0.files.lock().if_open(attr.inode) else { return true };
        let stream = file.stream.lock();
        let is_untouched = attr.size == 0 && stream.last_batch == 0 && stream.mappers == 0;
        let is_finished =
            stream.writers == 0 && stream.draft.is_none() && stream.has_settled(stream.last_batch);
        (is_untouched || is_finished) && stream.lock_owners.is_empty() && stream.broken_by.is_none()
    }
}
