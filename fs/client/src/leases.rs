//! What the master has said and promised to recall before it changes.

use crate::{
    listings::{Listing, Listings},
    moment::Moment,
};
use cairn_wire::{
    ids::Inode,
    limits::LEASE,
    master_api::{Change, Changed, Directories},
    node::{Entry, Place, View},
    version::Level,
};
use std::{collections::BTreeMap, sync::Arc};
use tokio::time::Instant;

/// What the views may take together. Beyond it, all are let go.
const MOST_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Leased {
    pub view: Arc<View>,
    /// When the lease ends, if there is one.
    pub until: Option<Instant>,
}

/// What the master says about leases in its answer to a change.
pub struct Aftermath {
    pub stale: Vec<Inode>,
    pub view: Option<Box<View>>,
    pub listings: Vec<Inode>,
}

#[derive(Default)]
pub struct Leases {
    views: BTreeMap<Inode, (Moment, Arc<View>)>,
    /// At least what the views take.
    bytes: usize,
    names: BTreeMap<Place, (Moment, Inode)>,
    listings: Listings,
    /// Kept for as long as a lease that was asked for earlier could last.
    recalled: BTreeMap<Inode, Moment>,
    recalls: u64,
    swept: Option<Instant>,
    /// The cluster's, as the last view had it.
    pub level: Option<Level>,
    /// This client's changes that have not been answered, by slot. Others may already see their
    /// effects, and the master recalls nothing from their maker, so no lease counts on what they touch.
    unanswered: BTreeMap<u32, Change>,
}

impl Leases {
    pub fn now(&self) -> Moment {
        Moment { time: Instant::now(), recalls: self.recalls }
    }

    /// A moment that is after every question so far.
    fn advance(&mut self) -> Moment {
        self.sweep();
        self.recalls += 1;
        self.now()
    }

    /// When a lease ends that still holds.
    fn holds(&self, inode: Inode, asked: Moment) -> Option<Instant> {
        let recalled = self.recalled.get(&inode).is_some_and(|recall| recall.is_after(asked));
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
            .get(place)
            .filter(|_| !self.unanswered.values().any(|change| change.places_left().contains(&place)))?;
        let (until, leased) = (self.holds(*inode, *asked)?, self.view(*inode)?);
        Some(Leased { until: leased.until.min(Some(until)), ..leased })
    }

    fn is_being_altered(&self, directory: Inode) -> bool {
        self.unanswered.values().any(|change| change.entries_altered().include(directory))
    }

    pub fn listing(&self, directory: Inode) -> Option<&Listing> {
        self.listings.get(directory).filter(|_| !self.is_being_altered(directory))
    }

    /// Whether the name is known to be free. One that no file can have is left for the master to refuse.
    pub fn is_free(&self, place: &Place) -> bool {
        place.check_name().is_ok()
            && self.listing(place.parent).is_some_and(|listing| !listing.has(&place.name))
    }

    pub fn accept(&mut self, asked: Moment, view: View, place: Option<Place>) -> Leased {
        let (inode, view) = (view.attr.inode, Arc::new(view));
        self.level = Some(view.level);
        let until = self.holds(inode, asked).filter(|_| view.leased);
        if until.is_some() {
            self.sweep();
            self.bytes += view.bytes();
            self.views.insert(inode, (asked, view.clone()));
            self.names.extend(place.map(|place| (place, (asked, inode))));
        }
        Leased { view, until }
    }

    pub fn accept_described(&mut self, asked: Moment, described: Vec<(Place, View)>) {
        for (place, view) in described {
            self.accept(asked, view, Some(place));
        }
    }

    pub fn accept_listing(&mut self, asked: Moment, directory: Inode, parent: Inode, entries: &[Entry]) {
        self.sweep();
        if !self.is_being_altered(directory) {
            self.listings.accept(asked, directory, parent, entries);
        }
    }

    pub fn recall(&mut self, inode: Inode) {
        let now = self.advance();
        self.recalled.insert(inode, now);
        self.views.remove(&inode);
    }

    pub fn recall_listings(&mut self, directories: &Directories) {
        let now = self.advance();
        self.listings.recall(directories, now);
    }

    /// For masters that have been rebuilt, which may lack what the last ones told.
    pub fn recall_all(&mut self) {
        (self.views, self.names, self.bytes) = Default::default();
        self.recall_listings(&Directories::Any);
    }

    /// Returns the moment at which it is sent.
    pub fn begin_change(&mut self, slot: u32, change: Change) -> Moment {
        self.unanswered.insert(slot, change);
        self.now()
    }

    /// For a change that was refused or given up, unless it has been followed.
    pub fn end_change(&mut self, slot: u32) {
        if let Some(change) = self.unanswered.remove(&slot) {
            self.recall_listings(&change.entries_altered());
        }
    }

