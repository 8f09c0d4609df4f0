//! The client's standing calls: one says that it lives and what it has open, and one waits for recalls.

use crate::{Shared, allowances, promises};
use cairn_wire::{
    host::offload,
    ids::Inode,
    limits::KEEP_ALIVE,
    master_api::{Directories, Recall, Reply, Request, Stamp},
    masters::{CallError, Masters},
    refusal::Refusal,
};
use std::{
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::time::{sleep, timeout};

/// Between keep-alives, while a writer may be waiting for deleted files to be freed.
const HURRIED: Duration = Duration::from_millis(250);

/// What stands between the client and a kernel. Its methods may block.
pub trait Watcher: Send + Sync {
    /// Whether `recall` has anything to do for these. This one does not block.
    fn knows_of(&self, inodes: &[Inode]) -> bool;
    /// Told of recalled nodes before the master is.
    fn recall(&self, inodes: &[Inode]);
    /// Returns once the client has the stores and releases that follow from every `munmap` and `close` of the file so far.
    fn await_releases(&self, inode: Inode);
}

pub fn start(shared: &Arc<Shared>) {
    let client = Arc::downgrade(shared);
    shared.masters.on_rebuild(move || {
        if let Some(shared) = client.upgrade() {
            shared.fail_every_handle();
        }
    });
    let mut tasks = shared.tasks.lock();
    tasks.spawn(keep_alive(Arc::downgrade(shared), shared.masters.clone()));
    tasks.spawn(close_local_replicas(Arc::downgrade(shared)));
    tasks.spawn(promises::renew(Arc::downgrade(shared)));
    tasks.spawn(allowances::renew(Arc::downgrade(shared)));
    if shared.grant.is_some() {
        tasks.spawn(allowances::report_landings(Arc::downgrade(shared)));
    }
    tasks.spawn(follow_recalls(Arc::downgrade(shared), shared.masters.clone(), shared.id));
}

async fn keep_alive(client: Weak<Shared>, masters: Arc<Masters>) {
    let mut as_of = Stamp::default();
    while let Some(shared) = client.upgrade() {
        let (session, open) = (*shared.session.lock(), shared.files.lock().with_handles());
        let request = Request::KeepAlive { client: shared.id, session, open, as_of };
        let claims_changed = shared.claims_changed.clone();
        drop(shared);
        let mut rest = KEEP_ALIVE;
        match masters.call(&request).await {
            Ok(Reply::Alive { stamp, hurry, quota_epoch }) => {
                as_of = stamp;
                if let Some(shared) = client.upgrade() {
                    shared.allowances.note_epoch(quota_epoch);
                    shared.give_up_old_packs(hurry);
                }
                rest = if hurry { HURRIED } else { KEEP_ALIVE };
            }
            Err(CallError::Refused(Refusal::SessionExpired)) => {
                if let Some(shared) = client.upgrade() {
                    shared.lose_session(session);
                }
            }
            _ => {}
        }
        drop(timeout(rest, claims_changed.notified()).await);
    }
}

/// Apart from the keep-alives, which wait out an outage.
async fn close_local_replicas(client: Weak<Shared>) {
    while let Some(shared) = client.upgrade() {
        shared.local.lock().close_old();
        drop(shared);
        sleep(KEEP_ALIVE).await;
    }
}

async fn follow_recalls(client: Weak<Shared>, masters: Arc<Masters>, id: cairn_wire::ids::ClientId) {
    let mut done = Recall::default().number;
    loop {
        let Ok(Reply::Recall(recall)) = masters.call(&Request::AwaitRecall { client: id, done }).await else {
            sleep(KEEP_ALIVE).await;
            continue;
        };
        let Some(shared) = client.upgrade() else { return };
        masters.learn(&recall.masters);
        shared.allowances.note_epoch(recall.quota_epoch);
        {
            let mut leases = shared.leases.lock();
            for inode in &recall.inodes {
                leases.recall(*inode);
            }
            let listings =
                if recall.all_listings { Directories::Any } else { Directories::These(recall.listings) };
            leases.recall_listings(&listings);
        }
        for call in &recall.drafts {
            shared.runtime.spawn(shared.clone().answer_draft_call(recall.number.0, *call));
        }
        if let Some(watcher) =
            shared.watcher.get().filter(|watcher| watcher.knows_of(&recall.inodes)).cloned()
        {
            offload(&shared.host, move || watcher.recall(&recall.inodes)).await;
        }
        done = recall.number;
    }
}
