//! What comes back, onto a cluster and onto a plain directory.

use crate::{MIB, harness::*, json, refused, sh, size_of, small_cluster};
use std::time::{Duration, SystemTime};

/// One of everything, in `a`.
const TREE: &str = r#"
    cd a
    mkdir -p deep/down/below empty shared many
    echo small > small; : > nothing; noise 100K > packed; noise 3M > deep/large; seq 500000 > deep/text
    echo start > grown; noise 50K >> grown
    truncate -s 5M sparse; noise 70K >> sparse; truncate -s 300M sparse
    echo odd > $'odd \xff\n name'
    ln deep/large deep/down/link; ln small many/link; ln -s ../small deep/symlink; ln -s /nowhere dangling
    mkfifo fifo; mknod device c 1 3; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
    for n in {1..1200}; do echo $n > many/$n; done
    setfattr -n user.colour -v blue small; setfattr -n user.long -v "$(seq 700)" deep; setfattr -hn trusted.x -v y dangling
    chown 1234:5678 packed shared; chown -h 42:43 dangling; chmod 4751 packed; chmod 3770 shared; chmod 0 nothing
    echo inside > shared/file; chgrp 0 shared/file; chmod 555 deep/down; chmod 750 .
    touch -d '1969-05-05 05:05:05.123456789' small; touch -hd 2001-01-01 dangling empty
    cairn seal deep/text small; cairn replicas packed 2; cairn replicas deep 5
    cairn trash keep . 2h; cairn trash keep deep 0; setfattr -n user.cairn.trash -v 60 packed
    cd ..
"#;

#[test]
fn everything_comes_back_onto_a_cluster_of_another_shape_once_the_first_is_gone() {
    let cluster = Cluster::start(&[]);
    sh(&cluster, &format!("{TREE} cairn backup a vault --verify; describe a > before.txt"));
    cluster.down();
    let found = sh(
        &cluster,
        "rm -r data; cairn up a --dir data --chunkds 1 --replicas 1 > /dev/null
        cairn restore vault a > /dev/null
        describe a | diff before.txt - >&2
        cd a; test deep/large -ef deep/down/link
        for file in small deep/text deep/large; do getfattr --only-values -n user.cairn.sealed $file; done; echo
        for file in packed deep deep/large; do cairn replicas $file; done
        for file in . deep packed many; do getfattr --only-values -n user.cairn.trash $file || echo -n none; echo; done
        du -k sparse; echo more >> grown; tail -c 5 grown",
    );
    assert_lines(&found, "110\n2\n5\n1\n7200\n0\n60\nnone\n70\tsparse\nmore");
}

#[test]
fn a_plain_directory_gets_ordinary_files_with_no_cluster_running() {
    let cluster = Cluster::start(&[]);
    sh(
        &cluster,
        &format!(
            "{TREE} cairn snapshot a/shared a/kept; outwait_lease; cairn backup a vault; describe a > before.txt"
        ),
    );
    cluster.down();
    sh(
        &cluster,
        "rm -r data; cairn restore vault plain; describe plain | diff before.txt - >&2
        test plain/deep/large -ef plain/deep/down/link -a $(du -k plain/sparse | cut -f1) -lt 1024",
    );
}

#[test]
fn a_user_who_is_not_root_gets_the_files_and_no_set_user_id_bit() {
    let cluster = Cluster::start(&[]);
    let found = sh(
        &cluster,
        "mkdir -p a/closed home; echo text > a/closed/program; chmod 4755 a/closed/program; chmod 555 a/closed
        cairn backup a vault > /dev/null; chown -R 1234 vault home; cp $(command -v cairn) home/
        setpriv --reuid 1234 --regid 1234 --clear-groups home/cairn restore vault home/out 2>&1 > /dev/null
        stat -c '%a %u' home/out/closed/program; cat home/out/closed/program",
    );
    assert_lines(
        &found,
        "cairn: warning: 3 of the files could not be given their owners; root can do that\n755 1234\ntext",
    );
}

