//! The process that serves a mount is killed, and the mount goes on.

use crate::{
    calls::*,
    harness::{wait_for, wait_until},
    mounts::Mounts,
    records::*,
};
use libc::{EIO, O_CREAT, O_RDONLY, O_RDWR, O_TMPFILE, O_WRONLY};
use rustix::fs::{AtFlags, CWD, FlockOperation::*, flock, linkat};
use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

pub fn give_name(file: &File, path: &Path) -> io::Result<()> {
    Ok(linkat(CWD, format!("/proc/thread-self/fd/{}", file.as_raw_fd()), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

#[test]
fn handles_whose_writes_had_landed_go_on() {
    let mounts = Mounts::start();
    mounts.sh("mkdir bound a/d; mount --bind b/d bound; echo gone >a/deleted; echo old >a/replaced");
    let (log, deleted) = (open(&mounts.path("bound/log"), APPEND), open(&mounts.b.join("deleted"), O_RDONLY));
    let (copy, unnamed) =
        (open(&mounts.b.join("copy"), O_WRONLY | O_CREAT), open(&mounts.b, O_RDWR | O_TMPFILE));
    let unused = open(&mounts.b.join("replaced"), O_WRONLY);
    fs::remove_file(mounts.a.join("deleted")).unwrap();
    for round in 0..3 {
        for file in [&log, &copy, &unnamed] {
            write(file, &record(0, round, 20)).unwrap();
            flush(file).unwrap();
        }
        mounts.restart(&mounts.b);
    }
    write(&unused, b"newer\n").unwrap();
    give_name(&unnamed, &mounts.b.join("named")).unwrap();
    assert_eq!(read_at(&deleted, 0, 99).unwrap(), b"gone\n");
    for file in [log, copy, unnamed, unused] {
        file.sync_all().unwrap();
        close(file).unwrap();
    }
    for name in ["a/d/log", "bound/log", "a/copy", "a/named"] {
        assert_eq!(count_records(&fs::read(mounts.path(name)).unwrap(), 1, &[20]), [3], "{name}");
    }
    assert_eq!(text(&mounts.a.join("replaced")), "newer\n");
    mounts.sh("umount bound");
}

#[test]
fn a_listing_goes_on_after_the_entries_that_it_gave_are_deleted() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/d; cd a/d; seq -f %0200g 300 | xargs -P 8 -n 40 touch");
    let directory = open(&mounts.b.join("d"), O_RDONLY);
    // Small, so that the kernel takes only a part of each answer.
    let (mut buffer, mut names) = ([std::mem::MaybeUninit::uninit(); 1024], Vec::new());
    let mut entries = rustix::fs::RawDir::new(&directory, &mut buffer);
    while let Some(entry) = entries.next() {
        let name = entry.unwrap().file_name().to_str().unwrap().to_owned();
        if name.starts_with('.') {
            continue;
        }
        fs::remove_file(mounts.b.join("d").join(&name)).unwrap();
        names.push(name.parse::<usize>().unwrap());
        if names.len() % 70 == 1 {
            mounts.restart(&mounts.b);
        }
    }
    assert_eq!(names, Vec::from_iter(1..=300));
}

#[test]
fn unsent_writes_fail_their_handles_and_the_steps_that_finish_their_files() {
    let mounts = Mounts::start();
    mounts.sh("echo good >a/good; echo 'old and longer' >a/replaced");
    let chunkds = mounts.chunkds();
    let [log, new, sealed] = ["log", "new", "sealed"].map(|name| open(&mounts.b.join(name), APPEND));
    let (unnamed, replacing) =
        (open(&mounts.b, O_RDWR | O_TMPFILE), open(&mounts.b.join("replaced"), O_WRONLY));
    let bystander = open(&mounts.b.join("log"), APPEND);
    let losers = [log, new, sealed, unnamed];
    write(&replacing, b"half").unwrap();
    for file in &losers {
        write(file, &record(0, 0, 20)).unwrap();
        flush(file).unwrap();
    }
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    for file in &losers {
        write(file, &record(0, 1, 20)).unwrap();
    }
    mounts.restart(&mounts.b);
    // What the first restart found must outlast a second.
    mounts.restart(&mounts.b);
    chunkds.iter().for_each(|chunkd| chunkd.resume());

    assert!(give_name(&losers[3], &mounts.b.join("named")).is_err());
    assert!(fs::rename(mounts.b.join("new"), mounts.b.join("good")).is_err());
    assert!(!mounts.cairn(&["seal", "b/sealed"]).output().unwrap().status.success());
    for file in losers.into_iter().chain([replacing]) {
        assert_fails(write(&file, &record(0, 2, 20)), EIO);
        assert_fails(file.sync_all(), EIO);
        assert_fails(close(file), EIO);
    }
    write(&bystander, &record(1, 0, 20)).unwrap();
    close(bystander).unwrap();
    let log = fs::read(mounts.a.join("log")).unwrap();
    assert!(matches!(count_records(&log, 2, &[20])[..], [1 | 2, 1]));
    assert!(log.ends_with(&record(1, 0, 20)), "a write of the dead process landed after a later one");
    assert_eq!(mounts.sh("cat a/good a/replaced"), "good\nold and longer\n");
}

#[test]
fn a_handle_that_held_a_lock_fails_and_the_lock_passes_on() {
    let mounts = Mounts::start();
    let [locked, unlocked] = ["locked", "unlocked"].map(|name| open(&mounts.b.join(name), APPEND));
    flock(&locked, LockExclusive).unwrap();
    flock(&unlocked, LockExclusive).unwrap();
    flock(&unlocked, Unlock).unwrap();
    mounts.restart(&mounts.b);
    let later = open(&mounts.b.join("locked"), APPEND);
    mounts.restart(&mounts.b);
    assert_fails(write(&locked, b"x"), EIO);
    assert_fails(locked.sync_all(), EIO);
    assert_fails(flush(&locked), EIO);
    for file in [unlocked, later] {
        write(&file, b"x").unwrap();
        close(file).unwrap();
    }
    let other = open(&mounts.a.join("locked"), APPEND);
    wait_for("the lock to pass on", || flock(&other, NonBlockingLockExclusive).ok());
}

#[test]
fn a_handle_whose_ranges_have_all_been_unlocked_goes_on() {
    let mounts = Mounts::start();
    let file = open(&mounts.b.join("log"), APPEND);
    for (kind, start) in [(libc::F_WRLCK, 0), (libc::F_WRLCK, 5), (libc::F_UNLCK, 0), (libc::F_UNLCK, 5)] {
        let range = libc::flock { l_type: kind as i16, l_whence: 0, l_start: start, l_len: 1, l_pid: 0 };
        // SAFETY: the call reads the one struct.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &raw const range) }).unwrap();
    }
    mounts.restart(&mounts.b);
    write(&file, b"more").unwrap();
    close(file).unwrap();
    assert_eq!(text(&mounts.a.join("log")), "more");
}

#[test]
fn a_restart_needs_no_cluster_and_calls_that_changed_nothing_go_on_waiting() {
    let mounts = Mounts::start();
    put(&mounts.a.join("unread"), noise(1, 100_000));
    let (root, unread) = (open(&mounts.b, O_RDONLY), open(&mounts.b.join("unread"), O_RDONLY));
    let (servers, server) = (mounts.all_servers(), mounts.mount_pid(&mounts.b));
    fs::rename(&mounts.file, mounts.path("elsewhere")).unwrap();
    servers.iter().for_each(|server| server.pause());
    thread::scope(|scope| {
        let reader = spawn_waiting(scope, libc::SYS_pread64, || read_at(&unread, 0, 100_000));
        // Requests are read in order, so the reader's is now in the server's hands.
        root.sync_all().unwrap();
        let took = mounts.restart_holding(&root, server);
        servers.iter().for_each(|server| server.resume());
        assert!(took < Duration::from_secs(2), "it took {took:?}");
        assert_same(&reader.join().unwrap().unwrap(), &noise(1, 100_000));
    });
}

const LENS: [usize; 5] = [16, 137, 4096, 70_001, 999];

/// Appends and syncs until `stop`. After an error it opens the file again, and goes on with new numbers.
/// Gives the numbers that were synced, and how many handles failed.
fn append_through_failures(
    path: &Path,
    writer: usize,
    synced_in_all: &AtomicUsize,
    stop: &AtomicBool,
) -> (Vec<usize>, usize) {
    let (mut synced, mut failures, mut next) = (Vec::new(), 0, 0);
    while !stop.load(Relaxed) {
        let mut use_handle = || -> io::Result<()> {
            let file = try_open(path, APPEND)?;
            while !stop.load(Relaxed) {
                let numbers = next..next + 1 + writer % 3;
                next = numbers.end;
                for number in numbers.clone() {
                    write(&file, &record(writer, number, LENS[number % LENS.len()]))?;
                }
                file.sync_data()?;
                synced.extend(numbers);
                synced_in_all.fetch_add(1, Relaxed);
                // Some handles are at rest when their process dies.
                thread::sleep(Duration::from_millis(5 * writer as u64));
            }
            close(file)
        };
        if let Err(error) = use_handle() {
            assert!(matches!(error.raw_os_error(), Some(EIO | libc::ECONNABORTED)), "{error}");
            failures += 1;
        }
    }
    (synced, failures)
}

#[test]
fn eight_appenders_run_through_fifty_kills_and_a_swap() {
    let mounts = Mounts::start();
    let (points, stop) = ([&mounts.a, &mounts.b], AtomicBool::new(false));
    let syncs = [AtomicUsize::new(0), AtomicUsize::new(0)];
    let await_progress = |side: usize| {
        let before = syncs[side].load(Relaxed);
        wait_until("the appenders to go on", || syncs[side].load(Relaxed) > before + 4);
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let start = |writer: usize| {
            let (path, syncs, stop) = (points[writer % 2].join("log"), &syncs[writer % 2], &stop);
            scope.spawn(move || append_through_failures(&path, writer, syncs, stop))
        };
        let writers: Vec<_> = (0..8).map(start).collect();
        let faults = scope.spawn(|| {
            for kill in 0..50 {
                await_progress(kill % 2);
                mounts.mount_pid(points[kill % 2]).kill();
                if kill == 24 {
                    await_progress(1);
                    mounts.swap_b("");
                }
            }
            (0..2).for_each(await_progress);
        });
        let inflicted = faults.join();
        stop.store(true, Relaxed);
        inflicted.unwrap();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });

    let bytes = fs::read(mounts.a.join("log")).unwrap();
    assert_holds(&mounts.b.join("log"), &bytes);
    let mut found = vec![BTreeSet::new(); 8];
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let field = |range| str::from_utf8(line.get(range)?).ok()?.parse::<usize>().ok();
        let (writer, number) = field(0..3).zip(field(4..10)).expect("a record's head");
        assert_same(line, &record(writer, number, LENS[number % LENS.len()]));
        assert!(found[writer].last() < Some(&number), "record {number} of {writer} is repeated or late");
        found[writer].insert(number);
    }
    for (writer, (synced, failures)) in outcomes.iter().enumerate() {
        println!("writer {writer}: {} records synced, {failures} handles failed", synced.len());
        let lost: Vec<_> = synced.iter().filter(|number| !found[writer].contains(number)).collect();
        assert!(!synced.is_empty() && lost.is_empty(), "writer {writer} lost {lost:?}");
    }
    assert!(outcomes.iter().any(|(_, failures)| *failures > 0), "no kill met a write");
}
