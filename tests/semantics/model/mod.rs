//! Random operations on two mounts, each checked against a naive filesystem in memory.
//!
//! `MODEL_SEEDS=100..200 cargo test --test semantics model` tries other seeds.

mod generate;
mod naive;
mod real;

use crate::mounts::Mounts;
use naive::Naive;
use rand::{SeedableRng, rngs::StdRng};
use real::Real;
use std::{env, fs, ops::Range};

const STEPS: usize = 500;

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
    Close(Slot),
}

/// What an operation shows.
#[derive(Debug, PartialEq)]
enum Seen {
    Nothing,
    Bytes(Digest),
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
    let mut models = Vec::new();
    for seed in seeds() {
        let (a, b) = mounts.both(seed.to_string());
        fs::create_dir(&a).unwrap();
        let (mut random, mut naive, mut real) =
            (StdRng::seed_from_u64(seed), Naive::new(), Real::new([a, b]));
        let mut history = Vec::new();
        for _ in 0..STEPS {
            let (mount, op) = generate::next(&mut random, &naive);
            let (mut got, expected) = (real.apply(mount, &op), naive.apply(&op));
            if let (Op::Write { slot, .. }, Ok(_), Err(_)) = (&op, &got, &expected) {
                // A write at an end that the other mount has moved may be refused as late as `close`.
                got = real.apply(mount, &Op::Close(*slot));
                naive.apply(&Op::Close(*slot)).unwrap();
            }
            history.push((mount, op));
            compare(seed, &history, got, expected);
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
            let (got, expected) = (real.apply(0, &op), naive.apply(&op));
            history.push((0, op));
            compare(seed, &history, got, expected);
        }
    }
    mounts.admin(&["fsck"]);
}
