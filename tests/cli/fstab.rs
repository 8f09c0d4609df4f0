//! `mount.cairn`, as mount(8) and automounters run it.

use crate::{
    harness::{Cluster, Pid, wait_until},
    refused,
};
use std::{fs, os::unix::process::CommandExt};

fn with_helper() -> Cluster {
    let cluster = Cluster::start(&[]);
    cluster.sh("ln -s $(command -v cairn) mount.cairn; echo stored > a/file");
    cluster
}

fn process_group(pid: Pid) -> u32 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.0)).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(2).unwrap().parse().unwrap()
}

#[test]
fn the_helper_takes_systemds_options_and_mounts_a_line_once() {
    let cluster = with_helper();
    let line = "./mount.cairn data/cluster.toml b -o ro,_netdev,x-systemd.automount,log=b.log";
    cluster.sh(&format!("{line} -f; test ! -e b; {line}"));
    let server = cluster.mount_pid(&cluster.path("b"));
    assert_eq!(cluster.sh(&format!("{line}; cat b/file")), "stored\n");
    assert_eq!(cluster.mount_pid(&cluster.path("b")), server);
    assert!(cluster.sh("touch b/other 2>&1 || true").contains("Read-only"));
    refused(&cluster, "./mount.cairn data/cluster.toml c -o suid", "no mount option \"suid\"");
}

/// The kernel lets only the automounter's process group reach a directory that is waiting to be mounted.
#[test]
fn a_mount_is_made_in_its_callers_process_group_and_then_leaves_it() {
    let cluster = with_helper();
    let (point, master) = (cluster.path("b"), cluster.leader());
    master.pause();
    let mut helper = cluster.command("./mount.cairn");
    helper.args(["data/cluster.toml", "b", "-o", "log=b.log"]).process_group(0);
    let mut helper = helper.spawn().unwrap();
    let keeper = cluster.keeper_pid(&point);
    assert_eq!(process_group(keeper), helper.id());

    master.resume();
    wait_until("the helper to end", || helper.try_wait().unwrap().is_some());
    assert!(helper.wait().unwrap().success());
    assert_eq!(keeper.family().into_iter().map(process_group).collect::<Vec<_>>(), [keeper.0; 2]);
    assert_eq!(cluster.sh("cat b/file"), "stored\n");
}
