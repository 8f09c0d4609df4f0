//! `cairn fsck`.

use crate::{
    harness::{Cluster, wait_until},
    json, refused, replicas,
};
use std::{fs::File, os::unix::fs::FileExt};

/// A cluster with `/deep/down/noise`: a hole of 1 MiB, then one sealed chunk that does not compress.
fn cluster_with_noise() -> Cluster {
    let cluster = Cluster::start(&[]);
    cluster.sh("mkdir -p a/deep/down; head -c 1M /dev/urandom > noise; cd a/deep/down
        truncate -s 1M noise; dd if=../../../noise bs=64K >> noise; cairn seal noise; echo small > small");
    cluster
}

/// Spoils the second 64 KiB block of a chunkd's first replica.
fn spoil(cluster: &Cluster, chunkd: u32) {
    let replica = &replicas(cluster.data.join(format!("chunkd-{chunkd}")))[0];
    File::options().write(true).open(replica).unwrap().write_all_at(b"rotten bytes", 100_000).unwrap();
}

#[test]
fn fsck_names_a_damaged_replica_which_is_then_repaired() {
    let cluster = cluster_with_noise();
    let report = json(&cluster.admin(&["fsck", "--json"]));
    assert!(report["whole"] == true && report["files"] == 2 && report["replicas_read"] == 3, "{report}");
    spoil(&cluster, 2);
    let said = refused(&cluster, "cairn fsck --dir data", "found faults in 1 file");
    assert!(said.starts_with("/deep/down/noise: bytes 1114112-1179647 damaged on 127.0.0.1:"), "{said}");
    assert!(!said.contains("LOST"), "{said}");
    wait_until("the repair", || cluster.cairn(&["fsck", "--dir", "data"]).output().unwrap().status.success());
    cluster.sh("tail -c 1M a/deep/down/noise | cmp - noise");
}

#[test]
fn fsck_names_every_file_and_the_bytes_that_no_replica_has() {
    let cluster = cluster_with_noise();
    cluster.sh("cairn snapshot a/deep a/copy");
    (1..=3).for_each(|chunkd| spoil(&cluster, chunkd));
    let report = json(&refused(&cluster, "cairn fsck --dir data --json", "found faults in 2 files"));
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["harm"] == "lost");
    let lost: Vec<String> =
        findings.map(|lost| format!("{} {} {}", lost["path"], lost["start"], lost["end"])).collect();
    assert_eq!(lost, [r#""/copy/down/noise" 1114112 1179648"#, r#""/deep/down/noise" 1114112 1179648"#]);
}

#[test]
fn fsck_does_not_pass_a_replica_that_is_missing_or_out_of_reach() {
    let cluster = cluster_with_noise();
    // After the audits that follow a start, only fsck can find the loss.
    cluster.wait_for_status("the audits", |status| {
        let jobs = status["jobs"].as_array().unwrap();
        jobs.iter().any(|job| job["name"] == "audit" && job["done"].as_u64() >= Some(3))
    });
    std::fs::remove_file(&replicas(cluster.data.join("chunkd-1"))[0]).unwrap();
    refused(&cluster, "cairn fsck --dir data", "found faults in 1 file");
    wait_until("the repair", || cluster.cairn(&["fsck", "--dir", "data"]).output().unwrap().status.success());
    cluster.chunkds()[0].kill();
    let said = refused(&cluster, "cairn fsck --dir data", "found faults in 1 file");
    assert!(said.starts_with("/deep/down/noise: bytes 1048576-2097151 unchecked on "), "{said}");
}

#[test]
fn fsck_sees_every_file_of_a_directory_that_takes_two_pages() {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    cluster.sh("cd a; for n in {1..2050}; do : > $n; done");
    assert_eq!(json(&cluster.admin(&["fsck", "--json"]))["files"], 2050);
}

#[test]
fn fsck_finds_no_fault_in_a_busy_cluster() {
    let cluster = Cluster::start(&[]);
    cluster.sh("mkdir -p a/many/{1..10}; for file in a/many/{1..10}/{1..8}; do : > $file; done");
    let churn = "rm -r a/many & n=0; until [ -e stop ]; do
        seq 20000 >> a/log; seq 50000 > a/new; mv a/new a/old; ((++n % 3)) || : > a/log; done; wait $!";
    let mut churn = cluster.script(churn).spawn().unwrap();
    for _ in 0..15 {
        cluster.admin(&["fsck"]);
    }
    cluster.sh("touch stop");
    assert!(churn.wait().unwrap().success());
}
