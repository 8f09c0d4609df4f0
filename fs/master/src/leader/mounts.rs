//! The mounts that are running, for `cairn status`. What must outlast a leader is in `mount_records`.

use super::{Leader, TICK, ticks};
use crate::state::State;
use cairn_wire::{
    grant::mark_of, ids::ClientId, limits::KEEP_ALIVE, master_api::Answer, mount_record::Birth,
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

/// A process that serves a mount.
struct Process {
    mount: MountStatus,
    /// The ticks at which it was first and last heard from.
    began: u64,
    heard: u64,
}

#[derive(Default)]
pub struct Mounts(BTreeMap<ClientId, Process>);

impl Mounts {
    fn forget_gone(&mut self, now: u64) {
        // A mount of an earlier release does not say when it ends, so its silence means nothing. And those that
        // are silent must not keep out one that runs.
        let is_crowded = self.0.len() >= LISTED;
        self.0.retain(|_, Process { mount, heard, .. }| {
            let is_missed = mount.activity.is_some() && !is_crowded;
            now < *heard + if is_missed { FORGOTTEN_AFTER } else { SILENT_AFTER }
        });
    }

    /// The silence of a mount whose grant is gone is no news.
    fn forget_revoked(&mut self, state: &State) {
        let granted: BTreeSet<u64> = state.grants().map(|grant| grant.id.mark()).collect();
        self.0.retain(|client, Process { mount, .. }| {
            mount.grant.is_none() || granted.contains(&mark_of(client.0))
        });
    }

    /// Forgets the silent processes that served the same mount before.
    fn forget_replaced(&mut self, by: &MountStatus, now: u64) {
        self.0.retain(|_, Process { mount, heard, .. }| {
            now < *heard + SILENT_AFTER || (&mount.host, &mount.point) != (&by.host, &by.point)
        });
    }

    fn listed(&self, now: u64) -> Vec<MountStatus> {
        let mut listed = Vec::new();
        for Process { mount, began, heard } in self.0.values() {
            let silence = now.saturating_sub(*heard);
            let silent = silence >= SILENT_AFTER;
            let mount = MountStatus {
                last_contact_seconds: (TICK * silence as u32).as_secs(),
                silent,
                activity: if silent { None } else { mount.activity },
                ..mount.clone()
            };
            listed.push((mount, *began));
        }
        listed.sort_by(|(a, _), (b, _)| {
            (&a.host, &a.point, a.last_contact_seconds).cmp(&(&b.host, &b.point, b.last_contact_seconds))
        });
        // A process that has crashed falls silent only after the next has taken its place. But one that was
        // unmounted lazily can outlast the next.
        listed.dedup_by(|(quiet, quiet_began), (other, other_began)| {
            quiet.silent
                && quiet_began <= other_began
                && (&quiet.host, &quiet.point) == (&other.host, &other.point)
        });
        listed.into_iter().map(|(mount, _)| mount).collect()
    }
}

impl Leader {
    pub async fn note_mount(&self, client: ClientId, mount: MountStatus, birth: Option<Birth>) -> Answer {
        self.list_mount(client, mount.clone());
        self.record_mount(client, mount, birth).await
    }

    fn list_mount(&self, client: ClientId, mount: MountStatus) {
        let (mut mounts, now) = (self.mounts.lock(), self.tick());
        let began = mounts.0.remove(&client).map(|known| known.began);
        if began.is_none() || mount.has_ended {
            mounts.forget_gone(now);
            mounts.forget_replaced(&mount, now);
        }
        if !mount.has_ended && mounts.0.len() < LISTED {
            mounts.0.insert(client, Process { mount, began: began.unwrap_or(now), heard: now });
        }
    }

    pub(super) fn list_mounts(&self, state: &State) -> Vec<MountStatus> {
        let (mut mounts, now) = (self.mounts.lock(), self.tick());
        mounts.forget_gone(now);
        mounts.forget_revoked(state);
        mounts.listed(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_process_is_listed_unless_a_later_one_has_its_place() {
        let listed = |silent_began, live_began| {
            let process = |pid, began, heard| {
                let mount = MountStatus { pid, ..MountStatus::default() };
                (ClientId(pid.into()), Process { mount, began, heard })
            };
            let mounts = Mounts([process(1, silent_began, 10), process(2, live_began, 100)].into());
            Vec::from_iter(mounts.listed(100).iter().map(|mount| (mount.pid, mount.silent)))
        };
        assert_eq!(listed(0, 5), [(2, false)]);
        assert_eq!(listed(5, 0), [(2, false), (1, true)]);
    }
}
