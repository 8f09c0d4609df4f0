//! `flock` and `fcntl` locks: waiting for them, and freeing them when their files are closed.

use crate::{
    errno::Result,
    filesystem::Filesystem,
    handle::Handle,
    ledger::Flag,
    lock_terms::{LockWait, WHOLE_FILE, kind, lock},
};
use cairn_client::{
    Error, Refusal,
    internal::node::{Lock, LockFamily},
};
use std::collections::BTreeSet;

impl Handle {
    /// Changes a lock, and has the ledger say whether the file is locked before any program hears of it.
    async fn change_lock(&self, lock: Lock) -> std::result::Result<(), Error> {
        let changed = self.file.set_lock(lock).await;
        self.record_failure();
        let mut record = self.opened.lock_record.lock();
        if self.file.is_locked_here() {
            record.get_or_insert_with(|| self.slot.clone()).set(Flag::Locked);
        } else if let Some(slot) = record.take() {
            slot.clear(Flag::Locked);
        }
        changed
    }

    async fn try_lock(&self, lock: Lock) -> std::result::Result<(), Error> {
        let _in_order = self.opened.locking.lock().await;
        self.change_lock(lock).await?;
        let holder = (lock.family, lock.owner);
        let holds = self.file.may_hold_locks(lock.family, lock.owner);
        let note =
            |owners: &mut BTreeSet<_>| if holds { owners.insert(holder) } else { owners.remove(&holder) };
        let is_open = self.lock_owners.lock().as_mut().map(note).is_some();
        // Its program was killed while it waited.
        if !is_open {
            self.change_lock(unlock(lock.family, lock.owner)).await?;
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
            self.change_lock(unlock(LockFamily::Fcntl, owner)).await?;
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
            self.change_lock(unlock(family, owner)).await?;
        }
        Ok(())
    }
}

fn unlock(family: LockFamily, owner: u64) -> Lock {
    lock(family, owner, WHOLE_FILE, libc::F_UNLCK, 0)
}

impl Filesystem {
    /// With `waiter`, which is a request and the thread that made it, waits until the lock can be had.
    pub async fn set_lock(&self, handle: &Handle, lock: Lock, waiter: Option<(u64, u32)>) -> Result<()> {
        let Some((request, caller)) = waiter else { return Ok(handle.try_lock(lock).await?) };
        let wait = LockWait {
            request,
            caller,
            inode: handle.opened.inode.0,
            handle: handle.slot.number(),
            owner: (lock.family, lock.owner).into(),
            first: lock.first,
            last: lock.last,
            kind: kind(lock.mode),
            process: lock.pid,
        };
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
                Ok(())
            };
            self.waits.idle(wait, free).await?;
        }
    }
}
