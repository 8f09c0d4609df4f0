//! Disks that give back wrong bytes, or cannot keep what they were given.

use crate::{
    harness::wait_until,
    rig::{Ack, Ledger, Machine, Plan, Site, Worker, spoil},
};
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    time::Duration,
};

const BLOCK: usize = 64 << 10;
/// A chunkd with little data scrubs it at a floor of 256 KiB a second, whatever its period. This much
/// takes it long enough that a test of reading cannot be passed by the scrubber.
const UNSCRUBBED: usize = 32 << 20;

/// Whether the replica holds the bytes that `spoil` would have changed.
fn has(holder: &Machine, chunk: &str, data: &[u8]) -> bool {
    fs::read(holder.replica(chunk)).is_ok_and(|bytes| bytes.windows(16).any(|window| window == &data[..16]))
}

pub fn the_scrubber_finds_damage_that_nobody_reads() {
    let site = Site::new(Plan { chunkd_flags: "--scrub-period 2s", ..Plan::SMALL });
    site.mount("a");
    let data = site.store("a/file", 0, 4 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let sound = fs::read(holders[0].replica(&chunk)).unwrap();
    spoil(&holders[0].replica(&chunk), &data[BLOCK..]);
    wait_until("a flipped bit to be mended", || has(&holders[0], &chunk, &data[BLOCK..]));
    File::options().write(true).open(holders[1].replica(&chunk)).unwrap().set_len(1000).unwrap();
    wait_until("a short file to be mended", || {
        fs::read(holders[1].replica(&chunk)).is_ok_and(|bytes| bytes.len() == sound.len())
    });
    site.wait_until_healed();
    site.admin("fsck");
}

pub fn a_read_goes_round_a_bad_block_and_has_it_repaired() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    let data = site.store("a/file", 0, UNSCRUBBED);
    let (chunk, holders) = site.only_chunk();
    spoil(&holders[0].replica(&chunk), &data[BLOCK..]);
    site.mount_on("near", &holders[0].name);
    site.assert_reads("near/file", &data);
    wait_until("the replica to be mended", || has(&holders[0], &chunk, &data[BLOCK..]));
    site.wait_until_healed();
    site.admin("fsck");
}

pub fn replicas_that_are_all_damaged_mend_each_other() {
    let site = Site::new(Plan { chunkd_flags: "--scrub-period 2s", ..Plan::SMALL });
    site.mount("a");
    let data = site.store("a/file", 0, 8 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let places = || holders.iter().zip([0, 3 * BLOCK, 6 * BLOCK]);
    holders.iter().for_each(|holder| holder.kill());
    places().for_each(|(holder, at)| spoil(&holder.replica(&chunk), &data[at..]));
    holders.iter().for_each(|holder| site.start(holder));
    site.wait_until_all_are_up();
    site.mount("b");
    site.assert_reads("b/file", &data);
    wait_until("every replica to be mended", || {
        places().all(|(holder, at)| has(holder, &chunk, &data[at..]))
    });
    site.wait_until_healed();
    site.admin("fsck");
}

pub fn a_block_with_no_good_copy_gives_eio_and_fsck_names_it() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    let data = site.store("a/precious", 0, 16 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let lost = 5 * BLOCK + 1000;
    holders.iter().for_each(|holder| holder.kill());
    holders.iter().for_each(|holder| spoil(&holder.replica(&chunk), &data[lost..]));
    holders.iter().for_each(|holder| site.start(holder));
    site.wait_until_all_are_up();

    let file = File::open(site.mount("b").dir.join("precious")).unwrap();
    let read = |at: usize| {
        let mut page = [0; 4096];
        file.read_exact_at(&mut page, at as u64).map(|()| assert!(page == data[at..][..4096]))
    };
    let unreadable: Vec<usize> = (0..data.len())
        .step_by(4096)
        .filter(|at| {
            read(*at).is_err_and(|error| {
                assert_eq!(error.raw_os_error(), Some(libc::EIO), "{error}");
                true
            })
        })
        .collect();
    // One block, whose size depends on how the writes were packed, and nothing around it.
    let range = unreadable[0]..unreadable[unreadable.len() - 1] + 4096;
    assert!(range.contains(&lost) && range.len() <= 8 * BLOCK, "{range:?} cannot be read");

    let (whole, report) = site.try_admin("fsck");
    let line =
        report.lines().find(|line| line.contains("/precious") && line.contains(&range.start.to_string()));
    assert!(!whole && line.is_some(), "fsck does not name {range:?}:\n{report}");
    site.wait_for_status("the chunk to count as lost", |status| status["chunks"]["lost"] == 1);
    assert!(!site.try_admin("status").0, "status must call for a person");
    assert!(site.holds(1, 3), "damaged replicas must be kept: the rest of them is sound");
}

pub fn a_failed_sync_is_not_tried_again_and_its_disk_gets_no_new_chunks() {
    let site = Site::new(Plan { chunkds: 4, ..Plan::SMALL });
    let victim = &site.chunkds[0];
    let log = site.mount_on("a", &victim.name).dir.join("log");
    victim.kill();
    // With -D the chunkd is still the process that was started. With -y each call names its file.
    site.start_under(victim, "strace -D -f -y -o syncs -e trace=fdatasync -e inject=fdatasync:error=EIO");
    site.wait_until_all_are_up();
    site.sh("touch a/log");
    let ledger = Ledger::default();
    let mut writers = vec![ledger.writer(&log, Ack::Sync, 1, Duration::from_millis(50))];
    site.wait_for_status("the disk to count as failing", |status| {
        victim.status_in(status)["failing"] == true
    });
    Worker::wait_for_progress(&mut writers, 20);
    writers.into_iter().for_each(Worker::finish);
    ledger.check(&log);

    let before = victim.chunks();
    (0..5).for_each(|n| drop(site.store(&format!("a/{n}"), n, BLOCK)));
    assert!(victim.chunks().is_subset(&before), "a failing disk got new chunks");
    let syncs = fs::read_to_string(site.path("syncs")).unwrap();
    let mut synced: Vec<&str> = syncs.split(['<', '>']).filter(|word| word.ends_with(".chunk")).collect();
    synced.sort();
    assert!(!synced.is_empty() && synced.windows(2).all(|pair| pair[0] != pair[1]), "{syncs}");
    site.wait_until_healed();
}
