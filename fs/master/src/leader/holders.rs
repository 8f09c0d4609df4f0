//! The clients of grants that can write, and whether the writes that they have accepted have landed.
//!
//! Each such client reports its landings, and the leader keeps those reports in memory. But a mount that hangs or is cut
//! off reports nothing, and may well outlast the leader. So the state has a *record* of each mount until it is
//! unmounted. A record is a row of `SLOTS`, in a slot that no client uses. Like any other, it goes after a week
//! unless it is renewed.

use super::{Leader, Result, TICK, ticks};
use crate::state::{State, command::Command, rows::SLOTS};
use cairn_wire::{
    codec::checksum,
    grant::Grant,
    ids::{ClientId, Inode},
    master_api::{Answer, Change, Reply, RequestId},
    status::MountStatus,
    turns::Turns,
    version::Level,
};
use parking_lot::Mutex;
use std::{collections::BTreeMap, time::Duration};
use tokio::sync::watch;

/// A client that has not been heard from for this long is silent. It is how long a session outlasts silence.
pub const SILENT_TICKS: u64 = ticks(Duration::from_secs(10));
/// Clients number their slots from 0, and never come near this.
const FIRST_RECORD_SLOT: u32 = 1 << 31;
/// Short beside the life of a slot.
const RENEW_AFTER: Duration = Duration::from_secs(3600);
/// Far more than there are mounts.
const MOST_HOLDERS: usize = 1 << 16;

/// The key of a mount's row in `SLOTS`.
pub type Record = (ClientId, u64);

#[derive(Default)]
pub struct Holders {
    /// For each client, the last epoch before which all its writes have landed.
    pub landed: watch::Sender<BTreeMap<ClientId, u64>>,
    /// The mounts that this leader has heard from.
    mounts: Mutex<BTreeMap<ClientId, MountStatus>>,
    /// Keeps the changes to each mount's record in order.
    recording: Turns<ClientId>,
}

/// A client that may hold writes which have not landed.
pub enum Laggard {
    /// It may yet land them.
    Busy(ClientId),
    Silent(ClientId),
    /// Its release does not report landings.
    TooOld(ClientId),
}

/// Processes that serve the same mount point have the same slot, by which one finds the record of the last.
fn slot_of(mount: &MountStatus) -> u32 {
    FIRST_RECORD_SLOT | checksum(mount.host.as_bytes(), mount.point.as_bytes())
}

fn has_record(state: &State, client: ClientId, mount: &MountStatus) -> bool {
    state.kv.get(SLOTS, &(client, slot_of(mount).into())).is_some()
}

impl Leader {
    pub fn note_landed(&self, client: ClientId, epoch: u64) -> Answer {
        self.holders.landed.send_modify(|landed| {
            if landed.len() < MOST_HOLDERS || landed.contains_key(&client) {
                landed.insert(client, epoch);
            }
        });
        Ok(Reply::Done)
    }

    /// Makes, renews or removes the record of a mount that has announced itself, if its grant can write.
    pub(super) async fn record_mount(&self, client: ClientId, mount: MountStatus) -> Result<()> {
        let _turn = self.holders.recording.take(client).await;
        let slot = slot_of(&mount);
        let (grant, row, now) = {
            let state = self.state().await;
            (
                state.grant_of(Some(client)),
                state.kv.get(SLOTS, &(client, slot.into())),
                state.meta.clock.now(),
            )
        };
        let Some(grant) = grant.filter(|grant| !grant.read_only) else { return Ok(()) };
        if mount.has_ended {
            self.forget_records(vec![(client, slot.into())]).await?;
            self.holders.landed.send_modify(|landed| _ = landed.remove(&client));
            return Ok(());
        }
        let is_new = row.is_none() && !self.holders.mounts.lock().contains_key(&client);
        if is_new {
            // The last process at this mount point has crashed, or its machine has restarted. If it does still run,
            // its reports count until its next announcement gives it a new record.
            let mut replaced = self.records_of(&grant).await;
            replaced.retain(|(_, other)| *other == u64::from(slot));
            self.forget_records(replaced).await?;
        }
        if row.as_ref().is_none_or(|row| now.since(row.time) > RENEW_AFTER) {
            let id =
                RequestId { client, slot, seq: row.map_or(1, |row| row.seq.saturating_add(1)), program: 0 };
            // The root is never a draft, so this change leaves nothing but its row.
            let change = Change::EndDraft { inode: Inode::ROOT, holder: client, keeps_mapping: false };
            let replicas = self.default_replicas();
            self.commit(Command::Change { id: Some(id), guard: None, change, replicas, to_trash: false })
                .await?;
        }
        let mut mounts = self.holders.mounts.lock();
        if mounts.len() < MOST_HOLDERS {
            mounts.insert(client, mount);
        }
        Ok(())
    }

