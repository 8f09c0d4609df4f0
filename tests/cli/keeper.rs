//! A mount's two processes, and swapping another executable into them.

use crate::{
    harness::{Cluster, Pid, Sandbox, wait_until},
    refused,
    setup::with_private_dev,
};
use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

fn executable(pid: Pid) -> PathBuf {
    fs::read_link(format!("/proc/{}/exe", pid.0)).unwrap()
}

#[test]
fn up_swaps_in_its_executable_only_if_it_differs() {
    let cluster = Cluster::start(&[]);
    let (keeper, server) = (cluster.keeper_pid(&cluster.mnt), cluster.mount_pid(&cluster.mnt));
    cluster.up();
    assert!(server.is_running());
    cluster.sh("mkdir new; cp $(command -v cairn chunkd) new/; exec 3>>a/log; new/cairn up a --dir data; echo kept >&3");
    assert!(!server.is_running());
    assert_eq!(
        keeper.family().into_iter().map(executable).collect::<Vec<_>>(),
        vec![cluster.path("new/cairn"); 2]
    );
    // A restart runs the executable that was swapped in, whatever has its name now.
    fs::remove_file(cluster.path("new/cairn")).unwrap();
    cluster.mount_pid(&cluster.mnt).kill();
    assert_eq!(cluster.sh("cat a/log"), "kept\n");
    cluster.down();
    wait_until("every process to be gone", || cluster.processes().is_empty());
}

#[test]
fn a_swap_takes_new_options_and_one_that_cannot_be_made_changes_nothing() {
    let cluster = Cluster::start(&[]);
    let host =
        || cluster.sh("python3 -c 'import os; print(os.getxattr(\"a\", \"user.cairn.host\").decode())'");
    cluster.sh("cairn mount a --dir data --host renamed; cairn init other.toml --masters 127.0.0.1:1
        sed 's/^token = \"/&0/' data/cluster.toml > wrong.toml");
    let server = cluster.mount_pid(&cluster.mnt);
    refused(&cluster, "cairn mount a --cluster other.toml", "another cluster is mounted there");
    refused(&cluster, "cairn mount a --dir data --read-only", "mounted without --read-only");
    refused(&cluster, "cairn mount a --dir data --allow-other", "mounted without --allow-other");
    refused(&cluster, "cairn mount a --dir data --log a/log", "the log is inside it");
    refused(
        &cluster,
        "cairn mount a --dir data --log other.toml/log",
        "does not start, so the mount goes on",
    );
    refused(&cluster, "cairn mount a --cluster wrong.toml", "the token in the cluster file is wrong");
    assert_eq!(cluster.mount_pid(&cluster.mnt), server);
    assert_eq!(host(), "renamed\n");
    server.kill();
    assert_eq!(host(), "renamed\n");
}

#[test]
fn an_ordinary_users_mount_restarts_and_only_that_user_or_root_swaps_it() {
    let sandbox = Sandbox::new();
    let script = r#"as-user cairn up home/mnt --dir home/data > /dev/null
        server() { grep -slz '^serve-mount$' $(grep -slzxF "TEST_SANDBOX=$PWD" /proc/[0-9]*/environ | sed s/environ/cmdline/) | cut -d/ -f3; }
        as-user sh -c 'echo mine > home/mnt/file'
        kill -KILL $(server)
        as-user cat home/mnt/file
        as-user cairn mount home/mnt --dir home/data | grep -c 'now served'
        bin/cairn mount home/mnt --dir home/data | grep -c 'now served'
        stat -c %u /proc/$(server)
        setpriv --reuid 65533 bin/cairn mount home/mnt --cluster none.toml 2>&1 | grep -c 'only its owner or root'
        as-user cat home/mnt/file
        as-user cairn down --dir home/data > /dev/null"#;
    assert_eq!(
        sandbox.sh(&with_private_dev(&sandbox, "mknod -m 666 /dev/fuse c 10 229", script)),
        "mine\n1\n1\n65534\n1\nmine\n"
    );
}

#[test]
fn a_server_that_keeps_crashing_is_started_ever_more_slowly() {
    let cluster = Cluster::start(&[]);
    let start = Instant::now();
    for _ in 0..5 {
        let server = cluster.mount_pid(&cluster.mnt);
        cluster.sh("touch a/file");
        server.signal(libc::SIGUSR2);
        wait_until("the server to die", || !server.is_running());
    }
    cluster.sh("touch a/file");
    assert!(start.elapsed() > Duration::from_secs(4), "{:?}", start.elapsed());
    assert!(cluster.mount_log(&cluster.mnt).contains(&format!("died of signal {}", libc::SIGUSR2)));
}

#[test]
fn a_restart_does_not_need_the_log() {
    let cluster = Cluster::start(&[]);
    cluster.sh("echo kept > a/file; cairn mount a --dir data --log logs/a.log; rm -r logs; touch logs");
    cluster.mount_pid(&cluster.mnt).kill();
    assert_eq!(cluster.sh("cat a/file"), "kept\n");
}

#[test]
fn either_process_can_end_the_mount() {
    let cluster = Cluster::start(&[]);
    let point = cluster.mount("b", &[]);
    let (keeper, server) = (cluster.keeper_pid(&point), cluster.mount_pid(&point));
    cluster.sh("echo kept > b/file");
    keeper.kill();
    wait_until("the server to follow its keeper", || !server.is_running());
    assert!(cluster.sh("cat b/file 2>&1 || true").contains("not connected"));

    cluster.mount("b", &[]);
    let (keeper, server) = (cluster.keeper_pid(&point), cluster.mount_pid(&point));
    let mut user = cluster.command("sleep").arg("1000").current_dir(&point).spawn().unwrap();
    server.signal(libc::SIGTERM);
    wait_until("a mount that is in use to end", || !keeper.is_running() && !server.is_running());
    assert_eq!(cluster.sh("ls b; cat a/file"), "kept\n");
    user.kill().unwrap();
    user.wait().unwrap();
}
