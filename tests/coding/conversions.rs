//! From copies to shards and back, and all that is done to files meanwhile.

use crate::{
    MIB, assert_same, await_shards,
    harness::{Cluster, Sandbox, wait_until},
    run, shard_bytes, shard_files,
};
use std::fs;

#[test]
fn a_code_that_cannot_be_placed_or_is_none_is_refused_with_the_reason() {
    let cluster = Cluster::start(&[]);
    let script = "fails '4+2 needs 6 chunkds, one for each shard, and the cluster has 3' 'cairn replicas a 4+2'
        fails 'out of range' 'setfattr -n user.cairn.replicas -v 4+2 a'
        fails '2 to 16 data shards and 1 to 4 parity shards' 'cairn replicas a 17+4'
        fails '4+2 needs 6 chunkds, one for each shard, and --chunkds is 5' 'cairn up b --dir b.data --replicas 4+2 --chunkds 5'
        fails 'which writes 3 copies' 'cairn init c.toml --masters 127.0.0.1:1 --replicas 4+2 --min-replicas 4'
        cairn replicas a; cairn replicas a 2+1; mkdir a/new; cairn replicas a/new; cairn replicas a/new --json";
    assert_eq!(run(&cluster, script), "3\n2+1\n{\"replicas\":\"2+1\"}\n");
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .sh("cairn init c.toml --masters 127.0.0.1:1 --replicas 10+4")
            .contains("10+4 needs 14 chunkds")
    );
    assert!(fs::read_to_string(sandbox.path("c.toml")).unwrap().contains("replicas = \"10+4\""));
}

#[test]
fn a_tree_with_a_snapshot_becomes_shards_then_other_shards_and_copies_again() {
    let cluster = Cluster::start(&["--chunkds", "6"]);
    cluster.sh("mkdir source; head -c 6M /dev/urandom > source/file; mkdir a/d
        dd if=source/file of=a/d/file bs=1M status=none; cairn snapshot a/d a/before
        cairn replicas a/d 4+2 --recursive");
    await_shards(&cluster);
    assert!(shard_bytes(&cluster) < 6 * MIB * 16 / 10);
    assert_same(&cluster, "before");
    let parts = cluster.sh("cairn locate a/d/file");
    assert!(parts.contains("1572864") && parts.contains("4 of 4+2"), "{parts}");
    let usage: serde_json::Value = serde_json::from_str(&cluster.sh("cairn du a/d --json")).unwrap();
    assert!(usage.to_string().contains("\"stored_bytes\":94"), "{usage}");

    cluster.sh("cairn snapshot --delete a/before; cairn replicas a/d 2+2 --recursive");
    wait_until("the other code", || shard_files(&cluster).len() == 4);
    assert_same(&cluster, "d");
    cluster.sh("cairn replicas a/d 2 --recursive");
    wait_until("copies", || shard_files(&cluster).is_empty() && cluster.replicas().len() == 2);
    assert_same(&cluster, "d");
    cluster.admin(&["fsck"]);
}

#[test]
fn coded_files_are_appended_to_copied_restored_backed_up_and_compacted() {
    let cluster = Cluster::start(&["--replicas", "4+2"]);
    cluster.sh(
        "mkdir source; seq 900000 > source/log; head -c 4000K /dev/urandom | split -b 100K - source/small-
        cp -r source a/d",
    );
    await_shards(&cluster);
    run(
        &cluster,
        "echo more | tee -a source/log >> a/d/log
        cp source/log source/copy; cp a/d/log a/d/copy
        rm -r a/d; cairn trash restore a/d; diff -r source a/d
        cairn backup a/d backup; cairn restore backup a/back; diff -r source a/back
        test $(cairn replicas a/back/log) = 4+2
        cairn trash keep a 0s; rm -r a/back {source,a/d}/{log,copy,small-a*}; cairn trash empty a",
    );
    // Two thirds of the pack are dead, and what is left of it is soon shards again.
    wait_until("the pack to be compacted", || {
        cluster.replicas().is_empty() && shard_bytes(&cluster) < 14 * 100 * 1024 * 16 / 10
    });
    assert_same(&cluster, "d");
}

#[test]
fn a_cluster_takes_more_than_would_fit_as_copies() {
    let cluster = Cluster::start(&["--replicas", "4+2", "--capacity", "48M"]);
    let size: u64 = cluster.sh("df -B1 --output=size a | tail -1").trim().parse().unwrap();
    assert!((180 * MIB..=192 * MIB).contains(&size), "{size}");
    // As three copies, 96 MiB would fill it.
    cluster.sh("mkdir source a/d; head -c 136M /dev/urandom | split -b 8M - source/
        for file in source/*; do cp $file a/d/; cairn seal a/d/${file#*/}; done");
    assert_same(&cluster, "d");
}
