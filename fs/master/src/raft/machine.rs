//! The state as openraft sees it: entries are applied in memory, and its snapshots are our checkpoints.

use super::{Entry, StorageError, Types, from_stored, storage_error};
use crate::{
    level::KnownLevel,
    room::{Backlog, Gauge, WORTH_COMPACTING_BYTES},
    state::{
        State,
        command::{Batch, Command, Outcome},
        rows::{META, Meta},
    },
    storage::{
        database::{Database, Rows},
        kv::Kv,
        log::{ENTRY_BYTES, Payload, Point},
        pages::Pages,
        reserve::Reserve,
    },
};
use bytes::Bytes;
use cairn_wire::{
    codec,
    host::{Host, offload},
    kept::Position,
    refusal::Refusal,
};
use openraft::{
    BasicNode, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
    storage::RaftStateMachine,
};
use std::{
    io,
    sync::{Arc, Weak},
};
use tokio::{
    sync::{Mutex, RwLock, watch},
    time::Instant,
};

/// Pages of another master's checkpoint are taken only while this many times their size is free: the
/// database's pages may be half empty, and the log needs some of the disk too.
const FREE_PER_RECEIVED: u64 = 4;

/// This master's rows to send, or `None` for those that it has just received.
pub struct Checkpoint(pub Option<Arc<Loan>>);

/// Rows that are on their way to a follower or a chunkd. A compaction takes them back, so that one which
/// is slow or hangs cannot keep a full disk full.
pub struct Loan(parking_lot::Mutex<Option<Arc<Rows>>>);

impl Loan {
    /// The next rows, which take about so many bytes.
    pub async fn read_page(
        self: &Arc<Self>,
        host: &Arc<dyn Host>,
        pages: &mut Pages,
        bytes: usize,
    ) -> io::Result<Vec<(Bytes, Bytes)>> {
        let (loan, mut moved) = (self.clone(), pages.clone());
        let read = move || match &*loan.0.lock() {
            Some(rows) => Ok((moved.next(rows, bytes)?, moved)),
            None => Err(io::Error::other("the checkpoint has been compacted")),
        };
        let rows;
        (rows, *pages) = offload(host, read).await?;
        Ok(rows)
    }
}

#[derive(Clone)]
pub struct Machine {
    host: Arc<dyn Host>,
    database: Arc<Database>,
    pub state: Arc<RwLock<State>>,
    pub level: KnownLevel,
    /// The state's, kept apart so that reading it never waits.
    position: Arc<parking_lot::Mutex<Position>>,
    reserve: Reserve,
    gauge: Gauge,
    loans: Arc<parking_lot::Mutex<Vec<Weak<Loan>>>>,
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

impl Machine {
    pub fn new(
        host: Arc<dyn Host>,
        database: Database,
        reserve: Reserve,
        gauge: Gauge,
    ) -> io::Result<Machine> {
        let state = State::new(Kv::new(database.rows()?));
        state.kv.check()?;
        let level = KnownLevel::default();
        level.learn(state.meta.level)?;
        Ok(Machine {
            level,
            position: Arc::new(state.meta.history.position.into()),
            stored_through: watch::Sender::new(Some(last_applied(&state))),
            host,
            database: Arc::new(database),
            state: Arc::new(RwLock::new(state)),
            reserve,
            gauge,
            loans: Arc::default(),
            replacing: Arc::default(),
        })
    }

    pub fn position(&self) -> Position {
        *self.position.lock()
    }

    /// Fails if the log has been cut further than the checkpoint goes, as when damage has taken the last one back.
    pub async fn check_reaches(&self, purged: Option<Point>) -> io::Result<()> {
        let applied = self.state.read().await.meta.applied;
        if purged.map(|point| point.index) > applied.map(|point| point.index) {
            return Err(codec::invalid("the state is older than the start of the log"));
        }
        Ok(())
    }

    /// The last checkpoint, and what it covers.
    pub async fn lend_checkpoint(&self) -> io::Result<(Arc<Loan>, Meta)> {
        self.lend(&*self.state.read().await)
    }

    /// Call it while holding the state, so that no compaction misses the loan.
    fn lend(&self, state: &State) -> io::Result<(Arc<Loan>, Meta)> {
        let rows = state.kv.stored()?;
        let stored = State::new(Kv::new(rows.clone()));
        stored.kv.check()?;
        let (loan, mut loans) = (Arc::new(Loan(Some(rows.clone()).into())), self.loans.lock());
        loans.retain(|loan| loan.strong_count() > 0);
        loans.push(Arc::downgrade(&loan));
        Ok((loan, stored.meta))
    }

    fn snapshot(&self, state: &State) -> io::Result<Snapshot<Types>> {
        let (loan, stored) = self.lend(state)?;
        let meta = SnapshotMeta {
            last_log_id: stored.applied.map(Into::into),
            last_membership: membership(&stored),
            snapshot_id: format!("{:?}", stored.applied),
        };
        Ok(Snapshot { meta, snapshot: Box::new(Checkpoint(Some(loan))) })
    }

    /// Applies an entry without Raft, for a rebuild.
    pub async fn replay(&self, entry: &(Point, Payload)) -> io::Result<()> {
        self.apply_entry(from_stored(entry)).await.map(drop)
    }

