//! An empty directory where a server's disk should be mounted.

use crate::{
    free_ports,
    harness::{Cluster, Pid, Sandbox, wait_until},
    json, refused,
};
use serde_json::Value;
use std::{fs, process::Child};

fn ids_of_those_up(status: &Value) -> Vec<&str> {
    let chunkds = status["chunkds"].as_array().unwrap().iter();
    chunkds.filter(|chunkd| chunkd["up"] == true).map(|chunkd| chunkd["id"].as_str().unwrap()).collect()
}

fn start(sandbox: &Sandbox, line: &str) -> Child {
    sandbox.script(&format!("exec {line} 2>>by-hand.log")).spawn().unwrap()
}

fn stop(mut server: Child) {
    Pid(server.id()).signal(libc::SIGTERM);
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_chunkd_refuses_the_empty_directory_of_a_disk_that_it_had_and_serves_its_others() {
    let (cluster, port) = (Cluster::start(&["--chunkds", "1", "--replicas", "1"]), free_ports(2));
    let chunkd = |dirs: &str| format!("chunkd --cluster data/cluster.toml {dirs} --listen 127.0.0.1:{port}");
    let both = chunkd("--dir disk1/cairn --dir disk2/cairn");
    let wait_until_up = |count, server: &Child| {
        cluster.wait_for_status("the disks to be up", |status| {
            let chunkds = status["chunkds"].as_array().unwrap().iter();
            chunkds.filter(|chunkd| chunkd["up"] == true && chunkd["pid"] == server.id()).count() == count
        })
    };
    let server = start(&cluster, &both);
    let before = wait_until_up(2, &server);
    let id = before["chunkds"][2]["id"].as_str().unwrap();
    stop(server);

    cluster.sh("mv disk2 unmounted");
    refused(
        &cluster,
        &format!("{} 2>&1 | tail -1 >&2", chunkd("--dir disk2/cairn/")),
        &format!("cairn give-up {id}"),
    );
    let server = start(&cluster, &both);
    wait_until("the refusal", || {
        fs::read_to_string(cluster.path("by-hand.log")).unwrap().contains("give-up")
    });
    wait_until_up(1, &server);
    assert_eq!(cluster.sh("ls -A disk2/cairn"), "");
    stop(server);

    // Nor does a directory that cannot even be made keep the other disk from serving.
    cluster.sh("rm -r disk2; touch disk2");
    let server = start(&cluster, &both);
    wait_until_up(1, &server);
    stop(server);

    cluster.sh("rm disk2; mv unmounted disk2");
    let server = start(&cluster, &both);
    assert_eq!(ids_of_those_up(&wait_until_up(2, &server)), ids_of_those_up(&before));
    stop(server);
}

#[test]
fn up_replaces_a_chunkds_disk_only_when_told_to() {
    let cluster = Cluster::start(&["--chunkds", "2", "--replicas", "2"]);
    cluster.sh("seq 100000 > a/numbers; cairn seal a/numbers");
    cluster.down();
    cluster.sh("rm -r data/chunkd-2");
    refused(&cluster, "cairn up a --dir data", "cairn up --replace chunkd-2");
    refused(&cluster, "cairn up a --dir data --replace chunkd-1", "is not empty");
    refused(&cluster, "cairn up a --dir data --replace chunkd-3", "no such server");
    cluster.sh("cairn up a --dir data --replace chunkd-2");
    wait_until("the new disk to be filled", || !crate::replicas(cluster.data.join("chunkd-2")).is_empty());
    cluster.sh("cairn status --dir data --wait 1m; cairn fsck --dir data; seq 100000 | cmp - a/numbers");
}

#[test]
fn masters_whose_directories_are_all_empty_found_no_second_namespace() {
    for count in [1, 3] {
        let (sandbox, port) = (Sandbox::new(), free_ports(count));
        let addresses: Vec<String> = (port..port + count).map(|port| format!("127.0.0.1:{port}")).collect();
        sandbox.sh(&format!("cairn init cluster.toml --masters {}", addresses.join(",")));
        let line =
            |address| format!("cairn master --cluster cluster.toml --dir disks/{address} --listen {address}");
        let start_all =
            || addresses.iter().map(|address| start(&sandbox, &line(address))).collect::<Vec<_>>();
        let masters = start_all();
        wait_until("the group to form", || sandbox.path("cluster.toml.founded").exists());
        masters.into_iter().for_each(stop);

        sandbox.sh("mv disks unmounted; rm by-hand.log");
        if count == 1 {
            refused(&sandbox, &line(&addresses[0]), "mount its disk");
            assert_eq!(sandbox.sh("find disks -type f"), "");
        } else {
            let masters = start_all();
            wait_until("all three to wait", || {
                let log = fs::read_to_string(sandbox.path("by-hand.log")).unwrap_or_default();
                log.matches("waiting to be made a member").count() == 3
            });
            masters.into_iter().for_each(stop);
        }

        sandbox.sh("rm -r disks; mv unmounted disks");
        let _masters = start_all();
        wait_until("a leader", || {
            let status = sandbox.sh("cairn status --cluster cluster.toml --json || true");
            !status.is_empty() && !json(&status)["chunks"].is_null()
        });
    }
}

#[test]
fn up_starts_on_a_disk_that_is_full_to_the_last_byte_and_files_can_be_deleted() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir data; mount -t tmpfs -o size=1g,mode=700 tmpfs data");
    let cluster = Cluster::start_in(sandbox, &[]);
    cluster.sh("head -c 10M /dev/urandom > a/large; echo kept > a/small");
    cluster.down();
    cluster.sh("mount -o remount,size=150m data; ! cat /dev/zero > data/filler");
    cluster.up();
    assert_eq!(cluster.sh("wc -c < a/large; rm a/large; cat a/small"), "10485760\nkept\n");
    wait_until("the space to come back", || {
        cluster.sh("df --output=avail -m data | tail -1").trim().parse::<u64>().unwrap() > 20
    });
    cluster.down();
}
