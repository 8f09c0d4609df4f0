//! `snapshot` and `rotate` for users who have no cluster file, and on mounts that cannot be written.

use crate::{
    harness::{Cluster, wait_until},
    refused,
};
use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
};

const ANN: &str = "setpriv --reuid 4001 --regid 4001 --groups 4100";
const BOB: &str = "setpriv --reuid 4002 --regid 4002 --groups 4100";
const EVE: &str = "setpriv --reuid 4003 --regid 4003 --clear-groups";

/// Ann owns `a/ann`, which the group that she and Bob are in may read. `./cairn` is for those who cannot reach the build.
fn start() -> Cluster {
    let cluster = Cluster::start(&["--allow-other", "--chunkds", "1", "--replicas", "1"]);
    cluster.sh(&format!(
        "cp $(command -v cairn) .; {ANN} test ! -r data/cluster.toml; umask 022
        mkdir -m 1777 a/tmp; mkdir -p a/ann/tree/below; echo text | tee a/ann/tree/below/file a/ann/log
        chown -R 4001:4100 a/ann; chmod 750 a/ann"
    ));
    cluster
}

#[test]
fn a_user_takes_lists_schedules_and_deletes_snapshots_and_rotates() {
    let cluster = start();
    let script = "cd a/ann; cairn=../../cairn
        $cairn snapshot tree copy; $cairn snapshot log one; cat copy/below/file one
        $cairn snapshot --list | tail -n +2 | grep -o '[^ ]*$'
        $cairn snapshot --delete copy; $cairn snapshot --delete one; test ! -e copy -a ! -e one
        $cairn rotate log log.1; stat -c %n:%s:%u log log.1
        $cairn snapshot tree often --every 1h --keep 1 > /dev/null";
    fs::write(cluster.path("script"), script).unwrap();
    assert_eq!(
        cluster.sh(&format!("{ANN} bash -e script")),
        "text\ntext\n./copy\n./one\nlog:0:4001\nlog.1:5:4001\n"
    );
    wait_until("a scheduled snapshot", || !cluster.sh("ls a/ann/often").is_empty());
    cluster.sh(&format!("{ANN} ./cairn snapshot --stop a/ann/often"));
    assert!(cluster.status()["schedules"][0].is_null());
}

