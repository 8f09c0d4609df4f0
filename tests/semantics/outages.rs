//! A cluster that is out of reach.

use crate::{
    calls::*,
    harness::{Pid, wait_for, wait_until},
    mounts::Mounts,
    records::*,
};
use libc::{EAGAIN, EIO, O_RDONLY};
use rustix::fs::{FlockOperation, flock};
use std::{
    fs,
    os::unix::process::ExitStatusExt,
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

fn servers(mounts: &Mounts) -> Vec<Pid> {
    [mounts.masters(), mounts.chunkds()].concat()
}

#[test]
fn writers_wait_out_an_outage_that_fails_other_calls() {
    let mounts = Mounts::with(&[], &["--timeout", "1s"]);
    let (a, b) = mounts.both("log");
    put(&mounts.a.join("unread"), noise(1, 100_000));
    let (file, unread) = (open(&b, APPEND), open(&mounts.b.join("unread"), O_RDONLY));
    write(&file, &record(0, 0, 20)).unwrap();
    flush(&file).unwrap();
    let servers = servers(&mounts);
    servers.iter().for_each(|server| server.pause());
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (1..100).try_for_each(|number| write(&file, &record(0, number, 20)))?;
            file.sync_all()
        });
        assert_fails(fs::create_dir(mounts.b.join("d")), EIO);
        assert_fails(try_open(&mounts.b.join("missing"), O_RDONLY), EIO);
        assert_fails(read_at(&unread, 0, 99), EIO);
        assert!(!writer.is_finished());
        servers.iter().for_each(|server| server.resume());
        writer.join().unwrap().unwrap();
    });
    assert_eq!(count_records(&fs::read(a).unwrap(), 1, &[20]), [100]);
}

#[test]
fn a_daemons_log_survives_the_restart_of_every_server() {
    let mounts = Mounts::start();
    let mut daemon = mounts
        .script(
            "exec >>b/log; echo before; touch started; until [ -e killed ]; do sleep 0.02; done; echo during",
        )
        .spawn()
        .unwrap();
    wait_until("the daemon to start", || mounts.path("started").exists());
    servers(&mounts).into_iter().for_each(Pid::kill);
    put(&mounts.path("killed"), "");
    mounts.up();
    assert!(daemon.wait().unwrap().success());
    assert_eq!(text(&mounts.a.join("log")), "before\nduring\n");
}

#[test]
fn a_write_timeout_fails_the_handle_and_leaves_no_gap() {
    let mounts = Mounts::with(&[], &["--write-timeout", "2s"]);
    let (a, b) = mounts.both("log");
    let file = open(&b, APPEND);
    write(&file, &record(0, 0, 20)).unwrap();
    flush(&file).unwrap();
    let servers = servers(&mounts);
    servers.iter().for_each(|server| server.pause());
    assert_fails(write(&file, &record(0, 1, 20)).and_then(|()| file.sync_all()), EIO);
    servers.iter().for_each(|server| server.resume());
    assert_fails(write(&file, &record(0, 2, 20)), EIO);
    assert_fails(close(file), EIO);
    append(&a, record(1, 0, 20));
    let counts = count_records(&fs::read(a).unwrap(), 2, &[20]);
    assert!(counts == [1, 1] || counts == [2, 1], "{counts:?}");
}

#[test]
fn unsent_writes_are_bounded_however_many_files_have_some() {
    const FILES: usize = 150;
    let mounts = Mounts::start();
    let files: Vec<_> = (0..FILES).map(|number| open(&mounts.a.join(number.to_string()), APPEND)).collect();
    let (bytes, accepted, chunkds) = (noise(1, 512 * KIB), AtomicUsize::new(0), mounts.chunkds());
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    let most = thread::scope(|scope| {
        scope.spawn(|| {
            for file in &files {
                write(file, &bytes).unwrap();
                accepted.fetch_add(bytes.len(), Relaxed);
            }
        });
        wait_until("many writes to be accepted", || accepted.load(Relaxed) > 48 * MIB);
        thread::sleep(Duration::from_secs(1));
        let most = accepted.load(Relaxed);
        chunkds.iter().for_each(|chunkd| chunkd.resume());
        most
    });
    assert!(most <= 64 * MIB, "{most} bytes waited in the mount");
    files.into_iter().for_each(|file| close(file).unwrap());
    (0..FILES).for_each(|number| assert_holds(&mounts.b.join(number.to_string()), &bytes));
}

#[test]
fn a_blocked_file_holds_back_no_other_files_lock() {
    let mounts = Mounts::with(&[], &["--timeout", "2s"]);
    let (blocked, chunkds) = (open(&mounts.b.join("blocked"), APPEND), mounts.chunkds());
    write(&blocked, b"first").unwrap();
    blocked.sync_all().unwrap();
    let held = open(&mounts.b.join("held"), APPEND);
    flock(&held, FlockOperation::LockExclusive).unwrap();
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    write(&blocked, b", second").unwrap();

    // An attempt to lock the blocked file fails alone.
    assert_fails(flock(&blocked, FlockOperation::LockExclusive), EIO);
    let other = open(&mounts.b.join("other"), APPEND);
    flock(&other, FlockOperation::LockExclusive).unwrap();
    flock(&other, FlockOperation::Unlock).unwrap();
    flock(open(&mounts.a.join("other"), APPEND), FlockOperation::NonBlockingLockExclusive).unwrap();
    assert_fails(
        flock(open(&mounts.a.join("held"), APPEND), FlockOperation::NonBlockingLockExclusive),
        EAGAIN,
    );
    flock(&held, FlockOperation::Unlock).unwrap();

    chunkds.iter().for_each(|chunkd| chunkd.resume());
    close(blocked).unwrap();
    assert_eq!(text(&mounts.a.join("blocked")), "first, second");
}

