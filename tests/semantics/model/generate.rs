//! Chooses operations, mostly ones that succeed, among so few names that they collide.

use super::{Data, Name, Op, Rename, Slot, naive::Naive};
use libc::{
    FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE, O_APPEND, O_CREAT, O_EXCL, O_SYNC,
    O_TRUNC,
};
use rand::{RngExt, rngs::StdRng};

/// Even slots are open on the first mount, odd ones on the second.
const SLOTS: usize = 6;

/// An operation, and the mount to run it on.
pub fn next(random: &mut StdRng, naive: &Naive) -> (usize, Op) {
    loop {
        let (mount, op) = any_op(random, naive);
        if naive.settles(mount, &op) {
            return (mount, op);
        }
    }
}

fn any_op(random: &mut StdRng, naive: &Naive) -> (usize, Op) {
    let slot = random.random_range(0..SLOTS);
    let hiding = naive.names_hiding_from(slot % 2);
    let op = match naive.size_of(slot) {
        _ if !hiding.is_empty() && random.random_bool(0.2) => Op::Inspect(pick(random, &hiding)),
        Some(size) if naive.has_draft(slot) && random.random_bool(0.3) => {
            Op::Write { slot, offset: random.random_range(0..=size), data: data(random) }
        }
        _ if random.random_bool(0.25) => on_names(random, naive),
        Some(size) => on_handle(random, naive, slot, size),
        None => {
            let how = pick(random, &[0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_CREAT | O_TRUNC, O_TRUNC]);
            let flags = how | pick(random, &[0, 0, 0, O_APPEND, O_APPEND, O_SYNC]);
            // Handles that share a file are where the faults are.
            let name = if random.random_bool(0.4) { "x".into() } else { any_name(random, naive) };
            Op::Open { slot, name, flags }
        }
    };
    (slot % 2, op)
}

fn on_names(random: &mut StdRng, naive: &Naive) -> Op {
    let (old, new, any) = (old_name(random, naive), new_name(random, naive), any_name(random, naive));
    match random.random_range(0..20) {
        0..2 => Op::MakeDirectory(new),
        2..4 => Op::RemoveDirectory(old),
        4 => Op::Symlink(new),
        5..7 => Op::Link(old, new),
        7..10 => Op::Unlink(old),
        10..14 => {
            let how = pick(random, &[Rename::Replace, Rename::Replace, Rename::NoReplace, Rename::Exchange]);
            Op::Rename(old, any, how)
        }
        14..16 => Op::Rewrite { name: old, data: data(random), cut: random.random() },
        16 => Op::Inspect(".".into()),
        _ => Op::Inspect(any),
    }
}

fn on_handle(random: &mut StdRng, naive: &Naive, slot: Slot, size: usize) -> Op {
    let (within, beyond) = (random.random_range(0..=size), size + length(random));
    match random.random_range(0..29) {
        0..9 => {
            let offset = pick(random, &[size, size, size, size, within, within, within, beyond, beyond]);
            Op::Write { slot, offset, data: data(random) }
        }
        9..14 => {
            let offset = pick(random, &[0, within, within, size.saturating_sub(10), size, beyond]);
            Op::Read { slot, offset, len: length(random) }
        }
        14..16 => Op::Truncate { slot, size: pick(random, &[0, 0, size, within, beyond]) },
        16 => Op::Chmod { slot, mode: 0o600 | random.random_range(0..0o100) },
        17 => Op::SetXattr { slot, value: random.random_bool(0.7).then(|| random.random()) },
        18..20 => Op::Stat(slot),
        20 => Op::Sync(slot),
        21..23 => {
            let (start, keep) = (pick(random, &[0, within, within, size, beyond]), FALLOC_FL_KEEP_SIZE);
            let mode = pick(random, &[0, 0, keep, FALLOC_FL_PUNCH_HOLE | keep, FALLOC_FL_ZERO_RANGE]);
            Op::Allocate { slot, range: start..start + length(random), mode }
        }
        23..26 => {
            let mut sources = naive.slots();
            sources.retain(|source| source % 2 == slot % 2);
            let from = pick(random, &sources);
            let skipped = random.random_range(0..=naive.size_of(from).unwrap());
            let (offset, at) = (pick(random, &[0, skipped]), pick(random, &[size, size, within, beyond]));
            let len = if random.random() { length(random) } else { 1 << 20 };
            Op::Copy { from, offset, to: slot, at, len }
        }
        _ => Op::Close(slot),
    }
}

fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())].clone()
}

/// Lengths on both sides of a page, of what the master keeps, of a block and of a record.
fn length(random: &mut StdRng) -> usize {
    let most = pick(random, &[10, 10, 100, 100, 5_000, 5_000, 12_000, 12_000, 100_000, 700_000]);
    random.random_range(1..=most)
}

fn data(random: &mut StdRng) -> Data {
    Data { seed: random.random_range(0..1000), len: length(random) }
}

fn old_name(random: &mut StdRng, naive: &Naive) -> Name {
    let names = naive.names();
    if names.is_empty() { new_name(random, naive) } else { pick(random, &names) }
}

/// A name that may be free, now and then below something that is no directory.
fn new_name(random: &mut StdRng, naive: &Naive) -> Name {
    let mut parents = naive.names();
    parents.retain(|name| naive.is_directory(name) || random.random_bool(0.05));
    parents.iter_mut().for_each(|name| name.push('/'));
    parents.push(Name::new());
    pick(random, &parents) + pick(random, &["w", "x", "y", "z"])
}

fn any_name(random: &mut StdRng, naive: &Naive) -> Name {
    if random.random() { old_name(random, naive) } else { new_name(random, naive) }
}
