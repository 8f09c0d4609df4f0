//! The keys as they are now, and the changes that led there.
//!
//! The past is read by undoing changes. So the present holds no tombstones, which matters because every
//! use of a lock leaves one, and compaction only drops the front of a queue.

use std::collections::{BTreeMap, VecDeque, vec_deque};
use std::sync::Arc;

use bytes::Bytes;

use crate::layout::KeyRange;
use crate::proto::etcd::KeyValue;

/// About what a key costs in memory beyond its bytes.
const OVERHEAD: usize = 256;

fn cost(kv: &KeyValue) -> usize {
    OVERHEAD + kv.key.len() + kv.value.len()
}

/// A put, or a deletion if `kv.version` is 0.
#[derive(Clone, Debug)]
pub struct Change {
    pub kv: Arc<KeyValue>,
    pub old: Option<Arc<KeyValue>>,
}

impl Change {
    pub fn cost(&self) -> usize {
        cost(&self.kv) + self.old.as_deref().map_or(0, cost)
    }
}

pub struct History {
    pub revision: i64,
    /// Revisions before this one can no longer be asked for.
    pub compacted: i64,
    /// Changes before this revision are gone. It trails `compacted`, so that live watchers get them first.
    pub trimmed: i64,
    live: BTreeMap<Bytes, Arc<KeyValue>>,
    changes: VecDeque<Change>,
    live_bytes: usize,
    /// The cost of the changes from `compacted` on.
    kept_bytes: usize,
}

impl Default for History {
    fn default() -> History {
        let (live, changes) = Default::default();
        History { revision: 1, compacted: -1, trimmed: -1, live, changes, live_bytes: 0, kept_bytes: 0 }
    }
}

impl History {
    pub fn get(&self, key: &[u8]) -> Option<&Arc<KeyValue>> {
        self.live.get(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<KeyValue>> {
        self.live.values()
    }

    pub fn range<'a>(&'a self, range: &KeyRange) -> impl Iterator<Item = &'a Arc<KeyValue>> + use<'a> {
        self.live.range::<[u8], _>(range.bounds()).map(|(_, kv)| kv)
    }

    /// The keys in `range` as of `revision`, in order. 0 or less means now.
    pub fn range_at(&self, range: &KeyRange, revision: i64) -> Vec<&KeyValue> {
        let mut undone = BTreeMap::new();
        if revision > 0 {
            for change in self.since(revision + 1).filter(|change| range.contains(&change.kv.key)) {
                undone.entry(&change.kv.key).or_insert(change.old.as_deref());
            }
        }
        let unchanged = self.range(range).filter(|kv| !undone.contains_key(&kv.key));
        let mut kvs: Vec<&KeyValue> = unchanged.map(|kv| &**kv).collect();
        if !undone.is_empty() {
            kvs.extend(undone.into_values().flatten());
            kvs.sort_by_key(|kv| &kv.key);
        }
        kvs
    }

    /// The changes of `revision` and later.
    pub fn since(&self, revision: i64) -> vec_deque::Iter<'_, Change> {
        self.changes.range(self.changes.partition_point(|change| change.kv.mod_revision < revision)..)
    }

    /// What a change replaced. As in etcd, a put earlier in the same revision does not count.
    pub fn before<'a>(&'a self, change: &'a Change) -> Option<&'a KeyValue> {
        let old = change.old.as_deref()?;
        if old.mod_revision < change.kv.mod_revision {
            return Some(old);
        }
        self.since(old.mod_revision).find(|first| first.kv.key == old.key)?.old.as_deref()
    }

    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    /// The revision to compact to, if the changes cost more than `limit`. It frees about a quarter of that.
    pub fn overflow(&self, limit: usize) -> Option<i64> {
        let mut excess = self.kept_bytes.checked_sub(limit)? + limit / 4;
        let first_kept = self.since(self.compacted).find(|change| {
            let enough = excess == 0;
            excess = excess.saturating_sub(change.cost());
            enough
        });
        Some(first_kept.map_or(self.revision, |change| change.kv.mod_revision))
            .filter(|&to| to > self.compacted)
    }

    pub fn trim(&mut self, revision: i64) {
        self.changes.drain(..self.changes.len() - self.since(revision).len());
        self.trimmed = self.trimmed.max(revision);
    }

    pub(super) fn compact(&mut self, revision: i64) {
        let dropped = self.since(self.compacted).take_while(|change| change.kv.mod_revision < revision);
        self.kept_bytes -= dropped.map(Change::cost).sum::<usize>();
        self.compacted = revision;
    }

    pub(super) fn record(&mut self, kv: Arc<KeyValue>) -> Option<Arc<KeyValue>> {
        let old = self.restore(kv.clone());
        let change = Change { kv, old: old.clone() };
        self.kept_bytes += change.cost();
        self.changes.push_back(change);
        old
    }

    /// Changes the present without leaving a trace in the past.
    pub(super) fn restore(&mut self, kv: Arc<KeyValue>) -> Option<Arc<KeyValue>> {
        let old = if kv.version == 0 {
            self.live.remove(&kv.key)
        } else {
            self.live_bytes += cost(&kv);
            self.live.insert(kv.key.clone(), kv)
        };
        self.live_bytes -= old.as_deref().map_or(0, cost);
        old
    }
}