#[test]
fn a_program_that_waits_for_the_cluster_can_be_killed() {
    let mounts = Mounts::with(&[], &["--timeout", "1000s"]);
    put(&mounts.a.join("unread"), noise(1, 100_000));
    let calls = [
        "os.stat('b/missing')",
        "os.mkdir('b/directory')",
        "os.listdir('b')",
        "os.read(unread, 99)",
        "fcntl.flock(own, fcntl.LOCK_EX)",
        "os.write(own, b'x'); os.fsync(own)",
        "os.write(own, b'x'); os.close(own)",
        "os.write(own, b'x'); os.fstat(own)",
        "os.write(own, b'x'); os.ftruncate(own, 0)",
        "while True: os.write(own, bytes(1 << 19))",
    ];
    let start = |(number, call): (usize, &&str)| {
        let program = format!(
            "import fcntl, os, signal
own, unread = os.open('b/{number}', os.O_RDWR | os.O_CREAT | os.O_APPEND), os.open('b/unread', os.O_RDONLY)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
open('ready-{number}', 'w').write(str(os.getpid()))
signal.sigwait([signal.SIGUSR1])
{call}"
        );
        mounts.command("python3").args(["-c", &program]).spawn().unwrap()
    };
    let mut programs: Vec<_> = calls.iter().enumerate().map(start).collect();
    let ready =
        |number| fs::read_to_string(mounts.path(format!("ready-{number}"))).ok()?.parse().ok().map(Pid);
    let pids: Vec<Pid> =
        (0..calls.len()).map(|number| wait_for("a program to start", || ready(number))).collect();
    let servers = servers(&mounts);
    servers.iter().for_each(|server| server.pause());
    // Until its leases have run out, the mount could answer some calls by itself.
    thread::sleep(Duration::from_millis(1100));
    pids.iter().for_each(|pid| pid.signal(libc::SIGUSR1));
    thread::sleep(Duration::from_millis(500));
    // All at once: the kernel makes some wait behind the one that is changing their directory.
    pids.iter().for_each(|pid| pid.signal(libc::SIGKILL));
    for (program, call) in programs.iter_mut().zip(calls) {
        let status = wait_for(&format!("the death of `{call}`"), || program.try_wait().unwrap());
        assert_eq!(status.signal(), Some(libc::SIGKILL), "{call}");
    }
    servers.iter().for_each(|server| server.resume());
    mounts.sh("flock -w 60 a/4 true; echo alive >b/after; grep -q alive a/after");
}

#[test]
fn a_signal_that_is_handled_neither_fails_nor_repeats_a_write() {
    let program = "import ctypes, os, signal
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for n in range(100):
    assert libc.mkdir(b'a/%d' % n, 0o755) == 0, ctypes.get_errno()
    fd = libc.open(b'a/log', os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    assert (libc.write(fd, b'%3d\\n' % n, 4), libc.fsync(fd), libc.close(fd)) == (4, 0, 0), ctypes.get_errno()
signal.setitimer(signal.ITIMER_REAL, 0)";
    let mounts = Mounts::start();
    crate::harness::succeed(mounts.command("python3").args(["-c", program]));
    assert_eq!(text(&mounts.b.join("log")), (0..100).map(|n| format!("{n:3}\n")).collect::<String>());
}

#[test]
fn a_hung_mount_keeps_its_revision_under_a_new_leader_that_has_heard_from_no_chunkd() {
    // If the test had the files open, each process that it starts would wait for the mount.
    const PROGRAM: &str = "
import os
deleted, draft = os.open('b/deleted', os.O_CREAT | os.O_RDWR), os.open('b/draft', os.O_CREAT | os.O_RDWR)
os.unlink('b/deleted')
os.write(draft, bytes(1 << 20))
os.fsync(draft)
os.pwrite(draft, open('revised', 'rb').read(), 0)
os.read(0, 1)
os.fsync(draft)";
    let mounts = Mounts::without_trash();
    let revised = noise(1, MIB);
    fs::write(mounts.path("revised"), &revised).unwrap();
    let mut author = mounts.command("python3").args(["-c", PROGRAM]).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the revision to be in a pack", || mounts.stored_bytes() > 3 * MIB);
    let hung = [vec![mounts.mount_pid(&mounts.b)], mounts.chunkds()].concat();
    hung.iter().for_each(|process| process.pause());
    let nodes = mounts.status()["space"]["inodes"].as_u64();
    mounts.leader().crash();
    mounts
        .wait_for_status("the deleted file to be freed", |status| status["space"]["inodes"].as_u64() < nodes);

    hung.iter().for_each(|process| process.resume());
    assert!(author.wait().unwrap().success());
    assert_holds(&mounts.a.join("draft"), &revised);
}
