//! `flock` and `fcntl` locks hold across the cluster.

use crate::{
    calls::*,
    harness::{wait_for, wait_until},
    mounts::Mounts,
};
use libc::{EAGAIN, EIO, F_RDLCK, F_UNLCK, F_WRLCK, O_APPEND, O_CREAT, O_RDONLY, O_RDWR};
use rustix::fs::{FlockOperation::*, fcntl_lock, flock};
use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    os::fd::AsRawFd,
    process::Stdio,
    thread,
};

/// One file, open on each mount.
fn open_on_both(mounts: &Mounts, name: &str) -> (File, File) {
    let (a, b) = mounts.both(name);
    (open(&a, O_RDWR | O_CREAT | O_APPEND), open(&b, O_RDWR | O_APPEND))
}

/// Gives the kind, start and length that the call left in its argument.
fn range_call(file: &File, call: i32, kind: i32, start: i64, len: i64) -> io::Result<(i32, i64, i64)> {
    let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start: start, l_len: len, l_pid: 0 };
    // SAFETY: the lock calls take a pointer to a `flock`, which outlives the call.
    check(unsafe { libc::fcntl(file.as_raw_fd(), call, &mut lock) })?;
    Ok((lock.l_type.into(), lock.l_start, lock.l_len))
}

fn lock_range(file: &File, kind: i32, start: i64, len: i64) -> io::Result<()> {
    range_call(file, libc::F_SETLK, kind, start, len).map(drop)
}

#[test]
fn flock_is_shared_or_exclusive() {
    let mounts = Mounts::start();
    let (a, b) = open_on_both(&mounts, "f");
    flock(&a, LockShared).unwrap();
    flock(&b, NonBlockingLockShared).unwrap();
    flock(&b, Unlock).unwrap();
    assert_fails(flock(&b, NonBlockingLockExclusive), EAGAIN);
    flock(&a, NonBlockingLockExclusive).unwrap();
    assert_fails(flock(&b, NonBlockingLockShared), EAGAIN);
    assert_fails(flock(open(&mounts.a.join("f"), O_RDONLY), NonBlockingLockShared), EAGAIN);
    fcntl_lock(&b, NonBlockingLockExclusive).expect("the two kinds of lock do not see each other");
    flock(&a, Unlock).unwrap();
    flock(&b, NonBlockingLockExclusive).unwrap();
}

#[test]
fn fcntl_locks_cover_ranges() {
    let mounts = Mounts::start();
    let (a, b) = open_on_both(&mounts, "f");
    lock_range(&a, F_WRLCK, 10, 30).unwrap();
    lock_range(&a, F_UNLCK, 20, 5).unwrap();
    lock_range(&a, F_RDLCK, 100, 0).unwrap();
    for (kind, start, len) in [(F_WRLCK, 0, 10), (F_WRLCK, 20, 5), (F_WRLCK, 40, 60), (F_RDLCK, 100, 5)] {
        lock_range(&b, kind, start, len).unwrap();
    }
    for (kind, start, len) in [(F_RDLCK, 19, 1), (F_WRLCK, 25, 1), (F_WRLCK, 1 << 50, 1)] {
        assert_fails(lock_range(&b, kind, start, len), EAGAIN);
    }
    let obstacle = |start, len| range_call(&b, libc::F_GETLK, F_WRLCK, start, len).unwrap();
    assert_eq!(obstacle(30, 1), (F_WRLCK, 25, 15));
    assert_eq!(obstacle(500, 1), (F_RDLCK, 100, 0));
    assert_eq!(obstacle(0, 10).0, F_UNLCK);
}

#[test]
fn any_close_drops_fcntl_locks_but_only_the_last_drops_the_others() {
    let mounts = Mounts::start();
    let (a, b) = open_on_both(&mounts, "f");
    flock(&a, LockExclusive).unwrap();
    lock_range(&a, F_WRLCK, 0, 1).unwrap();
    range_call(&a, libc::F_OFD_SETLK, F_WRLCK, 1, 1).unwrap();
    close(open(&mounts.a.join("f"), O_RDONLY)).unwrap();
    flush(&a).unwrap();
    lock_range(&b, F_WRLCK, 0, 1).unwrap();
    assert_fails(lock_range(&b, F_WRLCK, 1, 1), EAGAIN);
    assert_fails(flock(&b, NonBlockingLockShared), EAGAIN);
    close(a).unwrap();
    wait_until("the flock to go", || flock(&b, NonBlockingLockShared).is_ok());
    wait_until("the open file's own lock to go", || lock_range(&b, F_WRLCK, 1, 1).is_ok());
}

