//! What happens in the middle of a backup.

use crate::{MIB, back_up, bundles, harness::*, json, refused, sh, size_of, small_cluster};
use std::{
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

/// Several bundles' worth, whose name comes first in the walk. It is appended, so that it needs no pack.
const LARGE: &str = "noise 160M >> a/0-large";

/// Starts a backup into `vault`, and freezes it once it has stored its first bundle.
fn paused_backup(cluster: &Cluster) -> (Child, Pid) {
    let backup =
        cluster.cairn(&["backup", "a", "vault"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let (backup, began) = (backup.unwrap(), Instant::now());
    // `wait_until` would look too seldom.
    while bundles(cluster).is_empty() {
        assert!(began.elapsed() < PATIENCE, "the backup has stored nothing");
        thread::sleep(Duration::from_millis(1));
    }
    let pid = Pid(backup.id());
    pid.pause();
    assert_eq!(json(cluster, "cairn backup --list vault"), serde_json::json!([]));
    (backup, pid)
}

#[track_caller]
fn finish(backup: Child, pid: Pid) {
    pid.resume();
    let output = backup.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_killed_backup_is_absent_leaves_nothing_in_the_cluster_and_resumes() {
    let cluster = small_cluster();
    sh(&cluster, &format!("{LARGE}; echo old > a/note; cairn snapshot a/note a/kept"));
    let (mut backup, pid) = paused_backup(&cluster);
    pid.crash();
    backup.wait().unwrap();
    refused(&cluster, "cairn restore vault out", "no finished backup");
    assert_eq!(cluster.sh("ls -A a; cairn snapshot --list a | wc -l"), "0-large\nkept\nnote\n2\n");
    let status = cluster.status();
    assert!(status["backups"][0].is_null() && status["space"]["inodes"] == 7, "{status}");

    // Its snapshot goes by itself, and with it one that it had kept from going.
    cluster.sh("cairn snapshot --delete a/kept");
    cluster.wait_for_status("the hidden snapshot to go", |status| status["space"]["inodes"] == 3);

    let stored = bundles(&cluster).iter().map(|bundle| bundle.metadata().unwrap().len()).sum::<u64>();
    let added = json(&cluster, "cairn backup a vault")["added_bytes"].as_u64().unwrap();
    assert!(stored >= 32 * MIB && stored + added < 161 * MIB, "{stored} and {added}");
    assert!(size_of(&cluster, "vault") < 161 * MIB);
    sh(&cluster, "cairn restore vault out; same a out");
}

#[test]
fn sigterm_ends_a_backup_which_keeps_all_that_it_has_copied() {
    let cluster = small_cluster();
    sh(&cluster, LARGE);
    let (backup, pid) = paused_backup(&cluster);
    // With its chunkd frozen, it cannot finish first.
    let chunkd = cluster.chunkds()[0];
    chunkd.pause();
    pid.signal(libc::SIGTERM);
    pid.resume();
    let output = backup.wait_with_output().unwrap();
    chunkd.resume();
    assert!(output.status.code() == Some(1) && output.stderr.ends_with(b"interrupted\n"), "{output:?}");
    assert_eq!(cluster.sh("find vault -name '*.partial'; ls vault/backups"), "");
    assert!(back_up(&cluster) < 129 * MIB);
}

#[test]
fn a_backup_is_of_one_instant_and_a_second_one_is_refused_meanwhile() {
    let cluster = small_cluster();
    sh(
        &cluster,
        &format!(
            "{LARGE}; mkdir a/dir; noise 2M > a/dir/file; echo one >> a/log
            mkdir a/gone; noise 1M > a/gone/only-in-the-snapshot; cairn snapshot a/gone a/kept; rm -r a/gone
            describe a > before.txt"
        ),
    );
    let (backup, pid) = paused_backup(&cluster);
    refused(&cluster, "cairn backup a vault", "another backup is writing there");
    cluster.sh("rm -r a/dir; : > a/0-large; echo two >> a/log; touch a/new; cairn snapshot --delete a/kept");
    finish(backup, pid);
    sh(&cluster, "cairn restore vault out; describe out | diff before.txt - >&2");
}

#[test]
fn a_backup_outlives_the_leader_and_a_chunkd() {
    let cluster = Cluster::start(&["--masters", "3", "--replicas", "2"]);
    sh(&cluster, &format!("{LARGE}; mkdir a/many; for n in {{1..2500}}; do : > a/many/$n; done"));
    let (chunkd, leader) = (cluster.chunkds()[0], cluster.leader());
    let (backup, pid) = paused_backup(&cluster);
    chunkd.kill();
    leader.kill();
    finish(backup, pid);
    sh(&cluster, "cairn restore vault out; same a out");
}

#[test]
fn a_kill_at_any_step_of_dropping_older_backups_leaves_the_rest_whole() {
    let cluster = small_cluster();
    sh(&cluster, "noise 1M > a/stays; for n in 1 2 3; do noise 1M > a/changes; cairn backup a vault; done");
    for (call, least) in [("rename,renameat,renameat2", 1), ("unlink,unlinkat", 5)] {
        let kills = sh(
            &cluster,
            &format!(
                "for step in {{1..20}}; do
                    rm -rf copy out; cp -a vault copy
                    strace -fqq -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when=$step \
                        cairn backup a copy --keep 1 > /dev/null && break
                    {{ cairn backup --verify copy; cairn restore copy out; cairn backup a copy --keep 1; }} > /dev/null
                    same a out; test $(du -sk copy | cut -f1) -lt 2300
                done; echo $((step - 1))"
            ),
        );
        assert!((least..19).contains(&kills.trim().parse().unwrap()), "{call}: {kills}");
    }
}

#[test]
fn a_restore_that_fails_leaves_no_file_cut_short() {
    let cluster = small_cluster();
    sh(&cluster, "echo whole > a/first; noise 3M > a/large; cairn backup a vault");
    refused(&cluster, "trap '' XFSZ; ulimit -f 2048; cairn restore vault out", "it is incomplete");
    assert_eq!(cluster.sh("ls out; cat out/first"), "first\nwhole\n");
}
