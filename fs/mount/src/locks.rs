//! `flock` and `fcntl` locks: waiting for them, and freeing them when their files are closed.

use crate::{Filesystem, Result, errno::Failure, handles::Handle};
use cairn_client::{
    Error, Refusal,
    internal::node::{Lock, LockFamily, LockMode},
};
use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};
use tokio::sync::Notify;

pub const WHOLE_FILE: RangeInclusive<u64> = 0..=i64::MAX as u64;

pub fn lock(family: LockFamily, owner: u64, range: RangeInclusive<u64>, kind: i32, pid: u32) -> Lock {
    let mode = match kind {
        libc::F_RDLCK => LockMode::Shared,
        libc::F_WRLCK => LockMode::Exclusive,
        _ => LockMode::Unlocked,
    };
    Lock { session: Default::default(), owner, family, mode, first: *range.start(), last: *range.end(), pid }
}

impl Handle {
    async fn try_lock(&self, lock: Lock) -> std::result::Result<(), Error> {
        let _in_order = self.opened.locking.lock().await;
        self.file.set_lock(lock).await?;
        let holder = (lock.family, lock.owner);
        let holds = self.file.may_hold_locks(lock.family, lock.owner);
        let note =
            |owners: &mut BTreeSet<_>| if holds { owners.insert(holder) } else { owners.remove(&holder) };
        let is_open = self.lock_owners.lock().as_mut().map(note).is_some();
        // Its program was killed while it waited.
        if !is_open {
            self.file.set_lock(unlock(lock.family, lock.owner)).await?;
        }
        Ok(())
    }

    pub async fn obstacle(&self, lock: Lock) -> Result<Option<Lock>> {
        drop(self.opened.locking.lock().await);
        Ok(self.file.conflict(lock, false).await?)
    }

    /// Closing any descriptor frees all of its process's `fcntl` locks on the file. The open file's
    /// own locks go in `release`, which `close` does not wait for.
    pub async fn free_locks_of(&self, owner: u64) -> Result<()> {
        self.lock_owners.lock().as_mut().map(|owners| owners.remove(&(LockFamily::Fcntl, owner)));
        if self.file.may_hold_locks(LockFamily::Fcntl, owner) {
            let _in_order = self.opened.locking.lock().await;
            self.file.set_lock(unlock(LockFamily::Fcntl, owner)).await?;
        }
        if self.lock_owners.lock().as_ref().is_some_and(|owners| !owners.is_empty()) {
            self.file.announce_closing().await;
        }
        Ok(())
    }

    /// Frees the locks that belong to the open file itself: `flock` and `F_OFD_SETLK`.
    pub async fn free_own_locks(&self) -> Result<()> {
        let owners = self.lock_owners.lock().take().unwrap_or_default();
        if owners.is_empty() {
            return Ok(());
        }
        let _in_order = self.opened.locking.lock().await;
        for (family, owner) in owners {
            self.file.set_lock(unlock(family, owner)).await?;
        }
        Ok(())
    }
}

fn unlock(family: LockFamily, owner: u64) -> Lock {
    lock(family, owner, WHOLE_FILE, libc::F_UNLCK, 0)
}

impl Filesystem {
    pub async fn set_lock(&self, handle: &Handle, lock: Lock, wait_as: Option<u64>) -> Result<()> {
        let Some(request) = wait_as else { return Ok(handle.try_lock(lock).await?) };
        let interrupted = Arc::new(Notify::new());
        self.lock_waits.lock().insert(request, interrupted.clone());
        let taken = async {
            loop {
                match handle.try_lock(lock).await {
                    Err(Error::Refused(Refusal::Locked)) => {}
                    taken => return Ok(taken?),
                }
                // As on a local filesystem, a `flock` that waits to change its mode lets go first, or
                // two that share a lock would wait for each other for ever.
                if lock.family == LockFamily::Flock {
                    handle.try_lock(unlock(lock.family, lock.owner)).await?;
                }
                let free = async {
                    while handle.file.conflict(lock, true).await?.is_some() {}
                    Result::Ok(())
                };
                tokio::select! {
                    () = interrupted.notified() => return Err(Failure::Errno(libc::EINTR)),
                    free = free => free?,
                }
            }
        };
        let taken = taken.await;
        self.lock_waits.lock().remove(&request);
        taken
    }

    /// Only a wait for a lock ends for a signal that does not kill: a write that failed with EINTR
    /// would be made again.
    pub fn interrupt(&self, request: u64) {
        if let Some(waiting) = self.lock_waits.lock().get(&request) {
            waiting.notify_one();
        }
    }
}
