//! Where a backup may go.

use crate::{harness::*, json, refused, sh};

#[test]
fn a_mount_of_a_second_cluster_takes_backups() {
    let cluster = Cluster::start(&[]);
    sh(
        &cluster,
        "cairn up b --dir second --chunkds 1 --replicas 1
        echo small > a/small; noise 1M > a/stays
        for n in 1 2 3; do noise 2M > a/changes; cairn backup a b/vault --keep 2 --verify; done
        test $(ls b/vault/backups | wc -l) = 2
        cairn restore b/vault b/out; same a b/out",
    );
    // What a backup drops, a killed one leaves, or a restore builds in, is of no use to anyone.
    cluster.sh("echo half > b/vault/bundles/$(printf %032d 0).partial; echo stale > b/vault/damage");
    cluster.sh("cairn backup a b/vault --keep 1 --verify");
    assert_eq!(json(&cluster, "cairn trash list b"), serde_json::json!([]));
    cluster.sh("rm -r b/vault; cairn trash restore b/vault; cairn backup --verify b/vault");
    refused(&cluster, "flock b/vault/writing.lock cairn backup a b/vault", "another backup is writing there");
    refused(&cluster, "cairn backup b/out b/vault", "the backups of / of another cluster");
}

#[test]
fn a_backup_directory_is_private() {
    let cluster = Cluster::start(&[]);
    let modes = cluster.sh("echo text > a/file; umask 0; mkdir -p made/lost+found
        for vault in made new; do cairn backup a $vault > /dev/null; done
        find made new ! -name lost+found -printf '%y %m\\n' | sort -u");
    assert_lines(&modes, "d 700\nf 600");
}

#[test]
fn a_destination_that_cannot_be_right_is_refused_and_left_as_it_is() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    sh(
        &cluster,
        "mkdir -p a/one/below a/two used theirs; chown 1234 theirs; echo mine > used/file; touch a/file; ln -s a/one/below link
        cairn backup a/one vault; describe vault > vault.txt; describe used > used.txt",
    );
    for (arguments, cause) in [
        ("a a/vault", "inside what it is of"),
        ("a/one b/one/below/vault", "inside what it is of"),
        ("a/one link", "inside what it is of"),
        ("a/one used", "it holds file, and is not a backup directory"),
        ("a/one used/file", "cannot make the directory"),
        ("a/one unmounted/vault", "cannot make the directory"),
        ("a/one theirs", "it belongs to user 1234"),
        ("a/two vault", "the backups of /one of this cluster"),
        ("a/file new", "not a directory"),
        ("used new", "not on a Cairn mount"),
        ("--verify used", "not a directory that cairn backup made"),
    ] {
        refused(&cluster, &format!("cairn backup {arguments}"), cause);
    }
    sh(
        &cluster,
        "describe vault | diff vault.txt -; describe used | diff used.txt -; test ! -e a/vault -a ! -e new; rmdir theirs",
    );
    assert!(
        cluster.sh("cairn backup b/one vault; cairn backup a/one a/two 2>&1").contains("on the same cluster")
    );
}

#[test]
fn a_full_disk_fails_the_backup_and_leaves_the_last_one_whole() {
    let cluster = Cluster::start(&[]);
    sh(&cluster, "mkdir disk; mount -t tmpfs -o size=3M none disk; noise 1M > a/first; cairn backup a disk");
    sh(&cluster, "noise 4M > a/second");
    refused(&cluster, "cairn backup a disk --keep 1", "No space left on device");
    assert_eq!(cluster.sh("cairn restore disk out > /dev/null; cmp a/first out/first; ls out"), "first\n");
    cluster.sh("umount disk");
}

#[test]
fn a_later_version_is_refused_by_name() {
    let cluster = Cluster::start(&[]);
    cluster.sh("echo text > a/file; cairn backup a vault");
    for file in ["cairn-backup", "backups/00000001"] {
        cluster.sh(&format!(
            "rm -rf later; cp -a vault later; printf '\\2' | dd of=later/{file} bs=1 seek=8 conv=notrunc"
        ));
        for command in ["backup a later", "backup --verify later", "backup --list later", "restore later out"]
        {
            refused(&cluster, &format!("cairn {command}"), "backup version 2 is unknown to this Cairn");
        }
    }
}
