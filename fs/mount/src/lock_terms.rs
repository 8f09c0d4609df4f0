//! Locks, in the kernel's terms.

use cairn_client::internal::node::{Lock, LockFamily, LockMode};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

pub const WHOLE_FILE: RangeInclusive<u64> = 0..=i64::MAX as u64;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LockOwner {
    is_flock: bool,
    pub number: u64,
}

impl From<(LockFamily, u64)> for LockOwner {
    fn from((family, number): (LockFamily, u64)) -> LockOwner {
        LockOwner { is_flock: family == LockFamily::Flock, number }
    }
}

impl LockOwner {
    pub fn family(self) -> LockFamily {
        if self.is_flock { LockFamily::Flock } else { LockFamily::Fcntl }
    }

    pub fn key(self) -> (LockFamily, u64) {
        (self.family(), self.number)
    }
}

/// A request that waits for a lock, in the kernel's terms, so that another process can take it up.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LockWait {
    pub request: u64,
    pub caller: u32,
    pub inode: u64,
    pub handle: u64,
    pub owner: LockOwner,
    pub first: u64,
    pub last: u64,
    pub kind: i32,
    pub process: u32,
}

pub fn lock(family: LockFamily, owner: u64, range: RangeInclusive<u64>, kind: i32, pid: u32) -> Lock {
    let mode = match kind {
        libc::F_RDLCK => LockMode::Shared,
        libc::F_WRLCK => LockMode::Exclusive,
        _ => LockMode::Unlocked,
    };
    Lock { session: Default::default(), owner, family, mode, first: *range.start(), last: *range.end(), pid }
}

pub fn kind(mode: LockMode) -> i32 {
    match mode {
        LockMode::Shared => libc::F_RDLCK,
        LockMode::Exclusive => libc::F_WRLCK,
        LockMode::Unlocked => libc::F_UNLCK,
    }
}
