//! A tablet server's life under one lock and one commit log. If it loses either, it drops all that it has and begins
//! again under a new id.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, RwLock};
use tonic::Status;

use super::tablet::{Phase, Tablet};
use super::{Node, read};
use crate::log::{Log, Logged};
use crate::proto::{Assignment, Op, Outcome, Report, Result, Size, Table};
use crate::range::position;
use crate::store::files::Files;

/// Rows share this many locks.
const ROW_LOCKS: usize = 1024;
/// The commit log is cut once it is larger than this, and four times what is in no file yet.
const LOG_BYTES: u64 = 32 << 20;
/// Past this, the reads that are left in a batch are sent back.
const REPLY_BYTES: usize = 8 << 20;
/// Writes wait while a tablet has this many files.
const MOST_FILES: usize = 32;

#[derive(Default)]
struct Holdings {
    version: u64,
    /// The store's name in Google's API, if it has one.
    instance: String,
    /// Each table with its tablets here, in order.
    tables: HashMap<u64, (Arc<Table>, Vec<Arc<Tablet>>)>,
}

pub struct Tenure {
    pub id: u64,
    pub node: Arc<Node>,
    pub log: Arc<Log>,
    pub files: Files,
    holdings: RwLock<Holdings>,
    row_locks: Vec<Mutex<()>>,
    /// What all memtables take.
    pub memory: AtomicUsize,
    /// The number of the next file, and those of the files that the metadata table may yet take up.
    pub file_numbers: Mutex<(u64, BTreeSet<u64>)>,
    /// Held while a thread chooses its next job.
    pub choosing: Mutex<()>,
    pub work: Condvar,
}

impl Logged for Arc<Tenure> {
    fn checkpoint(&self, size: u64) -> Option<Vec<Bytes>> {
        (size > LOG_BYTES.min(self.node.config.tablet_bytes).max(4 * self.memory.load(SeqCst) as u64)).then(
            || {
                let records = |tablet: &Arc<Tablet>| {
                    let state = tablet.state.read();
                    let frozen = state.layers.frozen.iter().flat_map(|frozen| &frozen.records);
                    frozen.chain(&state.memtable.records).cloned().collect::<Vec<_>>()
                };
                self.tablets().iter().flat_map(records).collect()
            },
        )
    }
}

impl Tenure {
    pub fn new(id: u64, node: Arc<Node>) -> Tenure {
        let (log, holdings, memory, file_numbers, choosing, work) = Default::default();
        let files =
            Files::new(&node.layout.files(), node.config.memory_bytes / 4, node.config.memory_bytes / 2);
        let row_locks = (0..ROW_LOCKS).map(|_| Mutex::new(())).collect();
        Tenure { id, node, log, files, holdings, row_locks, memory, file_numbers, choosing, work }
    }

    pub fn memtable_budget(&self) -> usize {
        self.node.config.memory_bytes / 4
    }

    pub fn tablets(&self) -> Vec<Arc<Tablet>> {
        self.holdings.read().tables.values().flat_map(|(_, tablets)| tablets).cloned().collect()
    }

    pub fn instance(&self) -> String {
        self.holdings.read().instance.clone()
    }

    pub fn table(&self, id: u64) -> Option<Arc<Table>> {
        self.holdings.read().tables.get(&id).map(|(table, _)| table.clone())
    }

    /// Takes up and lets go of tablets as the master says, unless it has said something later.
    pub fn assign(self: &Arc<Self>, assignment: Assignment) -> Result<Report> {
        if assignment.server != self.id {
            return Err(Status::unavailable("this is now another server"));
        }
        let mut holdings = self.holdings.write();
        if !assignment.unchanged && assignment.version > holdings.version {
            let had = holdings.tables.drain().flat_map(|(_, (_, tablets))| tablets);
            let mut had: BTreeMap<u64, Arc<Tablet>> =
                had.map(|tablet| (tablet.given.epoch, tablet)).collect();
            (holdings.version, holdings.instance) = (assignment.version, assignment.instance);
            holdings
                .tables
                .extend(assignment.tables.into_iter().map(|table| (table.id, (Arc::new(table), Vec::new()))));
            let mut loading = Vec::new();
            for (tablets, release) in [(assignment.serve, false), (assignment.release, true)] {
                for given in tablets {
                    let Some((_, tablets)) = holdings.tables.get_mut(&given.table) else { continue };
                    let tablet = had.remove(&given.epoch).unwrap_or_else(|| {
                        let new = Arc::new(Tablet::new(given));
                        loading.extend((!new.given.old_logs.is_empty()).then(|| new.clone()));
                        new
                    });
                    tablet.must_release.fetch_or(release, SeqCst);
                    tablets.push(tablet);
                }
            }
            holdings
                .tables
                .values_mut()
                .for_each(|(_, tablets)| tablets.sort_by(|a, b| a.rows.start.cmp(&b.rows.start)));
            had.values().for_each(|tablet| self.discard(tablet));
            if !loading.is_empty() {
                let tenure = self.clone();
                std::thread::spawn(move || tenure.recover(&loading));
            }
            self.work.notify_all();
        }
        let version = holdings.version;
        drop(holdings);
        let (next, unfinished) = self.file_numbers.lock().clone();
        let size = |tablet: &Arc<Tablet>| {
            let state = tablet.state.read();
            let measure = state.measure.as_ref()?;
            let bytes = measure.files.iter().sum::<u64>() + state.memory() as u64;
            Some(Size { epoch: tablet.given.epoch, bytes, middle: measure.middle.clone() })
        };
        Ok(Report {
            version,
            sizes: self.tablets().iter().filter_map(size).collect(),
            files_from: unfinished.first().copied().unwrap_or(next),
        })
    }

