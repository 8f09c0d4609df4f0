//! etcd's range, put, delete and compaction.

use std::cmp::Ordering;

use super::{Caller, Result, Right, Store};
use crate::layout::KeyRange;
use crate::proto::etcd::*;
use crate::{MAX_VALUE, refusal};

/// What can be said of a request without looking at the store.
pub(super) fn validate_range(request: &RangeRequest) -> Result<()> {
    refusal::EMPTY_KEY.when(request.key.is_empty())?;
    let known = (sort::NONE..=sort::DESCEND).contains(&request.sort_order)
        && (sort::KEY..=sort::VALUE).contains(&request.sort_target);
    refusal::INVALID_SORT.when(!known)
}

pub(super) fn validate_put(request: &PutRequest) -> Result<()> {
    refusal::EMPTY_KEY.when(request.key.is_empty())?;
    refusal::VALUE_PROVIDED.when(request.ignore_value && !request.value.is_empty())?;
    refusal::LEASE_PROVIDED.when(request.ignore_lease && request.lease != 0)
}

impl Store {
    pub fn range(&mut self, caller: &Caller, request: RangeRequest) -> Result<RangeResponse> {
        validate_range(&request)?;
        self.check_range(caller, &request)?;
        Ok(self.apply_range(&request))
    }

    pub fn put(&mut self, caller: &Caller, request: PutRequest) -> Result<PutResponse> {
        validate_put(&request)?;
        self.check_lease(caller, request.lease)?;
        self.check_put(caller, &request)?;
        Ok(self.apply_put(&request))
    }

    pub fn delete_range(
        &mut self,
        caller: &Caller,
        request: DeleteRangeRequest,
    ) -> Result<DeleteRangeResponse> {
        refusal::EMPTY_KEY.when(request.key.is_empty())?;
        self.check_delete(caller, &request)?;
        Ok(self.apply_delete(&request))
    }

    pub fn compact(&mut self, caller: &Caller, request: CompactionRequest) -> Result<Done> {
        self.authorize(caller, b"/", Right::Admin)?;
        refusal::COMPACTED.when(request.revision <= self.history.compacted)?;
        refusal::FUTURE.when(request.revision > self.history.revision)?;
        self.compact_to(request.revision);
        Ok(Done::default())
    }

    pub fn compact_to(&mut self, revision: i64) {
        self.history.compact(revision);
        self.entry.compacted = Some(revision);
    }

    /// Whether `caller` may store `value` under `key`, attached to `lease`.
    pub(super) fn check_write(&self, caller: &Caller, key: &[u8], value: &[u8], lease: i64) -> Result<()> {
        refusal::TOO_LARGE.when(value.len() > MAX_VALUE || key.len() > MAX_VALUE)?;
        self.authorize(caller, key, Right::Write)?;
        self.check_lease(caller, lease)?;
        refusal::NO_SPACE.when(self.size() + key.len() + value.len() > self.quota)
    }

    pub(super) fn check_range(&self, caller: &Caller, request: &RangeRequest) -> Result<()> {
        refusal::FUTURE.when(request.revision > self.history.revision)?;
        refusal::COMPACTED.when(request.revision > 0 && request.revision < self.history.compacted)?;
        self.authorize_range(
            caller,
            &KeyRange::new(&request.key, &request.range_end),
            request.revision,
            Right::Read,
        )
    }

    pub(super) fn check_put(&self, caller: &Caller, request: &PutRequest) -> Result<()> {
        if request.prev_kv {
            self.authorize(caller, &request.key, Right::Read)?;
        }
        if request.ignore_value || request.ignore_lease {
            self.authorize(caller, &request.key, Right::Write)?;
            refusal::KEY_NOT_FOUND.when(self.history.get(&request.key).is_none())?;
        }
        self.check_write(caller, &request.key, &request.value, request.lease)
    }

    pub(super) fn check_delete(&self, caller: &Caller, request: &DeleteRangeRequest) -> Result<()> {
        let range = KeyRange::new(&request.key, &request.range_end);
        if request.prev_kv {
            self.authorize_range(caller, &range, 0, Right::Read)?;
        }
        self.authorize_range(caller, &range, 0, Right::Write)
    }

    pub(super) fn apply_range(&self, request: &RangeRequest) -> RangeResponse {
        let mut kvs =
            self.history.range_at(&KeyRange::new(&request.key, &request.range_end), request.revision);
        let count = kvs.len() as i64;
        let limit = usize::try_from(request.limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let mods = (request.min_mod_revision, request.max_mod_revision);
        let creates = (request.min_create_revision, request.max_create_revision);
        if request.count_only {
            kvs.clear();
        } else if request.sort_order == sort::NONE && [mods, creates] == [(0, 0); 2] {
            // As in etcd, a target with no order sorts only the first keys.
            kvs.truncate(limit.saturating_add(1));
        }
        let within = |revision, (min, max)| revision >= min && (max == 0 || revision <= max);
        kvs.retain(|kv| within(kv.mod_revision, mods) && within(kv.create_revision, creates));
        match request.sort_order {
            sort::DESCEND => kvs.sort_by(|a, b| order(request.sort_target, b, a)),
            _ if request.sort_target == sort::KEY => {}
            _ => kvs.sort_by(|a, b| order(request.sort_target, a, b)),
        }
        let more = kvs.len() > limit;
        let mut kvs: Vec<KeyValue> = kvs.into_iter().take(limit).cloned().collect();
        if request.keys_only {
            kvs.iter_mut().for_each(|kv| kv.value.clear());
        }
        RangeResponse { header: self.header(), kvs, more, count }
    }

    pub(super) fn apply_put(&mut self, request: &PutRequest) -> PutResponse {
        let old = self.history.get(&request.key).cloned();
        let value = match &old {
            Some(old) if request.ignore_value => &old.value,
            _ => &request.value,
        };
        let lease = match &old {
            Some(old) if request.ignore_lease => old.lease,
            _ => request.lease,
        };
        self.set(&request.key, value, lease);
        let prev_kv = if request.prev_kv { old.as_deref().cloned() } else { None };
        PutResponse { header: self.header(), prev_kv }
    }

    pub(super) fn apply_delete(&mut self, request: &DeleteRangeRequest) -> DeleteRangeResponse {
        let doomed: Vec<_> =
            self.history.range(&KeyRange::new(&request.key, &request.range_end)).cloned().collect();
        for kv in &doomed {
            self.remove(&kv.key);
        }
        let prev_kvs =
            if request.prev_kv { doomed.iter().map(|kv| KeyValue::clone(kv)).collect() } else { Vec::new() };
        DeleteRangeResponse { header: self.header(), deleted: doomed.len() as i64, prev_kvs }
    }
}

fn order(target: i32, a: &KeyValue, b: &KeyValue) -> Ordering {
    match target {
        sort::VERSION => a.version.cmp(&b.version),
        sort::CREATE => a.create_revision.cmp(&b.create_revision),
        sort::MOD => a.mod_revision.cmp(&b.mod_revision),
        sort::VALUE => a.value.cmp(&b.value),
        _ => a.key.cmp(&b.key),
    }
}
