//! What a file weighs, and what a directory has below it. These types are a stored format.

use cairn_wire::{
    node::{Attr, Mutability},
    redundancy::Redundancy,
};
use serde::{Deserialize, Serialize};

/// An amount, times the replicas of each file that it is in. The state does not know the cluster's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies {
    /// One copy, of the files that have the default.
    of_default: u64,
    /// Every copy, of those that have a count of their own.
    of_others: u64,
}

/// What an amount comes to, with all its copies or shards.
type Measure = fn(Redundancy, u64) -> u64;

/// A quota counts a file under a code with the copies that it is written with.
fn as_written(replicas: Redundancy, amount: u64) -> u64 {
    amount.wrapping_mul(replicas.copies().into())
}

impl Copies {
    fn of(amount: u64, replicas: Redundancy, measure: Measure) -> Copies {
        match replicas {
            Redundancy::UNSET => Copies { of_default: amount, of_others: 0 },
            _ => Copies { of_default: 0, of_others: measure(replicas, amount) },
        }
    }

    /// For what is counted as it is written.
    pub fn total(self, default_replicas: Redundancy) -> u64 {
        self.of_default.saturating_mul(default_replicas.copies().into()).saturating_add(self.of_others)
    }

    /// For what is counted as it is stored once it has settled.
    pub fn space(self, default_replicas: Redundancy) -> u64 {
        default_replicas.space(self.of_default).saturating_add(self.of_others)
    }

    fn add(&mut self, other: Copies, times: i64) {
        add(&mut self.of_default, other.of_default, times);
        add(&mut self.of_others, other.of_others, times);
    }
}

/// Wrapping, so that taking away always undoes adding.
fn add(sum: &mut u64, amount: u64, times: i64) {
    *sum = sum.wrapping_add(amount.wrapping_mul(times.cast_unsigned()));
}

/// A node counts once for each of its names. Holes and open chunks count for no bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// These five leave snapshots out.
    pub files: u64,
    pub bytes: u64,
    pub written: Copies,
    pub stored: Copies,
    pub open_chunks: Copies,
    pub snapshot_files: u64,
    pub snapshot_written: Copies,
    pub snapshot_stored: Copies,
}

impl Totals {
    /// Of one node that has so many `bytes`, a copy of which takes `stored`.
    pub fn of(attr: &Attr, bytes: u64, is_open: bool, stored: u64) -> Totals {
        let replicas = attr.replicas;
        let (written, stored) =
            (Copies::of(bytes, replicas, as_written), Copies::of(stored, replicas, Redundancy::space));
        if attr.mutability == Mutability::Snapshot {
            return Totals {
                snapshot_files: 1,
                snapshot_written: written,
                snapshot_stored: stored,
                ..Totals::default()
            };
        }
        let open_chunks = Copies::of(is_open.into(), replicas, as_written);
        Totals { files: 1, bytes, written, stored, open_chunks, ..Totals::default() }
    }

    pub fn add(&mut self, other: &Totals, times: i64) {
        add(&mut self.files, other.files, times);
        add(&mut self.bytes, other.bytes, times);
        self.written.add(other.written, times);
        self.stored.add(other.stored, times);
        self.open_chunks.add(other.open_chunks, times);
        add(&mut self.snapshot_files, other.snapshot_files, times);
        self.snapshot_written.add(other.snapshot_written, times);
        self.snapshot_stored.add(other.snapshot_stored, times);
    }

    /// What a quota counts, with every copy.
    pub fn counted_copies(&self, default_replicas: Redundancy) -> u64 {
        self.written.total(default_replicas).saturating_add(self.snapshot_written.total(default_replicas))
    }

    pub fn counted_files(&self) -> u64 {
        self.files + self.snapshot_files
    }
}
