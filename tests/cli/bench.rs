//! `cairn bench`.

use crate::{
    harness::{Cluster, Pid, Sandbox, wait_until},
    json, refused,
};

#[test]
fn bench_measures_two_mounts_and_leaves_nothing() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    let figures = json(&cluster.sh("cairn bench a --second b --size 2500K --files 20 --json"));
    let figures = figures.as_array().unwrap();
    assert_eq!(figures.len(), 19);
    assert!(figures.iter().all(|figure| figure["rate"].as_f64().unwrap() > 0.0), "{figures:?}");
    assert_eq!(cluster.sh("ls a"), "");
    refused(&cluster, "cairn bench a --second data --size 1M", "does not show what is made in a");
}

#[test]
fn bench_runs_on_any_directory_and_cleans_up_when_stopped() {
    let sandbox = Sandbox::new();
    let table = sandbox
        .sh("mkdir dir; echo short > text; cairn bench dir --size 1M --files 5 --rounds 2 --text text");
    assert!(table.lines().any(|line| line.starts_with("read text") && line.ends_with(" MiB/s")), "{table}");
    refused(&sandbox, "cairn bench none --size 1M", "cannot work in none");
    let mut bench = sandbox.cairn(&["bench", "dir", "--size", "1M", "--files", "1000000"]).spawn().unwrap();
    wait_until("the work to begin", || !sandbox.sh("ls dir").is_empty());
    Pid(bench.id()).signal(libc::SIGTERM);
    assert_eq!(bench.wait().unwrap().code(), Some(1));
    assert_eq!(sandbox.sh("ls dir"), "");
}
