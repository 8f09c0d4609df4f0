//! Locks, semaphores and elections.

use std::collections::hash_map::Entry;
use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;

use super::{Client, Error, Result, Session};
use crate::layout::{claim_key, hex};
use crate::proto::etcd::{LeaderKey, ProclaimRequest};
use crate::proto::lockd::{AwaitGrantRequest, EnqueueRequest, QueueRequest, ReleaseRequest};
use crate::server::GRANT_POLL;

const AFTER_ERROR: Duration = Duration::from_secs(1);

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// By one session.
    Exclusive,
    /// By any number that all ask for this mode.
    Shared,
    /// By at most this many: a counting semaphore.
    Permits(NonZeroU32),
}

impl Mode {
    pub(crate) fn request(self, name: &str, lease: i64) -> EnqueueRequest {
        let permits = if let Mode::Permits(permits) = self { permits.get().into() } else { 0 };
        EnqueueRequest {
            name: name.to_owned().into(),
            lease,
            shared: self == Mode::Shared,
            permits,
            ..Default::default()
        }
    }
}

/// A fencing token. A later grant of a lock has a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub i64);

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A session that holds a lock, or leads an election.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The token of its grant.
    pub token: Token,
    /// The id of its session.
    pub session: i64,
    /// What a leader has proclaimed.
    pub value: Bytes,
}

/// A lock that is held for as long as its session lasts. Dropping it releases it in the background.
#[must_use = "dropping a lock releases it"]
pub struct Lock {
    session: Session,
    name: String,
    /// 0 until the server has named it.
    token: i64,
    /// Whether the server may have a claim.
    claimed: bool,
}

impl Session {
    /// Waits in line for a lock. Dropping the future leaves the line.
    pub async fn acquire(&self, name: &str, mode: Mode) -> Result<Lock> {
        self.wait_in_line(name, mode.request(name, self.id())).await
    }

    /// Takes a lock if that needs no waiting.
    pub async fn try_acquire(&self, name: &str, mode: Mode) -> Result<Option<Lock>> {
        match self.enqueue(name, EnqueueRequest { only_if_free: true, ..mode.request(name, self.id()) }).await
        {
            Err(Error::Deadlock(_)) => Ok(None),
            result => result.map(|(lock, held)| held.then_some(lock)),
        }
    }

    /// Waits to lead an election, which is an exclusive lock whose holder publishes `value`.
    pub async fn campaign(&self, name: &str, value: impl Into<Bytes>) -> Result<Lock> {
        self.wait_in_line(
            name,
            EnqueueRequest { value: value.into(), ..Mode::Exclusive.request(name, self.id()) },
        )
        .await
    }

    async fn wait_in_line(&self, name: &str, request: EnqueueRequest) -> Result<Lock> {
        let (lock, held) = self.enqueue(name, request).await?;
        if !held {
            self.client().await_grant(name, self.id(), lock.token).await?;
        }
        self.renewed().await?;
        Ok(lock)
    }

    async fn enqueue(&self, name: &str, request: EnqueueRequest) -> Result<(Lock, bool)> {
        let mut lock = self.reserve(name).await?;
        // In a task of its own, so that a caller who gives up releases the claim after it is made, not before.
        let enqueued = tokio::spawn(async move {
            let ticket = lock.session.client().call(request).await;
            lock.claimed = ticket
                .as_ref()
                .map_or_else(|error| matches!(error, Error::Unknown(_)), |ticket| ticket.token != 0);
            let ticket = ticket?;
            lock.token = ticket.token;
            Ok((lock, ticket.held))
        });
        enqueued.await.map_err(|error| Error::Unknown(error.to_string()))?
    }

    /// The server has one claim for each lease and name, so two tasks of one session must not both count on it.
    async fn reserve(&self, name: &str) -> Result<Lock> {
        loop {
            let mut releasing = match self.0.claims.lock().entry(name.to_owned()) {
                Entry::Occupied(claim) => claim.get().subscribe(),
                Entry::Vacant(free) => {
                    free.insert(watch::Sender::new(false));
                    return Ok(Lock {
                        session: self.clone(),
                        name: name.to_owned(),
                        token: 0,
                        claimed: false,
                    });
                }
            };
            if !*releasing.borrow_and_update() {
                let lease = hex(self.id());
                return Err(Error::Deadlock(format!(
                    "deadlock: lease {lease} waits for {name}, which it already claims"
                )));
            }
            let _ = releasing.changed().await;
        }
    }
}

impl Lock {
    /// Pass it along with each write that the lock guards. The receiver refuses one lower than it has seen.
    pub fn token(&self) -> Token {
        Token(self.token)
    }

    /// The session that holds it.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Publishes another value as the leader of an election.
    pub async fn proclaim(&self, value: impl Into<Bytes>) -> Result<()> {
        let (name, lease) = (Bytes::from(self.name.clone()), self.session.id());
        let leader = LeaderKey { key: claim_key(&name, lease), name, rev: self.token, lease };
        self.session
            .client()
            .call(ProclaimRequest { leader: Some(leader), value: value.into() })
            .await
            .map(drop)
    }

    /// Releases it. [`Error::SessionEnded`] means that it had already been lost.
    pub async fn release(mut self) -> Result<()> {
        let reply = self.session.client().call(self.release_request()).await?;
        self.claimed = false;
        if reply.released { Ok(()) } else { Err(Error::SessionEnded) }
    }

    fn release_request(&self) -> ReleaseRequest {
        ReleaseRequest { name: self.name.clone().into(), lease: self.session.id(), token: self.token }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let (request, session, name) =
            (self.release_request(), self.session.clone(), std::mem::take(&mut self.name));
        if !self.claimed {
            self.session.0.claims.lock().remove(&name);
            return;
        }
        self.session.0.claims.lock().get(&name).map(|releasing| releasing.send_replace(true));
        self.session.0.runtime.spawn(async move {
            while matches!(session.client().call(request.clone()).await, Err(Error::Unknown(_))) {
                tokio::time::sleep(AFTER_ERROR).await;
            }
            session.0.claims.lock().remove(&name);
        });
    }
}

impl Client {
    /// Who holds a lock now, in the order of their grants.
    pub async fn holders(&self, name: &str) -> Result<Vec<Holder>> {
        let queue = self.call(QueueRequest { name: name.to_owned().into(), holders_only: true }).await?;
        let holders = queue.claims.into_iter();
        Ok(holders
            .map(|claim| Holder { token: Token(claim.token), session: claim.lease, value: claim.value })
            .collect())
    }

    /// Whether the grant with this token still holds.
    pub async fn check(&self, name: &str, token: Token) -> Result<bool> {
        Ok(self.holders(name).await?.iter().any(|holder| holder.token == token))
    }

    /// The leader of an election, if it has one.
    pub async fn leader(&self, name: &str) -> Result<Option<Holder>> {
        Ok(self.holders(name).await?.into_iter().next())
    }

    /// Waits until an election has a leader other than `known`, or that one proclaims another value.
    pub async fn next_leader(&self, name: &str, known: Option<&Holder>) -> Result<Holder> {
        let claims = crate::layout::KeyRange::prefix(format!("{name}/"));
        self.until(claims, || async { Ok(self.leader(name).await?.filter(|leader| Some(leader) != known)) })
            .await
    }

    pub(crate) async fn await_grant(&self, name: &str, lease: i64, token: i64) -> Result<()> {
        let request = AwaitGrantRequest { name: name.to_owned().into(), lease, token };
        while !self.call_waiting(request.clone(), GRANT_POLL).await?.held {}
        Ok(())
    }
}
