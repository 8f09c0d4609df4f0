//! Keeps a mount in the list that `cairn status` shows.

use crate::Client;
use cairn_wire::{limits::KEEP_ALIVE, master_api::Request, status::MountStatus, version::Version};
use std::path::Path;
use tokio::time::sleep;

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
        };
        let (masters, request) = (shared.masters.clone(), Request::Mounted { client: shared.id, mount });
        let announce = async move {
            loop {
                drop(masters.call(&request).await);
                sleep(KEEP_ALIVE).await;
            }
        };
        shared.tasks.lock().spawn_on(announce, &shared.runtime);
    }
}
