//! The clients of grants that can write, and whether the writes that they have accepted have landed.
//!
//! Each such client reports its landings, and the leader keeps those reports in memory. It knows of the mounts that
//! report nothing from their records: see `mount_records`.

use super::{Leader, TICK, mount_records::records_of, ticks, warnings::MOUNTS_NAMED};
use crate::state::State;
use cairn_wire::{
    grant::Grant,
    ids::ClientId,
    master_api::{Answer, Reply},
    mount_record::MountRecord,
    status::{MountStatus, Status},
    version::Level,
};
use std::{collections::BTreeMap, time::Duration};
use tokio::sync::watch;

/// A client that has not been heard from for this long is silent. It is how long a session outlasts silence.
pub const SILENT_TICKS: u64 = ticks(Duration::from_secs(10));
/// Far more than there are mounts.
const MOST_HOLDERS: usize = 1 << 16;

#[derive(Default)]
pub struct Holders {
    /// For each client, the last epoch before which all its writes have landed.
    pub landed: watch::Sender<BTreeMap<ClientId, u64>>,
}

impl Holders {
    /// A report that it sent earlier may still come, and must not make it a holder again.
    pub fn note_ended(&self, client: ClientId) {
        self.note_landed(client, u64::MAX);
    }

    pub fn note_landed(&self, client: ClientId, epoch: u64) {
        self.landed.send_modify(|landed| {
            if landed.len() < MOST_HOLDERS || landed.contains_key(&client) {
                let known = landed.entry(client).or_default();
                *known = epoch.max(*known);
            }
        });
    }

    pub fn forget(&self, clients: &[ClientId]) {
        self.landed.send_modify(|landed| {
            for client in clients {
                landed.remove(client);
            }
        });
    }
}

/// A client that may hold writes which have not landed.
pub struct Laggard {
    pub lag: Lag,
    /// `None` for a program that uses the client library.
    mount: Option<MountRecord>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    /// It may yet land them.
    Busy,
    Silent,
    /// Its release does not report landings.
    TooOld,
}

impl Laggard {
    /// Who it is, why it is behind, and what the operator can do about that.
    pub fn describe(&self, grant: &Grant) -> String {
        let who = match &self.mount {
            Some(MountRecord { host, point, pid, .. }) => {
                format!("the mount at {point} on {host} (process {pid})")
            }
            None => "one of its clients".to_owned(),
        };
        match self.lag {
            Lag::Busy => format!(
                "{who} has not stored its writes in {} s; see `cairn status`, and try again",
                (TICK * SILENT_TICKS as u32).as_secs()
            ),
            Lag::Silent => format!(
                "{who} is silent, and may hold writes; bring it back or, if it has died, mount the grant again on that \
                 machine. If it is gone for good or that does not help, give its writes up with `cairn revoke {}`",
                grant.name
            ),
            Lag::TooOld => {
                format!("{who} is older than 0.7.0, and may hold writes; upgrade it or unmount it")
            }
        }
    }
}

impl Leader {
    pub fn note_landed(&self, client: ClientId, epoch: u64) -> Answer {
        self.holders.note_landed(client, epoch);
        Ok(Reply::Done)
    }

    pub(super) fn silent_ticks(&self, client: ClientId) -> u64 {
        self.tick().saturating_sub(self.orphans.lock().last_heard(client))
    }

    /// The grant's clients that have not said that all their writes from before `epoch` have landed.
    pub(super) fn laggards(&self, state: &State, grant: &Grant, epoch: u64) -> Vec<Laggard> {
        if state.grant(grant.id).is_none() {
            return Vec::new();
        }
        let landed = self.holders.landed.borrow();
        let mut laggards = Vec::new();
        for (client, row) in records_of(state, grant.id) {
            if landed.get(&client) >= Some(&epoch) {
                continue;
            }
            let lag = if self.silent_ticks(client) >= SILENT_TICKS {
                Lag::Silent
            } else if row.record.level < Level::CODING {
                Lag::TooOld
            } else {
                Lag::Busy
            };
            laggards.push(Laggard { lag, mount: Some(row.record) });
        }
        // A program that uses the client library does not say when it ends, so it counts only until it is silent.
        for (&client, &reported) in landed.range(grant.id.first_client()..) {
            if !grant.id.owns(client.0) {
                break;
            }
            if reported < epoch && self.silent_ticks(client) < SILENT_TICKS {
                laggards.push(Laggard { lag: Lag::Busy, mount: None });
            }
        }
        laggards
    }

    /// Names the silent mounts that keep files in their grants, unless the status lists them anyway.
    pub(super) fn report_silent_holders(&self, state: &State, status: &mut Status) {
        let mut quiet = self.mount_records.quiet();
        quiet.retain(|(client, row)| {
            let is_it = |listed: &MountStatus| listed.pid == row.record.pid && listed.host == row.record.host;
            row.grant.is_some()
                && self.silent_ticks(*client) >= SILENT_TICKS
                && !status.mounts.iter().any(is_it)
        });
        for (_, row) in quiet.into_iter().take(MOUNTS_NAMED) {
            let Some(grant) = row.grant.and_then(|grant| state.grant(grant)) else { continue };
            let why = Laggard { lag: Lag::Silent, mount: Some(row.record) }.describe(&grant);
            status.warnings.push(format!("no file can leave grant {}: {why}", grant.name));
        }
    }

    /// Forgets the reports of silent clients.
    pub(super) fn tidy_holders(&self) {
        self.holders.landed.send_modify(|landed| {
            landed.retain(|client, _| self.silent_ticks(*client) < SILENT_TICKS);
        });
    }
}
