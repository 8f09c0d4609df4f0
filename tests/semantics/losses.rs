//! A step that takes a file for finished fails if a write to it was lost.

use crate::{
    calls::*,
    harness::{Pid, wait_until},
    mounts::Mounts,
};
use libc::{EIO, EPERM, O_CREAT, O_WRONLY};
use rustix::fs::{AtFlags, CWD, RenameFlags};
use std::{
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, PermissionsExt},
    },
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

/// Has a write to `file` return, and then lose the race for the file's end to a write through `other`.
fn lose_a_write(file: &File, other: &Path) {
    file.write_all_at(b"first", 0).unwrap();
    flush(file).unwrap();
    append(other, "theirs");
    file.write_all_at(b"ours", 5).unwrap();
    assert_fails(flush(file), EPERM);
}

fn is_marked(path: &Path) -> bool {
    let mut value = [0];
    rustix::fs::getxattr(path, "user.cairn.lost", &mut value).unwrap();
    value == *b"1"
}

#[test]
fn a_file_that_lost_a_write_takes_no_others_place_on_any_mount() {
    let mounts = Mounts::start();
    let ((tmp_a, tmp_b), (good_a, good_b)) = (mounts.both("tmp"), mounts.both("good"));
    put(&good_a, "old");
    lose_a_write(&open(&tmp_a, O_WRONLY | O_CREAT), &tmp_b);
    for (tmp, good) in [(&tmp_a, &good_a), (&tmp_b, &good_b), (&tmp_a, &good_a)] {
        assert_fails(fs::rename(tmp, good), EIO);
        assert_fails(rustix::fs::renameat_with(CWD, tmp, CWD, good, RenameFlags::EXCHANGE), EIO);
        assert_fails(rustix::fs::renameat_with(CWD, good, CWD, tmp, RenameFlags::EXCHANGE), EIO);
    }
    assert_eq!(text(&good_b), "old");

    // It can be moved aside, and written anew.
    mounts.sh("mv a/tmp a/aside; mv a/aside a/tmp; echo new >b/tmp; mv a/tmp a/good");
    assert_eq!(text(&good_b), "new\n");
}

#[test]
fn such_a_file_is_sealed_only_once_its_owner_accepts_the_loss() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    lose_a_write(&open(&a, O_WRONLY | O_CREAT), &b);
    mounts.sh("
        if cairn seal b/log 2>said; then exit 1; fi
        grep -q 'setfattr -x user.cairn.lost' said
        [ $(getfattr --only-values -n user.cairn.sealed a/log) = 0 ]
        [ $(getfattr --only-values -n user.cairn.lost a/log) = 1 ]
        cairn fsck --dir data >said
        grep -q '^/log: .* incomplete' said
        setfattr -x user.cairn.lost b/log
        cairn seal a/log");
    assert_eq!(text(&a), "firsttheirs");
}

#[test]
fn an_unnamed_file_that_lost_a_write_gets_no_name() {
    let mounts = Mounts::with(&[], &["--write-timeout", "1s"]);
    let file = open(&mounts.b, O_WRONLY | libc::O_TMPFILE);
    write(&file, b"first").unwrap();
    flush(&file).unwrap();
    let masters = mounts.masters();
    masters.iter().for_each(|master| master.pause());
    // It needs a chunk, so it is still in the mount when the time runs out.
    write(&file, b"second").unwrap();
    assert_fails(flush(&file), EIO);
    masters.iter().for_each(|master| master.resume());

    let own = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    let named = rustix::fs::linkat(CWD, own, CWD, mounts.b.join("name"), AtFlags::SYMLINK_FOLLOW);
    assert_fails(named, EIO);
    assert!(list(&mounts.a).is_empty());
}

#[test]
fn other_mounts_know_of_a_write_that_timed_out_while_the_chunkds_are_still_away() {
    let mounts = Mounts::with(&[], &["--write-timeout", "1s"]);
    put(&mounts.b.join("good"), "old");
    let (tmp, chunkds) = (open(&mounts.b.join("tmp"), O_WRONLY | O_CREAT), mounts.chunkds());
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    write(&tmp, &noise(1, 20 * KIB)).unwrap();
    assert_fails(close(tmp), EIO);
    wait_until("the mark", || is_marked(&mounts.a.join("tmp")));
    chunkds.iter().for_each(|chunkd| chunkd.resume());
    assert_fails(fs::rename(mounts.a.join("tmp"), mounts.a.join("good")), EIO);
}

