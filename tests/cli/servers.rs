//! Starting servers by hand, and changing who is in the cluster.

use crate::{
    free_ports,
    harness::{Cluster, Pid},
    refused,
};

fn address_and_dir(master: &Pid) -> (String, String) {
    let value = |flag: &str| master.arguments().into_iter().skip_while(|word| word != flag).nth(1).unwrap();
    (value("--listen"), value("--dir"))
}

#[test]
fn a_server_refuses_a_directory_or_an_address_that_is_not_its_own() {
    let (cluster, port) = (Cluster::start(&[]), free_ports(2));
    let taken = cluster.status()["masters"][0]["address"].as_str().unwrap().to_owned();
    let master = format!("cairn master --listen 127.0.0.1:{port} --cluster");
    let chunkd = format!("chunkd --listen 127.0.0.1:{port} --cluster");
    cluster.sh(&format!("cairn init foreign.toml --masters {taken}; mkdir home; touch home/notes"));
    for (script, cause) in [
        (format!("{master} data/cluster.toml --dir data/master-1"), "another Cairn server is using it"),
        (format!("{chunkd} data/cluster.toml --dir data/chunkd-1"), "another Cairn server is using it"),
        (format!("{chunkd} data/cluster.toml --dir twice --dir twice"), "another Cairn server is using it"),
        (format!("{chunkd} data/cluster.toml --dir home"), "use an empty one"),
        (format!("{chunkd} foreign.toml --dir new 2>&1 | tail -1 >&2"), "belongs to another cluster"),
        (format!("chunkd --cluster data/cluster.toml --dir c --listen {taken}"), "Address already in use"),
        (format!("chunkd --cluster data/cluster.toml --dir c --listen 0.0.0.0:{port}"), "--advertise"),
        (format!("cairn master --cluster data/cluster.toml --dir m --listen 0.0.0.0:{port}"), "--advertise"),
    ] {
        refused(&cluster, &script, cause);
    }
    assert_eq!(cluster.chunkds().len(), 3);
    cluster.down();
    refused(&cluster, &format!("{master} foreign.toml --dir data/master-1"), "belongs to cluster");
    refused(&cluster, &format!("{chunkd} foreign.toml --dir data/chunkd-1"), "belongs to cluster");
    refused(&cluster, &format!("{master} data/cluster.toml --dir data/chunkd-1"), "use an empty one");
    refused(&cluster, &format!("{chunkd} data/cluster.toml --dir data/master-1"), "use an empty one");
    cluster.sh("chown -R 65534 data");
    refused(&cluster, &format!("{master} data/cluster.toml --dir data/master-1"), "belongs to user 65534");
    refused(&cluster, &format!("{chunkd} data/cluster.toml --dir data/chunkd-1"), "belongs to user 65534");
}

#[test]
fn add_master_waits_for_a_master_that_is_still_starting() {
    let (cluster, address) = (Cluster::start(&[]), format!("127.0.0.1:{}", free_ports(1)));
    cluster.sh(&format!(
        "(sleep 1; exec cairn master --cluster data/cluster.toml --dir late --listen {address}) &>late.log &
        cairn add-master {address} --dir data"
    ));
    assert_eq!(cluster.masters().len(), 2);
}

#[test]
fn the_group_of_masters_cannot_be_changed_into_one_that_cannot_lead() {
    let (cluster, port) = (Cluster::start(&["--masters", "3"]), free_ports(1));
    let status = cluster.status();
    let mut masters = status["masters"].as_array().unwrap().clone();
    masters.sort_by_key(|master| master["leader"] == true);
    let remove = |index: usize| format!("cairn remove-master {} --dir data", masters[index]["address"]);
    refused(
        &cluster,
        &format!("cairn add-master 127.0.0.1:{port} --dir data"),
        "start `cairn master` there first",
    );
    refused(
        &cluster,
        &format!("cairn remove-master 127.0.0.1:{port} --dir data"),
        "is not a master of this cluster",
    );
    Pid::of(&masters[0]).kill();
    cluster.wait_for_status("a master to be down", |_| cluster.masters().len() == 2);
    refused(&cluster, &remove(1), "remove a dead one first");
    cluster.sh("chown 65534:65533 data/cluster.toml; chmod 640 data/cluster.toml");
    cluster.sh(&remove(0));
    cluster.sh(&remove(2));
    assert_eq!(cluster.sh("stat -c '%u %g %a' data/cluster.toml"), "65534 65533 640\n");
    refused(&cluster, &remove(1), "it is the last master");

    cluster.sh("echo kept > a/file");
    cluster.down();
    cluster.up();
    assert_eq!(cluster.sh("cat a/file"), "kept\n");
    assert_eq!(cluster.process_with(&["master"]), cluster.leader());
}