#[test]
fn snapshots_come_back_with_their_times_and_schedules_and_share_their_bytes() {
    let cluster = small_cluster();
    sh(
        &cluster,
        "mkdir a/data; noise 20M > a/data/large; for n in {1..50}; do noise 7K > a/data/small$n; done
        for n in 1 2 3; do noise 100K > a/data/only$n; cairn snapshot a/data a/copy$n; rm a/data/only$n; done
        cairn snapshot a/data/large a/one-file
        cairn snapshot a/data a/daily --every 1d --keep 3; soon 'ls a/daily/2*'; outwait_lease
        cairn backup a vault; describe a > before.txt",
    );
    assert!(size_of(&cluster, "vault") < 22 * MIB);
    let (listed, backed_up) = (json(&cluster, "cairn snapshot --list a"), SystemTime::now());
    assert_eq!(listed.as_array().unwrap().len(), 5);
    cluster.down();
    wait_until("a later second", || backed_up.elapsed().unwrap() > Duration::from_secs(1));
    sh(
        &cluster,
        "rm -r data; cairn up a --dir data --chunkds 1 --replicas 1; cairn restore vault a
        describe a | diff before.txt - >&2",
    );
    assert_eq!(json(&cluster, "cairn snapshot --list a"), listed);
    refused(&cluster, "touch a/copy2/new", "Read-only");
    let mut schedule = cluster.status()["schedules"][0].take();
    schedule.as_object_mut().unwrap().remove("newest");
    assert_eq!(
        schedule.to_string(),
        r#"{"directory":"/daily","every_seconds":86400,"keep":3,"source":"/data"}"#
    );
    assert!((cluster.stored_bytes() as u64) < 23 * MIB);

    // The hidden files that the restore wrote go, and the restored ones keep their bytes.
    let names: u64 = cluster.sh("find a | wc -l").trim().parse().unwrap();
    cluster.wait_for_status("the hidden files to go", |status| status["space"]["inodes"] == names);
    sh(&cluster, "describe a | diff before.txt - >&2; cairn fsck --dir data");
}

#[test]
fn a_time_chooses_the_backup_and_a_path_a_part_of_it() {
    let cluster = Cluster::start(&[]);
    let found = sh(
        &cluster,
        r#"mkdir -p a/top/docs; echo first > a/top/docs/note; cairn snapshot a/top/docs a/top/kept
        cairn backup a/top vault > /dev/null
        between=$(date +%s); soon 'test $(date +%s) -gt $between'
        echo second > a/top/docs/note; cairn backup a/top vault > /dev/null
        shown=$(cairn backup --list vault | awk '$1 == 1 { print $2, $3 }')
        {
            cairn restore vault old --at "$shown"
            cairn restore vault a/new --at 0s --path /docs/
            cairn restore vault one-file --path ./docs/note
            cairn restore vault a/one-file --path docs/note --at "$shown"
            cairn restore vault a/thawed --path kept
        } > /dev/null
        echo more >> a/thawed/note
        cat old/docs/note a/new/note one-file a/one-file a/thawed/note"#,
    );
    assert_lines(&found, "first\nsecond\nsecond\nfirst\nfirst\nmore");
    assert_eq!(json(&cluster, "cairn backup --list vault")[1]["source"], "/top");
    refused(&cluster, "cairn restore vault out --at 2d", "no backup that old");
    refused(&cluster, "cairn restore vault out --path top/docs", "has no top/docs; a path starts at /top");
    refused(&cluster, "cairn restore vault out --path ../docs", "cannot have ..");
    assert!(!cluster.path("out").exists());
}

#[test]
fn a_restore_overwrites_nothing() {
    let cluster = Cluster::start(&[]);
    cluster.sh("mkdir a/top used; echo old > a/top/file; cairn backup a/top vault; ln -s absent link");
    cluster.sh("echo new > a/top/file; echo new > used/file");
    for destination in ["a/top", "used", "used/file", "link"] {
        refused(&cluster, &format!("cairn restore vault {destination}"), "is in the way");
        refused(&cluster, &format!("cairn restore vault {destination} --path file"), "is in the way");
    }
    assert_eq!(cluster.sh("test ! -e absent; cat a/top/file used/file"), "new\nnew\n");
    cluster.sh("mkdir -p a/top/lost+found {new,kept}-disk/lost+found; touch kept-disk/lost+found/file");
    cluster.sh("cairn backup a/top vault; cairn restore vault new-disk; diff -r a/top new-disk");
    refused(&cluster, "cairn restore vault kept-disk", "is in the way");
    cluster.mount("fixed", &["--read-only"]);
    refused(&cluster, "cairn restore vault fixed/new", "Read-only");
    refused(&cluster, "cairn restore vault fixed/new --path file", "Read-only");
}
