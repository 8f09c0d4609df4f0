//! `snapshot`, `seal`, `locate` and `replicas`.

use crate::{
    harness::{Cluster, wait_for, wait_until},
    json, refused,
};

#[test]
fn a_snapshot_copies_no_data_and_goes_only_by_delete() {
    let (cluster, other) = (Cluster::start(&[]), Cluster::start(&["--chunkds", "1", "--replicas", "1"]));
    // In one write, since a slow writer's file would get a second chunk.
    cluster.sh("mkdir a/tree; seq 100000 | dd of=a/tree/file bs=1M iflag=fullblock status=none");
    cluster.sh("cd a; cairn snapshot tree copy; cairn snapshot tree/file one");
    assert_eq!(cluster.replicas().len(), 3);
    refused(&cluster, "echo more >> a/copy/file", "Read-only file system");
    refused(&cluster, "rm a/copy/file", "Read-only file system");
    refused(&cluster, "cairn snapshot a/tree a/copy", "the name is taken");
    refused(&cluster, "cairn snapshot a/none a/new", "a/none: No such file");
    refused(&cluster, "cairn snapshot data a/new", "data is not on a Cairn mount");
    refused(&cluster, &format!("cairn snapshot a/tree {}/new", other.mnt.display()), "on different mounts");
    refused(&cluster, "cairn snapshot --delete a/tree", "not a snapshot");
    refused(&cluster, "cairn snapshot --delete a/copy/file", "a snapshot is read-only");
    cluster.sh("rm -r a/tree; cairn snapshot --delete a/copy/; seq 100000 | cmp - a/one; cairn snapshot --delete a/one");
    assert_eq!(cluster.sh("ls a"), "");
    cluster.sh("cairn trash empty a");
    wait_until("the space to come back", || cluster.replicas().is_empty());
}

#[test]
fn scheduled_snapshots_undo_a_removal_and_the_oldest_go() {
    let cluster = Cluster::start(&[]);
    refused(&cluster, "cairn snapshot a a/often --every 1500ms --keep 2", "whole number of seconds");
    cluster
        .sh("mkdir a/tree; echo precious > a/tree/file; cairn snapshot a/tree a/often --every 1s --keep 2");
    let names = || cluster.sh("ls a/often").lines().map(String::from).collect::<Vec<_>>();
    let first = wait_for("a snapshot", || names().into_iter().next());
    wait_until("the first to go", || !names().contains(&first));
    assert_eq!(cluster.status()["schedules"][0]["source"], "/tree");
    refused(&cluster, "cairn snapshot a a/often --every 1h --keep 1", "takes the snapshots of /tree");
    refused(&cluster, "cairn snapshot --stop a/tree", "it has none");

    cluster.sh("cairn snapshot a/tree a/often --every 1s --keep 1000; rm -rf a/* 2> /dev/null || true");
    refused(&cluster, "cairn status --dir data", "the source of the snapshots in /often is gone");
    let restore = format!("cp -a a/often/{} a/tree; cat a/tree/file", names()[0]);
    assert_eq!(cluster.sh(&restore), "precious\n");
    cluster.sh("cairn snapshot a/tree a/often --every 1s --keep 1; cairn status --dir data");
    wait_until("one snapshot to be left", || names().len() == 1);
    cluster.sh("cairn snapshot --stop a/often");
    assert!(cluster.status()["schedules"][0].is_null());
}