#[test]
fn a_flock_is_free_on_every_mount_once_close_has_returned() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let mut holder = open(&a, APPEND);
    for path in [&a, &b, &b, &a].into_iter().cycle().take(24) {
        let next = open(path, O_RDONLY);
        flock(&holder, LockExclusive).unwrap();
        close(holder).unwrap();
        flock(&next, NonBlockingLockExclusive).unwrap();
        holder = next;
    }
}

#[test]
fn a_new_holder_sees_all_that_the_last_one_wrote() {
    let mounts = Mounts::start();
    for (name, lock) in [("flock", flock as fn(_, _) -> _), ("fcntl", fcntl_lock)] {
        let files = <[File; 2]>::from(open_on_both(&mounts, name)).map(std::sync::Arc::new);
        thread::scope(|scope| {
            for file in &files {
                scope.spawn(move || {
                    for _ in 0..40 {
                        lock(file.clone(), LockExclusive).unwrap();
                        let count = file.metadata().unwrap().len() / 4;
                        write(file, format!("{count:04}").as_bytes()).unwrap();
                        lock(file.clone(), Unlock).unwrap();
                    }
                });
            }
        });
        assert_eq!(
            text(&mounts.a.join(name)),
            (0..80).map(|count| format!("{count:04}")).collect::<String>()
        );
    }
}

#[test]
fn a_new_holder_sees_what_the_last_ones_mount_wrote_to_other_files() {
    let mounts = Mounts::start();
    let (lock_a, lock_b) = open_on_both(&mounts, "lock");
    let (data_a, data_b) = open_on_both(&mounts, "data");
    for round in 1..=30 {
        flock(&lock_a, LockExclusive).unwrap();
        write(&data_a, b"x").unwrap();
        flock(&lock_a, Unlock).unwrap();
        flock(&lock_b, LockExclusive).unwrap();
        assert_eq!(read_at(&data_b, 0, 99).unwrap().len(), round);
        flock(&lock_b, Unlock).unwrap();
    }
}

#[test]
fn a_wait_can_be_interrupted_and_a_lock_dies_with_its_holder() {
    let mounts = Mounts::start();
    let script = "exec flock -F a/f sh -c 'echo held; exec sleep 1000'";
    let mut holder = mounts.script(script).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(holder.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // The first gives up on a signal that it handles; the second is killed.
    let given_up =
        mounts.sh("flock -w 0.3 b/f true || echo $?; timeout -s KILL 0.3 flock b/f true || echo $?");
    assert_eq!(given_up, "1\n137\n");
    holder.kill().unwrap();
    holder.wait().unwrap();
    mounts.sh("flock -w 60 a/f true; flock -w 60 b/f true");
}

#[test]
fn a_silent_mount_loses_its_locks_and_cannot_write_on() {
    let mounts = Mounts::start();
    let (a, b) = open_on_both(&mounts, "f");
    let (bystander, silent) = (open(&mounts.a.join("other"), APPEND), mounts.mount_pid(&mounts.a));
    flock(&a, LockExclusive).unwrap();
    write(&a, b"first\n").unwrap();
    flush(&a).unwrap();
    silent.pause();
    thread::scope(|scope| {
        let late = scope.spawn(|| write(&a, b"late\n").and_then(|()| flush(&a)));
        wait_for("the lock to pass on", || flock(&b, NonBlockingLockExclusive).ok());
        write(&b, b"second\n").unwrap();
        flush(&b).unwrap();
        silent.resume();
        assert_fails(late.join().unwrap(), EIO);
    });
    assert_fails(write(&a, b"later\n"), EIO);
    assert_fails(read_at(&a, 0, 99), EIO);
    assert_eq!(text(&mounts.b.join("f")), "first\nsecond\n");

    write(&bystander, b"unharmed").unwrap();
    close(bystander).unwrap();
    flock(&b, Unlock).unwrap();
    mounts.sh("flock -w 60 a/f sh -c 'echo third >>a/f'");
    drop(a);
    assert_eq!(text(&mounts.b.join("f")), "first\nsecond\nthird\n");
}
