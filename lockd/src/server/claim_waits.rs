//! Wakes the calls that wait for a lock.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use tokio::sync::watch;

use crate::layout;
use crate::proto::etcd::KeyValue;
use crate::store::Store;

/// The claims that calls wait for. A release wakes the new holders alone, however long the queue is.
#[derive(Default)]
pub(super) struct ClaimWaits(HashMap<Bytes, watch::Sender<()>>);

impl ClaimWaits {
    /// The result is signalled when the claim with this key is held or gone.
    pub fn subscribe(&mut self, key: Bytes) -> watch::Receiver<()> {
        self.0.entry(key).or_default().subscribe()
    }

    pub fn wake(&mut self, changes: &[KeyValue], store: &Store) {
        if self.0.is_empty() {
            return;
        }
        let locks: BTreeSet<_> = changes.iter().filter_map(|kv| layout::parent(&kv.key)).collect();
        let holders = locks.into_iter().flat_map(|lock| store.queues.holders(lock)).map(|claim| &claim.key);
        for key in changes.iter().map(|kv| &kv.key).chain(holders) {
            self.0.remove(key);
        }
    }
}
