//! A row's part in Percolator's two-phase commit.
//!
//! A transaction locks each row that it changes, and its mutations wait in the lock. It has committed once its
//! primary row has a receipt. A row's mark is the time of its last commit or rollback: no transaction that began by
//! then can lock it, which is both the check for conflicts and what keeps a late lock from undoing a rollback.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use prost::Message;
use tonic::Status;

use super::draft::Draft;
use super::tenure::{Call, Stop};
use crate::limits;
use crate::proto::{Lock, Obstacle, Outcome, Read, Step, kind, now};
use crate::schema::{FOR_EVER, LOCKS, RECEIPTS};
use crate::store::item::{Action, Item, damaged};

const LOCK: Bytes = Bytes::from_static(b"lock");
const MARK: Bytes = Bytes::from_static(b"mark");

pub fn check_age(time: i64) -> Result<(), Status> {
    if now().abs_diff(time) < limits::micros(limits::TRANSACTION) as u64 {
        return Ok(());
    }
    Err(Status::aborted(
        "a transaction may last ten minutes, and the servers' clocks must agree well within that",
    ))
}

/// What a row has in the family of locks.
#[derive(Default)]
pub struct Guards {
    lock: Option<Lock>,
    mark: i64,
}

impl Guards {
    pub fn of(cells: &[Item]) -> std::io::Result<Guards> {
        let mut guards = Guards::default();
        for item in cells {
            match &item.entry.action {
                Action::Put(value) if item.key.1 == Some(LOCK) => {
                    guards.lock = Some(Lock::decode(value.clone()).map_err(damaged)?)
                }
                Action::Put(_) => guards.mark = item.entry.timestamp,
                _ => {}
            }
        }
        Ok(guards)
    }

    /// The lock that must be cleared before the row is read. `forgets` says whether a later commit may have made garbage
    /// of what the read should see.
    pub fn against(self, read: &Read, forgets: bool) -> Result<Option<Lock>, Status> {
        let start = read.as_of.filter(|_| read.in_transaction);
        if forgets && start.is_some_and(|start| self.mark > start) {
            return Err(Status::aborted(
                "a later transaction has changed a row whose old versions are not kept",
            ));
        }
        let blocks = |lock: &Lock| start.map_or_else(|| lock.expires < now(), |start| lock.start < start);
        Ok(self.lock.filter(blocks).map(|lock| Lock { mutations: Vec::new(), ..lock }))
    }
}

impl Draft<'_> {
    /// `lock.expires` is how long it is to last.
    pub fn lock(&mut self, lock: &Lock) -> Result<Outcome, Stop> {
        check_age(lock.start)?;
        for mutation in &lock.mutations {
            self.call.check(mutation)?;
            if !matches!((mutation.kind, mutation.timestamp), (kind::SET, None) | (kind::DELETE, _)) {
                let why = "a transaction can only delete cells, and set them at its own timestamp";
                return Err(Status::invalid_argument(why).into());
            }
        }
        limits::check("the number of mutations", lock.mutations.len(), limits::MUTATIONS)?;
        let guards = Guards::of(&self.cells(&LOCKS, None)?)?;
        let mut outcome = Outcome::default();
        match guards.lock {
            Some(held) if held.start == lock.start => {}
            _ if guards.mark >= lock.start => {
                return Err(Status::aborted("another transaction has changed the row").into());
            }
            Some(held) => {
                outcome.obstacle = Some(Obstacle {
                    row: self.row.clone(),
                    lock: Some(Lock { mutations: Vec::new(), ..held }),
                })
            }
            None => {
                let expires = now() + lock.expires.clamp(0, limits::micros(limits::TRANSACTION));
                self.put(&LOCKS, LOCK, FOR_EVER, Lock { expires, ..lock.clone() }.encode_to_vec().into())?;
            }
        }
        Ok(outcome)
    }

    /// Commits, or with no time of commit rolls back. To `decide` is to roll back unless the lock is still young.
    /// The outcome has the time of the commit, 0 after a rollback, and nothing if the transaction may yet do either.
    pub fn step(&mut self, step: &Step) -> Result<Outcome, Stop> {
        let receipt = Bytes::from([&b"c"[..], &step.start.to_be_bytes()].concat());
        let done = |committed| Ok(Outcome { committed, ..Outcome::default() });
        if step.start.max(step.commit) > now() {
            check_age(step.start.max(step.commit))?;
        }
        if step.forget {
            return self.erase(&RECEIPTS, receipt).and_then(|()| done(None));
        }
        let Guards { lock, mark } = Guards::of(&self.cells(&LOCKS, None)?)?;
        let lock = lock.filter(|lock| lock.start == step.start);
        match &lock {
            Some(lock) if step.decide && lock.expires >= now() => return done(None),
            Some(_) => self.erase(&LOCKS, LOCK)?,
            None => {
                if let Some((_, time)) = self.find(&RECEIPTS, &receipt, None)? {
                    return done(Some(i64::from_be_bytes(time[..].try_into().map_err(damaged)?)));
                }
            }
        }
        let lock = lock.filter(|_| step.commit > 0);
        let committed = if lock.is_some() { step.commit } else { 0 };
        if mark < step.start.max(committed) {
            self.put(&LOCKS, MARK, step.start.max(committed), Bytes::new())?;
        }
        if let Some(lock) = lock {
            if lock.primary_table.is_empty() && lock.primary_row == self.row {
                self.put(&RECEIPTS, receipt, FOR_EVER, committed.to_be_bytes().to_vec().into())?;
            }
            self.call.tablet.clock.fetch_max(committed, SeqCst);
            self.time = committed;
            // They were allowed when the row was locked. Those for a family that has since been dropped are void.
            let call = Call { user: "", ..self.call };
            for (mutation, families) in
                lock.mutations.iter().filter_map(|mutation| Some((mutation, call.check(mutation).ok()?)))
            {
                self.mutate(mutation, families, committed)?;
            }
        }
        done(Some(committed))
    }
}
