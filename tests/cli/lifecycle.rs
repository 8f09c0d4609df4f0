//! `up`, `down`, `mount` and `status`.

use crate::{
    harness::{Cluster, Pid, Sandbox, wait_until},
    json, refused,
};
use std::net::TcpListener;

#[test]
fn the_default_cluster_keeps_its_data_private_and_through_down_and_up() {
    let sandbox = Sandbox::new();
    let said = sandbox.sh("cairn up 'new/my files'");
    assert!(said.contains("xdg/cairn. Replicas on one disk do not survive that disk"), "{said}");
    // In one write, since a slow writer's file would get a second chunk.
    sandbox.sh("seq 100000 | dd of='new/my files/numbers' bs=1M iflag=fullblock status=none; cairn fsck");
    assert_eq!(sandbox.sh("find xdg/cairn -perm /077"), "");

    let status = json(&sandbox.sh("cairn status --json"));
    assert_eq!(Pid::of(&status["masters"][0]), sandbox.process_with(&["master"]));
    assert_eq!((&status["masters"][0]["up"], &status["masters"][0]["leader"]), (&true.into(), &true.into()));
    for chunkd in status["chunkds"].as_array().unwrap() {
        assert_eq!(Pid::of(chunkd), sandbox.process_with(&[chunkd["dir"].as_str().unwrap()]));
        assert!(chunkd["up"] == true && chunkd["used_bytes"].is_u64(), "{chunkd}");
    }
    assert!(sandbox.sh("cairn status").contains("Chunks: 1 in all"));
    let free = |part: &serde_json::Value| part["free_bytes"].as_u64().unwrap();
    assert!(free(&status["space"]) < 2 * free(&status["chunkds"][0]), "one disk counts once: {status}");

    assert!(sandbox.sh("cairn down").contains("has stopped"));
    assert_eq!(sandbox.sh("ls 'new/my files'"), "");
    wait_until("every process to be gone", || sandbox.processes().is_empty());
    assert!(sandbox.sh("cairn down").contains("was not running"));
    let status = json(&refused(&sandbox, "cairn status --json", "no master answers"));
    assert!(status["masters"][0]["up"] == false && status["chunks"].is_null(), "{status}");
    sandbox.sh("cairn up elsewhere; seq 100000 | cmp - elsewhere/numbers");
}

#[test]
fn up_starts_only_what_is_not_running() {
    let cluster = Cluster::start(&["--masters", "3", "--tls"]);
    cluster.sh("seq 100000 > a/numbers");
    let before = cluster.processes().len();
    let dead = [cluster.leader(), cluster.chunkds()[0]];
    cluster.kill_mount(&cluster.mnt);
    dead.iter().for_each(|pid| pid.kill());
    let survivors = cluster.processes();
    cluster.sh("cairn up a/ --dir data & cairn up ./a --dir data; wait $!");
    assert!(survivors.iter().all(|pid| pid.is_running()));
    assert_eq!(cluster.processes().len(), before);

    // Without waiting for them to end, as a script would.
    cluster.processes().iter().for_each(|pid| pid.signal(libc::SIGKILL));
    cluster.up();
    cluster.sh("seq 100000 | cmp - a/numbers; echo more >> a/numbers");
}

#[test]
fn up_adds_servers_and_goes_round_a_taken_port_or_a_spoilt_directory() {
    let cluster = Cluster::start(&[]);
    let said = cluster.sh("seq 100000 > a/numbers; cairn up a --dir data --masters 3 --chunkds 4");
    assert!(said.contains("3 masters, 4 chunkds"), "{said}");
    let status = json(&cluster.admin(&["status", "--json", "--wait", "1m"]));
    assert_eq!((cluster.masters().len(), cluster.chunkds().len()), (3, 4));
    cluster.down();

    let chunkds = status["chunkds"].as_array().unwrap();
    let first = chunkds.iter().find(|chunkd| chunkd["dir"].as_str().unwrap().ends_with("chunkd-1")).unwrap();
    let _taken = TcpListener::bind(first["address"].as_str().unwrap()).unwrap();
    let said =
        cluster.sh("rm -r data/master-1; echo spoilt > data/chunkd-2/chunkd; cairn up a --dir data 2>&1");
    assert!(said.contains("warning: going on without chunkd-2"), "{said}");
    assert!(said.contains("without master-1: its directory was empty"), "{said}");
    cluster.sh("cairn up a --dir data --replace master-1");
    cluster.wait_for_status("three masters", |_| cluster.masters().len() == 3);
    assert_eq!(cluster.chunkds().len(), 3);
    cluster.sh("seq 100000 | cmp - a/numbers");
}