#[test]
fn a_snapshot_needs_what_a_copy_would() {
    let cluster = start();
    let take = |user: &str, paths: &str| format!("{user} ./cairn snapshot {paths}");
    refused(&cluster, &take(EVE, "a/ann/tree a/tmp/copy"), "Permission denied");
    refused(&cluster, &take(BOB, "a/ann/tree a/ann/copy"), "you may not write to the directory");
    // Beyond the first page of names, and of those that are described at once.
    let below = cluster.path("a/ann/tree/below");
    for number in 0..2100 {
        fs::hard_link(below.join("file"), below.join(format!("link{number}"))).unwrap();
    }
    cluster.sh("cd a/ann/tree/below; touch secret; chmod 600 secret");
    refused(&cluster, &take(BOB, "a/ann/tree a/tmp/copy"), "you may not read below/secret");
    refused(&cluster, &take(BOB, "a/ann/tree/below/secret a/tmp/copy"), "Permission denied");
    cluster.sh("rm a/ann/tree/below/secret; chmod 744 a/ann/tree/below");
    refused(&cluster, &take(BOB, "a/ann/tree a/tmp/copy"), "you may not read below in");
    assert_eq!(cluster.sh("ls a/tmp"), "");

    // A snapshot inside the source is not copied, and a directory need not be readable to take a name.
    cluster.sh("chmod 755 a/ann/tree/below; mkdir -m 700 a/closed; cairn snapshot a/closed a/ann/tree/nested
        mkdir -m 733 a/drop; echo line > a/tmp/log; chmod 666 a/tmp/log");
    cluster.sh(&take(BOB, "a/ann/tree a/drop/copy"));
    cluster.sh(&format!("{BOB} ./cairn rotate a/tmp/log a/drop/log"));
    assert_eq!(cluster.sh("ls a/drop/copy; cat a/drop/log"), "below\nline\n");
}

#[test]
fn only_owners_delete_and_schedule_snapshots_and_others_list_what_they_could_find() {
    let cluster = start();
    cluster.sh(&format!(
        "mkdir -m 777 a/open; for to in tmp open ann; do {ANN} ./cairn snapshot a/ann/tree a/$to/copy; done
        cairn snapshot a/ann/tree a/copy; {ANN} ./cairn snapshot a/ann/tree a/tmp/often --every 1h --keep 1"
    ));
    for (user, arguments, cause) in [
        (BOB, "--delete a/tmp/copy", "the snapshot's owner"),
        (BOB, "--delete a/open/copy", "the snapshot's owner"),
        (ANN, "--delete a/copy", "you may not write to the directory"),
        (BOB, "--stop a/tmp/often", "the directory's owner"),
        (ANN, "a/ann/tree a/open --every 1h --keep 1", "the directory's owner"),
        (BOB, "a/ann/tree a/tmp/bobs --every 1h --keep 1", "the source's owner"),
    ] {
        refused(&cluster, &format!("{user} ./cairn snapshot {arguments}"), cause);
    }
    cluster.sh("test ! -e a/tmp/bobs");
    let list = |user: &str| cluster.sh(&format!("{user} ./cairn snapshot --list a | grep -o '[^ ]*copy$'"));
    assert_eq!(list(BOB), "a/tmp/copy\na/open/copy\na/ann/copy\na/copy\n");
    assert_eq!(list(EVE), "a/tmp/copy\na/open/copy\na/copy\n");
    cluster.sh(&format!("{ANN} ./cairn snapshot --delete a/tmp/copy; cairn snapshot --delete a/open/copy"));
}

#[test]
fn a_rotation_needs_the_right_to_write_to_the_log_and_the_directory() {
    let cluster = start();
    refused(&cluster, &format!("{BOB} ./cairn rotate a/ann/log a/tmp/old"), "you may not write to the log");
    cluster.sh("chmod 666 a/ann/log");
    refused(&cluster, &format!("{EVE} ./cairn rotate a/ann/log a/tmp/old"), "Permission denied");
    refused(
        &cluster,
        &format!("{BOB} ./cairn rotate a/ann/log a/ann/old"),
        "you may not write to the directory",
    );
    cluster.sh(&format!("chmod 660 a/ann/log; {BOB} ./cairn rotate a/ann/log a/tmp/old"));
    assert_eq!(cluster.sh("cat a/tmp/old; stat -c %u:%g:%a a/tmp/old"), "text\n4001:4100:660\n");
}

#[test]
fn a_read_only_mount_or_bind_mount_refuses_every_change() {
    let cluster = start();
    cluster.mount("b", &["--read-only"]);
    cluster.sh(
        "cairn snapshot a/ann/tree a/ann/copy; cairn snapshot a/ann/tree a/ann/often --every 1h --keep 1",
    );
    // The bind mount covers a part of a mount that can be written.
    let bound = |command: &str| format!("unshare -m sh -ec 'mount --bind -o ro a/ann a/ann; {command}'");
    for command in [
        "cairn snapshot DIR/tree DIR/new",
        "cairn snapshot DIR/tree DIR/often --every 1s --keep 1",
        "cairn snapshot --stop DIR/often",
        "cairn snapshot --delete DIR/copy",
        "cairn rotate DIR/log DIR/new",
        "cairn rotate DIR/log DIR/../tmp/new",
    ] {
        refused(&cluster, &command.replace("DIR", "b/ann"), "Read-only file system");
        refused(&cluster, &bound(&command.replace("DIR", "a/ann")), "Read-only file system");
    }
    cluster.sh("cairn snapshot --list b | grep b/ann/copy");
    cluster.sh(&bound("cairn snapshot a/ann/tree a/tmp/new"));
    assert_eq!(cluster.sh("cat b/ann/log b/tmp/new/below/file"), "text\ntext\n");
}

#[test]
fn a_ticket_that_the_mount_was_not_given_names_nothing() {
    const IOCTL: u32 = 0xFFFF_CA01;
    let cluster = start();
    cluster.sh("cairn snapshot a/ann/tree a/often --every 1h --keep 1");
    let (root, ticket) = (File::open(&cluster.mnt).unwrap(), [7; 16]);
    let stop_schedule = || {
        let call = [&b"\x81\xacStopSchedule\x91\xdc\x00\x10"[..], &ticket].concat();
        let mut buffer = [&(call.len() as u16).to_le_bytes()[..], &call].concat();
        buffer.resize(1 << 14, 0);
        // SAFETY: the buffer has as many bytes as the command's number says.
        match unsafe { libc::ioctl(root.as_raw_fd(), IOCTL as _, buffer.as_mut_ptr()) } {
            0 => None,
            _ => io::Error::last_os_error().raw_os_error(),
        }
    };
    assert_eq!(stop_schedule(), Some(libc::EAGAIN));
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(cluster.path("a/often"), "system.cairn.ticket", &ticket, flags).unwrap();
    assert_eq!((stop_schedule(), stop_schedule()), (None, Some(libc::EAGAIN)));
    assert!(cluster.status()["schedules"][0].is_null());
}
