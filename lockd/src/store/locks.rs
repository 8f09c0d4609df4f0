//! Locks, semaphores and elections: one queue of claims for each name.
//!
//! A claim is a key attached to its lease. Claims are ordered by the revision that created them, which is
//! also their fencing token. The holders are the longest front of the queue that can share the lock, so
//! nobody overtakes, and a holder stays one until its key goes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use tonic::Status;

use super::names::validate_name;
use super::{Caller, Result, Right, Store};
use crate::layout::claim_key;
use crate::proto::etcd::*;
use crate::proto::lockd::*;
use crate::refusal;

/// A claim's value says how it shares the lock. Any other value, as etcd's clients write, is exclusive.
const SHARED: &str = "lockd:shared";
const PERMITS: &str = "lockd:permits=";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Exclusive,
    Shared,
    Permits(usize),
}

impl Mode {
    pub fn of(value: &[u8]) -> Mode {
        let permits = || str::from_utf8(value.strip_prefix(PERMITS.as_bytes())?).ok()?.parse().ok();
        if value == SHARED.as_bytes() {
            Mode::Shared
        } else {
            permits().map_or(Mode::Exclusive, Mode::Permits)
        }
    }

    /// Whether a claim in this mode may join `holders` holders, the first of which is in mode `first`.
    fn joins(self, first: Mode, holders: usize) -> bool {
        holders == 0
            || self == first && (self == Mode::Shared || matches!(self, Mode::Permits(n) if holders < n))
    }
}

/// How many claims at the front of a queue hold the lock.
pub(super) fn count_holders(queue: impl IntoIterator<Item = Mode>) -> usize {
    let mut first = None;
    let holds = |&(place, mode): &(usize, Mode)| mode.joins(*first.get_or_insert(mode), place);
    queue.into_iter().enumerate().take_while(holds).count()
}

/// The claims on each lock, by token. The lease breaks a tie between two that one transaction made.
#[derive(Default)]
pub struct Queues(HashMap<Bytes, BTreeMap<(i64, i64), Arc<KeyValue>>>);

impl Queues {
    pub fn claims(&self, lock: &[u8]) -> impl Iterator<Item = &Arc<KeyValue>> + use<'_> {
        self.0.get(lock).into_iter().flat_map(BTreeMap::values)
    }

    pub fn holders(&self, lock: &[u8]) -> impl Iterator<Item = &Arc<KeyValue>> + use<'_> {
        self.claims(lock).take(count_holders(self.modes(lock)))
    }

    fn modes(&self, lock: &[u8]) -> impl Iterator<Item = Mode> + use<'_> {
        self.claims(lock).map(|claim| Mode::of(&claim.value))
    }

    pub(super) fn insert(&mut self, lock: &[u8], claim: &Arc<KeyValue>) {
        let queue = self.0.entry(claim.key.slice(..lock.len())).or_default();
        queue.insert((claim.create_revision, claim.lease), claim.clone());
    }

    pub(super) fn remove(&mut self, lock: &[u8], claim: &KeyValue) {
        if let Some(queue) = self.0.get_mut(lock) {
            queue.remove(&(claim.create_revision, claim.lease));
            if queue.is_empty() {
                self.0.remove(lock);
            }
        }
    }
}

fn validate_value(value: &[u8]) -> Result<()> {
    match Mode::of(value) {
        Mode::Exclusive => Ok(()),
        _ => Err(Status::invalid_argument(format!("the values {SHARED} and {PERMITS}N are reserved"))),
    }
}

impl Store {
    /// Puts a claim in the queue, or finds the one that the lease has there. The token is 0 if none was made.
    pub fn enqueue(&mut self, caller: &Caller, request: EnqueueRequest) -> Result<Ticket> {
        let EnqueueRequest { name, lease, .. } = &request;
        validate_name(name)?;
        validate_value(&request.value)?;
        let value = match (request.shared, request.permits) {
            (false, 0) => request.value.clone(),
            (true, 0) => SHARED.into(),
            (false, permits) => format!("{PERMITS}{permits}").into(),
            (true, _) => return Err(Status::invalid_argument("a claim cannot be both shared and counted")),
        };
        let (key, mode) = (claim_key(name, *lease), Mode::of(&value));
        self.require_lease(caller, *lease)?;
        self.check_write(caller, &key, &value, *lease)?;
        let shown = String::from_utf8_lossy(name);
        if let Some(claim) = self.history.get(&key).cloned() {
            if claim.lease != *lease || Mode::of(&claim.value) != mode {
                return Err(Status::already_exists(format!(
                    "this lease already claims {shown} in another mode"
                )));
            }
            if claim.value != value {
                self.set(&key, &value, *lease);
            }
            return self.ticket(name, *lease, claim.create_revision);
        }
        if let Mode::Permits(asked) = mode
            && let Some(Mode::Permits(permits)) =
                self.queues.modes(name).find(|other| matches!(other, Mode::Permits(_)))
            && permits != asked
        {
            return Err(Status::failed_precondition(format!(
                "{shown} is in use with {permits} permits, not {asked}"
            )));
        }
        let held = count_holders(self.queues.modes(name).chain([mode]))
            > self.queues.0.get(name).map_or(0, BTreeMap::len);
        if !held {
            if request.only_if_free {
                return Ok(Ticket::default());
            }
            self.refuse_deadlock(name, *lease, mode)?;
        }
        self.set(&key, &value, *lease);
        Ok(Ticket { header: None, token: self.history.revision, held })
    }

