//! A tablet while one server has it.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Instant;

use bytes::{Buf, BufMut, Bytes};
use cairn_tabled_client::proto::{self, Content, Family, Range, Table, now};
use parking_lot::{Mutex, RwLock};
use prost::encoding::encode_varint;

use crate::store::item::{Item, Parsed, damaged, number};
use crate::store::layers::Layers;
use crate::store::memtable::Memtable;

const RECORD_STAMP: &[u8] = b"TBL\x01";
const RECORD_HEAD: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The logs of its earlier servers are being replayed.
    Loading,
    Serving,
    /// It takes no calls, and its last changes are being stored.
    Stopped,
    Gone,
}

/// What its files hold of it, before compression.
#[derive(Clone)]
pub struct Measure {
    pub files: Vec<u64>,
    /// The row at which to split, if there is one.
    pub middle: Bytes,
}

pub struct State {
    pub phase: Phase,
    pub memtable: Memtable,
    pub first_change: Instant,
    pub layers: Layers,
    /// The clock when the memtable in `layers` was frozen.
    pub frozen_at: i64,
    /// As the metadata table has it.
    pub stored: Content,
    pub has_old_logs: bool,
    pub measure: Option<Measure>,
}

pub struct Tablet {
    /// As it was assigned.
    pub given: proto::Tablet,
    pub rows: Range,
    /// No change has a later time. It keeps up with the wall clock, and never goes back, even on another server.
    pub clock: AtomicI64,
    /// The latest time as of which it has been read.
    pub read_until: AtomicI64,
    /// No write outside a transaction has a later time.
    pub plain_until: AtomicI64,
    /// The time of the last change whose timestamps were not cut to milliseconds.
    pub fine_until: AtomicI64,
    /// Whether the family of locks had anything when that was first asked, and whether a row has been locked here.
    pub came_with_locks: OnceLock<bool>,
    pub was_locked: AtomicBool,
    pub state: RwLock<State>,
    pub must_release: AtomicBool,
    /// Whether a thread has taken on its next flush.
    pub claimed: AtomicBool,
    pub flushing: Mutex<()>,
    /// Held while its row of the metadata table changes.
    pub storing: Mutex<()>,
}

impl Tablet {
    pub fn new(given: proto::Tablet) -> Tablet {
        let (mut stored, has_old_logs) =
            (given.content.clone().unwrap_or_default(), !given.old_logs.is_empty());
        // The files of an earlier release do not say which cells they have given up.
        let unnoted_until = if stored.revision == 0 { 0 } else { stored.clock.max(stored.compacted) };
        stored.losses_noted_from.get_or_insert(unnoted_until);
        let (must_release, claimed, flushing, storing, memtable) = Default::default();
        let [clock, read_until, plain_until, fine_until] = [stored.clock; 4].map(AtomicI64::new);
        let (rows, came_with_locks, was_locked) = (given.rows(), OnceLock::new(), AtomicBool::new(false));
        let state = RwLock::new(State {
            phase: if has_old_logs { Phase::Loading } else { Phase::Serving },
            memtable,
            first_change: Instant::now(),
            layers: Layers { frozen: None, files: stored.files.clone().into() },
            frozen_at: 0,
            stored,
            has_old_logs,
            measure: None,
        });
        Tablet {
            given,
            rows,
            clock,
            read_until,
            plain_until,
            fine_until,
            came_with_locks,
            was_locked,
            state,
            must_release,
            claimed,
            flushing,
            storing,
        }
    }

    /// A time later than any that it has used.
    pub fn tick(&self) -> i64 {
        self.clock.fetch_max(now() - 1, SeqCst);
        self.clock.fetch_add(1, SeqCst) + 1
    }

    pub fn now(&self) -> i64 {
        now().max(self.clock.load(SeqCst))
    }
}

impl State {
    pub fn memory(&self) -> usize {
        self.memtable.bytes + self.layers.frozen.as_ref().map_or(0, |frozen| frozen.bytes)
    }

    /// Adds a record's items to the memtable, and returns how much memory that takes.
    pub fn apply(&mut self, table: &Table, record: &Bytes) -> io::Result<usize> {
        let (mut rest, mut row, before) = (&record[RECORD_HEAD..], &[][..], self.memtable.bytes);
        if self.memtable.is_empty() {
            self.first_change = Instant::now();
        }
        while !rest.is_empty() {
            let (family, item) = (number(&mut rest)?, Parsed::take(&mut rest, row)?);
            row = item.key.0;
            table
                .family_by_id(family)
                .into_iter()
                .for_each(|family| self.memtable.insert(family, item.share(record)));
        }
        self.memtable.bytes += record.len();
        Ok(self.memtable.bytes - before)
    }
}

/// One change to one row, as the commit log has it.
///
/// ```text
/// | TBL | version: u8 | the assignment's epoch: u64 | the tablet's clock: i64 | (family, item)… |
/// ```
pub struct Record(Vec<u8>);

impl Record {
    pub fn new(epoch: u64, items: &[(&Family, Item)]) -> Record {
        let size = items.iter().map(|(_, item)| item.size()).sum::<usize>();
        let mut record =
            Vec::with_capacity(RECORD_HEAD + size + items.first().map_or(0, |(_, item)| item.key.0.len()));
        record.extend(RECORD_STAMP);
        record.put_u64_le(epoch);
        record.put_i64_le(0);
        for (at, (family, item)) in items.iter().enumerate() {
            encode_varint(family.id, &mut record);
            item.encode(&mut record, at > 0);
        }
        Record(record)
    }

    pub fn at(mut self, clock: i64) -> Bytes {
        self.0[RECORD_HEAD - 8..RECORD_HEAD].copy_from_slice(&clock.to_le_bytes());
        self.0.into()
    }

    /// The epoch and the clock.
    pub fn head(record: &[u8]) -> io::Result<(u64, i64)> {
        match (record.strip_prefix(RECORD_STAMP), record.strip_prefix(&RECORD_STAMP[..3])) {
            (Some(mut fields), _) if record.len() >= RECORD_HEAD => {
                Ok((fields.get_u64_le(), fields.get_i64_le()))
            }
            (None, Some([version, ..])) => Err(damaged(format!(
                "it has commit log version {version}, which this release cannot read; upgrade"
            ))),
            _ => Err(damaged("it is not a record of a commit log")),
        }
    }
}
