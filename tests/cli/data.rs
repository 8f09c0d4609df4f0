//! What lies in DATA: its formats, its loss and its copies.

use crate::{harness::Cluster, refused, replicas};
use std::{fs, path::Path};

/// Where the version lies, after the magic number.
const VERSION_AT: usize = 8;

/// A stopped cluster with a file in a chunk and a file in the master.
fn stopped_cluster() -> Cluster {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    cluster.sh("seq 100000 > a/large; cairn seal a/large; echo small > a/small");
    cluster.down();
    cluster
}

#[track_caller]
fn check_files(cluster: &Cluster) {
    assert_eq!(cluster.sh("seq 100000 | cmp - a/large; cat a/small"), "small\n");
}

/// Runs `meanwhile` with a file edited, and checks that it leaves the file as it found it.
#[track_caller]
fn with_edit(path: &Path, edit: impl FnOnce(&mut [u8]), meanwhile: impl FnOnce()) {
    let original = fs::read(path).unwrap();
    let mut edited = original.clone();
    edit(&mut edited);
    fs::write(path, &edited).unwrap();
    meanwhile();
    assert!(fs::read(path).unwrap() == edited, "{} was changed", path.display());
    fs::write(path, original).unwrap();
}

#[test]
fn every_stored_file_has_a_magic_number_and_is_refused_in_an_unknown_version() {
    let cluster = stopped_cluster();
    // The master's reserve only holds space.
    let magic = "GLOBIGNORE=data/master-1/reserve
        for file in data/{master,chunkd}-1/*; do head -c 8 $file; echo; done | sort -u | xargs";
    assert_eq!(cluster.sh(magic), "CAIRNCKD CAIRNKEP CAIRNLOG CAIRNMST CAIRNREP CAIRNSEE CAIRNSTA\n");
    let log = cluster.sh("cd data; ls master-1/log-* | head -1");
    for (file, format) in [
        ("master-1/master", "master directory"),
        ("master-1/state", "master state"),
        (log.trim(), "master log"),
        ("chunkd-1/chunkd", "chunkd directory"),
    ] {
        let cause = format!("{format} version 99 is unknown");
        let start = || drop(refused(&cluster, "cairn up a --dir data", &cause));
        with_edit(&cluster.data.join(file), |bytes| bytes[VERSION_AT] = 99, start);
        assert_eq!(cluster.processes(), []);
    }

    // A replica's head has a checksum, which tells a later version from damage.
    let later_replica = |bytes: &mut [u8]| {
        bytes[VERSION_AT] = 99;
        let sum = crc32fast::hash(&[b"CAIRNREP", &bytes[..28]].concat());
        bytes[28..32].copy_from_slice(&sum.to_le_bytes());
    };
    with_edit(&replicas(cluster.data.join("chunkd-1"))[0], later_replica, || {
        cluster.up();
        let said = refused(&cluster, "cairn fsck --dir data", "found faults in 1 file");
        assert!(said.starts_with("/large: ") && said.contains("replica version 99 is unknown"), "{said}");
        cluster.down();
    });
    cluster.up();
    check_files(&cluster);
}

#[test]
fn with_no_copy_of_its_state_a_cluster_does_not_start_empty_or_delete_replicas() {
    let cluster = stopped_cluster();
    cluster.sh("mv data/master-1 kept; rm data/chunkd-1/*.kept");
    refused(&cluster, "cairn up a --dir data", "has a sound copy of the state");
    assert_eq!(cluster.processes(), []);
    cluster.sh("rm -r data/master-1; mv kept data/master-1; cairn up a --dir data");
    check_files(&cluster);
}

#[test]
fn a_copy_of_a_stopped_cluster_starts_anywhere() {
    let cluster = stopped_cluster();
    cluster.sh("cp -a data copy; rm -r data; cairn up a --dir copy; cairn fsck --dir copy; echo new > a/new");
    check_files(&cluster);
}
