//! Masters that are far apart, or whose disks are slow, elect a leader, keep it, and serve. One whose disk hangs is replaced.

use crate::{
    harness::{Sandbox, succeed, wait_until},
    rig::{Plan, Site, delay},
};
use std::{fs, time::Duration};

/// Changes and reads through two mounts, each of which needs the masters.
fn assert_serves(site: &Site, round: &str) {
    site.sh(&format!("mkdir a/{round}; echo text > a/{round}/file"));
    assert_eq!(site.sh(&format!("ls b/{round}; cat b/{round}/file")), "file\ntext\n");
}

fn assert_serves_across_a_failover(site: &Site) {
    for mount in ["a", "b"] {
        site.mount(mount);
    }
    assert_serves(site, "before");
    site.leader().kill();
    assert_serves(site, "after");
}

pub fn masters_that_are_far_apart_serve() {
    let mut site = Site::unstarted(Sandbox::new(), Plan { masters: 3, ..Plan::SMALL });
    let far: Vec<String> =
        site.masters.iter().map(|master| delay(&master.address, Duration::from_millis(100))).collect();
    succeed(&mut site.cairn(&["init", "cluster.toml", "--masters", &far.join(",")]));
    for (master, address) in site.masters.iter().zip(&far) {
        master.advertise(address);
        site.start(master);
    }
    for _ in 0..2 {
        site.add_chunkd("");
    }
    assert_serves_across_a_failover(&site);
}

pub fn masters_whose_disks_sync_slowly_serve() {
    let site = Site::new(Plan { masters: 3, ..Plan::SMALL });
    site.masters.iter().for_each(|master| master.kill());
    for master in &site.masters {
        // With -D the master is still the process that was started.
        site.start_under(
            master,
            "strace -D -f --seccomp-bpf -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=500ms",
        );
    }
    site.status();
    assert_serves_across_a_failover(&site);
}

pub fn a_leader_whose_disk_hangs_is_replaced() {
    let site = Site::new(Plan { masters: 3, ..Plan::SMALL });
    for mount in ["a", "b"] {
        site.mount(mount);
    }
    let leader = site.leader();
    site.delay_calls(&leader, "fdatasync", None, "600s");
    assert_serves(&site, "meanwhile");
    assert_ne!(site.leader().name, leader.name);
}

pub fn a_lone_master_whose_disk_hangs_answers_questions() {
    let site = Site::new(Plan::SMALL);
    for mount in ["a", "b"] {
        site.mount(mount);
    }
    site.sh("mkdir a/old a/new; touch a/old/{1..30}");
    let master = site.leader();
    let tracer = site.delay_calls(&master, "fdatasync", None, "600s");
    site.sh("(mkdir a/new/stuck; echo $? > outcome) &> mkdir.log &");
    wait_until("the change to be written", || master.logged("stuck") > 0);

    assert_eq!(site.sh("ls b/old | wc -l; ls b/old/30; test ! -e outcome"), "30\nb/old/30\n");
    site.sh(&format!("kill -9 {tracer}"));
    wait_until("mkdir to return", || fs::read(site.path("outcome")).is_ok_and(|outcome| outcome == b"0\n"));
}
