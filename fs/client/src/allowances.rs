//! Room in quotas that the master has allowed. A write to a file under a quota is accepted only against it, so
//! `write` is the call that is refused, and what it has accepted always lands.

use crate::{
    Result, Shared,
    open_files::OpenFile,
    stream::{Lack, Stream},
};
use cairn_wire::{
    limits::KEEP_ALIVE,
    master_api::{Reply, Request},
    quota::{Claim, Scope},
    refusal::Refusal,
    turns::Turns,
};
use futures::future::join_all;
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

/// An allowance that has not been used from one look to the next is given back, as others may be waiting for it.
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// Writes on their way count twice. A refusal waits this long for them to land.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// While a file is about to leave the client's grant.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Allowance {
    left: u64,
    is_used: bool,
}

#[derive(Default)]
pub struct Allowances {
    /// The latest that the masters have told of.
    epoch: AtomicU64,
    /// By `Scope::key`.
    all: Mutex<BTreeMap<u64, Allowance>>,
    /// Keeps the claims for each key in order.
    asking: Turns<u64>,
    added: Arc<Notify>,
    epoch_rose: Arc<Notify>,
}

impl Allowances {
    pub fn note_epoch(&self, epoch: u64) {
        if self.epoch.fetch_max(epoch, Relaxed) < epoch {
            self.epoch_rose.notify_one();
        }
    }

    pub fn may_meet_quotas(&self) -> bool {
        self.epoch.load(Relaxed) > 0
    }

    fn covers(&self, scope: Scope, bytes: u64) -> bool {
        let is_current = scope.epoch >= self.epoch.load(Relaxed);
        is_current
            && (scope.key == 0 || self.all.lock().get(&scope.key).is_some_and(|known| known.left >= bytes))
    }

    pub fn take(&self, scope: Scope, bytes: usize) {
        if scope.key != 0
            && let Some(allowance) = self.all.lock().get_mut(&scope.key)
        {
            (allowance.left, allowance.is_used) = (allowance.left.saturating_sub(bytes as u64), true);
        }
    }
}

impl Stream {
    pub fn lack_of_allowance(&self, shared: &Shared, bytes: usize) -> Option<Lack> {
        if shared.allowances.covers(self.scope, bytes as u64) {
            None
        } else {
            Some(Lack::Allowance { bytes })
        }
    }

    pub fn note_scope(&mut self, scope: Scope) {
        if scope.epoch >= self.scope.epoch {
            self.scope = scope;
        }
    }
}

impl Shared {
    fn files_under(&self, key: u64) -> Vec<Arc<OpenFile>> {
        let mut files = self.files.lock().all_open();
        files.retain(|file| file.stream.lock().scope.key == key);
        files
    }

    fn outstanding(&self, key: u64) -> u64 {
        self.files_under(key).iter().map(|file| file.stream.lock().outstanding_bytes()).sum()
    }

    /// Returns once it is worth offering the write again. Sets no time limit.
    pub async fn await_allowance(&self, file: &OpenFile, bytes: u64) -> Result<()> {
        let outcome = self.claim_allowance(file, bytes).await;
        let is_departing = outcome == Err(Refusal::Departing.into());
        file.stream.lock().is_departing = is_departing;
        if !is_departing {
            return outcome;
        }
        sleep(ASK_AGAIN_AFTER).await;
        Ok(())
    }