    async fn forget_records(&self, records: Vec<Record>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.commit(Command::ForgetSlots { slots: records }).await?;
        Ok(())
    }

    pub(super) async fn records_of(&self, grant: &Grant) -> Vec<Record> {
        let mut records = Vec::new();
        self.for_each(SLOTS, (grant.id.first_client(), 0), |_, (client, slot), _| {
            let is_holder = grant.id.owns(client.0);
            if is_holder && slot >= u64::from(FIRST_RECORD_SLOT) {
                records.push((client, slot));
            }
            is_holder
        })
        .await;
        records
    }

    fn silent_ticks(&self, client: ClientId) -> u64 {
        self.tick().saturating_sub(self.orphans.lock().last_heard(client))
    }

    /// The grant's clients that have not said that all their writes from before `epoch` have landed.
    pub(super) fn laggards(
        &self,
        state: &State,
        grant: &Grant,
        records: &[Record],
        epoch: u64,
    ) -> Vec<Laggard> {
        if state.grant(grant.id).is_none() {
            return Vec::new();
        }
        let (landed, mounts) = (self.holders.landed.borrow(), self.holders.mounts.lock());
        let mut laggards = Vec::new();
        for record @ &(client, _) in records {
            if state.kv.get(SLOTS, record).is_none() || landed.get(&client) >= Some(&epoch) {
                continue;
            }
            laggards.push(if self.silent_ticks(client) >= SILENT_TICKS {
                Laggard::Silent(client)
            } else if mounts.get(&client).is_some_and(|mount| mount.version.level < Level::CODING) {
                Laggard::TooOld(client)
            } else {
                Laggard::Busy(client)
            });
        }
        // A program that uses the client library does not say when it ends, so it counts only until it is silent.
        for (&client, &reported) in landed.range(grant.id.first_client()..) {
            if !grant.id.owns(client.0) {
                break;
            }
            if reported < epoch && self.silent_ticks(client) < SILENT_TICKS {
                laggards.push(Laggard::Busy(client));
            }
        }
        laggards
    }

    /// Who it is, why it is behind, and what the operator can do about that.
    pub(super) fn describe_laggard(&self, laggard: &Laggard, grant: &Grant) -> String {
        let (Laggard::Busy(client) | Laggard::Silent(client) | Laggard::TooOld(client)) = laggard;
        let who = match self.holders.mounts.lock().get(client) {
            Some(MountStatus { host, point, .. }) => format!("the mount at {point} on {host}"),
            None => "one of its clients".to_owned(),
        };
        match laggard {
            Laggard::Busy(_) => format!(
                "{who} has not stored its writes in {} s; see `cairn status`, and try again",
                (TICK * SILENT_TICKS as u32).as_secs()
            ),
            Laggard::Silent(_) => format!(
                "{who} is silent, and may hold writes; bring it back or, if it has died, mount it again at the same \
                 path. If it is gone for good, give its writes up with `cairn revoke {}`",
                grant.name
            ),
            Laggard::TooOld(_) => {
                format!("{who} is older than 0.7.0, and may hold writes; upgrade it or unmount it")
            }
        }
    }

    /// Forgets the reports of silent clients, and the mounts that have no record.
    pub(super) async fn tidy_holders(&self) {
        self.holders.landed.send_modify(|landed| {
            landed.retain(|client, _| self.silent_ticks(*client) < SILENT_TICKS);
        });
        let state = self.state().await;
        // A mount that has been taken for replaced while it runs stays known, so it replaces no other in turn.
        self.holders.mounts.lock().retain(|client, mount| {
            self.silent_ticks(*client) < SILENT_TICKS || has_record(&state, *client, mount)
        });
    }
}
