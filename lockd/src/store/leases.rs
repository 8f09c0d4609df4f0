//! Leases. Only their existence is journaled: a new owner's clock starts at zero, which gives each its full time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use cairn_journal::WriterId;

use super::{Caller, Result, Store};
use crate::proto::etcd::*;
use crate::proto::journal::Grant;
use crate::proto::lockd::OpenSessionRequest;
use crate::refusal;

/// The shortest and longest lease in seconds, as in etcd.
const TTL: (i64, i64) = (2, 9_000_000_000);
/// About what a lease costs in memory.
const LEASE_BYTES: usize = 256;

pub(super) struct Lease {
    pub grant: Grant,
    pub keys: BTreeSet<Bytes>,
    deadline: Duration,
}

#[derive(Default)]
pub struct Leases {
    by_id: BTreeMap<i64, Lease>,
    deadlines: BTreeSet<(Duration, i64)>,
    /// Each lease that runs within another, after that other.
    nested: BTreeSet<(i64, i64)>,
    now: Duration,
}

impl Leases {
    /// Moves the clock, and returns a lease whose time is up, if there is one.
    pub fn due(&mut self, now: Duration) -> Option<i64> {
        self.now = now;
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, id)| id)
    }

    pub(super) fn get(&self, id: i64) -> Option<&Lease> {
        self.by_id.get(&id)
    }

    pub(super) fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.by_id.values().map(|lease| &lease.grant)
    }

    pub(super) fn bytes(&self) -> usize {
        self.by_id.len() * LEASE_BYTES
    }

    pub(super) fn insert(&mut self, grant: Grant) {
        let id = grant.id;
        if grant.within != 0 {
            self.nested.insert((grant.within, id));
        }
        self.by_id.insert(id, Lease { grant, keys: BTreeSet::new(), deadline: Duration::ZERO });
        self.renew(id);
    }

    pub(super) fn remove(&mut self, id: i64) -> BTreeSet<Bytes> {
        let Some(lease) = self.by_id.remove(&id) else { return BTreeSet::new() };
        self.deadlines.remove(&(lease.deadline, id));
        self.nested.remove(&(lease.grant.within, id));
        lease.keys
    }

    pub(super) fn attach(&mut self, kv: &KeyValue) {
        if let Some(lease) = self.by_id.get_mut(&kv.lease) {
            lease.keys.insert(kv.key.clone());
        }
    }

    pub(super) fn detach(&mut self, kv: &KeyValue) {
        if let Some(lease) = self.by_id.get_mut(&kv.lease) {
            lease.keys.remove(&kv.key);
        }
    }

    /// The leases that `outer` cannot end before.
    pub(super) fn inner(&self, outer: i64) -> impl Iterator<Item = i64> {
        self.nested.range((outer, i64::MIN)..=(outer, i64::MAX)).map(|&(_, inner)| inner)
    }

    /// Returns the lease's time to live, or 0 if it has ended.
    fn renew(&mut self, id: i64) -> i64 {
        let Some(lease) = self.by_id.get_mut(&id) else { return 0 };
        self.deadlines.remove(&(lease.deadline, id));
        lease.deadline = self.now + Duration::from_secs(lease.grant.ttl.unsigned_abs());
        self.deadlines.insert((lease.deadline, id));
        lease.grant.ttl
    }
}

impl Store {
    pub fn grant(&mut self, caller: &Caller, request: LeaseGrantRequest) -> Result<LeaseGrantResponse> {
        self.begin_lease(caller, request.id, request.ttl, 0)
    }

    pub fn open_session(
        &mut self,
        caller: &Caller,
        request: OpenSessionRequest,
    ) -> Result<LeaseGrantResponse> {
        // The outer lease may have ended, or belong to another user or another cluster.
        let within = self.require_lease(caller, request.within).map_or(0, |()| request.within);
        self.begin_lease(caller, 0, request.ttl, within)
    }

    fn begin_lease(&mut self, caller: &Caller, id: i64, ttl: i64, within: i64) -> Result<LeaseGrantResponse> {
        self.authorize_lease(caller)?;
        refusal::TTL_TOO_LARGE.when(ttl > TTL.1)?;
        let id = match id {
            0 => (WriterId::random().0 >> 1).max(1) as i64,
            id => id,
        };
        refusal::LEASE_EXISTS.when(self.leases.get(id).is_some())?;
        refusal::NO_SPACE.when(self.size() > self.quota)?;
        let ttl = ttl.max(TTL.0);
        let grant = Grant { id, ttl, user: caller.name().to_owned(), within };
        self.entry.granted.push(grant.clone());
        self.leases.insert(grant);
        Ok(LeaseGrantResponse { header: None, id, ttl })
    }

    pub fn revoke(&mut self, caller: &Caller, request: LeaseRevokeRequest) -> Result<Done> {
        self.require_lease(caller, request.id)?;
        self.end_lease(request.id);
        Ok(Done::default())
    }

    pub fn end_lease(&mut self, id: i64) {
        self.entry.revoked.push(id);
        for key in self.leases.remove(id) {
            self.remove(&key);
        }
    }

    pub fn keep_alive(
        &mut self,
        caller: &Caller,
        request: LeaseKeepAliveRequest,
    ) -> Result<LeaseKeepAliveResponse> {
        if self.leases.get(request.id).is_some() {
            self.require_lease(caller, request.id)?;
        }
        Ok(LeaseKeepAliveResponse { header: None, id: request.id, ttl: self.leases.renew(request.id) })
    }

    pub fn time_to_live(
        &mut self,
        caller: &Caller,
        request: LeaseTimeToLiveRequest,
    ) -> Result<LeaseTimeToLiveResponse> {
        let mut response = LeaseTimeToLiveResponse { id: request.id, ttl: -1, ..Default::default() };
        if let Some(lease) = self.leases.get(request.id) {
            response.ttl = lease.deadline.saturating_sub(self.leases.now).as_secs() as i64;
            response.granted_ttl = lease.grant.ttl;
            if request.keys {
                self.require_lease(caller, request.id)?;
                response.keys = lease.keys.iter().cloned().collect();
            }
        }
        Ok(response)
    }

    pub fn list_leases(&mut self, caller: &Caller, _: LeaseLeasesRequest) -> Result<LeaseLeasesResponse> {
        let own = self.leases.grants().filter(|grant| caller.acts_for(&grant.user));
        Ok(LeaseLeasesResponse {
            header: None,
            leases: own.map(|grant| LeaseStatus { id: grant.id }).collect(),
        })
    }

    /// The lease must exist and be the caller's.
    pub(super) fn require_lease(&self, caller: &Caller, id: i64) -> Result<()> {
        let lease = self.leases.get(id).ok_or(refusal::LEASE_NOT_FOUND)?;
        refusal::DENIED.when(!caller.acts_for(&lease.grant.user))
    }

    /// The same, unless `id` is 0, which means no lease.
    pub(super) fn check_lease(&self, caller: &Caller, id: i64) -> Result<()> {
        if id == 0 { Ok(()) } else { self.require_lease(caller, id) }
    }
}
