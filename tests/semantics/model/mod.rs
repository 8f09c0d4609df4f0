//! Random operations on two mounts, each checked against a naive filesystem in memory.
//!
//! `MODEL_SEEDS=100..200 cargo test --test semantics model` tries other seeds.

mod content;
mod generate;
mod naive;
mod real;

use crate::mounts::Mounts;
use naive::Naive;
use rand::{SeedableRng, rngs::StdRng};
use real::Real;
use std::{collections::BTreeSet, env, fs, ops::Range};

const STEPS: usize = 800;

/// How many `Naive::circumstance` knows.
const CIRCUMSTANCES: usize = 7;

/// A path below the directory under test.
type Name = String;
/// A place in the table of open files.
type Slot = usize;

/// `len` bytes that follow from `seed`.
#[derive(Clone, Copy, Debug)]
struct Data {
    seed: u64,
    len: usize,
}

impl Data {
    fn bytes(self) -> Vec<u8> {
        // Whether a file compresses decides where it is kept.
        let period = if self.seed.is_multiple_of(2) { self.len } else { 61 };
        let mut bytes = crate::calls::noise(self.seed, period).repeat(self.len.div_ceil(period));
        bytes.truncate(self.len);
        bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rename {
    Replace,
    NoReplace,
    Exchange,
}

#[derive(Clone, Debug)]
enum Op {
    MakeDirectory(Name),
    RemoveDirectory(Name),
    /// To a target that does not exist.
    Symlink(Name),
    Link(Name, Name),
    Unlink(Name),
    Rename(Name, Name, Rename),
    /// Everything about a name: its kind, attributes, and content or entries.
    Inspect(Name),
    /// Opens write-only, writes from offset 0, perhaps ends the file there, and closes.
    Rewrite {
        name: Name,
        data: Data,
        cut: bool,
    },
    /// For reading and writing, with these flags too.
    Open {
        slot: Slot,
        name: Name,
        flags: i32,
    },
    Write {
        slot: Slot,
        offset: usize,
        data: Data,
    },
    Read {
        slot: Slot,
        offset: usize,
        len: usize,
    },
    Truncate {
        slot: Slot,
        size: usize,
    },
    /// `fallocate`.
    Allocate {
        slot: Slot,
        range: Range<usize>,
        mode: i32,
    },
    /// `copy_file_range`, until all is copied or the source ends.
    Copy {
        from: Slot,
        offset: usize,
        to: Slot,
        at: usize,
        len: usize,
    },
    Chmod {
        slot: Slot,
        mode: u32,
    },
    SetXattr {
        slot: Slot,
        value: Option<u8>,
    },
    Stat(Slot),
    Sync(Slot),
    /// Closes a duplicate.
    Flush(Slot),
    Close(Slot),
}

/// What an operation shows.
#[derive(Debug, PartialEq)]
enum Seen {
    Nothing,
    Bytes(Digest),
    Copied(usize),
    Attributes(Attributes),
    File(Attributes, Digest),
    Directory(Vec<String>),
    Symlink,
}

#[derive(Debug, PartialEq)]
struct Attributes {
    size: u64,
    links: u64,
    mode: u32,
    xattr: Option<u8>,
}

#[derive(Debug, PartialEq)]
struct Digest {
    len: usize,
    hash: blake3::Hash,
}

impl Digest {
    fn of(bytes: &[u8]) -> Digest {
        Digest { len: bytes.len(), hash: blake3::hash(bytes) }
    }
}

/// The error is an errno.
type Outcome = Result<Seen, i32>;

fn seeds() -> Range<u64> {
    let chosen = env::var("MODEL_SEEDS").unwrap_or("0..4".into());
    let (first, end) = chosen.split_once("..").expect("MODEL_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[track_caller]
fn compare(seed: u64, history: &[(usize, Op)], got: Outcome, expected: Outcome) {
    if got != expected {
        history.iter().for_each(|(mount, op)| eprintln!("mount {mount}: {op:?}"));
        panic!("seed {seed}, step {}: got {got:?}, but the model has {expected:?}", history.len());
    }
}

#[test]
fn two_mounts_behave_as_one_naive_filesystem() {
    let mounts = Mounts::start();
    let (mut models, mut met) = (Vec::new(), BTreeSet::new());
    for seed in seeds() {
        let (a, b) = mounts.both(seed.to_string());
        fs::create_dir(&a).unwrap();
        let (mut random, mut naive, mut real) =
            (StdRng::seed_from_u64(seed), Naive::new(), Real::new([a, b]));
        let mut history: Vec<(usize, Op)> = Vec::new();
        for _ in 0..STEPS {
            let (mount, op) = generate::next(&mut random, &naive);
            // A write is promised to its own mount at once, but to the other only after a `close`.
            while let Some(slot) = naive
                .slot_to_flush(1 - mount)
                .filter(|_| history.last().is_some_and(|(last, _)| *last != mount))
            {
                history.push((1 - mount, Op::Flush(slot)));
                compare(
                    seed,
                    &history,
                    real.apply(1 - mount, &Op::Flush(slot)),
                    naive.apply(1 - mount, &Op::Flush(slot)),
                );
            }
            let circumstance = naive.circumstance(mount, &op);
            let (mut got, expected) = (real.apply(mount, &op), naive.apply(mount, &op));
            if let (Op::Write { slot, .. } | Op::Copy { to: slot, .. }, Ok(_), Err(_)) =
                (&op, &got, &expected)
            {
                // A write at an end that the other mount has moved may be refused as late as `close`.
                got = real.apply(mount, &Op::Close(*slot));
                naive.note_lost_write(*slot);
                naive.apply(mount, &Op::Close(*slot)).unwrap();
            }
            met.extend(circumstance.filter(|_| got.is_ok()));
            history.push((mount, op));
            compare(seed, &history, got, expected);
        }
        for slot in naive.slots() {
            history.push((slot % 2, Op::Close(slot)));
            compare(
                seed,
                &history,
                real.apply(slot % 2, &Op::Close(slot)),
                naive.apply(slot % 2, &Op::Close(slot)),
            );
        }
        models.push((seed, naive, history));
    }

    // What is left must also be what the servers stored, not only what the mounts remember.
    mounts.unmount(&mounts.b);
    mounts.down();
    mounts.up();
    for (seed, mut naive, mut history) in models {
        let root = mounts.a.join(seed.to_string());
        let mut real = Real::new([root.clone(), root]);
        for op in naive.names().into_iter().map(Op::Inspect) {
            let (got, expected) = (real.apply(0, &op), naive.apply(0, &op));
            history.push((0, op));
            compare(seed, &history, got, expected);
        }
    }
    mounts.admin(&["fsck"]);
    assert_eq!(met.len(), CIRCUMSTANCES, "too few seeds: calls have succeeded only for {met:?}");
}
