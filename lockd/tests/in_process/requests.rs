//! Random requests over a few keys and leases, some of them invalid.

use bytes::Bytes;
use cairn_lockd::proto::etcd::*;
use rand::{RngExt, rngs::StdRng};

const KEYS: [&[u8]; 10] = [b"a", b"a/1", b"a/2", b"ab", b"b", b"b\0", b"c", b"d/x", b"z", b"\xff"];

pub struct Requests {
    pub random: StdRng,
    /// The store's revision, near which the requests' revisions lie.
    pub revision: i64,
}

impl Requests {
    pub fn chance(&mut self, percent: u32) -> bool {
        self.random.random_ratio(percent, 100)
    }

    fn key(&mut self) -> Bytes {
        if self.random.random_ratio(1, 200) {
            Bytes::new()
        } else {
            KEYS[self.random.random_range(..KEYS.len())].into()
        }
    }

    fn end(&mut self) -> Bytes {
        match self.random.random_range(0..6) {
            0 => "\0".into(),
            1 | 2 => self.key(),
            _ => Bytes::new(),
        }
    }

    fn value(&mut self) -> Bytes {
        "xyz"[..self.random.random_range(0..4)].to_owned().into()
    }

    pub fn lease(&mut self) -> i64 {
        self.random.random_range(1..5)
    }

    pub fn revision(&mut self, percent: u32) -> i64 {
        if self.chance(percent) { (self.revision + self.random.random_range(-25..3)).max(0) } else { 0 }
    }

    pub fn range(&mut self) -> RangeRequest {
        RangeRequest {
            key: self.key(),
            range_end: self.end(),
            limit: self.random.random_range(-1..4),
            revision: self.revision(30),
            sort_order: self.random.random_range(0..3),
            sort_target: self.random.random_range(0..5),
            serializable: self.chance(10),
            keys_only: self.chance(15),
            count_only: self.chance(10),
            min_mod_revision: self.revision(10),
            max_mod_revision: self.revision(10),
            min_create_revision: self.revision(10),
            max_create_revision: self.revision(10),
        }
    }

    pub fn put(&mut self) -> PutRequest {
        PutRequest {
            key: self.key(),
            value: self.value(),
            lease: if self.chance(20) { self.lease() } else { 0 },
            prev_kv: self.chance(50),
            ignore_value: self.chance(6),
            ignore_lease: self.chance(6),
        }
    }

    pub fn delete(&mut self) -> DeleteRangeRequest {
        let range_end = if self.chance(40) { self.end() } else { Bytes::new() };
        DeleteRangeRequest { key: self.key(), range_end, prev_kv: self.chance(50) }
    }

    fn compare(&mut self) -> Compare {
        let (result, target) = (self.random.random_range(0..4), self.random.random_range(0..5));
        let mut compare =
            Compare { result, target, key: self.key(), range_end: self.end(), ..Default::default() };
        match target {
            target::VERSION => compare.version = Some(self.random.random_range(0..4)),
            target::CREATE => compare.create_revision = Some(self.revision(70)),
            target::MOD => compare.mod_revision = Some(self.revision(70)),
            target::VALUE => compare.value = Some(self.value()),
            _ => compare.lease = Some(self.lease() - 1),
        }
        compare
    }

    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Requests) -> T) -> Vec<T> {
        (0..self.random.random_range(0..=most)).map(|_| make(self)).collect()
    }

    pub fn txn(&mut self, depth: u32) -> TxnRequest {
        let op = |requests: &mut Requests| {
            let mut op = RequestOp::default();
            match requests.random.random_range(0..8) {
                0 if depth > 0 => op.txn = Some(requests.txn(depth - 1)),
                1 | 2 => op.range = Some(requests.range()),
                3 => op.delete = Some(requests.delete()),
                _ => op.put = Some(requests.put()),
            }
            op
        };
        TxnRequest {
            compare: self.some(2, Requests::compare),
            success: self.some(3, op),
            failure: self.some(3, op),
        }
    }

    pub fn watch(&mut self) -> WatchCreateRequest {
        WatchCreateRequest {
            key: self.key(),
            range_end: self.end(),
            start_revision: self.revision(50),
            filters: self.some(1, |requests| requests.random.random_range(0..2)),
            prev_kv: self.chance(50),
            ..Default::default()
        }
    }
}
