//! Keeps a mount in the list that `cairn status` shows, with what it reads and writes. It also tells the masters
//! which other mounts on its machine have died.

use crate::{Client, nodes::Nodes};
use cairn_wire::{
    ids::ClientId,
    latency::Recent,
    limits::KEEP_ALIVE,
    master_api::{Reply, Request},
    masters::Masters,
    mount_record::{Birth, MountRecord},
    status::{Activity, MountStatus},
    version::Version,
};
use parking_lot::Mutex;
use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

/// A mount that ends waits no longer to say so. If no master hears it, it counts as silent.
const WITHDRAWING_TIME: Duration = Duration::from_millis(300);
/// No file can leave the grant of a mount that counts as silent, so a granted mount waits out an election.
const GRANTED_WITHDRAWING_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Announcer {
    /// Since the last announcement.
    read_bytes: AtomicU64,
    written_bytes: AtomicU64,
    running: Mutex<Option<(AbortHandle, MountStatus)>>,
}

impl Nodes {
    pub fn count_read(&self, bytes: u64) {
        self.0.announcer.read_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn count_written(&self, bytes: u64) {
        self.0.announcer.written_bytes.fetch_add(bytes, Relaxed);
    }
}

async fn report_dead(masters: &Masters, own: &MountRecord, mut suspects: Vec<(ClientId, MountRecord)>) {
    suspects.retain(|(_, other)| own.has_outlived(other));
    if !suspects.is_empty() {
        let clients = suspects.into_iter().map(|(client, _)| client).collect();
        drop(masters.call(&Request::MountsDied { clients }).await);
    }
}

impl Client {
    /// Tells the masters, for as long as this client lives, that it serves a mount at `point`.
    #[doc(hidden)]
    pub fn announce_mount(&self, point: &Path) {
        let shared = &self.0;
        let mount = MountStatus {
            host: shared.host_name.clone(),
            point: point.to_string_lossy().into_owned(),
            pid: std::process::id(),
            version: Version::own(),
            ..MountStatus::default()
        };
        let (masters, announcer, client) = (shared.masters.clone(), shared.announcer.clone(), shared.id);
        let (described, own) = (mount.clone(), MountRecord::new(&mount, Birth::own()));
        let announce = async move {
            let (mut delays, mut counted) = (Recent::default(), Instant::now());
            let mut due = counted;
            loop {
                let span = counted.elapsed().max(KEEP_ALIVE).as_secs_f64();
                let rate = |bytes: &AtomicU64| (bytes.swap(0, Relaxed) as f64 / span).ceil() as u64;
                let activity = Activity {
                    read_bytes_per_second: rate(&announcer.read_bytes),
                    written_bytes_per_second: rate(&announcer.written_bytes),
                    delay_micros: delays.typical_micros(),
                };
                counted = Instant::now();
                let mount = MountStatus { activity: Some(activity), ..described.clone() };
                let reply = masters.call(&Request::Mounted { client, mount, birth: own.birth.clone() }).await;
                // From when it was due, so that a process that gets no processor shows as well as a slow network.
                delays.record(due.elapsed());
                if let Ok(Reply::Suspects(suspects)) = reply {
                    report_dead(&masters, &own, suspects).await;
                }
                due = Instant::now() + KEEP_ALIVE;
                sleep(KEEP_ALIVE).await;
            }
        };
        let task = shared.tasks.lock().spawn_on(announce, &shared.runtime);
        *shared.announcer.running.lock() = Some((task, mount));
    }

    /// Tells the masters that the mount has ended, so that they do not take it for one that hangs.
    #[doc(hidden)]
    pub async fn withdraw_mount(&self) {
        let Some((task, mount)) = self.0.announcer.running.lock().take() else { return };
        task.abort();
        let mount = MountStatus { has_ended: true, ..mount };
        let request = Request::Mounted { client: self.0.id, mount, birth: None };
        let patience = if self.0.grant.is_some() { GRANTED_WITHDRAWING_TIME } else { WITHDRAWING_TIME };
        drop(timeout(patience, self.0.masters.call(&request)).await);
    }
}
