//! The state as openraft sees it: entries are applied in memory, and its snapshots are our checkpoints.

use super::{Entry, StorageError, Types, storage_error};
use crate::{
    state::{
        State,
        command::{Batch, Command, Outcome},
        rows::{META, Meta},
    },
    storage::{
        database::{Database, Rows},
        kv::Kv,
    },
};
use cairn_wire::{
    codec,
    host::{Host, offload},
    refusal::Refusal,
};
use openraft::{
    BasicNode, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
    storage::RaftStateMachine,
};
use std::{io, sync::Arc};
use tokio::sync::{Mutex, Notify, RwLock, watch};

/// A checkpoint is due when changes take this much memory.
const RECENT_BYTES: usize = 16 << 20;

/// This master's rows to send, or `None` for those that it has just received.
pub struct Checkpoint(pub Option<Arc<Rows>>);

#[derive(Clone)]
pub struct Machine {
    host: Arc<dyn Host>,
    pub database: Arc<Database>,
    pub state: Arc<RwLock<State>>,
    pub checkpoint_due: Arc<Notify>,
    /// Held while the checkpoint is being replaced.
    replacing: Arc<Mutex<()>>,
    /// The last entry that the checkpoint on disk covers, or `None` if replacing it has failed.
    pub stored_through: watch::Sender<Option<u64>>,
}

fn membership(meta: &Meta) -> StoredMembership<u64, BasicNode> {
    StoredMembership::new(meta.members.0.map(Into::into), (&meta.members.1).into())
}

fn last_applied(state: &State) -> u64 {
    state.meta.applied.map_or(0, |point| point.index)
}

fn snapshot(rows: Arc<Rows>) -> io::Result<Snapshot<Types>> {
    let stored = State::new(Kv::new(rows.clone()));
    stored.kv.check()?;
    let meta = SnapshotMeta {
        last_log_id: stored.meta.applied.map(Into::into),
        last_membership: membership(&stored.meta),
        snapshot_id: format!("{:?}", stored.meta.applied),
    };
    Ok(Snapshot { meta, snapshot: Box::new(Checkpoint(Some(rows))) })
}

impl Machine {
    pub fn new(host: Arc<dyn Host>, database: Database) -> io::Result<Machine> {
        let state = State::new(Kv::new(database.rows()?));
        state.kv.check()?;
        Ok(Machine {
            stored_through: watch::Sender::new(Some(last_applied(&state))),
            host,
            database: Arc::new(database),
            state: Arc::new(RwLock::new(state)),
            checkpoint_due: Arc::default(),
            replacing: Arc::default(),
        })
    }

    async fn apply_entry(&self, entry: Entry) -> io::Result<Vec<Outcome>> {
        let mut state = self.state.clone().write_owned().await;
        let mut outcomes = Vec::new();
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                state.meta.members = (Some(entry.log_id.into()), (&members).into())
            }
            EntryPayload::Normal(batch) => match codec::decode(&batch)? {
                Batch::Begin { time, namespace, owner } => state.begin(time, namespace, owner),
                Batch::Commands { era, commands, .. } if era != state.meta.era => {
                    outcomes.resize(commands.len(), Err(Refusal::Later("the leader has changed".into())));
                }
                Batch::Commands { time, commands, .. } => {
                    let commands: Vec<Command> =
                        commands.iter().map(|bytes| codec::decode(bytes)).collect::<io::Result<_>>()?;
                    let heavy = commands.iter().any(Command::is_heavy);
                    let apply = move || {
                        (commands.into_iter().map(|command| state.apply(time, command)).collect(), state)
                    };
                    (outcomes, state) = if heavy { offload(&self.host, apply).await } else { apply() };
                }
            },
        }
        state.meta.applied = Some(entry.log_id.into());
        if state.kv.recent_bytes() > RECENT_BYTES {
            self.checkpoint_due.notify_one();
        }
        state.kv.check().map(|()| outcomes)
    }

    async fn checkpoint(&self) -> io::Result<Snapshot<Types>> {
        let _alone = self.replacing.lock().await;
        let (changes, through) = {
            let state = &mut *self.state.write().await;
            state.kv.check()?;
            state.kv.put(META, &0, &state.meta);
            (state.kv.begin_checkpoint(), last_applied(state))
        };
        let database = self.database.clone();
        let rows =
            offload(&self.host, move || database.store(&changes).and_then(|()| database.rows())).await?;
        self.state.write().await.kv.finish_checkpoint(rows.clone());
        self.stored_through.send_replace(Some(through));
        snapshot(rows)
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>, StorageError> {
        self.checkpoint().await.map_err(storage_error)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotBuilder = Machine;

    async fn applied_state(
        &mut self,
    ) -> Result<(Option<LogId<u64>>, StoredMembership<u64, BasicNode>), StorageError> {
        let state = self.state.read().await;
        Ok((state.meta.applied.map(Into::into), membership(&state.meta)))
    }

    async fn apply<I>(&mut self, entries: I) -> Result<Vec<Vec<Outcome>>, StorageError>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let mut outcomes = Vec::new();
        for entry in entries {
            outcomes.push(self.apply_entry(entry).await.map_err(storage_error)?);
        }
        Ok(outcomes)
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<Checkpoint>, StorageError> {
        Ok(Box::new(Checkpoint(None)))
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta<u64, BasicNode>,
        _: Box<Checkpoint>,
    ) -> Result<(), StorageError> {
        let (_alone, database) = (self.replacing.lock().await, self.database.clone());
        let rows = offload(&self.host, move || database.adopt().and_then(|()| database.rows())).await;
        let state = rows.map(|rows| State::new(Kv::new(rows)));
        let state = state.and_then(|state| state.kv.check().map(|()| state));
        self.stored_through.send_replace(state.as_ref().ok().map(last_applied));
        *self.state.write().await = state.map_err(storage_error)?;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>, StorageError> {
        let stored = snapshot(self.state.read().await.kv.stored()).map_err(storage_error)?;
        Ok(Some(stored).filter(|stored| stored.meta.last_log_id.is_some()))
    }
}