#[test]
fn a_schedule_goes_by_the_order_of_its_snapshots_whatever_their_dates() {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    let names = || cluster.sh("ls a/often").lines().map(String::from).collect::<Vec<_>>();
    // The second is dated far behind, and the last far ahead.
    cluster.sh("mkdir a/tree a/often
        for year in 2098 1999 2099; do cairn snapshot a/tree a/often/$year-01-01T00-00-00Z; done
        cairn snapshot a/tree a/often --every 1h --keep 3");
    wait_until("a new one to take the place of the first", || {
        !names().contains(&"2098-01-01T00-00-00Z".into())
    });
    let kept = names();
    assert!(kept.len() == 3 && kept[0].starts_with("1999") && kept[2].starts_with("2099"), "{kept:?}");

    // A clock that was set back finds the names of the next minutes taken.
    cluster.sh("now=$EPOCHSECONDS; cairn snapshot --stop a/often
        for n in {60..1}; do cairn snapshot a/tree a/often/$(TZ=UTC printf '%(%FT%H-%M-%SZ)T' $((now + n))); done
        cairn snapshot a/tree a/often --every 1s --keep 1000");
    wait_until("a second snapshot of one date", || names().iter().any(|name| name.ends_with("Z_2")));
    cluster.sh("cairn snapshot a/tree a/often --every 1s --keep 1");
    wait_until("all but the newest to go", || names().len() == 1);
}

#[test]
fn a_schedule_leaves_the_snapshots_of_another_owner_alone() {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    let names = || cluster.sh("ls a/often").lines().map(String::from).collect::<Vec<_>>();
    cluster.sh("mkdir a/tree a/theirs a/often; chown 4242 a/theirs
        cairn snapshot a/theirs a/often/2001-01-01T00-00-00Z; cairn snapshot a/tree a/often/2002-01-01T00-00-00Z
        cairn snapshot a/tree a/often --every 1h --keep 1");
    wait_until("the owner's earlier one to go", || !names().contains(&"2002-01-01T00-00-00Z".into()));
    assert!(names().len() == 2 && names()[0] == "2001-01-01T00-00-00Z", "{:?}", names());
}

#[test]
fn a_schedule_that_fails_needs_a_person_until_it_works_again() {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    // Takes the names that the snapshots of the next minute would have.
    cluster.sh("mkdir a/tree a/often; cd a/often; now=$EPOCHSECONDS
        mkdir $(for n in {0..60}; do TZ=UTC printf '%(%FT%H-%M-%SZ)T ' $((now + n)); done)
        cairn snapshot ../tree . --every 1s --keep 1");
    cluster.wait_for_status("a problem", |status| status["problems"][0].is_string());
    refused(&cluster, "cairn status --dir data", "the snapshots in /often are failing: the name is taken");
    cluster.sh("rmdir a/often/*; cairn status --dir data --wait 1m");
    assert_ne!(cluster.sh("ls a/often"), "");
}

#[test]
fn a_sealed_file_takes_no_more_on_any_mount() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    refused(&cluster, "echo one >> b/log; cairn seal a/log a/typo", "a/typo: No such file");
    cluster.sh("echo two >> b/log; cairn seal a/log; cairn seal b/log");
    refused(&cluster, "cairn append b/log <<< three", "Operation not permitted");
    refused(&cluster, ": > a/log", "Operation not permitted");
    refused(&cluster, "cairn rotate a/log a/log.1", "the file is sealed");
    refused(&cluster, "cairn seal a", "is not a file");
    assert_eq!(cluster.sh("mv a/log a/old; cat b/old; rm b/old"), "one\ntwo\n");
}

#[test]
fn replica_counts_are_inherited_and_locate_shows_them() {
    let cluster = Cluster::start(&[]);
    let located = |path: &str| json(&cluster.sh(&format!("cairn locate --json {path}")));
    let copies = |path: &str| located(path)[0]["hosts"].as_array().unwrap().len();
    cluster.sh("mkdir a/tree; head -c 100K /dev/urandom > noise; cp noise a/tree/old; cairn replicas a/tree 1
        mkdir a/tree/sub; cp noise a/tree/sub/new; ln -s nowhere a/tree/link; cairn snapshot a/tree/sub a/tree/copy");
    assert_eq!(
        cluster.sh("cairn replicas a/tree/old; cairn replicas a/tree/sub/new --json"),
        "3\n{\"replicas\":1}\n"
    );
    assert_eq!((copies("a/tree/old"), copies("a/tree/sub/new")), (3, 1));
    cluster.sh("cairn replicas a/tree 2 --recursive");
    wait_until("the chunks to follow", || (copies("a/tree/old"), copies("a/tree/sub/new")) == (2, 2));

    cluster.sh("cat noise >> a/holed; truncate -s 1M a/holed; cat noise >> a/holed; echo small > a/small");
    let parts = located("a/holed");
    let ranges: Vec<String> = parts
        .as_array()
        .unwrap()
        .iter()
        .map(|part| format!("{}+{}", part["start"], part["length"]))
        .collect();
    assert_eq!(ranges, ["0+102400", "1048576+102400"]);
    assert!(cluster.sh("cairn locate a/small").contains("no chunks"));
    refused(&cluster, "cairn locate noise", "not on a Cairn mount");
}
