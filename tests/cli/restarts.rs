//! `cairn up` starts again a server that crashes, and no other.

use crate::harness::{Cluster, Pid, wait_for, wait_until};
use std::fs;

fn server(cluster: &Cluster, name: &str) -> Option<Pid> {
    let dir = cluster.data.join(name).display().to_string();
    cluster.processes().into_iter().find(|pid| pid.arguments().contains(&dir))
}

fn log(cluster: &Cluster, name: &str) -> String {
    fs::read_to_string(cluster.data.join(format!("logs/{name}.log"))).unwrap()
}

#[test]
fn a_server_that_crashes_is_started_again_and_one_that_was_stopped_is_not() {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    cluster.sh("seq 100000 > a/numbers; sync a/numbers");
    for name in ["master-1", "chunkd-1", "chunkd-1"] {
        wait_for("the server to run", || server(&cluster, name)).crash();
    }
    cluster.sh("seq 100001 200000 >> a/numbers; sync a/numbers; seq 200000 | cmp - a/numbers");
    let said = log(&cluster, "master-1");
    assert!(
        said.contains("master-1 has failed, and is started again in 500ms") && said.contains("SIGKILL"),
        "{said}"
    );

    let chunkd = server(&cluster, "chunkd-1").unwrap();
    let supervisor = chunkd.supervisor().unwrap();
    chunkd.signal(libc::SIGTERM);
    wait_until("the supervisor to end", || !supervisor.is_running());
    assert_eq!(server(&cluster, "chunkd-1"), None);

    // A second `up` also gives a supervisor to a server that has lost its own.
    server(&cluster, "master-1").unwrap().supervisor().unwrap().crash();
    cluster.up();
    for name in ["master-1", "chunkd-1"] {
        assert!(server(&cluster, name).unwrap().supervisor().is_some(), "{name}");
    }
    cluster.sh("seq 200000 | cmp - a/numbers");
}

#[test]
fn the_pause_grows_while_a_server_cannot_start_and_up_and_down_do_not_wait_for_it() {
    let cluster = Cluster::start(&[]);
    let fail_until_it_pauses = |name: &str, pause: &str| {
        cluster.sh(&format!("cp data/{name}/chunkd {name}; echo spoilt > data/{name}/chunkd"));
        server(&cluster, name).unwrap().crash();
        wait_until("a longer pause", || log(&cluster, name).contains(&format!("started again in {pause}")));
    };
    fail_until_it_pauses("chunkd-1", "4s");
    assert_eq!(log(&cluster, "chunkd-1").matches("is started again").count(), 4);
    cluster.sh("cp chunkd-1 data/chunkd-1/chunkd");
    cluster.up();
    assert_eq!(
        cluster.process_with(&["supervise", "chunkd-1"]),
        server(&cluster, "chunkd-1").unwrap().supervisor().unwrap()
    );

    fail_until_it_pauses("chunkd-2", "2s");
    cluster.down();
    wait_until("every process to be gone", || cluster.processes().is_empty());
}
