//! File locks, and the sessions that hold them.

use super::{
    Result, State,
    rows::{LOCKED, LOCKS, SESSIONS},
};
use cairn_wire::{
    ids::{Inode, SessionId},
    master_api::{Changed, Guard},
    node::{Lock, LockMode},
    refusal::Refusal,
};

/// A file's locks are one row, which each change rewrites.
const MOST_LOCKS: usize = 10_000;

fn same_holder(a: &Lock, b: &Lock) -> bool {
    (a.session, a.owner, a.family) == (b.session, b.owner, b.family)
}

fn overlap(a: &Lock, b: &Lock) -> bool {
    a.first <= b.last && b.first <= a.last
}

fn conflict(held: &Lock, new: &Lock) -> bool {
    let modes =
        matches!((held.mode, new.mode), (LockMode::Exclusive, LockMode::Shared) | (_, LockMode::Exclusive));
    modes && held.family == new.family && overlap(held, new) && !same_holder(held, new)
}

/// As POSIX has it: the new lock takes its range from its holder's others, and joins those like it.
fn with_lock(held: Vec<Lock>, mut new: Lock) -> Vec<Lock> {
    let (cut, mut locks) = (new, Vec::new());
    let reach = Lock { first: cut.first.saturating_sub(1), last: cut.last.saturating_add(1), ..cut };
    for old in held {
        if same_holder(&old, &cut) && old.mode == cut.mode && overlap(&old, &reach) {
            (new.first, new.last) = (new.first.min(old.first), new.last.max(old.last));
        } else if same_holder(&old, &cut) && overlap(&old, &cut) {
            if old.first < cut.first {
                locks.push(Lock { last: reach.first, ..old });
            }
            if old.last > cut.last {
                locks.push(Lock { first: reach.last, ..old });
            }
        } else {
            locks.push(old);
        }
    }
    if new.mode != LockMode::Unlocked {
        locks.push(new);
    }
    locks
}

impl State {
    pub fn check_guard(&self, guard: Guard) -> Result<()> {
        let lives = guard.is_none_or(|session| self.kv.get(SESSIONS, &session) == Some(true));
        if lives { Ok(()) } else { Err(Refusal::SessionExpired) }
    }

    pub fn conflict(&self, inode: Inode, lock: &Lock) -> Option<Lock> {
        self.kv.get(LOCKS, &inode)?.into_iter().find(|held| conflict(held, lock))
    }

    pub(super) fn open_session(&mut self, session: SessionId) -> Result<Changed> {
        if self.kv.get(SESSIONS, &session).is_none() {
            self.kv.put(SESSIONS, &session, &true);
        }
        self.check_guard(Some(session))?;
        Ok(Changed::default())
    }

    pub(super) fn lock(&mut self, inode: Inode, lock: Lock) -> Result<Changed> {
        self.check_guard(Some(lock.session))?;
        if lock.first > lock.last {
            return Err(Refusal::Invalid("the lock ends before it starts".into()));
        }
        if self.conflict(inode, &lock).is_some() {
            return Err(Refusal::Locked);
        }
        let locks = with_lock(self.kv.get(LOCKS, &inode).unwrap_or_default(), lock);
        if locks.len() > MOST_LOCKS {
            return Err(Refusal::TooManyLocks);
        }
        self.set_locks(inode, lock.session, locks);
        Ok(Changed::default())
    }

    /// Stores a file's locks after those of `session` have changed.
    fn set_locks(&mut self, inode: Inode, session: SessionId, locks: Vec<Lock>) {
        if locks.iter().any(|lock| lock.session == session) {
            self.kv.put(LOCKED, &(session, inode), &());
        } else {
            self.kv.remove(LOCKED, &(session, inode));
        }
        if locks.is_empty() { self.kv.remove(LOCKS, &inode) } else { self.kv.put(LOCKS, &inode, &locks) }
    }

    pub(super) fn expire(&mut self, session: SessionId) {
        self.kv.put(SESSIONS, &session, &false);
    }

    pub(super) fn release(&mut self, session: SessionId, inode: Option<Inode>) {
        if let Some(inode) = inode {
            let mut locks = self.kv.get(LOCKS, &inode).unwrap_or_default();
            locks.retain(|lock| lock.session != session);
            self.set_locks(inode, session, locks);
        }
        if self.kv.under(LOCKED, session, Inode(0)).next().is_none() {
            self.kv.remove(SESSIONS, &session);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use LockMode::*;
    use cairn_wire::node::LockFamily;

    fn ranges(steps: &[(LockMode, u64, u64)]) -> Vec<(LockMode, u64, u64)> {
        let lock = |&(mode, first, last)| Lock {
            session: SessionId(1),
            owner: 1,
            family: LockFamily::Fcntl,
            mode,
            first,
            last,
            pid: 1,
        };
        let mut locks = steps.iter().map(lock).fold(Vec::new(), with_lock);
        locks.sort_by_key(|lock| lock.first);
        locks.iter().map(|lock| (lock.mode, lock.first, lock.last)).collect()
    }

    #[test]
    fn a_holders_ranges_split_and_join() {
        assert_eq!(ranges(&[(Shared, 0, 9), (Unlocked, 3, 4)]), [(Shared, 0, 2), (Shared, 5, 9)]);
        assert_eq!(ranges(&[(Shared, 0, 9), (Exclusive, 0, 4)]), [(Exclusive, 0, 4), (Shared, 5, 9)]);
        assert_eq!(ranges(&[(Shared, 0, 2), (Shared, 6, 9), (Shared, 3, 5)]), [(Shared, 0, 9)]);
        assert_eq!(ranges(&[(Exclusive, 4, 9), (Unlocked, 0, u64::MAX)]), []);
    }
}
