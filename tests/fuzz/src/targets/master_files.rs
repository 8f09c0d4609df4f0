//! A master's files: its identity, the frames and entries of its log, and the rows of its checkpoint.

// The master keeps these to itself, and a whole one would hide what they do behind Raft's own checks.
#[allow(dead_code)]
#[path = "../../../../fs/master/src/storage/mod.rs"]
mod storage;

use super::{
    chunkd::mend_saved,
    join,
    master::{status, stories, tell},
    positions, read_file, split, word, write_file,
};
use crate::{
    bench,
    target::{ALLOWANCE, Target},
};
use bytes::Bytes;
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    codec::{self, checksum},
    disk::Disk,
    ids::Inode,
    master_api::Request,
    node::Attr,
};
use std::sync::Arc;
use storage::{
    database::{Database, Layer},
    kv::{Kv, Table},
    log::{self, Payload, Point},
};

const SEGMENT: &str = "log-0000000000000001";

thread_local! {
    /// The directory of a master that has been through a story.
    static USED: SimDisk = directory_after(stories().remove(1));
}

/// On a thread of its own, so that its allocations are not put down to an input.
fn directory_after(story: Vec<Request>) -> SimDisk {
    let live = async |bench| {
        let disk = SimDisk::default();
        tell(&bench, &disk, story).await;
        disk.hand_over()
    };
    std::thread::spawn(|| bench::run(live)).join().expect("the story is sound")
}

fn used_file(name: &str) -> Vec<u8> {
    let mut bytes = USED.with(|disk| read_file(disk, name));
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 9));
    bytes
}

/// Whether a master comes up with this in place of one of its files.
fn serves_with(name: &str, bytes: &[u8]) -> bool {
    let disk = USED.with(SimDisk::hand_over);
    write_file(&disk, name, bytes);
    bench::run(async |bench| bench.start_master(&disk).await.is_ok() && status(&bench).await.is_some())
}

pub const IDENTITY: Target = Target {
    name: "master-identity",
    examples: || vec![used_file("master")],
    mend: |input| mend_saved(input),
    run: |input| serves_with("master", input),
    allowance: ALLOWANCE,
};

pub const DAMAGED_LOG: Target = Target {
    name: "master-restart",
    examples: || vec![used_file(SEGMENT)],
    mend: |_| {},
    run: |input| serves_with(SEGMENT, input),
    allowance: ALLOWANCE,
};

pub const LOG: Target = Target {
    name: "master-log",
    examples: || vec![used_file(SEGMENT)],
    mend: |input| {
        for at in positions(input, b"\xb1Frm") {
            let body = word(input, at + 4).and_then(|len| input.get_mut(at + 8..at + 8 + len));
            if let Some((sum, record)) = body.and_then(<[u8]>::split_first_chunk_mut) {
                *sum = checksum(&[1, at as u64].map(u64::to_le_bytes).concat(), record).to_le_bytes();
            }
        }
    },
    run: |input| {
        let disk: Arc<dyn Disk> = Arc::new(SimDisk::default());
        write_file(&*disk, SEGMENT, input);
        let Ok((mut log, mut content)) = log::Log::open(disk.clone()) else { return false };
        let vote = log::Record::Vote(log::Ballot { term: 9, candidate: 1, won: true });
        log.write(&vote).expect("the disk is in memory");
        content.take(vote);
        assert_eq!(log::Log::open(disk).expect("it opened before").1, content);
        !content.entries.is_empty()
    },
    allowance: ALLOWANCE,
};

pub const ENTRIES: Target = Target {
    name: "master-entries",
    examples: || {
        let batches = |story| {
            let (_, content) = log::Log::open(Arc::new(directory_after(story))).expect("a master wrote it");
            join(content.entries.into_values().filter_map(|(_, payload)| match payload {
                Payload::Batch(batch) => Some(batch.to_vec()),
                _ => None,
            }))
        };
        stories().into_iter().map(batches).collect()
    },
    mend: |_| {},
    run: |input| {
        let disk = USED.with(SimDisk::hand_over);
        let (mut log, content) = log::Log::open(Arc::new(disk.clone())).expect("a master wrote it");
        let mut entries = content.entries.values();
        let (first, _) = *entries.find(|entry| matches!(entry.1, Payload::Batch(_))).expect("it has led");
        let entry =
            |(batch, index)| (Point { index, ..first }, Payload::Batch(Bytes::copy_from_slice(batch)));
        let entries = split(input).into_iter().zip(first.index..).map(entry).collect();
        for record in [log::Record::Truncate(first.index), log::Record::Entries(entries)] {
            log.write(&record).expect("the disk is in memory");
        }
        bench::run(async |bench| bench.start_master(&disk).await.is_ok() && status(&bench).await.is_some())
    },
    allowance: ALLOWANCE,
};

const BY_NUMBER: Table<Inode, Attr> = Table::new(1);
const BY_NAME: Table<(Inode, Bytes), Attr> = Table::new(2);

/// Keys and values in turn. The values get their checksums here.
pub const ROWS: Target = Target {
    name: "master-rows",
    examples: || {
        let keys = [&b"\x01\0\0\0\0\0\0\0\x01"[..], b"\x02\0\0\0\0\0\0\0\x01name"];
        vec![join(keys.into_iter().flat_map(|key| [key.to_vec(), codec::encode(&Attr::default())]))]
    },
    mend: |_| {},
    run: |input| {
        let row = |row: &[&[u8]]| {
            (row[0].to_vec(), Some([&checksum(row[0], row[1]).to_le_bytes(), row[1]].concat().into()))
        };
        let rows: Layer = split(input).chunks_exact(2).map(row).collect();
        let database = Database::create(&SimDisk::default(), 1 << 20).expect("the disk is in memory");
        let kv = Kv::new(database.store(&rows).and_then(|_| database.rows()).expect("any bytes are a row"));
        let found =
            kv.all(BY_NUMBER, Inode(0)).count() + kv.under(BY_NAME, Inode::ROOT, Bytes::new()).count();
        assert!(found <= rows.len());
        kv.get(BY_NUMBER, &Inode::ROOT).is_some() && kv.check().is_ok()
    },
    allowance: ALLOWANCE,
};
