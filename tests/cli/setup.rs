//! Mistakes in setting up get one clear line, and leave nothing running.

use crate::{
    free_ports,
    harness::{Cluster, Sandbox},
    refused,
};
use std::fs;

#[track_caller]
fn starts_nothing(sandbox: &Sandbox, script: &str, cause: &str) {
    refused(sandbox, script, cause);
    assert_eq!(sandbox.processes(), [], "{script}");
}

/// A command line that runs `script` with a /dev of its own, made by `prepare`. `as-user` there runs
/// a command as nobody. It takes root.
pub fn with_private_dev(sandbox: &Sandbox, prepare: &str, script: &str) -> String {
    // The checkout may lie where other users cannot go.
    sandbox.sh("mkdir -p bin home; cp -u $(command -v cairn chunkd) bin/; chown 65534 home");
    let whole = format!(
        "mount -t tmpfs -o mode=755 none /dev; mknod -m 666 /dev/null c 1 3; {prepare}
        as-user() {{ PATH=$PWD/bin:$PATH setpriv --reuid 65534 --regid 65534 --clear-groups \"$@\"; }}
        {script}"
    );
    fs::write(sandbox.path("script"), whole).unwrap();
    "unshare --mount bash -eu script".into()
}

#[test]
fn up_refuses_an_unfit_mount_point_or_data_directory() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir full; touch full/precious file");
    starts_nothing(&sandbox, "cairn up full --dir data", "not empty, and the mount would hide \"precious\"");
    starts_nothing(&sandbox, "cairn up file --dir data", "file: it is not a directory");
    starts_nothing(&sandbox, "cairn up file/below --dir data", "cannot create it");
    starts_nothing(&sandbox, "cairn up mnt --dir mnt/data", "would hide the data");
    starts_nothing(&sandbox, "cairn up mnt --dir file", "cannot keep data in");
    starts_nothing(&sandbox, "cairn up mnt --dir file/data", "cannot keep data in");
    assert!(!sandbox.path("data").exists());
}

#[test]
fn up_refuses_numbers_that_cannot_be_met() {
    let sandbox = Sandbox::new();
    starts_nothing(&sandbox, "cairn up mnt --dir data --replicas 4", "--replicas 4 is above --chunkds 3");
    starts_nothing(&sandbox, "cairn up mnt --dir data --chunkds 2", "--replicas 3 is above --chunkds 2");
    starts_nothing(
        &sandbox,
        "cairn up mnt --dir data --min-replicas 4",
        "--min-replicas 4 is above --replicas 3",
    );
    starts_nothing(
        &sandbox,
        "cairn up mnt --dir data --advertise 0.0.0.0",
        "no address that others can call",
    );
    assert_eq!(sandbox.sh("ls"), "");
}

#[test]
fn up_names_what_is_wrong_with_fuse_or_with_a_users_rights() {
    let sandbox = Sandbox::new();
    let (closed, open) = ("mknod -m 600 /dev/fuse c 10 229", "mknod -m 666 /dev/fuse c 10 229");
    for (prepare, script, cause) in [
        ("true", "cairn up mnt --dir data", "/dev/fuse is missing"),
        (closed, "as-user cairn up home/mnt --dir home/data", "/dev/fuse is closed to this user"),
        (open, "as-user cairn up home/mnt --dir data", "data: Permission denied"),
        (open, "mkdir theirs; as-user cairn up home/mnt --dir theirs", "theirs: Permission denied"),
        (open, "as-user cairn up theirs --dir home/data", "this user may not write to it"),
        (
            open,
            "as-user env PATH=/nowhere bin/cairn up home/mnt --dir home/data",
            "install the fuse3 package",
        ),
        (open, "mount -t tmpfs none home/mnt; cairn up home/mnt --dir data", "in use: a tmpfs filesystem"),
    ] {
        starts_nothing(&sandbox, &with_private_dev(&sandbox, prepare, script), cause);
    }
}

#[test]
fn an_ordinary_user_needs_no_root() {
    let sandbox = Sandbox::new();
    let script = "as-user cairn up home/mnt --dir home/data > /dev/null
        as-user sh -c 'echo mine > home/mnt/file; cat home/mnt/file'
        cairn up home/mnt --dir home/data 2>&1 | grep -c 'belongs to user 65534; run this as that user'
        as-user cairn down --dir home/data > /dev/null; ls home/mnt";
    assert_eq!(
        sandbox.sh(&with_private_dev(&sandbox, "mknod -m 666 /dev/fuse c 10 229", script)),
        "mine\n1\n"
    );
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn a_start_that_fails_half_way_stops_what_it_began() {
    let (sandbox, port) = (Sandbox::new(), free_ports(13));
    let _taken = std::net::TcpListener::bind(("127.0.0.1", port + 12)).unwrap();
    let cause = format!("cannot start chunkd-3: cannot listen on 127.0.0.1:{}", port + 12);
    starts_nothing(&sandbox, &format!("cairn up mnt --dir data --http {port}"), &cause);
    starts_nothing(&sandbox, "cp $(command -v cairn) alone; ./alone up mnt --dir other", "cannot run");
    sandbox.sh("cairn up mnt --dir data --http 0; echo works > mnt/file");
}

#[test]
fn a_mistyped_cluster_file_is_refused_by_every_command_that_reads_it() {
    let (sandbox, port) = (Sandbox::new(), free_ports(1));
    sandbox.sh(&format!("cairn init good.toml --masters 127.0.0.1:{port}"));
    for (edit, cause) in [
        ("s/^replicas/replcas/", "line 5: unknown field `replcas`"),
        ("s/^version = 1/version = 7/", "version 7 is unknown"),
        ("s/:[0-9]*\"/\"/", "is not HOST:PORT"),
        ("/^token/s/\"$//", "line 8"),
        ("/^token/d", "bad.toml: missing field `token`"),
        ("/^format/d", "not a Cairn cluster file"),
    ] {
        sandbox.sh(&format!("sed '{edit}' good.toml > bad.toml"));
        for command in [
            "cairn mount mnt",
            "cairn status",
            "cairn fsck",
            "cairn master --dir m --listen 127.0.0.1:1",
            "chunkd --dir c --listen 127.0.0.1:0",
        ] {
            starts_nothing(&sandbox, &format!("{command} --cluster bad.toml"), cause);
        }
    }
    starts_nothing(&sandbox, "cairn mount mnt --cluster god.toml", "god.toml: No such file");
    starts_nothing(&sandbox, "cairn mount mnt --cluster good.toml --log mount.log", "no master answers");
    starts_nothing(&sandbox, "cairn status", "there is no cluster in");
    starts_nothing(&sandbox, "cairn down --dir dta", "has made no cluster in");
}

#[test]
fn a_running_cluster_refuses_what_would_harm_it() {
    let cluster = Cluster::start(&[]);
    let running = cluster.processes();
    refused(&cluster, "cairn up a --dir other", "it is in use");
    refused(&cluster, "cairn mount a --dir data --foreground --log a.log", "it is in use");
    refused(&cluster, "cairn up b --dir data", "this cluster is mounted at");
    refused(&cluster, "cairn up a --dir data --chunkds 2", "fewer than the 3");
    refused(&cluster, "cairn up a --dir data --replicas 2", "was made with --replicas 3");
    refused(&cluster, "cairn up a --dir data --allow-other", "run `cairn down` first");
    refused(&cluster, "cairn init data/cluster.toml --masters 127.0.0.1:7000", "exists");
    cluster.sh("sed 's/^token = \"/&0/' data/cluster.toml > wrong.toml");
    refused(
        &cluster,
        "cairn mount b --cluster wrong.toml --log b.log",
        "the token in the cluster file is wrong",
    );
    refused(&cluster, "cairn status --cluster wrong.toml", "the token in the cluster file is wrong");
    assert_eq!(cluster.processes(), running);

    cluster.down();
    starts_nothing(
        &cluster,
        "sed -i 's/^version = 1/version = 2/' data/up.toml; cairn up a --dir data",
        "version 2 is unknown",
    );
    starts_nothing(
        &cluster,
        "sed -i 's/^version = 2/version = 1/' data/up.toml; rm data/cluster.toml; cairn up a --dir data",
        "restore it",
    );
}
