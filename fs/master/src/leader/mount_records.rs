//! The state's record of each mount that may hold writes.
//!
//! A mount that hangs or is cut off says nothing, and may well outlast the leader. While its record stands, no file
//! leaves its grant, and the packs that it may need are kept. The record goes when the mount ends, when another mount on
//! its machine finds that it has died, when its grant is revoked, or after a week of silence.

use super::{Leader, Result, ticks};
use crate::state::{
    State,
    command::Command,
    rows::{MOUNTS, MountRow},
};
use cairn_wire::{
    ids::{ClientId, GrantId},
    limits::KEEP_ALIVE,
    master_api::{Answer, Reply},
    mount_record::{Birth, MountRecord},
    status::MountStatus,
    turns::Turns,
    version::Level,
};
use parking_lot::Mutex;
use std::time::Duration;

/// A mount that has missed an announcement, and is late with the next, is quiet.
const QUIET_TICKS: u64 = 2 * ticks(KEEP_ALIVE);
const RECORD_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const RENEW_AFTER: Duration = Duration::from_secs(3600);
/// For each grant, and for the operator. A further mount takes the place of the one that has been quiet for longest.
const MOST_RECORDS: usize = 10_000;
/// The most that a mount is told of, or that are forgotten, at a time.
const RECORDS_AT_ONCE: usize = 1000;

type Rows = Vec<(ClientId, MountRow)>;

#[derive(Default)]
pub struct MountRecords {
    /// Those whose mounts were quiet at the last look.
    quiet: Mutex<Rows>,
    /// Keeps the changes to each mount's record in order.
    recording: Turns<ClientId>,
}

impl MountRecords {
    pub fn quiet(&self) -> Rows {
        self.quiet.lock().clone()
    }

    pub fn is_any_quiet(&self) -> bool {
        !self.quiet.lock().is_empty()
    }
}

pub fn records_of(state: &State, grant: GrantId) -> impl Iterator<Item = (ClientId, MountRow)> {
    let rows = state.kv.all(MOUNTS, grant.first_client()).take_while(move |(client, _)| grant.owns(client.0));
    rows.filter(move |(_, row)| row.grant == Some(grant))
}

/// The other mounts on a mount's host that it may know of, and find to have died.
fn suspects(
    rows: &Rows,
    client: ClientId,
    grant: Option<GrantId>,
    host: &str,
) -> Vec<(ClientId, MountRecord)> {
    let is_suspect = |(other, row): &&(ClientId, MountRow)| {
        *other != client && row.record.host == host && (grant.is_none() || row.grant == grant)
    };
    let suspects = rows.iter().filter(is_suspect).take(RECORDS_AT_ONCE);
    suspects.map(|(other, row)| (*other, row.record.clone())).collect()
}

impl Leader {
    /// Makes, renews or removes the record of a mount that has announced itself.
    pub(super) async fn record_mount(
        &self,
        client: ClientId,
        mount: MountStatus,
        birth: Option<Birth>,
    ) -> Answer {
        let _turn = self.mount_records.recording.take(client).await;
        if mount.has_ended {
            self.forget_mounts(vec![client]).await?;
            self.holders.note_ended(client);
            return Ok(Reply::Done);
        }
        let (grant, row, now) = {
            let state = self.state().await;
            (state.grant_of(Some(client)), state.kv.get(MOUNTS, &client), state.meta.clock.now())
        };
        let is_wanted = match &grant {
            Some(grant) => !grant.read_only,
            // Nobody could find that it has died, and its record would keep packs for a week.
            None => birth.is_some(),
        };
        if !is_wanted || self.master.machine.level.get() < Level::MOUNTS {
            return Ok(Reply::Done);
        }
        self.orphans.lock().hear(client, self.tick());
        let (grant, record) = (grant.map(|grant| grant.id), MountRecord::new(&mount, birth));
        let (suspects, is_due) = match row {
            Some(row) => {
                let suspects = suspects(&self.mount_records.quiet.lock(), client, grant, &record.host);
                (suspects, now.since(row.renewed) > RENEW_AFTER)
            }
            // A new mount often follows one that died a moment ago, and is not yet quiet. But one that speaks
            // from another boot is on a clone of this machine.
            None => {
                let mut rows = self.mount_rows(grant).await;
                let has_room = self.make_room_for_record(&rows, grant).await?;
                rows.retain(|(_, row)| row.record.boot() == record.boot());
                (suspects(&rows, client, grant, &record.host), has_room)
            }
        };
        let can_judge = record.birth.is_some();
        if is_due {
            self.commit(Command::RecordMount { client, grant, record }).await?;
        }
        Ok(if can_judge { Reply::Suspects(suspects) } else { Reply::Done })
    }

    /// The records of a grant's mounts or, without a grant, all records.
    async fn mount_rows(&self, grant: Option<GrantId>) -> Rows {
        if let Some(grant) = grant {
            return records_of(&*self.state().await, grant).collect();
        }
        let mut rows = Vec::new();
        self.for_each(MOUNTS, ClientId(0), |_, client, row| {
            rows.push((client, row));
            true
        })
        .await;
        rows
    }

    /// Says whether there is room for another record beside `rows`.
    async fn make_room_for_record(&self, rows: &Rows, grant: Option<GrantId>) -> Result<bool> {
        let alike = || rows.iter().filter(|(_, row)| row.grant == grant);
        if alike().count() < MOST_RECORDS {
            return Ok(true);
        }
        let quiet = alike().filter(|(client, _)| self.silent_ticks(*client) >= QUIET_TICKS);
        let Some((oldest, _)) = quiet.min_by_key(|(_, row)| row.renewed) else { return Ok(false) };
        self.forget_mounts(vec![*oldest]).await?;
        Ok(true)
    }

    /// For mounts that can no longer store any write.
    pub async fn forget_mounts(&self, mut clients: Vec<ClientId>) -> Answer {
        clients.truncate(RECORDS_AT_ONCE);
        self.holders.forget(&clients);
        self.mount_records.quiet.lock().retain(|(client, _)| !clients.contains(client));
        {
            let state = self.state().await;
            clients.retain(|client| state.kv.get(MOUNTS, client).is_some());
        }
        if !clients.is_empty() {
            self.commit(Command::ForgetMounts { clients }).await?;
        }
        Ok(Reply::Done)
    }

    /// Finds the mounts that are quiet, and forgets those of them whose time is up or whose grant is gone.
    pub(super) async fn review_mount_records(&self) -> Result<()> {
        let (mut quiet, mut gone) = (Vec::new(), Vec::new());
        self.for_each(MOUNTS, ClientId(0), |state, client, row| {
            if self.silent_ticks(client) >= QUIET_TICKS {
                let is_revoked = row.grant.is_some_and(|grant| state.grant(grant).is_none());
                if is_revoked || state.meta.clock.now().since(row.renewed) > RECORD_LIFE {
                    gone.push(client);
                } else {
                    quiet.push((client, row));
                }
            }
            true
        })
        .await;
        *self.mount_records.quiet.lock() = quiet;
        self.forget_mounts(gone).await.map(drop)
    }
}
