//! `cairn mount` on a live mount swaps in its own executable, and no program notices.

use crate::{calls::*, mounts::Mounts, records::*, restarts::give_name};
use libc::{EAGAIN, EIO, O_CREAT, O_RDWR, O_TMPFILE, O_WRONLY};
use rustix::fs::{FlockOperation::*, fcntl_lock, flock};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

#[test]
fn busy_programs_see_no_error() {
    const LENS: [usize; 3] = [16, 999, 70_001];
    let (mounts, stop) = (Mounts::start(), AtomicBool::new(false));
    let (a, b) = mounts.both("log");
    let counts: Vec<usize> = thread::scope(|scope| {
        let append = |writer: usize| {
            let (file, mut count) = (open(&b, APPEND), 0);
            while !stop.load(Relaxed) {
                write(&file, &record(writer, count, LENS[count % LENS.len()])).unwrap();
                count += 1;
                let (directory, name) =
                    (mounts.b.join(format!("d{writer}")), mounts.b.join(format!("f{writer}")));
                fs::create_dir(&directory).unwrap();
                put(&directory.join("new"), count.to_string());
                fs::rename(directory.join("new"), &name).unwrap();
                fs::remove_dir(&directory).unwrap();
                assert_eq!(text(&name), count.to_string());
            }
            close(file).unwrap();
            count
        };
        let writers: Vec<_> = (0..3).map(|writer| scope.spawn(move || append(writer))).collect();
        let swapped = scope.spawn(|| (0..3).for_each(|_| mounts.swap_b(""))).join();
        stop.store(true, Relaxed);
        swapped.unwrap();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!(count_records(&fs::read(a).unwrap(), 3, &LENS), counts);
    let newer = fs::metadata(mounts.path("newer")).unwrap().ino();
    for pid in [mounts.keeper_pid(&mounts.b), mounts.mount_pid(&mounts.b)] {
        assert_eq!(fs::metadata(format!("/proc/{}/exe", pid.0)).unwrap().ino(), newer);
    }
}

#[test]
fn a_lock_and_a_deleted_file_outlast_swaps_that_follow_each_other_closely() {
    let mounts = Mounts::start();
    mounts.sh("echo kept >a/deleted");
    let (held, deleted) = (open(&mounts.b.join("held"), APPEND), open(&mounts.b.join("deleted"), O_RDWR));
    flock(&held, LockExclusive).unwrap();
    fs::remove_file(mounts.a.join("deleted")).unwrap();
    // Longer than the masters keep either for a mount that does not claim it.
    let until = Instant::now() + Duration::from_secs(25);
    while Instant::now() < until {
        mounts.admin(&["mount", "b"]);
        thread::sleep(Duration::from_secs(1));
    }
    assert_fails(flock(open(&mounts.a.join("held"), APPEND), NonBlockingLockExclusive), EAGAIN);
    assert_eq!(read_at(&deleted, 0, 99).unwrap(), b"kept\n");
    write(&held, b"mine").unwrap();
    close(held).unwrap();
}

#[test]
fn locks_their_waiters_and_unfinished_files_carry_over() {
    let mounts = Mounts::start();
    mounts.sh("echo 'old and longer' >a/replaced");
    let [held, ranged, wanted] = ["held", "ranged", "wanted"].map(|name| {
        let (a, b) = mounts.both(name);
        (open(&a, O_RDWR | O_CREAT), open(&b, O_RDWR))
    });
    flock(&held.1, LockExclusive).unwrap();
    flock(&wanted.0, LockExclusive).unwrap();
    let mut impatient = mounts.command("flock").args(["b/wanted", "true"]).spawn().unwrap();
    await_call(impatient.id(), libc::SYS_flock);
    fcntl_lock(&ranged.1, LockExclusive).unwrap();
    thread::scope(|scope| {
        let waiter = spawn_waiting(scope, libc::SYS_flock, || flock(&wanted.1, LockExclusive));
        mounts.swap_b("");
        impatient.kill().unwrap();
        impatient.wait().unwrap();
        assert!(!waiter.is_finished());
        flock(&wanted.0, Unlock).unwrap();
        waiter.join().unwrap().unwrap();
    });
    assert_fails(flock(&wanted.0, NonBlockingLockExclusive), EAGAIN);
    assert_fails(flock(&held.0, NonBlockingLockExclusive), EAGAIN);
    assert_fails(fcntl_lock(&ranged.0, NonBlockingLockExclusive), EAGAIN);
    write(&held.1, b"still mine").unwrap();
    close(held.1).unwrap();
    close(ranged.1).unwrap();
    flock(&held.0, LockExclusive).unwrap();
    fcntl_lock(&ranged.0, NonBlockingLockExclusive).unwrap();

    // A program that is started from here on would close its copies of these, which finishes the replacement.
    let script = "until [ -e go ]; do sleep 0.02; done; ./newer mount b --dir data";
    let mut swap = mounts.script(script).spawn().unwrap();
    let (replacing, unnamed) =
        (open(&mounts.b.join("replaced"), O_WRONLY), open(&mounts.b, O_RDWR | O_TMPFILE));
    write(&replacing, b"new and ").unwrap();
    write(&unnamed, b"unsent").unwrap();
    put(&mounts.path("go"), "");
    assert!(swap.wait().unwrap().success());
    write(&replacing, b"longer still\n").unwrap();
    close(replacing).unwrap();
    give_name(&unnamed, &mounts.b.join("named")).unwrap();
    assert_eq!(mounts.sh("cat a/replaced a/named"), "new and longer still\nunsent");

    // The lock that was carried over twice is known to be lost with the next process.
    mounts.restart(&mounts.b);
    assert_fails(write(&wanted.1, b"x"), EIO);
}
