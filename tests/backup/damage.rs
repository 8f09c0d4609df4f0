//! Damage in the backup directory, and in the cluster.

use crate::{back_up, bundles, harness::*, json, refused, sh, small_cluster};
use std::{fs, path::Path};

/// Flips a bit in the first place where a file has these bytes.
#[track_caller]
fn spoil(file: &Path, bytes: &str) {
    let mut content = fs::read(file).unwrap();
    let at = content.windows(bytes.len()).position(|window| window == bytes.as_bytes()).unwrap();
    content[at] ^= 1;
    fs::write(file, content).unwrap();
}

fn paths(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| line.split(':').next().unwrap()).collect()
}

/// Noise is stored as it is, so the marks can be found in a bundle.
fn cluster_with_marks() -> Cluster {
    let cluster = small_cluster();
    sh(
        &cluster,
        "mkdir a/dir; { noise 2100K; echo LARGE-MARK; noise 1M; } > a/dir/large; echo SMALL-MARK > a/small
        noise 1M > a/sound; echo sound > a/dir/sound; cairn snapshot a/dir a/kept; outwait_lease",
    );
    cluster
}

#[test]
fn a_damaged_block_costs_only_its_files_and_the_next_backup_heals_it() {
    let cluster = cluster_with_marks();
    back_up(&cluster);
    spoil(&bundles(&cluster)[0], "LARGE-MARK");
    spoil(&bundles(&cluster)[0], "SMALL-MARK");
    for out in ["plain", "a/out"] {
        let mut faults =
            refused(&cluster, &format!("cairn restore vault {out}"), "3 files could not be restored");
        faults.sort();
        assert_eq!(paths(&faults), ["dir/large", "kept/large", "small"]);
        cluster.sh(&format!(
            "cmp a/sound {out}/sound; cmp a/dir/sound {out}/kept/sound; test ! -e {out}/dir/large -a ! -e {out}/small
            cmp -n 2M a/dir/large {out}/dir/large.damaged; cmp -i 3M a/dir/large {out}/dir/large.damaged"
        ));
    }
    cluster.sh("cairn snapshot --delete a/out/kept; rm -r a/out");

    let faults = refused(&cluster, "cairn backup --verify vault", "damage was found in 1 of 1 backup");
    assert_eq!(paths(&faults), ["dir/large", "kept/large", "small"]);
    assert_eq!(faults[0], "dir/large: in backup 1, it is damaged at byte 2097152");
    let added = back_up(&cluster);
    assert!((1 << 20..1100 << 10).contains(&added), "{added}");
    assert_eq!(json(&cluster, "cairn backup --verify vault")["backups"], 2);
    sh(&cluster, "cairn backup a vault --keep 1 --verify; cairn restore vault healed; same a healed");
}

#[test]
fn a_backup_that_does_not_verify_is_not_good_and_drops_no_other() {
    let cluster = cluster_with_marks();
    cluster.sh("cairn backup a vault; cairn backup a elsewhere");
    spoil(&bundles(&cluster)[0], "SMALL-MARK");
    refused(&cluster, "cairn backup a vault --verify --keep 1", "backup 2 is damaged; run it again");
    assert_eq!(cluster.sh("ls vault/backups | wc -l"), "2\n");
    assert!(cluster.status()["backups"][0]["destination"].as_str().unwrap().ends_with("/elsewhere"));
    cluster.sh("cairn backup a vault --verify");
}

#[test]
fn a_bundle_that_is_gone_is_reported_and_made_again() {
    let cluster = cluster_with_marks();
    back_up(&cluster);
    let first = bundles(&cluster).remove(0);
    cluster.sh("echo new > a/new; cairn backup a vault");
    fs::remove_file(first).unwrap();
    let faults = refused(&cluster, "cairn backup --verify vault", "damage was found in 2 of 2");
    assert_eq!(paths(&faults), [".", "dir", "kept", "small", "sound"]);
    // The top of the first backup is not in the cluster any more, and all of the second is.
    refused(
        &cluster,
        "cairn backup a vault --verify --keep 2",
        "the new backup is good, but older ones are not",
    );
    assert_eq!(json(&cluster, "cairn backup --verify vault")["backups"], 2);
    sh(&cluster, "cairn restore vault out; same a out");
}

#[test]
fn a_bundle_whose_ends_are_damaged_loses_nothing() {
    let cluster = cluster_with_marks();
    back_up(&cluster);
    spoil(&bundles(&cluster)[0], "CAIRNBAK");
    sh(
        &cluster,
        "truncate -s -100 vault/bundles/*; rm vault/cairn-backup; cairn restore vault out; same a out",
    );
    assert!(cluster.sh("cairn backup --verify vault 2>&1").contains("its objects were found by a scan"));
}

#[test]
fn a_damaged_manifest_is_never_passed_over_in_silence() {
    let cluster = cluster_with_marks();
    cluster.sh("cairn backup a vault; cairn backup a vault; truncate -s -1 vault/backups/00000002");
    refused(&cluster, "cairn restore vault out", "the manifest of backup 2 cannot be read");
    refused(&cluster, "cairn backup --list vault", "the manifest of backup 2 cannot be read");
    refused(&cluster, "cairn backup --verify vault", "damage was found in 1 of 2");
    assert!(cluster.sh("cairn restore vault out --at 0s 2>&1").contains("warning: the manifest of backup 2"));
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_gives_no_backup() {
    let cluster = small_cluster();
    sh(
        &cluster,
        "mkdir a/dir; { noise 1M; echo MARK-OF-ROT; noise 1M; } > a/dir/rotten; cairn seal a/dir/rotten",
    );
    let replicas = cluster.sh("grep -rla MARK-OF-ROT data/chunkd-1");
    spoil(&cluster.path(replicas.trim()), "MARK-OF-ROT");
    sh(&cluster, "noise 1M > a/sound; cairn snapshot a/dir a/kept");
    // The second run must not take the snapshot for copied.
    for _ in 0..2 {
        let faults =
            refused(&cluster, "cairn backup a vault", "2 of its files cannot be read, so no backup was made");
        assert_eq!(paths(&faults), ["dir/rotten", "kept/rotten"]);
    }
    assert!(cluster.status()["backups"][0].is_null());
    refused(&cluster, "cairn restore vault out", "no finished backup");
    cluster.sh("rm a/dir/rotten; cairn snapshot --delete a/kept; cairn backup a vault --verify");
}
