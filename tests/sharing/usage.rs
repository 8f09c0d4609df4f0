//! `cairn du`.

use crate::{
    harness::{Cluster, wait_until},
    run,
};

#[test]
fn it_counts_files_and_bytes_as_they_are_now() {
    run(
        &Cluster::start(&[]),
        r#"
        mkdir -p a/tree/{deep/deeper,empty}; echo small > a/tree/small; truncate -s 1G a/tree/holes; ln -s small a/tree/link
        head -c 100K /dev/urandom > a/tree/deep/packed; head -c 2M /dev/urandom > a/tree/deep/deeper/large; fill a/tree/log 3
        same "$(figure a/tree files)" $(find a/tree -mindepth 1 | wc -l)
        same "$(figure a/tree bytes)" $((6 + (100 << 10) + (5 << 20)))
        same "$(figure a/tree/log bytes)" $((3 << 20))
        mv a/tree/deep a/; same "$(figure a/tree bytes) $(figure a/deep files) $(figure a files)" "$((6 + (3 << 20))) 3 10"
        cairn seal a/tree/log; test $(figure a/tree stored_bytes) -lt 100000
        stored=$(figure a/deep stored_bytes); test $((stored * 10 / (2148 << 10))) = 30
        same "$(cairn du a/deep | head -2 | xargs)" 'Files 3 Written 2.1 MiB'
        "#,
    );
}

#[test]
fn it_says_what_only_snapshots_and_the_trash_hold() {
    let cluster = Cluster::start(&[]);
    let held = |path: &str| {
        run(
            &cluster,
            &format!(
                "echo $(($(figure {path} snapshot_bytes) >> 20)) $(($(figure {path} trash_bytes) >> 20))"
            ),
        )
    };
    run(
        &cluster,
        "mkdir -p a/lab/{work,snapshots} a/other; cd a/lab
        for name in kept dropped; do head -c 2M /dev/urandom > work/$name; done
        cairn snapshot work snapshots/1; cairn snapshot work snapshots/2",
    );
    assert_eq!(held("a/lab"), "0 0\n");
    assert_eq!(run(&cluster, "echo $(($(figure a/lab/snapshots/1 stored_bytes) >> 20))"), "12\n");
    run(
        &cluster,
        "cd a/lab; rm work/dropped; head -c 1M /dev/urandom > work/new; cairn seal work/new; rm work/new",
    );
    assert_eq!([held("a/lab"), held("a/lab/work"), held("a/other")], ["6 3\n", "0 3\n", "0 0\n"]);
    run(
        &cluster,
        "same $(figure a/lab bytes) $((2 << 20)); for n in 1 2; do cairn snapshot --delete a/lab/snapshots/$n; done",
    );
    wait_until("the trash to hold what the snapshots did", || held("a/lab") == "0 9\n");
}
