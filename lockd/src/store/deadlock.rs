//! Refuses a wait that could never end.
//!
//! A cycle of waits proves nothing where a semaphore is involved, since any one holder can let a waiter in.
//! So the best future is played out: a lease that waits for nothing ends, and its claims go. If the asking
//! lease is left waiting, it is deadlocked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tonic::Status;

use super::locks::{Mode, count_holders};
use super::{Result, Store};
use crate::layout::{claimed_lock, hex};

/// The leases and locks that can be reached from one wait.
#[derive(Default)]
struct Future<'a> {
    queues: BTreeMap<&'a [u8], VecDeque<(i64, Mode)>>,
    parties: BTreeMap<i64, Party<'a>>,
}

#[derive(Default)]
struct Party<'a> {
    claims: Vec<&'a [u8]>,
    awaited: BTreeSet<&'a [u8]>,
    inner: BTreeSet<i64>,
    outer: i64,
}

impl Party<'_> {
    fn is_free(&self) -> bool {
        self.awaited.is_empty() && self.inner.is_empty()
    }
}

impl Store {
    /// Fails if `asker`, put at the back of the queue for `lock`, would wait for ever.
    pub(super) fn refuse_deadlock(&self, lock: &[u8], asker: i64, mode: Mode) -> Result<()> {
        // Nobody waits for a lease that has no claim and runs within no other.
        if self.locks_of(asker).next().is_none()
            && self.leases.get(asker).is_none_or(|lease| lease.grant.within == 0)
        {
            return Ok(());
        }
        let mut future = self.reachable(lock, asker, mode);
        future.play_out();
        match future.parties.get(&asker) {
            Some(party) if party.awaited.contains(lock) => {
                future.cycle(lock, asker).map_or(Ok(()), |cycle| {
                    Err(Status::aborted(format!("deadlock: lease {} {cycle}", hex(asker))))
                })
            }
            _ => Ok(()),
        }
    }

    fn locks_of(&self, lease: i64) -> impl Iterator<Item = &[u8]> {
        let keys = self.leases.get(lease).into_iter().flat_map(|lease| &lease.keys);
        keys.filter_map(|key| claimed_lock(self.history.get(key)?))
    }

    fn reachable<'a>(&'a self, asked: &'a [u8], asker: i64, mode: Mode) -> Future<'a> {
        let mut future = Future::default();
        let mut unvisited = vec![asker];
        while let Some(id) = unvisited.pop() {
            if future.parties.contains_key(&id) {
                continue;
            }
            let Some(lease) = self.leases.get(id) else { continue };
            let claims: Vec<_> = self.locks_of(id).chain((id == asker).then_some(asked)).collect();
            for &lock in &claims {
                future.queues.entry(lock).or_insert_with(|| {
                    let queue = self.queues.claims(lock).map(|claim| (claim.lease, Mode::of(&claim.value)));
                    let queue: VecDeque<_> = queue.chain((lock == asked).then_some((asker, mode))).collect();
                    unvisited.extend(queue.iter().map(|&(lease, _)| lease));
                    queue
                });
            }
            let inner: BTreeSet<_> = self.leases.inner(id).collect();
            unvisited.extend(&inner);
            let awaited = claims.iter().copied().collect();
            future.parties.insert(id, Party { claims, awaited, inner, outer: lease.grant.within });
        }
        future
    }
}

impl<'a> Future<'a> {
    /// Leaves only the parties that can never end.
    fn play_out(&mut self) {
        let mut changed: BTreeSet<&[u8]> = self.queues.keys().copied().collect();
        let mut candidates: Vec<i64> = self.parties.keys().copied().collect();
        while !changed.is_empty() {
            for lock in std::mem::take(&mut changed) {
                self.grant(lock, &mut candidates);
            }
            while let Some(id) = candidates.pop() {
                if self.parties.get(&id).is_some_and(Party::is_free)
                    && let Some(party) = self.parties.remove(&id)
                {
                    changed.extend(party.claims);
                    if let Some(outer) = self.parties.get_mut(&party.outer) {
                        outer.inner.remove(&id);
                        candidates.push(party.outer);
                    }
                }
            }
        }
    }

    fn grant(&mut self, lock: &'a [u8], granted: &mut Vec<i64>) {
        let Some(queue) = self.queues.get_mut(lock) else { return };
        while queue.front().is_some_and(|(id, _)| !self.parties.contains_key(id)) {
            queue.pop_front();
        }
        let remaining = || queue.iter().filter(|(id, _)| self.parties.contains_key(id));
        let start = granted.len();
        granted
            .extend(remaining().take(count_holders(remaining().map(|&(_, mode)| mode))).map(|&(id, _)| id));
        for id in &granted[start..] {
            self.parties.entry(*id).and_modify(|party| _ = party.awaited.remove(lock));
        }
    }

    /// The shortest chain of waits from `lock` back to `asker`, in words.
    ///
    /// There is none if the asker only queues behind a deadlock that etcd's clients made among themselves.
    fn cycle(&self, lock: &[u8], asker: i64) -> Option<String> {
        let mut reached_from: BTreeMap<i64, (i64, Option<&[u8]>)> = BTreeMap::new();
        let mut frontier = VecDeque::from([asker]);
        while !reached_from.contains_key(&asker) {
            let id = frontier.pop_front()?;
            let party = &self.parties[&id];
            let awaited = party.awaited.iter().filter(|&&awaited| id != asker || awaited == lock);
            let ahead = awaited.flat_map(|&lock| {
                self.queues[lock]
                    .iter()
                    .take_while(|claim| claim.0 != id)
                    .map(move |claim| (claim.0, Some(lock)))
            });
            for (next, through) in ahead.chain(party.inner.iter().map(|&inner| (inner, None))) {
                if self.parties.contains_key(&next) && !reached_from.contains_key(&next) {
                    reached_from.insert(next, (id, through));
                    frontier.push_back(next);
                }
            }
        }
        let mut steps = Vec::new();
        let mut id = asker;
        while steps.is_empty() || id != asker {
            let (from, through) = reached_from[&id];
            steps.push(
                match through
                    .map(|lock| (String::from_utf8_lossy(lock), self.parties[&id].awaited.contains(lock)))
                {
                    Some((lock, false)) => format!("waits for {lock}, held by lease {}", hex(id)),
                    Some((lock, true)) => format!("waits for {lock} behind lease {}", hex(id)),
                    None => format!("runs the command of lease {}", hex(id)),
                },
            );
            id = from;
        }
        steps.reverse();
        Some(steps.join(", which "))
    }
}