    async fn claim_allowance(&self, file: &OpenFile, bytes: u64) -> Result<()> {
        let (allowances, key) = (&self.allowances, file.stream.lock().scope.key);
        let _turn = allowances.asking.take(key).await;
        let mut has_settled = false;
        while !allowances.covers(file.stream.lock().scope, bytes) {
            // So that nothing more is accepted between the count and the answer.
            allowances.all.lock().entry(key).and_modify(|allowance| allowance.left = 0);
            let (epoch, outstanding) = (allowances.epoch.load(Relaxed), self.outstanding(key));
            let claim =
                Claim { client: self.id, key, outstanding, file: Some(file.inode), need: bytes.max(1) };
            let (allowed, scope) = match self.masters.call(&Request::Allow(claim)).await? {
                Reply::Allowed { bytes, scope } => (bytes, scope),
                other => return Err(other.into()),
            };
            allowances.note_epoch(scope.epoch);
            file.stream.lock().scope = Scope { epoch: epoch.max(scope.epoch), ..scope };
            if scope.key != key || key == 0 {
                break;
            }
            allowances.all.lock().insert(key, Allowance { left: allowed, is_used: true });
            allowances.added.notify_one();
            if allowed >= bytes {
                break;
            }
            if has_settled || outstanding == 0 {
                return Err(Refusal::OverQuota.into());
            }
            let files = self.files_under(key);
            drop(timeout(SETTLING_TIME, join_all(files.iter().map(|file| file.settle(self)))).await);
            has_settled = true;
        }
        Ok(())
    }

    async fn renew_allowance(&self, key: u64) {
        // A write that is waiting has the turn, and tells the master itself.
        let Some(_turn) = self.allowances.asking.try_take(key) else { return };
        let left = {
            let mut all = self.allowances.all.lock();
            let allowance = all.entry(key).or_default();
            if !std::mem::take(&mut allowance.is_used) {
                allowance.left = 0;
            }
            allowance.left
        };
        let (outstanding, file) =
            (left + self.outstanding(key), self.files_under(key).first().map(|file| file.inode));
        let claim = Claim { client: self.id, key, outstanding, file, need: 0 };
        if claim.outstanding == 0 {
            self.allowances.all.lock().remove(&key);
        }
        drop(timeout(KEEP_ALIVE, self.masters.call(&Request::Allow(claim))).await);
    }
}

/// Tells the master what is still held, for as long as anything is.
pub async fn renew(client: Weak<Shared>) {
    while let Some(shared) = client.upgrade() {
        let keys: Vec<u64> = shared.allowances.all.lock().keys().copied().collect();
        join_all(keys.iter().map(|key| shared.renew_allowance(*key))).await;
        let added = shared.allowances.added.clone();
        drop(shared);
        if keys.is_empty() {
            added.notified().await;
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Lands all that has been accepted. Only a draft that is about to leave the grant is published unfinished.
async fn land_all(shared: &Arc<Shared>) {
    let files = shared.files.lock().all_open();
    // A failure reaches the file's own handles.
    let publish_if_departing = async |file: &Arc<OpenFile>| {
        if file.has_unpublished()
            && shared.await_allowance(file, 0).await.is_ok()
            && file.stream.lock().is_departing
        {
            // A write that has the draft's turn publishes by itself, and then keeps the turn until the file has left.
            // So this waits for the revision to be published, and not for the turn.
            let (publisher, inode) = (shared.clone(), file.inode);
            let mut publishing = shared.runtime.spawn(async move { publisher.publish_draft(inode).await });
            while file.has_unpublished() && timeout(ASK_AGAIN_AFTER, &mut publishing).await.is_err() {}
        }
    };
    join_all(files.iter().map(publish_if_departing).collect::<Vec<_>>()).await;
    shared.settle_all().await;
}

/// For a granted client. A file may be about to leave its grant whenever the epoch rises, and the master waits for this.
pub async fn report_landings(client: Weak<Shared>) {
    let mut landed = 0;
    while let Some(shared) = client.upgrade() {
        let (epoch, masters, id) = (shared.allowances.epoch.load(Relaxed), shared.masters.clone(), shared.id);
        let report = async |epoch| drop(masters.call(&Request::Landed { client: id, epoch }).await);
        if epoch > landed {
            let mut landing = pin!(land_all(&shared));
            // A new leader waits only for the clients that it has heard from.
            while timeout(KEEP_ALIVE / 2, &mut landing).await.is_err() {
                drop(timeout(KEEP_ALIVE / 2, report(landed)).await);
            }
            landed = epoch;
        }
        let epoch_rose = shared.allowances.epoch_rose.clone();
        drop(shared);
        report(landed).await;
        // It is said again, since the master forgets a client that has been silent.
        drop(timeout(KEEP_ALIVE, epoch_rose.notified()).await);
    }
}
