//! Tells each watch stream which of its watchers have something to read, and from which revision.
//!
//! No event is queued here. A stream reads the history when its client has room, so a watcher that is slow
//! costs no memory, and is cancelled once the history has moved on without it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::layout::KeyRange;
use crate::store::Change;

/// The watchers of one stream that are behind, each with the first revision that it must read.
#[derive(Default)]
pub(super) struct Inbox {
    pub due: Mutex<BTreeMap<i64, i64>>,
    pub bell: Notify,
}

struct Subscription {
    range: KeyRange,
    start: i64,
    inbox: Arc<Inbox>,
}

/// A stream, by the address of its inbox, and a watcher's id in it.
type Subscriber = (usize, i64);

/// Ranges by the length of their stem and then by their stem, so a change costs a look-up for each length in use.
#[derive(Default)]
pub(super) struct Subscriptions(BTreeMap<usize, HashMap<Bytes, HashMap<Subscriber, Subscription>>>);

impl Subscriptions {
    pub fn insert(&mut self, inbox: &Arc<Inbox>, id: i64, range: &KeyRange, start: i64) {
        let stem = range.stem();
        let subscription = Subscription { range: range.clone(), start, inbox: inbox.clone() };
        let subscribers = self.0.entry(stem.len()).or_default().entry(stem).or_default();
        subscribers.insert((Arc::as_ptr(inbox).addr(), id), subscription);
    }

    pub fn remove(&mut self, inbox: &Arc<Inbox>, id: i64, range: &KeyRange) {
        inbox.due.lock().remove(&id);
        let stem = range.stem();
        let Some(stems) = self.0.get_mut(&stem.len()) else { return };
        let Some(subscribers) = stems.get_mut(&stem) else { return };
        subscribers.remove(&(Arc::as_ptr(inbox).addr(), id));
        if subscribers.is_empty() {
            stems.remove(&stem);
        }
        if stems.is_empty() {
            self.0.remove(&stem.len());
        }
    }

    pub fn publish<'a>(&self, changes: impl Iterator<Item = &'a Change>) {
        for Change { kv, .. } in changes {
            let stems = self.0.range(..=kv.key.len());
            for (&(_, id), subscription) in
                stems.filter_map(|(&length, stems)| stems.get(&kv.key[..length])).flatten()
            {
                if kv.mod_revision >= subscription.start && subscription.range.contains(&kv.key) {
                    subscription.inbox.due.lock().entry(id).or_insert_with(|| {
                        subscription.inbox.bell.notify_one();
                        kv.mod_revision
                    });
                }
            }
        }
    }
}
