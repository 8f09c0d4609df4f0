//! Masters that are far apart, or whose disks are slow, elect a leader, keep it, and serve. One whose disk hangs is replaced.

use crate::{
    harness::{Sandbox, succeed},
    rig::{Plan, Site, delay},
};
use std::time::Duration;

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
