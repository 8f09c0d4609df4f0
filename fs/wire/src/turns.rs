//! Lets one task at a time work on each of many things.

use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

type Queues<K> = Arc<Mutex<BTreeMap<K, Arc<Queue<()>>>>>;

/// A fair lock for each key. A key costs memory only while someone has or awaits its turn.
pub struct Turns<K>(Queues<K>);

/// The right to work on a key, until dropped.
pub struct Turn<K: Ord> {
    queues: Queues<K>,
    key: K,
    held: Option<OwnedMutexGuard<()>>,
}

impl<K> Default for Turns<K> {
    fn default() -> Turns<K> {
        Turns(Arc::default())
    }
}

impl<K: Ord + Copy> Turns<K> {
    pub async fn take(&self, key: K) -> Turn<K> {
        let mut turn = Turn { queues: self.0.clone(), key, held: None };
        let queue = self.0.lock().entry(key).or_default().clone();
        turn.held = Some(queue.lock_owned().await);
        turn
    }

    pub fn try_take(&self, key: K) -> Option<Turn<K>> {
        let held = self.0.lock().entry(key).or_default().clone().try_lock_owned().ok()?;
        Some(Turn { queues: self.0.clone(), key, held: Some(held) })
    }

    pub fn is_taken(&self, key: K) -> bool {
        self.0.lock().contains_key(&key)
    }
}

impl<K: Ord> Drop for Turn<K> {
    fn drop(&mut self) {
        self.held = None;
        let mut queues = self.queues.lock();
        if queues.get(&self.key).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(&self.key);
        }
    }
}
