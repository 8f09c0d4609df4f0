//! A tablet server's life under one lock and one commit log. If it loses either, it drops all that it has and begins
//! again under a new id.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use cairn_tabled_client::proto::{Assignment, Op, Report, Result, Size, Table};
use cairn_tabled_client::range::position;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use tonic::Status;

use super::tablet::{Phase, Tablet};
use crate::log::{Log, Logged};
use crate::node::Node;
use crate::store::files::Files;

/// Rows share this many locks.
const ROW_LOCKS: usize = 1024;
/// The commit log is cut once it is larger than this, and four times what is in no file yet.
const LOG_BYTES: u64 = 32 << 20;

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
        if size <= LOG_BYTES.min(self.node.config.tablet_bytes).max(4 * self.memory.load(SeqCst) as u64) {
            return None;
        }
        let mut records = Vec::new();
        for tablet in self.tablets() {
            let state = tablet.state.read();
            if let Some(frozen) = &state.layers.frozen {
                records.extend_from_slice(&frozen.records);
            }
            records.extend_from_slice(&state.memtable.records);
        }
        Some(records)
    }
}

impl Tenure {
    pub fn new(id: u64, node: Arc<Node>) -> Tenure {
        let memory_bytes = node.config.memory_bytes;
        Tenure {
            id,
            files: Files::new(&node.layout.files(), memory_bytes / 4, memory_bytes / 2),
            node,
            log: Arc::default(),
            holdings: RwLock::default(),
            row_locks: (0..ROW_LOCKS).map(|_| Mutex::new(())).collect(),
            memory: AtomicUsize::new(0),
            file_numbers: Mutex::default(),
            choosing: Mutex::new(()),
            work: Condvar::new(),
        }
    }

    pub fn memtable_budget(&self) -> usize {
        self.node.config.memory_bytes / 4
    }

    pub fn tablets(&self) -> Vec<Arc<Tablet>> {
        self.holdings.read().tables.values().flat_map(|(_, tablets)| tablets).cloned().collect()
    }

    pub fn lock_row(&self, row: &[u8]) -> MutexGuard<'_, ()> {
        self.row_locks[xxhash_rust::xxh3::xxh3_64(row) as usize % ROW_LOCKS].lock()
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
                        if !new.given.old_logs.is_empty() {
                            loading.push(new.clone());
                        }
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
}