    /// The master recalls nothing from the client that makes a change: its reply does that.
    pub fn follow_change(&mut self, slot: u32, asked: Moment, changed: &Changed, aftermath: Aftermath) {
        let Some(change) = self.unanswered.remove(&slot) else { return };
        let Aftermath { mut stale, view, listings } = aftermath;
        self.follow_in_listings(asked, &change, changed, &listings);
        if !change.places_left().is_empty() {
            // They may be directories, which now have another parent or none.
            self.recall_listings(&Directories::These(stale.clone()));
        }

        let view = view.filter(|view| self.holds(view.attr.inode, asked).is_some());
        stale.extend(changed.node.as_ref().map(|node| node.inode));
        if let Change::Rename { from, to, .. } = &change {
            stale.extend(self.names.remove(to).map(|(_, replaced)| replaced));
            stale.extend((from.parent != to.parent).then_some(from.parent));
        }
        for inode in stale {
            self.recall(inode);
        }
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

    fn follow_in_listings(&mut self, asked: Moment, change: &Change, changed: &Changed, leased: &[Inode]) {
        let (altered, now) = (change.entries_altered(), self.advance());
        match &altered {
            Directories::These(these) if !these.iter().any(|directory| self.is_being_altered(*directory)) => {
                self.listings.follow(change, changed, now);
            }
            _ => self.listings.recall(&altered, now),
        }
        let Change::Create { place, .. } = change else { return };
        for directory in leased {
            if *directory == place.parent {
                self.listings.renew(asked, *directory);
            } else {
                self.accept_listing(asked, *directory, place.parent, &[]);
            }
        }
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        if self.bytes >= MOST_BYTES {
            (self.views, self.names, self.bytes) = Default::default();
        }
        if self.swept.is_none_or(|swept| swept + LEASE < now) {
            self.swept = Some(now);
            self.views.retain(|_, (asked, _)| now < asked.time + LEASE);
            self.bytes = self.views.values().map(|(_, view)| view.bytes()).sum();
            self.names.retain(|_, (asked, _)| now < asked.time + LEASE);
            self.recalled.retain(|_, recall| now < recall.time + LEASE);
            self.listings.sweep(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::node::{Attr, NewNode, RenameMode};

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
            scope: Default::default(),
            is_unreadable: false,
        };
        // From the future, so that it outlasts a slow test.
        leases.accept(Moment { time: Instant::now() + 100 * LEASE, recalls: 0 }, view, Some(place.clone()));
        let mut holds_during = |change| {
            leases.begin_change(0, change);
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

    const DIRECTORY: Inode = Inode(1);

    fn place(name: &str) -> Place {
        Place::new(DIRECTORY, name)
    }

    fn with_empty_directory() -> Leases {
        let mut leases = Leases::default();
        leases.accept_listing(leases.now(), DIRECTORY, DIRECTORY, &[]);
        leases
    }

    fn begin_create(leases: &mut Leases, slot: u32, name: &str) -> Moment {
        leases.begin_change(slot, Change::Create { place: place(name), node: NewNode::default() })
    }

    fn answer_create(leases: &mut Leases, slot: u32, asked: Moment) {
        let aftermath = Aftermath { stale: Vec::new(), view: None, listings: vec![DIRECTORY] };
        leases.follow_change(slot, asked, &Changed::of(Attr::default()), aftermath);
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_follows_its_holders_changes_for_as_long_as_one_lease_overlaps_the_next() {
        let mut leases = with_empty_directory();
        for name in ["one", "two", "three"] {
            tokio::time::advance(LEASE / 2).await;
            assert!(leases.is_free(&place(name)));
            let asked = begin_create(&mut leases, 0, name);
            assert!(!leases.is_free(&place(name)));
            answer_create(&mut leases, 0, asked);
            assert!(!leases.is_free(&place(name)));
        }
        tokio::time::advance(LEASE).await;
        let asked = begin_create(&mut leases, 0, "late");
        answer_create(&mut leases, 0, asked);
        assert!(!leases.is_free(&place("other")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_goes_when_the_outcome_or_the_order_of_changes_is_unknown() {
        let mut leases = with_empty_directory();
        begin_create(&mut leases, 0, "given up");
        leases.end_change(0);
        assert!(leases.listing(DIRECTORY).is_none());

        let mut leases = with_empty_directory();
        let asked = [begin_create(&mut leases, 0, "one"), begin_create(&mut leases, 1, "two")];
        answer_create(&mut leases, 0, asked[0]);
        answer_create(&mut leases, 1, asked[1]);
        assert!(leases.listing(DIRECTORY).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_that_a_recall_has_overtaken_does_not_count() {
        for recalled in [Directories::These(vec![DIRECTORY]), Directories::Any] {
            let mut leases = Leases::default();
            let asked = leases.now();
            leases.recall_listings(&recalled);
            leases.accept_listing(asked, DIRECTORY, DIRECTORY, &[]);
            assert!(leases.listing(DIRECTORY).is_none());
        }
    }
}
