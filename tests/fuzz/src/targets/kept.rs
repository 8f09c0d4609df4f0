//! A chunkd's copy of the masters' state, as the chunkd and a rebuild read it.

use super::{master::status, read_file, word, write_file};
use crate::{
    bench::{self, CLUSTER, MASTER},
    target::{ALLOWANCE, Target},
};
use cairn_master::{Config, Rebuild};
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    codec::{Format, checksum},
    disk::Disk,
    kept::HEAD_BYTES,
};
use std::{sync::Arc, time::Duration};

thread_local! {
    /// The directory of a chunkd that keeps a new cluster's state, and the id of its copy.
    static KEEPER: (SimDisk, u64) = std::thread::spawn(keeper).join().expect("a new cluster runs");
}

fn keeper() -> (SimDisk, u64) {
    bench::run(async |bench| {
        let disk = SimDisk::default();
        bench.start_master(&SimDisk::default()).await.expect("the disk is empty");
        bench.start_chunkd(&disk).await.expect("the disk is empty");
        tokio::time::sleep(Duration::from_secs(5)).await;
        let files = disk.list().expect("the disk is in memory");
        let id = files.iter().find_map(|(name, _)| u64::from_str_radix(name.strip_suffix(".kept")?, 16).ok());
        (disk.hand_over(), id.expect("the master has sent its state"))
    })
}

fn name() -> String {
    KEEPER.with(|(_, id)| format!("{id:016x}.kept"))
}

/// Mends the checksum of the record at `at`, and returns where it ends.
fn mend_record(input: &mut [u8], at: usize, context: &[u8]) -> Option<usize> {
    let end = at + 4 + word(input, at)?;
    let (sum, body) = input.get_mut(at + 4..end)?.split_first_chunk_mut()?;
    *sum = checksum(context, body).to_le_bytes();
    Some(end)
}

pub const COPY: Target = Target {
    name: "kept-state",
    examples: || {
        let mut bytes = KEEPER.with(|(disk, _)| read_file(disk, &name()));
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 9));
        vec![bytes]
    },
    mend: |input| {
        let id = KEEPER.with(|(_, id)| *id);
        mend_record(input, Format::STAMP_BYTES, &id.to_le_bytes());
        let mut at = HEAD_BYTES as usize;
        while let Some(end) = mend_record(input, at, &[id, at as u64].map(u64::to_le_bytes).concat()) {
            at = end;
        }
    },
    run: |input| {
        let (keeper, new) = (KEEPER.with(|(disk, _)| disk.hand_over()), SimDisk::default());
        write_file(&keeper, &name(), input);
        bench::run(async |bench| {
            bench.start_chunkd(&keeper).await.expect("no copy keeps a chunkd from starting");
            let rebuild = Rebuild {
                config: Config::new(MASTER.into()),
                old: Arc::new(SimDisk::default()),
                new: Arc::new(new.clone()),
                listener: bench.listen(MASTER),
                patience: Duration::from_secs(1),
                accept_older: true,
            };
            rebuild.run(Arc::new(bench.clone()), &CLUSTER).await.is_ok()
                && bench.start_master(&new).await.is_ok()
                && status(&bench).await.is_some()
        })
    },
    allowance: ALLOWANCE,
};
