//! A cache that is bounded by the weight of what it holds.

use std::hash::Hash;

use lru::LruCache;
use parking_lot::Mutex;

/// Each value with its weight.
type Weighed<K, V> = LruCache<K, (V, usize)>;

pub struct Cache<K, V> {
    /// With their total weight.
    held: Mutex<(Weighed<K, V>, usize)>,
    capacity: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Cache { held: Mutex::new((LruCache::unbounded(), 0)), capacity }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.held.lock().0.get(key).map(|(value, _)| value.clone())
    }

    pub fn contains(&self, key: &K) -> bool {
        self.held.lock().0.contains(key)
    }

    pub fn insert(&self, key: K, value: V, weight: usize) {
        let (values, total) = &mut *self.held.lock();
        *total += weight;
        *total -= values.put(key, (value, weight)).map_or(0, |(_, replaced)| replaced);
        while *total > self.capacity
            && let Some((_, (_, weight))) = values.pop_lru()
        {
            *total -= weight;
        }
    }

    pub fn remove(&self, key: &K) {
        let (values, total) = &mut *self.held.lock();
        *total -= values.pop(key).map_or(0, |(_, weight)| weight);
    }

    /// `make` gives a missing value and its weight. Two threads may both run it.
    pub fn get_or<E>(&self, key: K, make: impl FnOnce() -> Result<(V, usize), E>) -> Result<V, E> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let (value, weight) = make()?;
        self.insert(key, value.clone(), weight);
        Ok(value)
    }
}
