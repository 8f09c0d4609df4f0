//! What the master has said and promised to recall before it changes.

use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    limits::LEASE,
    master_api::{Change, Changed},
    node::{Place, View},
};
use std::{collections::BTreeMap, sync::Arc};
use tokio::time::Instant;

/// A view may hold a small file, so this bounds them to some 40 MiB.
const MOST_VIEWS: usize = 4096;

/// When a question was asked. A lease counts from then, and only if no recall has come since.
#[derive(Clone, Copy)]
pub struct Moment {
    time: Instant,
    recalls: u64,
}

#[derive(Clone)]
pub struct Leased {
    pub view: Arc<View>,
    /// When the lease ends, if there is one.
    pub until: Option<Instant>,
}

#[derive(Default)]
pub struct Leases {
    views: BTreeMap<Inode, (Moment, Arc<View>)>,
    names: BTreeMap<(Inode, Bytes), (Moment, Inode)>,
    /// Kept for as long as a lease that was asked for earlier could last.
    recalled: BTreeMap<Inode, Moment>,
    recalls: u64,
    swept: Option<Instant>,
    /// This client's changes that have not been answered, by slot. Others may already see their
    /// effects, and the master recalls nothing from their maker, so no lease counts on what they touch.
    pub unanswered: BTreeMap<u32, Change>,
}

fn key(place: &Place) -> (Inode, Bytes) {
    (place.parent, place.name.clone())
}

impl Leases {
    pub fn now(&self) -> Moment {
        Moment { time: Instant::now(), recalls: self.recalls }
    }

    /// When a lease ends that still holds.
    fn holds(&self, inode: Inode, asked: Moment) -> Option<Instant> {
        let recalled = self.recalled.get(&inode).is_some_and(|recall| recall.recalls > asked.recalls);
        Some(asked.time + LEASE).filter(|until| !recalled && Instant::now() < *until)
    }

    pub fn view(&self, inode: Inode) -> Option<Leased> {
        let (asked, view) = self
            .views
            .get(&inode)
            .filter(|_| !self.unanswered.values().any(|change| change.nodes_altered().contains(&inode)))?;
        Some(Leased { until: Some(self.holds(inode, *asked)?), view: view.clone() })
    }

    pub fn lookup(&self, place: &Place) -> Option<Leased> {
        let (asked, inode) = self
            .names
            .get(&key(place))
            .filter(|_| !self.unanswered.values().any(|change| change.places_left().contains(&place)))?;
        let (until, leased) = (self.holds(*inode, *asked)?, self.view(*inode)?);
        Some(Leased { until: leased.until.min(Some(until)), ..leased })
    }

    pub fn accept(&mut self, asked: Moment, view: View, place: Option<&Place>) -> Leased {
        let (inode, view) = (view.attr.inode, Arc::new(view));
        let until = self.holds(inode, asked).filter(|_| view.leased);
        if until.is_some() {
            self.sweep();
            self.views.insert(inode, (asked, view.clone()));
            self.names.extend(place.map(|place| (key(place), (asked, inode))));
        }
        Leased { view, until }
    }

    pub fn recall(&mut self, inode: Inode) {
        self.sweep();
        self.recalls += 1;
        self.recalled.insert(inode, self.now());
        self.views.remove(&inode);
    }

    /// The master recalls nothing from the client that makes a change: its reply does that.
    pub fn follow_own_change(
        &mut self,
        asked: Moment,
        change: &Change,
        changed: &Changed,
        mut stale: Vec<Inode>,
        view: Option<Box<View>>,
    ) {
        let view = view.filter(|view| self.holds(view.attr.inode, asked).is_some());
        stale.extend(changed.node.as_ref().map(|node| node.inode));
        if let Change::Rename { from, to, .. } = change {
            stale.extend(self.names.remove(&key(to)).map(|(_, replaced)| replaced));
            stale.extend((from.parent != to.parent).then_some(from.parent));
        }
        stale.into_iter().for_each(|inode| self.recall(inode));
        if let Some(view) = view {
            let place = if let Change::Create { place, .. } = change { Some(place) } else { None };
            self.accept(Moment { recalls: self.recalls, ..asked }, *view, place);
        }
        if let Some(parent) = &changed.parent
            && let Some((_, known)) = self.views.get_mut(&parent.inode)
            && known.attr.ctime <= parent.ctime
        {
            let known = &mut Arc::make_mut(known).attr;
            (known.links, known.mtime, known.ctime) = (parent.links, parent.mtime, parent.ctime);
        }
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        if self.views.len() >= MOST_VIEWS {
            self.views.clear();
        }
        if self.swept.is_none_or(|swept| swept + LEASE < now) {
            self.swept = Some(now);
            self.views.retain(|_, (asked, _)| now < asked.time + LEASE);
            self.names.retain(|_, (asked, _)| now < asked.time + LEASE);
            self.recalled.retain(|_, recall| now < recall.time + LEASE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::node::{Attr, RenameMode};

    #[test]
    fn no_lease_counts_on_what_an_unanswered_change_touches() {
        let (mut leases, inode) = (Leases::default(), Inode(2));
        let [place, other] = ["name", "other"].map(|name| Place::new(Inode(1), name));
        let mut attr = Attr::default();
        attr.inode = inode;
        let (inline, extents) = Default::default();
        let view = View {
            attr,
            stamped: None,
            inline,
            extents,
            covers: 0..0,
            open: None,
            leased: true,
            sole_writer: false,
            draft: None,
            level: Default::default(),
        };
        // From the future, so that it outlasts a slow test.
        leases.accept(Moment { time: Instant::now() + 100 * LEASE, recalls: 0 }, view, Some(&place));
        let mut holds_during = |change| {
            leases.unanswered.insert(0, change);
            leases.lookup(&place).is_some()
        };
        assert!(!holds_during(Change::Rename {
            from: other.clone(),
            to: place.clone(),
            mode: RenameMode::Replace
        }));
        assert!(!holds_during(Change::Truncate { inode, size: 0 }));
        assert!(!holds_during(Change::Replace { inode: Inode(9), with: inode, must_cover: false }));
        assert!(!holds_during(Change::Link { inode, place: other.clone() }));
        assert!(holds_during(Change::Unlink { place: other }));
    }
}
