//! The store as journal records, and back.
//!
//! A record is `LKD`, a version, flags, and an [`Entry`] or a part of one.

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;

use cairn_journal::Replay;
use prost::Message;

use super::{Change, Store};
use crate::proto::etcd::KeyValue;
use crate::proto::journal::Entry;

const MAGIC: [u8; 3] = *b"LKD";
const VERSION: u8 = 1;
const FIRST: u8 = 1;
const LAST: u8 = 2;
/// One deletion can cover more keys than a record holds. Its entry counts once its last part is in.
const MAX_PART: usize = 4 << 20;
/// How many bytes of keys go into one entry of a checkpoint.
const CHECKPOINT_BATCH: usize = 256 << 10;

/// The records that hold `entry`.
pub fn encode(entry: &Entry) -> Vec<Vec<u8>> {
    let bytes = entry.encode_to_vec();
    let parts = bytes.len().div_ceil(MAX_PART);
    let flags = |part| (FIRST * u8::from(part == 0)) | (LAST * u8::from(part + 1 == parts));
    bytes
        .chunks(MAX_PART)
        .enumerate()
        .map(|(part, bytes)| [&MAGIC[..], &[VERSION, flags(part)], bytes].concat())
        .collect()
}

impl Replay for Store {
    fn reset(&mut self) {
        *self = Store::default();
    }

    fn apply(&mut self, record: &[u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (flags, part) = match record.strip_prefix(&MAGIC) {
            Some([VERSION, flags, part @ ..]) => (flags, part),
            Some([version, ..]) if *version != VERSION => {
                return Err(
                    format!("it has lockd format version {version}, which this release cannot read").into()
                );
            }
            _ => return Err("it is not a journal of lockd".into()),
        };
        if flags & FIRST != 0 {
            self.partial.clear();
        }
        self.partial.extend_from_slice(part);
        if flags & LAST != 0 {
            let entry = Entry::decode(&std::mem::take(&mut self.partial)[..])?;
            self.apply_entry(entry);
        }
        Ok(())
    }
}

impl Store {
    fn apply_entry(&mut self, entry: Entry) {
        self.history.revision = self.history.revision.max(entry.revision);
        self.cluster_id = self.cluster_id.max(entry.cluster_id);
        self.protected |= entry.protected;
        entry.granted.into_iter().for_each(|grant| self.leases.insert(grant));
        for kv in entry.base.into_iter().map(Arc::new) {
            self.history.restore(kv.clone());
            self.index(None, &kv);
        }
        entry.changes.into_iter().for_each(|kv| _ = self.record(kv));
        entry.revoked.into_iter().for_each(|id| _ = self.leases.remove(id));
        entry.receipts.into_iter().for_each(|receipt| self.receipts.insert(receipt));
        if entry.receipts_dropped {
            self.receipts.forget();
        }
        if let Some(revision) = entry.compacted {
            self.history.compact(revision);
            self.history.trim(revision);
        }
    }

    /// Records that rebuild this store. Only pointers are copied now; whoever iterates does the rest.
    pub fn checkpoint(&self) -> impl Iterator<Item = Vec<u8>> + Send + use<> {
        let head = Entry {
            revision: self.history.revision,
            granted: self.leases.grants().cloned().collect(),
            compacted: Some(self.history.compacted),
            receipts: self.receipts.all().collect(),
            receipts_dropped: self.receipts.has_forgotten(),
            cluster_id: self.cluster_id,
            protected: self.protected,
            ..Default::default()
        };
        let live: Vec<_> = self.history.all().cloned().collect();
        let changes: Vec<_> = self.history.since(self.history.compacted).cloned().collect();
        let keys = std::iter::once((live, changes)).flat_map(|(live, changes)| {
            let base = batches(before(live, &changes)).map(|base| Entry { base, ..Default::default() });
            let changes = batches(changes.into_iter().map(|change| change.kv).collect());
            base.chain(changes.map(|changes| Entry { changes, ..Default::default() }))
        });
        std::iter::once(head).chain(keys).flat_map(|entry| encode(&entry))
    }
}

/// The keys as they were before `changes`.
fn before(mut live: Vec<Arc<KeyValue>>, changes: &[Change]) -> Vec<Arc<KeyValue>> {
    let mut changed = HashSet::new();
    let firsts = changes.iter().filter(|change| changed.insert(&change.kv.key[..]));
    let replaced: Vec<_> = firsts.filter_map(|change| change.old.clone()).collect();
    live.retain(|kv| !changed.contains(&kv.key[..]));
    live.extend(replaced);
    live
}

fn batches(kvs: Vec<Arc<KeyValue>>) -> impl Iterator<Item = Vec<KeyValue>> {
    let mut kvs = kvs.into_iter();
    std::iter::from_fn(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < CHECKPOINT_BATCH
            && let Some(kv) = kvs.next()
        {
            bytes += kv.encoded_len();
            batch.push(KeyValue::clone(&kv));
        }
        (!batch.is_empty()).then_some(batch)
    })
}