    /// Makes a checkpoint without Raft, for a rebuild.
    pub async fn store(&self) -> io::Result<()> {
        self.checkpoint().await.map(drop)
    }

    async fn apply_entry(&self, entry: Entry) -> io::Result<Vec<Outcome>> {
        let mut state = self.state.clone().write_owned().await;
        let (mut outcomes, nodes_before) = (Vec::new(), state.meta.nodes);
        let batch_bytes = if let EntryPayload::Normal(batch) = &entry.payload { batch.len() } else { 0 };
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
                    let heavy = commands.iter().any(|command| state.is_heavy(command));
                    let apply = move || {
                        (commands.into_iter().map(|command| state.apply(time, command)).collect(), state)
                    };
                    (outcomes, state) = if heavy { offload(&self.host, apply).await } else { apply() };
                }
            },
        }
        self.level.learn(state.meta.level)?;
        state.meta.applied = Some(entry.log_id.into());
        *self.position.lock() = state.meta.history.position;
        self.gauge.update(|usage| {
            usage.recent.entries += 1;
            usage.recent.entry_bytes += ENTRY_BYTES + batch_bytes as u64;
            usage.recent.cost_bytes = state.kv.checkpoint_cost(self.database.file_bytes());
            usage.recent.deletes |= state.meta.nodes < nodes_before;
            usage.refused_checkpoint = false;
        });
        state.kv.check().map(|()| outcomes)
    }

    async fn checkpoint(&self) -> io::Result<Snapshot<Types>> {
        let _alone = self.replacing.lock().await;
        let (changes, through) = {
            let state = &mut *self.state.write().await;
            state.kv.check()?;
            state.store_accounts();
            state.kv.put(META, &0, &state.meta);
            self.gauge.update(|usage| usage.storing = Some(std::mem::take(&mut usage.recent)));
            (state.kv.begin_checkpoint(), last_applied(state))
        };
        let (database, reserve) = (self.database.clone(), self.reserve.clone());
        let store = move || io::Result::Ok((database.store(&changes)?, database.rows()?, reserve.refill()?));
        let (shed_bytes, rows, left) = offload(&self.host, store).await?;
        let mut state = self.state.write().await;
        state.kv.finish_checkpoint(rows);
        self.gauge.update(|usage| {
            (usage.storing, usage.left) = (None, left);
            usage.shed_bytes += shed_bytes;
        });
        self.stored_through.send_replace(Some(through));
        self.snapshot(&state)
    }

    /// Gives the database's free pages back to the disk, unless that would first take more than
    /// `allowance`. Nothing is read or applied meanwhile.
    pub async fn compact(&self, allowance: u64) -> io::Result<()> {
        let (_alone, database) = (self.replacing.lock().await, self.database.clone());
        let plan = offload(&self.host, move || database.plan_compaction()).await?;
        if plan.gain_bytes < WORTH_COMPACTING_BYTES {
            return Ok(());
        }
        if plan.cost_bytes > allowance {
            tracing::warn!("there is no room to compact the database until more is deleted");
            return Ok(());
        }
        let began = Instant::now();
        let mut state = self.state.clone().write_owned().await;
        let (database, loans) = (self.database.clone(), std::mem::take(&mut *self.loans.lock()));
        let compact = move || {
            for loan in loans.iter().filter_map(Weak::upgrade) {
                *loan.0.lock() = None;
            }
            state.kv.move_stored(|| database.compact(plan).and_then(|()| database.rows()))
        };
        offload(&self.host, compact).await?;
        tracing::info!("compacted the database in {:.1?}", began.elapsed());
        Ok(())
    }

    pub fn database_bytes(&self) -> u64 {
        self.database.file_bytes()
    }

    /// Sets aside a page of the leader's checkpoint. If that would take the reserve, it drops the pages
    /// that it has, and fails.
    pub async fn receive(&self, first: bool, rows: Vec<(Bytes, Bytes)>) -> io::Result<()> {
        let (database, reserve, gauge) = (self.database.clone(), self.reserve.clone(), self.gauge.clone());
        let receive = move || {
            let bytes: usize = rows.iter().map(|(key, value)| key.len() + value.len()).sum();
            if reserve.refill()?.free_bytes >= FREE_PER_RECEIVED * bytes as u64 {
                return database.receive(first, &rows);
            }
            let shed_bytes = database.discard()?;
            gauge.update(|usage| {
                usage.refused_checkpoint = true;
                usage.shed_bytes += shed_bytes;
            });
            Err(io::Error::new(io::ErrorKind::StorageFull, "the disk has no room for the checkpoint"))
        };
        offload(&self.host, receive).await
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
        let state = state.and_then(|state| self.level.learn(state.meta.level).map(|()| state));
        self.stored_through.send_replace(state.as_ref().ok().map(last_applied));
        let state = state.map_err(storage_error)?;
        *self.position.lock() = state.meta.history.position;
        *self.state.write().await = state;
        self.gauge.update(|usage| {
            (usage.recent, usage.refused_checkpoint) = (Backlog::default(), false);
            usage.shed_bytes += self.database.file_bytes() / 2;
        });
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>, StorageError> {
        let stored = self.snapshot(&*self.state.read().await).map_err(storage_error)?;
        Ok(Some(stored).filter(|stored| stored.meta.last_log_id.is_some()))
    }
}
