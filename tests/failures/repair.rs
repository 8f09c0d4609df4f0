//! Lost replicas are copied again, and those that are not wanted go.

use crate::{
    harness::wait_until,
    rig::{Plan, Site},
};
use std::{
    collections::BTreeMap,
    fs,
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

const MIB: usize = 1 << 20;

pub fn lost_replicas_are_copied_fewest_first_at_a_bounded_rate() {
    const FILES: usize = 16;
    let site = Site::new(Plan { chunkds: 5, master_flags: "--grace 2s --repair-rate 2MiB", ..Plan::SMALL });
    site.mount("a");
    let files: Vec<_> = (0..FILES).map(|n| site.store(&format!("a/{n}"), n as u64, MIB)).collect();
    let victims = site.holders().pop_last().unwrap().1;
    victims[..2].iter().for_each(|victim| victim.kill());
    let (began, left) = (Instant::now(), site.holders());
    wait_until("three copies of every chunk", || site.holds(FILES, 3));

    let copies: usize = left.values().map(|holders| 3 - holders.len()).sum();
    let rate = copies as f64 / began.elapsed().as_secs_f64();
    assert!(rate <= 2.0, "{copies} copies were made at {rate:.1} MiB/s");
    // When each chunk got its first new copy, by how many it had left.
    let mut first_copies = BTreeMap::<usize, Vec<SystemTime>>::new();
    for (chunk, holders) in site.holders() {
        let new = holders.iter().filter(|holder| left[&chunk].iter().all(|old| old.name != holder.name));
        let times = new.map(|holder| fs::metadata(holder.replica(&chunk)).unwrap().modified().unwrap());
        first_copies.entry(left[&chunk].len()).or_default().extend(times.min());
    }
    // The two deaths may be noticed one after the other, which lets a copy or two jump the queue.
    let last_urgent = first_copies[&1].iter().max().unwrap();
    let early = first_copies[&2].iter().filter(|time| *time < last_urgent).count();
    assert!(early <= 2, "{early} chunks with two copies went before one with a single copy");
    for (n, data) in files.iter().enumerate() {
        site.assert_reads(&format!("a/{n}"), data);
    }
}

pub fn a_restart_within_the_grace_copies_nothing() {
    let site = Site::new(Plan { chunkds: 4, master_flags: "--grace 10m", ..Plan::SMALL });
    site.mount("a");
    site.store("a/file", 0, MIB);
    let (_, holders) = site.only_chunk();
    holders[0].kill();
    site.wait_for_status("the chunk to lack a copy", |status| status["chunks"]["under_replicated"] == 1);
    // Time enough for a repair, if one were going to start.
    sleep(Duration::from_secs(4));
    site.start(&holders[0]);
    site.wait_until_healed();
    let spare = site.chunkds.iter().find(|chunkd| holders.iter().all(|holder| holder.name != chunkd.name));
    assert_eq!(spare.unwrap().chunks().len(), 0);
    assert!(site.holds(1, 3));
}

pub fn a_chunkd_that_returns_leaves_no_surplus() {
    let site = Site::new(Plan { chunkds: 4, ..Plan::SMALL });
    let victim = &site.chunkds[0];
    site.mount_on("a", &victim.name);
    let kept = site.store("a/kept", 0, MIB);
    site.store("a/deleted", 1, MIB);
    assert_eq!(victim.chunks().len(), 2);
    victim.kill();
    wait_until("both chunks to be copied", || site.holds(2, 3));
    site.sh("rm a/deleted; cairn trash empty a");
    site.start(victim);
    wait_until("three copies of one chunk, and nothing else", || site.holds(1, 3));
    site.assert_reads("a/kept", &kept);
    site.admin("fsck");
}

pub fn a_stale_replica_is_never_read_and_does_not_stay() {
    let site = Site::new(Plan { chunkds: 4, ..Plan::SMALL });
    site.mount_on("a", "chunkd-1");
    site.sh("echo first >> a/log");
    let (chunk, holders) = site.only_chunk();
    // The primary has the second line by the time that it finds the last replica dead.
    let victim = holders.iter().find(|holder| holder.name != "chunkd-1").unwrap();
    victim.kill();
    site.sh("echo second >> a/log; echo third >> a/log; cairn seal a/log");
    site.wait_until_healed();
    site.start(victim);
    site.mount_on("near", &victim.name);
    site.assert_reads("near/log", b"first\nsecond\nthird\n");
    wait_until("the stale replica to go or catch up", || {
        let holders = site.holders().remove(&chunk).unwrap_or_default();
        let size = |holder: &crate::rig::Machine| fs::metadata(holder.replica(&chunk)).ok().map(|m| m.len());
        holders.len() == 3 && holders.iter().all(|holder| size(holder) == size(&holders[0]))
    });
    site.admin("fsck");
}

pub fn a_replica_that_vanished_while_its_chunkd_was_off_is_copied_again() {
    let site = Site::new(Plan { master_flags: "--grace 10m", ..Plan::SMALL });
    site.mount("a");
    site.store("a/file", 0, MIB);
    let (chunk, holders) = site.only_chunk();
    holders[0].kill();
    fs::remove_file(holders[0].replica(&chunk)).unwrap();
    site.start(&holders[0]);
    wait_until("the third copy", || site.holds(1, 3));
    site.wait_until_healed();
    site.admin("fsck");
}

pub fn the_space_of_deleted_files_comes_back_within_a_minute() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    site.store("a/sealed", 0, MIB);
    site.sh("mkdir a/tree; for name in tree/one tree/two appended emptied replaced; do
            head -c 1M /dev/urandom >> a/$name
        done
        cairn snapshot a/tree a/snapshot");
    assert!(site.holds(6, 3));
    site.wait_for_status("the space to be reported", |status| {
        status["chunkds"]
            .as_array()
            .unwrap()
            .iter()
            .all(|chunkd| chunkd["used_bytes"].as_u64() > Some(6 << 20))
    });
    site.sh("rm -r a/sealed a/appended a/tree; : > a/emptied; touch a/new; mv a/new a/replaced
        cairn snapshot --delete a/snapshot; cairn trash empty a");
    let began = Instant::now();
    site.wait_for_status("the space to come back", |status| {
        status["chunkds"].as_array().unwrap().iter().all(|chunkd| chunkd["used_bytes"] == 0)
    });
    assert!(began.elapsed() < Duration::from_secs(60), "it took {:?}", began.elapsed());
    assert!(site.holders().is_empty());
}
