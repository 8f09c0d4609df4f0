//! Shards that are down, damaged or gone.

use crate::{
    Chunkd, MIB, assert_same, await_shards, fsck,
    harness::{Cluster, wait_until},
    holders, run, shard_bytes, shard_files,
};
use cairn_wire::stripe::{BODY_AT, PAGE_BYTES};
use std::{
    fs,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// A cluster under 4+2 whose only chunk is that of `a/d/file`, which equals `source/file`.
fn one_stripe(chunkds: &str, grace: &str) -> (Cluster, Vec<Chunkd>) {
    let cluster = Cluster::start(&["--replicas", "4+2", "--chunkds", chunkds, "--grace", grace]);
    cluster.sh("mkdir source; head -c 4M /dev/urandom > source/file; mkdir a/d");
    // In large writes, since a slow writer would put the start of the file into a pack.
    cluster.sh("dd if=source/file of=a/d/file bs=1M status=none; cairn seal a/d/file");
    await_shards(&cluster);
    let holders = holders(&cluster, "a/d/file");
    (cluster, holders)
}

fn shard_on(cluster: &Cluster, chunkd: &Chunkd) -> PathBuf {
    shard_files(cluster).into_iter().find(|file| file.starts_with(&chunkd.dir)).unwrap()
}

fn damage_page(shard: &Path, page: u32) {
    let at = BODY_AT + page * PAGE_BYTES + 1000;
    fs::File::options().write(true).open(shard).unwrap().write_all_at(b"damaged!", at.into()).unwrap();
}

/// The ranges of `a/d/file` that `fsck` calls lost. It checks that exactly the other blocks can be read.
#[track_caller]
fn lost_ranges(cluster: &Cluster) -> Vec<Range<u64>> {
    let report = fsck(cluster);
    let lost = report["findings"].as_array().unwrap().iter().filter(|finding| finding["harm"] == "lost");
    let lost: Vec<_> =
        lost.map(|found| found["start"].as_u64().unwrap()..found["end"].as_u64().unwrap()).collect();
    let (fresh, source) = (cluster.mount("fresh", &[]), fs::read(cluster.path("source/file")).unwrap());
    let file = fs::File::open(fresh.join("d/file")).unwrap();
    for at in (0..source.len()).step_by(64 << 10) {
        let mut found = [0; 4096];
        let read = file.read_exact_at(&mut found, at as u64).map(|()| found[..] == source[at..at + 4096]);
        let expected = if lost.iter().any(|range| range.contains(&(at as u64))) {
            Err(Some(libc::EIO))
        } else {
            Ok(true)
        };
        assert_eq!(read.map_err(|error| error.raw_os_error()), expected, "at {at}, with {lost:?} lost");
    }
    drop(file);
    cluster.unmount(&fresh);
    lost
}

#[test]
fn large_and_small_files_take_half_again_their_size_and_are_read_with_any_two_chunkds_down() {
    let cluster = Cluster::start(&["--replicas", "4+2", "--chunkds", "7", "--grace", "1h"]);
    cluster.sh(
        "mkdir source; head -c 12M /dev/urandom > source/large; head -c 4000K /dev/urandom | split -b 100K - source/
        cp -r source a/d",
    );
    let (status, size) = (await_shards(&cluster), 12 * MIB + 4000 * 1024);
    assert!((size * 15 / 10..size * 16 / 10).contains(&shard_bytes(&cluster)), "{}", shard_bytes(&cluster));
    assert_eq!(status["coding"]["shard_bytes"], shard_bytes(&cluster));
    let text = cluster.admin(&["status"]);
    assert!(
        text.contains("Margin: every chunk can bear the loss of 2 chunkds, 0 disks or 0 hosts"),
        "{text}"
    );
    assert!(text.contains("of shards, which saves 23."), "{text}");
    assert!(cluster.admin(&["fsck"]).contains("shards. All is whole."));
    for second in 0..7 {
        for first in 0..second {
            let chunkds = cluster.chunkds();
            chunkds[first].kill();
            chunkds[second].kill();
            assert_same(&cluster, "d");
            cluster.up();
            wait_until("all seven to be up", || cluster.chunkds().len() == 7);
        }
    }
}

#[test]
fn damage_to_every_shard_is_read_round_and_mended_if_no_page_has_too_much() {
    let (cluster, holders) = one_stripe("6", "1h");
    let shards: Vec<PathBuf> = holders.iter().map(|holder| shard_on(&cluster, holder)).collect();
    let before: Vec<Vec<u8>> = shards.iter().map(|shard| fs::read(shard).unwrap()).collect();
    cluster.down();
    for (number, shard) in (0..).zip(&shards[..5]) {
        damage_page(shard, number);
    }
    // Neither the head nor the manifest is needed to use a shard's body.
    fs::File::options().write(true).open(&shards[1]).unwrap().write_all_at(&[0; 28], 0).unwrap();
    fs::File::options().write(true).open(&shards[2]).unwrap().set_len(before[2].len() as u64 - 9).unwrap();
    fs::remove_file(&shards[5]).unwrap();
    cluster.up();
    assert_same(&cluster, "d");
    wait_until("fsck to find all whole", || fsck(&cluster)["whole"] == true);
    assert!(shards.iter().zip(&before).all(|(shard, before)| fs::read(shard).unwrap() == *before));
}

#[test]
fn beyond_the_parity_the_surviving_data_shards_are_read_and_fsck_names_the_rest() {
    let (cluster, holders) = one_stripe("6", "1h");
    for number in [1, 3, 4] {
        holders[number].pid.kill();
    }
    let status = cluster.wait_for_status("three to be down", |status| status["chunks"]["lost"] == 1);
    assert_eq!((&status["at_risk"][0]["copies"], &status["at_risk"][0]["code"]), (&3.into(), &"4+2".into()));
    assert_eq!(lost_ranges(&cluster), [MIB..2 * MIB, 3 * MIB..4 * MIB]);
    cluster.up();
    cluster.admin(&["status", "--wait", "1m"]);
    assert_same(&cluster, "d");
}

#[test]
fn a_bad_page_beside_two_dead_chunkds_costs_only_its_blocks_and_the_rest_gets_its_parity_back() {
    let (cluster, holders) = one_stripe("8", "1h");
    holders[0].pid.kill();
    holders[5].pid.kill();
    damage_page(&shard_on(&cluster, &holders[2]), 3);
    cluster.wait_for_status("two to be down", |status| status["at_risk"][0]["copies"] == 4);
    let lost = lost_ranges(&cluster);
    assert_eq!(lost, [64 << 10..128 << 10, 2 * MIB + (64 << 10)..2 * MIB + (128 << 10)]);
    for number in [0, 5] {
        cluster.admin(&["give-up", &holders[number].address]);
    }
    let is_replaced = |now: &Chunkd| now.address != holders[0].address && now.address != holders[5].address;
    wait_until("both shards to be made anew", || {
        crate::holders(&cluster, "a/d/file").iter().all(is_replaced)
    });
    assert_eq!(lost_ranges(&cluster), lost);
    holders[1].pid.kill();
    cluster.wait_for_status("a third to be down", |status| status["at_risk"][0]["copies"] == 2);
    assert_eq!(
        lost_ranges(&cluster),
        [lost[0].clone(), MIB + (64 << 10)..MIB + (128 << 10), lost[1].clone()]
    );
}

#[test]
fn lost_and_drained_shards_move_to_other_chunkds_and_become_copies_when_too_few_are_left() {
    let (cluster, first) = one_stripe("8", "1s");
    let holds =
        |chunkd: &Chunkd| holders(&cluster, "a/d/file").iter().any(|now| now.address == chunkd.address);
    first[0].pid.kill();
    wait_until("the lost shard to be rebuilt", || !holds(&first[0]));
    cluster.admin(&["give-up", &first[0].address]);
    cluster.admin(&["drain", &first[4].address, "--wait"]);
    assert!(!holds(&first[4]));
    assert_eq!(fsck(&cluster)["whole"], true);

    let warning = run(&cluster, &format!("cairn drain {} --wait --dir data 2>&1", first[1].address));
    assert!(warning.contains("4+2 needs 6 chunkds, and 5 chunkds would be left"), "{warning}");
    let status = cluster.status();
    assert_eq!((&status["coding"]["chunks"], cluster.replicas().len()), (&0.into(), 3));
    assert!(
        status["warnings"].to_string().contains("4+2 needs 6 chunkds, and the cluster has 5"),
        "{status}"
    );
    assert_same(&cluster, "d");
}

#[test]
fn a_read_goes_round_a_holder_that_hangs() {
    let (cluster, holders) = one_stripe("6", "1h");
    holders[0].pid.pause();
    holders[4].pid.pause();
    assert_same(&cluster, "d");
}