    /// For a tablet that the metadata table no longer gives to this server.
    fn discard(&self, tablet: &Tablet) {
        let mut state = tablet.state.write();
        self.memory.fetch_sub(state.memory(), SeqCst);
        state.layers.files.iter().for_each(|file| self.files.close(file));
        (state.phase, state.memtable, state.layers) = (Phase::Gone, Default::default(), Default::default());
    }

    /// Blocks. The outcomes may be told once the log has been confirmed.
    pub fn execute(&self, ops: Vec<Op>) -> Vec<Outcome> {
        let (mut outcomes, mut reply_bytes) = (Vec::with_capacity(ops.len()), 0);
        let (misses, mut has_prefetched) = (self.files.misses(), false);
        let mut ops = ops.into_iter();
        while let Some(op) = ops.next() {
            if op.read.is_some() && reply_bytes > REPLY_BYTES {
                outcomes.push(Outcome::busy("the reply is full"));
                continue;
            }
            let outcome = self.perform(op).unwrap_or_else(|status| Outcome::failed(&status));
            reply_bytes += outcome.rows.iter().map(read::size).sum::<usize>();
            outcomes.push(outcome);
            // While the cache has all that is asked for, looking ahead would only take time.
            if !has_prefetched && self.files.misses() > misses {
                self.prefetch(ops.as_slice());
                has_prefetched = true;
            }
        }
        if self.memory.load(SeqCst) as u64
            > (self.memtable_budget() as u64).min(self.node.config.tablet_bytes) / 2
        {
            self.work.notify_all();
        }
        outcomes
    }

    /// The table and the tablet of a call, if that is being served here.
    pub fn serving(&self, op: &Op) -> Option<(Arc<Table>, Arc<Tablet>)> {
        let found = self.holdings.read().tables.get(&op.table).and_then(|(table, tablets)| {
            let tablet = &tablets[position(tablets, |tablet| &tablet.rows.start, op.place())?];
            let holds = match op.place() {
                (end, true) => tablet.rows.end.is_empty() || !end.is_empty() && end <= &tablet.rows.end[..],
                (row, false) => tablet.rows.contains(row),
            };
            holds.then(|| (table.clone(), tablet.clone()))
        });
        // A call moves the tablet's clock on, and a replay would then skip the records that it has not yet reached.
        found.filter(|(_, tablet)| tablet.state.read().phase == Phase::Serving)
    }

    fn perform(&self, op: Op) -> Result<Outcome> {
        let Some((table, tablet)) = self.serving(&op) else { return Ok(Outcome::moved()) };
        table.check_admits(&op.user)?;
        let call = Call { tenure: self, table: &table, tablet: &tablet, user: &op.user };
        let outcome = match &op.read {
            Some(read) => call.read(read),
            None if self.memory.load(SeqCst) + self.log.queued_bytes() as usize > self.memtable_budget() => {
                return Ok(Outcome::busy("the memtables are full"));
            }
            None if tablet.state.read().layers.files.len() >= MOST_FILES => {
                return Ok(Outcome::busy("compaction is behind"));
            }
            None => {
                let _row = self.row_locks[xxhash_rust::xxh3::xxh3_64(&op.row) as usize % ROW_LOCKS].lock();
                call.change(&op)
            }
        };
        match outcome {
            Ok(outcome) => Ok(outcome),
            Err(Stop::Busy(why)) => Ok(Outcome::busy(why)),
            Err(Stop::Moved) => Ok(Outcome::moved()),
            Err(Stop::Refused(status)) => Err(status),
            Err(Stop::Unreadable(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(Status::data_loss(error.to_string()))
            }
            // A compaction may just have replaced the file, or the mount may be on its way back.
            Err(Stop::Unreadable(error)) => Ok(Outcome::busy(&error.to_string())),
        }
    }
}

/// One call on one tablet.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub tenure: &'a Tenure,
    pub table: &'a Table,
    pub tablet: &'a Tablet,
    pub user: &'a str,
}

/// Why a call ended with no effect.
#[derive(Debug)]
pub enum Stop {
    Moved,
    /// The call may be taken in a moment.
    Busy(&'static str),
    Refused(Status),
    Unreadable(std::io::Error),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Stop {
        Stop::Refused(status)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Stop {
        Stop::Unreadable(error)
    }
}
