//! A row's part in Percolator's two-phase commit.
//!
//! A transaction locks each row that it changes, and its mutations wait in the lock. It has committed once its
//! primary row has a receipt. A row's mark is the time of its last commit or rollback: no transaction that began by
//! then can lock it, which is both the check for conflicts and what keeps a late lock from undoing a rollback.
//!
//! A plain write leaves no mark. It waits while the row is locked, and a transaction cannot lock a row that has an
//! item from after its start.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use cairn_tabled_client::access::User;
use cairn_tabled_client::limits;
use cairn_tabled_client::proto::{Lock, Obstacle, Outcome, Range, Step, kind, now};
use cairn_tabled_client::schema::{FOR_EVER, LOCKS, RECEIPTS};
use prost::Message;
use tonic::Status;

use super::call::{Call, Snapshot, Stop};
use super::draft::Draft;
use super::guards::{Guards, LOCK, MARK};
use crate::store::item::{Span, damaged};

pub fn check_age(time: i64) -> Result<(), Status> {
    if now().abs_diff(time) < limits::micros(limits::TRANSACTION) as u64 {
        return Ok(());
    }
    Err(Status::aborted(
        "a transaction may last ten minutes, and the servers' clocks must agree well within that",
    ))
}

impl Call<'_> {
    /// Spares the writes to a tablet that transactions do not use from looking for locks.
    fn may_have_locks(&self) -> Result<bool, Stop> {
        if self.tablet.came_with_locks.get().is_none() {
            let Snapshot { layers, families } =
                self.snapshot(None, |_| vec![vec![Span::rows(LOCKS.id, &self.tablet.rows)]])?;
            for (spans, recent) in families {
                let found =
                    layers.rows(&self.tenure.files, &spans, recent, false, true)?.next_key().is_some();
                self.tablet.came_with_locks.get_or_init(|| found);
            }
        }
        Ok(self.tablet.came_with_locks.get() != Some(&false) || self.tablet.was_locked.load(SeqCst))
    }

    /// Whether anything but a transaction may have changed the row after this time. The row must be locked.
    fn has_changed_since(&self, row: &Bytes, time: i64) -> Result<bool, Stop> {
        if self.tablet.state.read().stored.rows_dropped > time {
            return Ok(true);
        }
        if self.tablet.plain_until.load(SeqCst) <= time {
            return Ok(false);
        }
        let row = Range::single(row);
        let spans = self.table.families.iter().map(|family| vec![Span::rows(family.id, &row)]).collect();
        let Snapshot { mut layers, families } = self.snapshot(None, |_| spans)?;
        {
            let stored = &self.tablet.state.read().stored;
            if stored.clock <= time {
                layers.files = Default::default();
            } else if stored.forgotten.iter().any(|lost| lost.until > time) {
                return Ok(true);
            }
        }
        for (spans, recent) in families {
            if layers
                .rows(&self.tenure.files, &spans, recent, false, true)?
                .any(|item| item.entry.changed() > time)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Draft<'_> {
    fn guards(&mut self) -> Result<Guards, Stop> {
        Ok(Guards::of(&self.cells(&LOCKS, None, None)?)?)
    }

    /// Whether a transaction has locked the row.
    pub fn is_locked(&mut self) -> Result<bool, Stop> {
        Ok(self.call.may_have_locks()? && self.guards()?.lock.is_some())
    }

    fn check_is_writer(&self) -> Result<(), Status> {
        let Call { table, user, .. } = self.call;
        if table.has_writer(user) {
            return Ok(());
        }
        Err(Status::permission_denied(format!("{user} may not change table {}", table.name)))
    }

    /// `lock.expires` is how long it is to last.
    pub fn lock(&mut self, lock: &Lock) -> Result<Outcome, Stop> {
        check_age(lock.start)?;
        self.check_is_writer()?;
        for mutation in &lock.mutations {
            self.call.check(mutation)?;
            if !matches!((mutation.kind, mutation.timestamp), (kind::SET, None) | (kind::DELETE, _)) {
                let why = "a transaction can only delete cells, and set them at its own timestamp";
                return Err(Status::invalid_argument(why).into());
            }
        }
        limits::check("the number of mutations", lock.mutations.len(), limits::MUTATIONS)?;
        let guards = self.guards()?;
        let mut outcome = Outcome::default();
        match guards.lock {
            Some(held) if held.start == lock.start => {}
            _ if guards.mark >= lock.start => {
                return Err(Status::aborted("another transaction has changed the row").into());
            }
            Some(_) => outcome.obstacle = Some(Obstacle { row: self.row.clone() }),
            None if self.call.has_changed_since(self.row, lock.start)? => {
                return Err(Status::aborted("the row has been changed since the transaction began").into());
            }
            None => {
                self.call.tablet.was_locked.store(true, SeqCst);
                let expires = now() + lock.expires.clamp(0, limits::micros(limits::TRANSACTION));
                self.put(&LOCKS, LOCK, FOR_EVER, Lock { expires, ..lock.clone() }.encode_to_vec().into())?;
            }
        }
        Ok(outcome)
    }

    /// Commits, or with no time of commit rolls back. To `decide` is to roll back unless the lock is still young.
    /// The outcome has the time of the commit, 0 after a rollback, and nothing if the transaction may yet do either.
    pub fn step(&mut self, step: &Step) -> Result<Outcome, Stop> {
        self.check_is_writer()?;
        if (step.inspect || step.decide) && *self.call.user != User::Root {
            return Err(Status::permission_denied("only servers settle the transactions of others").into());
        }
        if step.inspect {
            let lock = self.guards()?.lock.map(|lock| Lock { mutations: Vec::new(), ..lock });
            return Ok(Outcome { lock, ..Outcome::default() });
        }
        let receipt = Bytes::from([&b"c"[..], &step.start.to_be_bytes()].concat());
        let done = |committed| Ok(Outcome { committed, ..Outcome::default() });
        if step.start.max(step.commit) > now() {
            check_age(step.start.max(step.commit))?;
        }
        if step.forget {
            return self.erase(&RECEIPTS, receipt).and_then(|()| done(None));
        }
        let Guards { lock, mark } = self.guards()?;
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
        let lock = if step.commit > 0 { lock } else { None };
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
            let call = Call { user: &User::Root, ..self.call };
            for (mutation, families) in
                lock.mutations.iter().filter_map(|mutation| Some((mutation, call.check(mutation).ok()?)))
            {
                // A client whose clock is fast may have left a cell that would hide this one. It is replaced then.
                let newest = match (mutation.kind, families) {
                    (kind::SET, [family]) => {
                        self.find(family, &mutation.qualifier.clone().unwrap_or_default(), None)?
                    }
                    _ => None,
                };
                self.mutate(
                    mutation,
                    families,
                    newest.map_or(committed, |(newest, _)| newest.max(committed)),
                )?;
            }
        }
        done(Some(committed))
    }
}