    /// Where a claim stands. It is an error if it is gone.
    pub fn ticket(&self, name: &[u8], lease: i64, token: i64) -> Result<Ticket> {
        refusal::LEASE_NOT_FOUND.when(self.leases.get(lease).is_none())?;
        if self.history.get(&claim_key(name, lease)).is_none_or(|claim| claim.create_revision != token) {
            return Err(Status::not_found(format!(
                "the claim on {} was withdrawn",
                String::from_utf8_lossy(name)
            )));
        }
        Ok(Ticket {
            header: None,
            token,
            held: self.queues.holders(name).any(|holder| holder.lease == lease),
        })
    }

    pub fn release(&mut self, caller: &Caller, request: ReleaseRequest) -> Result<ReleaseResponse> {
        let key = claim_key(&request.name, request.lease);
        let meant = |claim: &&Arc<KeyValue>| [0, claim.create_revision].contains(&request.token);
        let released = self.history.get(&key).filter(meant).is_some();
        if released {
            self.require_lease(caller, request.lease)?;
            self.remove(&key);
        }
        Ok(ReleaseResponse { header: None, released })
    }

    /// Takes back a claim that is still waiting. One that is held stays: a second call may have been told so.
    pub fn withdraw(&mut self, name: &[u8], lease: i64, token: i64) {
        if self.ticket(name, lease, token).is_ok_and(|ticket| !ticket.held) {
            self.remove(&claim_key(name, lease));
        }
    }

    pub fn queue(&mut self, caller: &Caller, request: QueueRequest) -> Result<QueueResponse> {
        self.authorize(caller, &request.name, Right::Read)?;
        let holders = count_holders(self.queues.modes(&request.name));
        let listed =
            self.queues.claims(&request.name).take(if request.holders_only { holders } else { usize::MAX });
        let claims = listed.enumerate().map(|(place, kv)| Claim {
            token: kv.create_revision,
            lease: kv.lease,
            held: place < holders,
            value: kv.value.clone(),
        });
        Ok(QueueResponse { header: None, claims: claims.collect() })
    }

    pub fn unlock(&mut self, caller: &Caller, request: UnlockRequest) -> Result<Done> {
        self.delete_range(caller, DeleteRangeRequest { key: request.key, ..Default::default() })?;
        Ok(Done::default())
    }

    pub fn leader(&mut self, caller: &Caller, request: LeaderRequest) -> Result<LeaderResponse> {
        self.authorize(caller, &request.name, Right::Read)?;
        let leader = self.queues.claims(&request.name).next().ok_or(refusal::NO_LEADER)?;
        Ok(LeaderResponse { header: None, kv: Some(KeyValue::clone(leader)) })
    }

    pub fn proclaim(&mut self, caller: &Caller, request: ProclaimRequest) -> Result<Done> {
        let leader = request.leader.ok_or(refusal::NO_LEADER_KEY)?;
        validate_value(&request.value)?;
        let lease = self.candidacy(&leader).ok_or(refusal::NOT_LEADER)?;
        self.check_write(caller, &leader.key, &request.value, lease)?;
        self.set(&leader.key, &request.value, lease);
        Ok(Done::default())
    }

    pub fn resign(&mut self, caller: &Caller, request: ResignRequest) -> Result<Done> {
        let leader = request.leader.ok_or(refusal::NO_LEADER_KEY)?;
        match self.candidacy(&leader) {
            Some(_) => self.unlock(caller, UnlockRequest { key: leader.key }),
            None => Ok(Done::default()),
        }
    }

    /// The lease of the claim that `leader` names, if it is still there.
    fn candidacy(&self, leader: &LeaderKey) -> Option<i64> {
        self.history
            .get(&leader.key)
            .filter(|claim| claim.create_revision == leader.rev)
            .map(|claim| claim.lease)
    }
}