#[test]
fn down_names_who_keeps_the_mount_busy_and_stops_only_its_own() {
    let (cluster, other) = (Cluster::start(&[]), Cluster::start(&["--chunkds", "1", "--replicas", "1"]));
    let mut user = cluster.command("sleep").arg("1000").current_dir(&cluster.mnt).spawn().unwrap();
    refused(
        &cluster,
        "cairn down --dir data",
        &format!("is busy: it is in use by sleep (pid {})", user.id()),
    );
    cluster.sh("echo still > a/serving");
    user.kill().unwrap();
    user.wait().unwrap();

    let second = cluster.mount("b", &[]);
    cluster.chunkds()[0].pause();
    cluster.down();
    wait_until("only the second mount to be left", || cluster.processes().len() == 2);
    assert_eq!(cluster.keeper_pid(&second).family().len(), 2);
    other.sh("echo untouched > a/file");
    cluster.up();
    assert_eq!(cluster.sh("cat b/serving"), "still\n");

    cluster.kill_mount(&cluster.mnt);
    cluster.down();
    assert_eq!(cluster.sh("ls a"), "");
}

#[test]
fn down_ends_a_mount_whose_master_is_dead_or_hung() {
    for fail in [Pid::kill, Pid::pause] {
        let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
        cluster.sh("echo kept > a/file");
        fail(cluster.leader());
        cluster.down();
        assert_eq!(cluster.sh("ls a"), "");
        wait_until("every process to be gone", || cluster.processes().is_empty());
        cluster.up();
        assert_eq!(cluster.sh("cat a/file"), "kept\n");
    }
}

#[test]
fn a_mount_ends_on_umount_or_sigterm_and_a_dead_one_is_replaced() {
    let cluster = Cluster::start(&[]);
    let (point, said) = (cluster.path("b"), cluster.sh("echo shared > a/file; cairn mount b --dir data"));
    assert!(said.contains("data/logs/mount-b.log"), "{said}");
    cluster.kill_mount(&point);
    assert_eq!(cluster.sh("cairn mount b --dir data > /dev/null; cat b/file"), "shared\n");
    let pids = cluster.keeper_pid(&point).family();
    // Removing the directory also ends copies of the mount in other tests' namespaces.
    cluster.sh("fusermount3 -u b; rmdir b");
    wait_until("the mount's processes to end", || !pids.iter().any(|pid| pid.is_running()));

    let mut mount =
        cluster.cairn(&["mount", "b", "--dir", "data", "--foreground", "--log", "b.log"]).spawn().unwrap();
    wait_until("the mount", || point.join("file").exists());
    cluster.sh("echo late >> b/file");
    Pid(mount.id()).signal(libc::SIGTERM);
    assert!(mount.wait().unwrap().success());
    assert_eq!(cluster.sh("ls b; cat a/file"), "shared\nlate\n");
}

#[test]
fn status_fails_only_when_a_person_is_needed() {
    let cluster = Cluster::start(&["--masters", "3", "--grace", "1h"]);
    let chunkds = cluster.chunkds();
    chunkds[0].kill();
    refused(&cluster, "cairn status --dir data --wait 1s", "still down");
    cluster.wait_for_status("a chunkd to be down", |_| cluster.chunkds().len() == 2);
    assert!(cluster.admin(&["status"]).contains(" down "));
    chunkds[1].kill();
    cluster.wait_for_status("a problem", |status| status["problems"][0].is_string());
    assert!(refused(&cluster, "cairn status --dir data", "chunkd").contains("Problem: "));
    cluster.up();
    cluster.admin(&["status", "--wait", "1m"]);

    let leader = cluster.leader();
    let follower = cluster.masters().into_iter().find(|pid| *pid != leader).unwrap();
    leader.kill();
    follower.kill();
    let shown = refused(&cluster, "cairn status --dir data --timeout 1s", "gave up after 1s");
    assert_eq!((shown.matches(" down ").count(), shown.matches(" up ").count()), (2, 1), "{shown}");
}

#[test]
fn down_drops_no_write_that_is_waiting_for_the_cluster() {
    let cluster = Cluster::start(&[]);
    cluster.sh("head -c 40000 /dev/urandom > data.bin; cp data.bin a/first");
    cluster.chunkds().iter().for_each(|chunkd| chunkd.kill());
    cluster.sh("timeout --foreground -s KILL 2 dd if=data.bin of=a/waiting bs=40000 || true");
    refused(&cluster, "cairn down --dir data", "still holds writes");
    cluster.up();
    cluster.sh("cmp data.bin a/waiting");
}

#[test]
fn down_names_a_mount_inside_the_mount() {
    let sandbox = Sandbox::new();
    // As a disk that was mounted in advance would be.
    sandbox.sh("mkdir -p data/master-1");
    let cluster = Cluster::start_in(sandbox, &[]);
    cluster.sh("mkdir a/inner; mount -t tmpfs none a/inner");
    refused(
        &cluster,
        "cairn down --dir data",
        &format!("the mount at {}", cluster.path("a/inner").display()),
    );
    cluster.sh("umount a/inner");
    cluster.down();
}
