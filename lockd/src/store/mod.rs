//! The state machine. It knows no socket and no file, and is told the time.
//!
//! An operation makes all its checks, then changes the state; [`Store::seal`] ends it and gives the
//! journal entry with its effects. So a refused operation has changed nothing.

mod access;
mod deadlock;
mod files;
mod groups;
mod history;
mod kv;
mod leases;
mod locks;
mod names;
mod receipts;
mod replay;
mod txn;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

pub use access::{Caller, Right};
pub use history::{Change, History};
pub use receipts::Attempt;
pub use replay::encode;

use crate::layout::{self, claimed_lock};
use crate::proto::etcd::{KeyValue, ResponseHeader};
use crate::proto::journal::Entry;
use crate::proto::lockd::Acl;
use leases::Leases;
use locks::Queues;
use receipts::Receipts;

pub type Result<T> = std::result::Result<T, tonic::Status>;

#[derive(Default)]
pub struct Store {
    pub history: History,
    pub leases: Leases,
    pub queues: Queues,
    receipts: Receipts,
    acls: HashMap<Bytes, Acl>,
    /// 0 until the first owner has chosen one.
    pub cluster_id: u64,
    /// Whether only servers that authenticate their users may serve this journal.
    pub protected: bool,
    /// Writes are refused while keys and leases take more bytes than this.
    pub quota: usize,
    /// The effects of the operation under way.
    entry: Entry,
    /// During replay, the first records of an entry that takes several.
    partial: Vec<u8>,
}

impl Store {
    /// Ends an operation, and returns its effects if it had any.
    pub fn seal(&mut self) -> Option<Entry> {
        self.number_views();
        let entry = std::mem::take(&mut self.entry);
        (entry != Entry::default()).then_some(entry)
    }

    /// Starts an owner's term.
    pub fn begin_term(&mut self, new_cluster_id: u64, protected: bool, quota: usize) {
        self.quota = quota;
        if self.cluster_id == 0 {
            (self.cluster_id, self.entry.cluster_id) = (new_cluster_id, new_cluster_id);
        }
        if protected && !self.protected {
            (self.protected, self.entry.protected) = (true, true);
        }
    }

    pub fn header(&self) -> Option<ResponseHeader> {
        Some(ResponseHeader { revision: self.history.revision, ..Default::default() })
    }

    /// Whether it has no room even for a key with a path's length.
    pub fn is_full(&self) -> bool {
        self.size() + crate::MAX_NAME > self.quota
    }

    /// The bytes that count against the quota.
    pub fn size(&self) -> usize {
        self.history.live_bytes() + self.leases.bytes()
    }

    /// Sets a key, and returns what it was. The bytes are copied, since a request's share a larger buffer.
    fn set(&mut self, key: &[u8], value: &[u8], lease: i64) -> Option<Arc<KeyValue>> {
        let revision = self.changing_revision();
        let old = self.history.get(key);
        self.change(KeyValue {
            key: old.map_or_else(|| Bytes::copy_from_slice(key), |old| old.key.clone()),
            create_revision: old.map_or(revision, |old| old.create_revision),
            mod_revision: revision,
            version: old.map_or(1, |old| old.version + 1),
            value: Bytes::copy_from_slice(value),
            lease,
        })
    }

    /// Deletes a key if it exists, and returns what it was.
    fn remove(&mut self, key: &[u8]) -> Option<Arc<KeyValue>> {
        let key = self.history.get(key)?.key.clone();
        let mod_revision = self.changing_revision();
        self.change(KeyValue { key, mod_revision, ..Default::default() })
    }

    /// All changes of one operation share a revision.
    fn changing_revision(&mut self) -> i64 {
        if self.entry.changes.is_empty() {
            self.history.revision += 1;
            self.entry.revision = self.history.revision;
        }
        self.history.revision
    }

    fn change(&mut self, kv: KeyValue) -> Option<Arc<KeyValue>> {
        self.entry.changes.push(kv.clone());
        self.record(kv)
    }

    fn record(&mut self, kv: KeyValue) -> Option<Arc<KeyValue>> {
        let kv = Arc::new(kv);
        let old = self.history.record(kv.clone());
        self.index(old.as_deref(), &kv);
        old
    }

    /// Keeps all that is derived from the keys in step with them.
    fn index(&mut self, old: Option<&KeyValue>, new: &Arc<KeyValue>) {
        if let Some(old) = old {
            self.leases.detach(old);
            if let Some(lock) = claimed_lock(old) {
                self.queues.remove(lock, old);
            }
        }
        self.leases.attach(new);
        if let Some(lock) = claimed_lock(new) {
            self.queues.insert(lock, new);
        }
        if new.key.starts_with(layout::ACL.as_bytes()) {
            let name = new.key.slice(layout::ACL.len()..);
            match new.version {
                0 => self.acls.remove(&name),
                // A list that cannot be read admits nobody.
                _ => self.acls.insert(name, Acl::decode(new.value.clone()).unwrap_or_default()),
            };
        }
    }
}