#[test]
fn a_mount_that_is_ended_under_a_writer_stores_every_write_that_returned() {
    let mounts = Mounts::start();
    for signal in [libc::SIGKILL, libc::SIGTERM] {
        let point = mounts.mount(&format!("ended-{signal}"), &[]);
        let (file, keeper) = (open(&point.join(signal.to_string()), APPEND), mounts.keeper_pid(&point));
        let (stored, mut returned) = (mounts.a.join(signal.to_string()), 0);
        while write(&file, b"line\n").is_ok() {
            returned += 5;
            if returned == 5000 {
                keeper.signal(signal);
            }
        }
        wait_until("the mount's processes to end", || {
            let serves = |pid: &Pid| pid.arguments().iter().any(|word| point == Path::new(word));
            !mounts.processes().iter().any(serves)
        });
        assert_eq!(text(&stored).len(), returned, "after signal {signal}");
        assert!(!is_marked(&stored));
    }
}

#[test]
fn a_mount_that_is_ended_during_an_outage_marks_the_files_whose_writes_it_drops() {
    let mounts = Mounts::start();
    let (tmp, chunkds) = (open(&mounts.b.join("tmp"), O_WRONLY | O_CREAT), mounts.chunkds());
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    write(&tmp, &noise(1, 20 * KIB)).unwrap();
    let server = mounts.mount_pid(&mounts.b);
    server.signal(libc::SIGTERM);
    wait_until("the mount to end", || !server.is_running());
    chunkds.iter().for_each(|chunkd| chunkd.resume());
    assert!(is_marked(&mounts.a.join("tmp")));
}

/// As a power cut can, if none of them was synced.
fn lose_every_replicas_bytes(mounts: &Mounts) {
    for chunkd in mounts.chunkds() {
        chunkd.signal(libc::SIGTERM);
        wait_until("a chunkd to stop", || !chunkd.is_running());
    }
    for replica in mounts.replicas() {
        File::options().write(true).open(replica).unwrap().set_len(0).unwrap();
    }
    mounts.up();
}

#[test]
fn no_hole_takes_the_place_of_writes_that_a_power_cut_took_back() {
    let mounts = Mounts::start();
    let [skipping, growing] = ["skips", "grows"].map(|name| open(&mounts.a.join(name), O_WRONLY | O_CREAT));
    for file in [&skipping, &growing] {
        write(file, &noise(1, 800 * KIB)).unwrap();
        flush(file).unwrap();
    }
    lose_every_replicas_bytes(&mounts);
    assert_fails(skipping.write_at(b"later", MIB as u64), EIO);
    assert_fails(growing.set_len(MIB as u64), EIO);
    for name in ["skips", "grows"] {
        assert_holds(&mounts.b.join(name), b"");
    }
}

#[test]
fn a_file_whose_closed_writes_a_power_cut_took_back_takes_no_others_place() {
    let mounts = Mounts::start();
    put(&mounts.a.join("good"), "old");
    append(&mounts.a.join("tmp"), noise(1, 100 * KIB));
    lose_every_replicas_bytes(&mounts);
    assert_fails(fs::rename(mounts.a.join("tmp"), mounts.a.join("good")), EIO);
    assert_fails(fs::rename(mounts.b.join("tmp"), mounts.b.join("good")), EIO);
    assert_eq!(text(&mounts.b.join("good")), "old");
}

#[test]
fn a_chmod_beside_writers_that_come_and_go_has_happened_when_it_returns() {
    let mounts = Mounts::start();
    let (path, done) = (mounts.a.join("log"), AtomicBool::new(false));
    append(&path, "");
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                append(&path, "x\n");
            }
        });
        wait_until("the first line", || fresh(&path).len() > 0);
        let is_lost = |round: &u32| {
            let mode = 0o600 | (round % 0o100);
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            fs::metadata(&path).unwrap().permissions().mode() & 0o777 != mode
        };
        let lost = (0..2000).find(is_lost);
        done.store(true, Relaxed);
        assert_eq!(lost, None);
    });
}
