//! The client's two standing calls: one says that it lives, and one waits for recalls.

use crate::Shared;
use cairn_wire::{
    host::offload,
    ids::Inode,
    limits::KEEP_ALIVE,
    master_api::{Recall, Reply, Request},
    masters::{CallError, Masters},
    refusal::Refusal,
};
use std::sync::{Arc, Weak};
use tokio::time::sleep;

/// Told of recalled nodes, when any is a directory, before the master is. It may block.
pub type Watcher = Arc<dyn Fn(&[Inode]) + Send + Sync>;

pub fn start(shared: &Arc<Shared>) {
    let mut tasks = shared.tasks.lock();
    tasks.spawn(keep_alive(Arc::downgrade(shared), shared.masters.clone()));
    tasks.spawn(follow_recalls(Arc::downgrade(shared), shared.masters.clone(), shared.id));
}

async fn keep_alive(client: Weak<Shared>, masters: Arc<Masters>) {
    while let Some((session, open)) =
        client.upgrade().map(|shared| (*shared.session.lock(), shared.files.lock().open_inodes()))
    {
        if (session.is_some() || !open.is_empty())
            && let Err(CallError::Refused(Refusal::SessionExpired)) =
                masters.call(&Request::KeepAlive { session, open }).await
            && let Some(shared) = client.upgrade()
        {
            shared.lose_session(session);
        }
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
        recall.inodes.iter().for_each(|inode| shared.leases.lock().recall(*inode));
        if let Some(watcher) = shared.watcher.get().filter(|_| recall.directories).cloned() {
            offload(&shared.host, move || watcher(&recall.inodes)).await;
        }
        done = recall.number;
    }
}
