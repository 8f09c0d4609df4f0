//! The mounts that are running, for `cairn status`. `holders` has its own records of those that must outlast a leader.

use super::{Leader, TICK, ticks};
use crate::state::State;
use cairn_wire::{
    grant::mark_of,
    ids::ClientId,
    limits::KEEP_ALIVE,
    master_api::{Answer, Reply},
    status::MountStatus,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// A mount that has missed two announcements, and is late with the third, is silent.
const SILENT_AFTER: u64 = 3 * ticks(KEEP_ALIVE);
/// Long enough for someone who hears of trouble to see which machine has gone.
const FORGOTTEN_AFTER: u64 = ticks(Duration::from_secs(300));
/// So that the status fits in a message, even if every mount point has the longest path.
const LISTED: usize = 2000;

/// Each mount, and the tick at which it was last heard from.
#[derive(Default)]
pub struct Mounts(BTreeMap<ClientId, (MountStatus, u64)>);

impl Mounts {
    fn forget_gone(&mut self, now: u64) {
        // A mount of an earlier release does not say when it ends, so its silence means nothing. And those that
        // are silent must not keep out one that runs.
        let is_crowded = self.0.len() >= LISTED;
        self.0.retain(|_, (mount, heard)| {
            let is_missed = mount.activity.is_some() && !is_crowded;
            now < *heard + if is_missed { FORGOTTEN_AFTER } else { SILENT_AFTER }
        });
    }

    /// The silence of a mount whose grant is gone is no news.
    fn forget_revoked(&mut self, state: &State) {
        let granted: BTreeSet<u64> = state.grants().map(|grant| grant.id.mark()).collect();
        self.0.retain(|client, (mount, _)| mount.grant.is_none() || granted.contains(&mark_of(client.0)));
    }

    /// Forgets the silent processes that served the same mount before.
    fn forget_replaced(&mut self, by: &MountStatus, now: u64) {
        self.0.retain(|_, (mount, heard)| {
            now < *heard + SILENT_AFTER || (&mount.host, &mount.point) != (&by.host, &by.point)
        });
    }
}

impl Leader {
    pub async fn note_mount(&self, client: ClientId, mount: MountStatus) -> Answer {
        self.list_mount(client, mount.clone());
        self.record_mount(client, mount).await?;
        Ok(Reply::Done)
    }

    fn list_mount(&self, client: ClientId, mount: MountStatus) {
        let (mut mounts, now) = (self.mounts.lock(), self.tick());
        let is_known = mounts.0.remove(&client).is_some();
        if !is_known || mount.has_ended {
            mounts.forget_gone(now);
            mounts.forget_replaced(&mount, now);
        }
        if !mount.has_ended && mounts.0.len() < LISTED {
            mounts.0.insert(client, (mount, now));
        }
    }

    pub(super) fn list_mounts(&self, state: &State) -> Vec<MountStatus> {
        let (mut mounts, now) = (self.mounts.lock(), self.tick());
        mounts.forget_gone(now);
        mounts.forget_revoked(state);
        let mut listed = Vec::new();
        for (mount, heard) in mounts.0.values() {
            let silence = now.saturating_sub(*heard);
            let silent = silence >= SILENT_AFTER;
            listed.push(MountStatus {
                last_contact_seconds: (TICK * silence as u32).as_secs(),
                silent,
                activity: if silent { None } else { mount.activity },
                ..mount.clone()
            });
        }
        listed.sort_by(|a, b| {
            (&a.host, &a.point, a.last_contact_seconds).cmp(&(&b.host, &b.point, b.last_contact_seconds))
        });
        // A process that has crashed falls silent only after the next has taken its place.
        listed.dedup_by(|old, new| old.silent && (&old.host, &old.point) == (&new.host, &new.point));
        listed
    }
}
