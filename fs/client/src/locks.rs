//! File locks, and the session that they depend on.

use crate::{Error, File, Result, Shared, open_files::Hold};
use cairn_wire::{
    grant::marked_id,
    ids::SessionId,
    master_api::{Change, Guard, Question, Reply, Request},
    node::{Lock, LockFamily, LockMode},
    refusal::Refusal,
};
use futures::FutureExt;
use std::time::Duration;

const ANNOUNCING_TIME: Duration = Duration::from_secs(1);

impl Shared {
    /// The handles on files that the session had locked fail from now on.
    pub fn lose_session(&self, session: Guard) {
        if self.session.lock().take_if(|present| Some(*present) == session).is_some() {
            tracing::error!("{}", Refusal::SessionExpired);
        }
        let files = self.files.lock().all_open();
        for file in files {
            let mut stream = file.stream.lock();
            if stream.guard.take_if(|guard| Some(*guard) == session).is_some() {
                stream.lock_owners.clear();
                stream.break_handles(Refusal::SessionExpired.into());
            }
        }
    }

    /// Passes on the result of a call that was made under `guard`.
    pub fn note_expiry<T>(&self, guard: Guard, result: Result<T>) -> Result<T> {
        if matches!(result, Err(Error::Refused(Refusal::SessionExpired))) {
            self.lose_session(guard);
        }
        result
    }

    async fn session(&self) -> Result<SessionId> {
        if let Some(session) = *self.session.lock() {
            return Ok(session);
        }
        // If two are opened at once, the second is left to expire.
        let session = SessionId(marked_id(self.grant, self.host.random()));
        self.change(None, Change::OpenSession { session }).await?;
        Ok(*self.session.lock().get_or_insert(session))
    }
}

/// A lock's `session` is filled in here.
#[doc(hidden)]
impl File {
    pub fn may_hold_locks(&self, family: LockFamily, owner: u64) -> bool {
        self.hold.file.stream.lock().lock_owners.contains_key(&(family, owner))
    }

    /// Tells the master that a lock on the file may be about to go, so that it refuses nobody for it
    /// just yet. Nothing is lost if the master does not hear.
    pub async fn announce_closing(&self) {
        let request = Request::Closing { inode: self.inode() };
        drop(tokio::time::timeout(ANNOUNCING_TIME, self.hold.shared.masters.call(&request)).await);
    }

    /// Someone else's lock that stands in this one's way. With `wait`, gives it a moment to go.
    pub async fn conflict(&self, lock: Lock, wait: bool) -> Result<Option<Lock>> {
        let shared = &self.hold.shared;
        let session = shared.session.lock().unwrap_or_default();
        match shared
            .ask(Question::Conflict { inode: self.inode(), lock: Lock { session, ..lock }, wait })
            .await?
        {
            // A process on another machine has no number here.
            Reply::Conflict(held) => {
                Ok(held.map(|held| Lock { pid: if held.session == session { held.pid } else { 0 }, ..held }))
            }
            other => Err(other.into()),
        }
    }

    /// Takes, changes or frees a lock, or fails with `Refusal::Locked`.
    pub async fn set_lock(&self, lock: Lock) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        let (holder, unlock) = ((lock.family, lock.owner), lock.mode == LockMode::Unlocked);
        let held = self.may_hold_locks(lock.family, lock.owner);
        if unlock && !held {
            return self.guard().map(drop);
        }
        // The next holder must see all that this client wrote, and a sender that began without the guard
        // must be done before there is one.
        let settle = async {
            file.settle(shared).await;
            if held {
                // A failure shows in the next call through the handle that wrote.
                drop(shared.publish_draft(file.inode).await);
                shared.settle_all_unblocked().await;
            }
        };
        let limit = if unlock { shared.options.write_patience } else { Some(shared.options.patience) };
        if let Err(error) = shared.within(limit, settle.map(Ok)).await {
            // Nobody will ask again for this lock to be freed. A lock that was not taken costs no other.
            if unlock {
                shared.lose_session(self.guard()?);
            }
            return Err(error);
        }
        let set = async {
            loop {
                let session = match self.guard()? {
                    Some(session) => session,
                    None => shared.session().await?,
                };
                let set = shared
                    .change(None, Change::Lock { inode: file.inode, lock: Lock { session, ..lock } })
                    .await;
                match shared.note_expiry(Some(session), set) {
                    // If it held nothing on this file, the handle still works, under a new session.
                    Err(Error::Refused(Refusal::SessionExpired)) => {}
                    set => return set.map(|_| session),
                }
            }
        };
        let session = shared.within(limit, set).await.inspect_err(|error| {
            // The lock may be held with nobody knowing. Letting the session lapse frees it.
            if matches!(error, Error::TimedOut(_)) {
                let session = *shared.session.lock();
                shared.lose_session(session);
            }
        })?;
        let mut stream = file.stream.lock();
        let ranges = stream.lock_owners.entry(holder).or_default();
        if unlock {
            ranges.remove(lock.first, lock.last);
        } else {
            ranges.add(lock.first, lock.last);
        }
        if ranges.is_empty() {
            stream.lock_owners.remove(&holder);
        }
        stream.guard = (!stream.lock_owners.is_empty()).then_some(session);
        Ok(())
    }
}
