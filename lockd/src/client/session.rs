//! A lease that is kept alive in the background.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::renewals::Renewal;
use super::{Client, Error, Result};
use crate::proto::etcd::LeaseRevokeRequest;
use crate::proto::lockd::OpenSessionRequest;

/// Renewing this often in one time to live leaves four fifths of it for a failover.
const RENEWALS: u32 = 5;
const AFTER_ERROR: Duration = Duration::from_millis(200);

/// What holds locks and ephemeral files. It ends when it is closed, or when it, its clones and its locks are dropped.
#[derive(Clone)]
pub struct Session(pub(super) Arc<Lease>);

pub(super) struct Lease {
    pub client: Client,
    pub id: i64,
    ttl: Duration,
    valid_until: watch::Sender<Option<Instant>>,
    /// The locks that are claimed, each with whether its release is under way.
    pub claims: Mutex<HashMap<String, watch::Sender<bool>>>,
    /// Releases the locks that are dropped, on whichever thread that is.
    pub runtime: Handle,
    _renewing: DropGuard,
}

impl Client {
    /// Opens a session. If this process dies, the session ends `ttl` later: whole seconds, and at least two.
    pub async fn session(&self, ttl: Duration) -> Result<Session> {
        self.session_within(ttl, 0).await
    }

    /// Opens a session that the session with the id `outer` waits for, which lets deadlocks between them be found.
    pub async fn session_within(&self, ttl: Duration, outer: i64) -> Result<Session> {
        let asked = Instant::now();
        let grant =
            self.call(OpenSessionRequest { ttl: ttl.as_secs_f64().ceil() as i64, within: outer }).await?;
        let (id, ttl) = (grant.id, Duration::from_secs(grant.ttl.unsigned_abs()));
        let (valid_until, dropped) = (watch::Sender::new(Some(asked + ttl)), CancellationToken::new());
        tokio::spawn(keep(self.clone(), id, ttl, valid_until.clone(), dropped.clone()));
        let (client, claims) = (self.clone(), Mutex::default());
        Ok(Session(Arc::new(Lease {
            client,
            id,
            ttl,
            valid_until,
            claims,
            runtime: Handle::current(),
            _renewing: dropped.drop_guard(),
        })))
    }
}

async fn keep(
    client: Client,
    id: i64,
    ttl: Duration,
    valid_until: watch::Sender<Option<Instant>>,
    dropped: CancellationToken,
) {
    let current = || *valid_until.borrow();
    let renewing = async {
        while let Some(until) = current() {
            sleep_until((until - (ttl - ttl / RENEWALS)).into()).await;
            match client.renew(id).await {
                Some(Renewal::Since(asked)) => {
                    valid_until.send_modify(|until| *until = until.and(Some(asked + ttl)))
                }
                Some(Renewal::Ended) => _ = valid_until.send_replace(None),
                None => sleep(AFTER_ERROR).await,
            }
        }
    };
    dropped.run_until_cancelled(renewing).await;
    if current().is_some() {
        // If this fails, the lease runs out by itself.
        let _ = client.call(LeaseRevokeRequest { id }).await;
    }
}

impl Session {
    /// The id of its lease, for keys that are put through etcd's API.
    pub fn id(&self) -> i64 {
        self.0.id
    }

    /// The time to live that was granted.
    pub fn ttl(&self) -> Duration {
        self.0.ttl
    }

    /// The client that it was opened with.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Until when nobody else can be granted its locks, or `None` if it has ended.
    ///
    /// Past that moment it is in jeopardy: it may have ended, or may yet be renewed.
    pub fn valid_until(&self) -> Option<Instant> {
        *self.0.valid_until.borrow()
    }

    /// Returns when the session has ended, or is sure to last no more than `margin`. Stop using its locks then.
    pub async fn endangered(&self, margin: Duration) {
        let mut renewals = self.0.valid_until.subscribe();
        loop {
            let Some(until) = *renewals.borrow_and_update() else { return };
            tokio::select! {
                biased;
                _ = renewals.changed() => {}
                () = sleep(until.saturating_duration_since(Instant::now()).saturating_sub(margin)) => return,
            }
        }
    }

    /// Waits for a renewal if the last is old, as it is just after an outage, so that a new lock is of use.
    pub(super) async fn renewed(&self) -> Result<()> {
        let mut renewals = self.0.valid_until.subscribe();
        let settled =
            renewals.wait_for(|until| until.is_none_or(|until| until > Instant::now() + self.ttl() / 2));
        match tokio::time::timeout(self.client().0.config.patience, settled).await {
            Ok(until) => until.ok().and_then(|until| *until).map(drop).ok_or(Error::SessionEnded),
            Err(_) => Err(Error::Unknown("cannot renew the session".to_owned())),
        }
    }

    /// Ends the session now, which releases its locks and deletes its ephemeral files.
    pub async fn close(self) -> Result<()> {
        self.0.valid_until.send_replace(None);
        match self.client().call(LeaseRevokeRequest { id: self.id() }).await {
            Ok(_) | Err(Error::SessionEnded) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
