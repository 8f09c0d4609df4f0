//! What is fuzzed.

mod backup;
mod cells;
pub mod chunkd;
pub mod client;
mod edge;
mod jobs;
mod journal;
mod kept;
mod lockd;
pub mod master;
mod master_files;
mod mr;
mod raft;
mod records;
mod search;
mod tabled;
pub mod topic;
pub mod wire;

use crate::target::Target;
use cairn_wire::disk::Disk;
use tempfile::TempDir;

/// Each with the number of changed inputs that the test suite gives it.
pub static ALL: &[(Target, usize)] = &[
    (wire::BLOCKS, 3000),
    (wire::FRAMES, 5000),
    (wire::MESSAGES, 20_000),
    (wire::CONNECTION, 500),
    (wire::CLUSTER_FILE, 2000),
    (wire::GRANT_FILE, 1000),
    (chunkd::REPLICA, 500),
    (chunkd::SHARD_FILE, 300),
    (chunkd::IDENTITY, 500),
    (chunkd::CALLS, 500),
    (master_files::LOG, 1000),
    (master_files::DAMAGED_LOG, 100),
    (master_files::IDENTITY, 200),
    (master_files::ENTRIES, 100),
    (master_files::ROWS, 100),
    (master::CALLS, 100),
    (kept::COPY, 100),
    (raft::MESSAGES, 100),
    (client::DAMAGED_READS, 60),
    (client::READS, 60),
    (journal::LOG, 3000),
    (journal::DIRECTORY, 1000),
    (backup::FILES, 500),
    (backup::TREE, 1500),
    (edge::AUTHORITY, 5000),
    (edge::USERS, 1000),
    (lockd::CALLS, 3000),
    (lockd::JOURNAL, 3000),
    (records::READ, 500),
    (records::CUT, 2000),
    (records::WRITTEN, 3000),
    (tabled::HQL, 3000),
    (tabled::PATTERNS, 1000),
    (tabled::SSTABLE, 1000),
    (cells::FILTER, 2000),
    (cells::LOG, 3000),
    (cells::FIELDS, 3000),
    (mr::WHERE, 300),
    (mr::ROWS, 300),
    (mr::VALUES, 2000),
    (mr::RUNS, 1000),
    (jobs::LOG, 2000),
    (jobs::STREAMING, 2000),
    (topic::SEGMENTS, 500),
    (search::QUERY, 2000),
    (search::POSTINGS, 3000),
    (search::PAGE, 500),
];

pub fn named(name: &str) -> Option<&'static Target> {
    ALL.iter().map(|(target, _)| target).find(|target| target.name == name)
}

/// Parts an input that holds several things. MessagePack never uses the byte.
const SEPARATOR: &[u8] = b"\xc1\xc1\xc1";

pub fn join(parts: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    parts.into_iter().collect::<Vec<_>>().join(SEPARATOR)
}

fn split(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = positions(input, SEPARATOR).first() {
        parts.push(&input[..*at]);
        input = &input[at + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

/// What comes before the first separator, and all that follows it.
fn split_once(input: &[u8]) -> (&[u8], &[u8]) {
    let first = split(input)[0];
    (first, input.get(first.len() + SEPARATOR.len()..).unwrap_or_default())
}

fn pair(first: impl AsRef<[u8]>, second: impl AsRef<[u8]>) -> Vec<u8> {
    [first.as_ref(), second.as_ref()].join(SEPARATOR)
}

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

fn positions(bytes: &[u8], mark: &[u8]) -> Vec<usize> {
    (0..bytes.len()).filter(|at| bytes[*at] == mark[0] && bytes[*at..].starts_with(mark)).collect()
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// In memory if the machine has such a place, since the journal and a restore sync.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("there is a temporary directory")
}

pub fn read_file(disk: &dyn Disk, name: &str) -> Vec<u8> {
    let file = disk.open(name).expect("the server made the file");
    file.size().and_then(|size| file.read_vec(0, size as usize)).expect("the disk is in memory")
}

pub fn write_file(disk: &dyn Disk, name: &str, bytes: &[u8]) {
    cairn_wire::disk::replace(disk, name, &[bytes]).expect("the disk is in memory");
}
