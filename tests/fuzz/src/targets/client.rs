//! What a client makes of the blocks that a chunkd returns.

use super::{read_file, wire::mend_blocks};
use crate::{
    bench::{self, Bench, CLUSTER},
    target::{ALLOWANCE, Target},
};
use cairn_client::{Client, File, Options};
use cairn_simulation::disk::SimDisk;
use cairn_wire::{disk::Disk, ids::ChunkId};
use std::sync::Arc;

/// The first that a master on the bench makes.
pub const CHUNK: ChunkId = ChunkId(1_800_000_000 << 30);

fn records() -> [Vec<u8>; 3] {
    [b"one line\n".to_vec(), b"many lines\n".repeat(60), vec![0xb1; 40]]
}

/// A file that holds `records`, and the disk of its one replica.
pub async fn write(bench: &Bench) -> (File, SimDisk) {
    let disk = SimDisk::default();
    bench.start_master(&SimDisk::default()).await.expect("the disk is empty");
    bench.start_chunkd(&disk).await.expect("the disk is empty");
    let client = Client::with_host(Arc::new(bench.clone()), &CLUSTER, Options::default());
    let file = client.expect("the cluster is sound").create("file").await.expect("the name is free");
    for record in records() {
        file.append(&record).await.expect("there is room");
    }
    (file, disk)
}

/// Reads the file once its replica is `bytes`.
fn read_from(bytes: &[u8]) -> Option<Vec<u8>> {
    bench::run(async |bench| {
        let (file, disk) = write(&bench).await;
        let replica = disk.open(&format!("{CHUNK}.chunk")).expect("the chunkd made it");
        replica.set_size(0).and_then(|()| replica.write_at(0, bytes)).expect("the disk is in memory");
        Some(file.read(0, usize::MAX).await.ok()?.to_vec())
    })
}

fn replicas() -> Vec<Vec<u8>> {
    vec![bench::run(async |bench| read_file(&write(&bench).await.1, &format!("{CHUNK}.chunk")))]
}

pub const DAMAGED_READS: Target = Target {
    name: "client-damage",
    examples: replicas,
    mend: |_| {},
    run: |input| read_from(input).inspect(|data| assert_eq!(*data, records().concat())).is_some(),
    allowance: ALLOWANCE,
};

/// With their hashes right, blocks may hold other data, but never more or less than the file does.
pub const READS: Target = Target {
    name: "client-blocks",
    examples: replicas,
    mend: |input| mend_blocks(input, CHUNK),
    run: |input| read_from(input).inspect(|data| assert_eq!(data.len(), records().concat().len())).is_some(),
    allowance: ALLOWANCE,
};