#[test]
fn up_does_not_count_a_removed_master_and_brings_it_back_when_asked_for_more() {
    let cluster = Cluster::start(&["--masters", "3"]);
    for _ in 0..2 {
        let status = cluster.status();
        let leader = status["masters"].as_array().unwrap().iter().find(|master| master["leader"] == true);
        let after = cluster.sh(&format!(
            "cairn remove-master {} --dir data >/dev/null; cairn status --json --dir data",
            leader.unwrap()["address"]
        ));
        let after: serde_json::Value = serde_json::from_str(&after).unwrap();
        assert!(
            after["masters"].as_array().unwrap().iter().any(|master| master["leader"] == true),
            "{after}"
        );
    }
    for (flags, masters) in [("", 1), ("--masters 1", 1), ("--masters 2", 2), ("", 2), ("--masters 4", 4)] {
        cluster.sh(&format!("cairn up a --dir data {flags}; echo more >> a/file"));
        assert_eq!(cluster.masters().len(), masters, "{flags}");
    }
    refused(&cluster, "cairn up a --dir data --masters 3", "fewer than the 4");
    let chunkd = &cluster.status()["chunkds"][0]["address"];
    refused(&cluster, &format!("cairn add-master {chunkd} --dir data"), "is not a master");
}

#[test]
fn up_goes_on_without_a_master_from_before_a_recovery_and_takes_no_more_than_it_was_asked_for() {
    let cluster = Cluster::start(&["--masters", "3"]);
    cluster.sh("echo kept > a/file");
    let (address, dir) = address_and_dir(&cluster.leader());
    cluster.down();
    cluster.sh(&format!("cairn recover-master {address} --cluster data/cluster.toml --dir {dir}"));
    let said = cluster.sh("cairn up a --dir data --masters 3 2>&1");
    assert!(said.contains("before the last rebuild") && said.contains("with 1 master"), "{said}");

    cluster.down();
    cluster.sh(&format!("mv {dir} kept; rm -r data/master-*; mv kept {dir}"));
    for _ in 0..2 {
        assert!(cluster.sh("cairn up a --dir data --masters 2").contains("with 2 masters"));
    }
    assert_eq!(cluster.sh("cat a/file"), "kept\n");
}

#[test]
fn drain_and_give_up_refuse_what_would_stop_writes_or_drop_a_live_chunkd() {
    let cluster = Cluster::start(&[]);
    cluster.sh("seq 100000 > a/numbers");
    let chunkds = cluster.status()["chunkds"].clone();
    let (first, second) = (&chunkds[0]["id"], &chunkds[1]["address"]);
    refused(&cluster, "cairn drain nobody --dir data", "no chunkd has the address or id nobody");
    refused(&cluster, &format!("cairn give-up {first} --dir data"), "is up; use `cairn drain`");
    assert!(cluster.sh(&format!("cairn drain {first} --dir data 2>&1")).contains("cannot finish yet"));
    assert_eq!(cluster.status()["chunkds"][0]["state"], "draining");
    refused(&cluster, &format!("cairn drain {second} --dir data"), "without stopping writes");
    cluster.sh(&format!("cairn drain {first} --undo --dir data"));
    assert_eq!(cluster.status()["chunkds"][0]["state"], "up");
}

#[test]
fn one_master_of_three_is_enough_to_recover_from_once_the_others_have_stopped() {
    let cluster = Cluster::start(&["--masters", "3"]);
    cluster.sh("seq 100000 > a/large; echo small > a/small");
    // The leader is sure to have every change.
    let (leader, masters) = (cluster.leader(), cluster.masters());
    let (address, dir) = address_and_dir(&leader);
    let recover = |address: &str, dir: &str| {
        format!("cairn recover-master {address} --cluster data/cluster.toml --dir {dir}")
    };
    refused(&cluster, &recover(&address, &dir), "another Cairn server is using it");
    cluster.kill_mount(&cluster.mnt);
    leader.kill();
    refused(&cluster, &recover(&address, &dir), "is running, and two groups");
    masters.iter().filter(|pid| **pid != leader).for_each(|pid| pid.kill());
    cluster.sh(&format!("mv {dir} kept; rm -r data/master-*; mv kept {dir}"));
    refused(&cluster, &recover(&address, "none"), "No such file");
    refused(&cluster, &recover("127.0.0.1:0", &dir), "does not list 127.0.0.1:0");

    cluster.sh(&recover(&address, &dir));
    cluster.sh(&recover(&address, &dir));
    assert!(cluster.sh("cairn up a --dir data").contains("with 3 masters"));
    cluster.leader().kill();
    assert_eq!(cluster.sh("seq 100000 | cmp - a/large; echo more >> a/large; cat a/small"), "small\n");
}
