//! The mounts that are running, for `cairn status`. Nothing else depends on this list.

use super::{Leader, ticks};
use cairn_wire::{
    ids::ClientId,
    limits::KEEP_ALIVE,
    master_api::{Answer, Reply},
    status::MountStatus,
};
use std::collections::BTreeMap;

/// A mount that has missed two announcements, and is late with the third, has gone.
const GONE_AFTER: u64 = 3 * ticks(KEEP_ALIVE);
/// So that the status fits in a message, even if every mount point has the longest path.
const LISTED: usize = 2000;

/// Each mount, and the tick at which it was last heard from.
#[derive(Default)]
pub struct Mounts(BTreeMap<ClientId, (MountStatus, u64)>);

impl Mounts {
    fn forget_gone(&mut self, now: u64) {
        self.0.retain(|_, (_, heard)| now < *heard + GONE_AFTER);
    }
}

impl Leader {
    pub fn note_mount(&self, client: ClientId, mount: MountStatus) -> Answer {
        let (mut mounts, now) = (self.mounts.lock(), self.tick());
        if !mounts.0.contains_key(&client) {
            mounts.forget_gone(now);
        }
        if mounts.0.len() < LISTED || mounts.0.contains_key(&client) {
            mounts.0.insert(client, (mount, now));
        }
        Ok(Reply::Done)
    }

    pub(super) fn live_mounts(&self) -> Vec<MountStatus> {
        let mut mounts = self.mounts.lock();
        mounts.forget_gone(self.tick());
        let mut live: Vec<MountStatus> = mounts.0.values().map(|(mount, _)| mount.clone()).collect();
        live.sort_by(|a, b| (&a.host, &a.point).cmp(&(&b.host, &b.point)));
        live
    }
}
