//! Reading a file while it grows. The kernel pads a cached last page with zeros, and would pass
//! them off as content once the size has risen.

use crate::{calls::*, harness::wait_until, mounts::Mounts, records::*};
use libc::O_RDONLY;
use rustix::fs::{MemfdFlags, SeekFrom};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::Path,
    process::Stdio,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

const RECORDS: usize = 1500;
const LEN: usize = 137;

fn all_records() -> Vec<u8> {
    (0..RECORDS).flat_map(|number| record(0, number, LEN)).collect()
}

/// Calls `look` again and again on each mount while the file grows, and `stat` keeps moving the size.
fn while_it_grows(look: impl Fn(&Mounts, &Path) + Sync) {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, APPEND);
    let writer = thread::spawn(move || {
        for line in all_records().chunks(LEN) {
            write(&file, line).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    });
    thread::scope(|scope| {
        for path in [&a, &b] {
            scope.spawn(|| {
                while !writer.is_finished() {
                    look(&mounts, path);
                }
            });
        }
        while !writer.is_finished() {
            b.metadata().unwrap();
            thread::sleep(Duration::from_micros(200));
        }
    });
    writer.join().unwrap();
}

#[track_caller]
fn assert_is_a_start(copy: &[u8], all: &[u8]) {
    assert_same(copy, &all[..copy.len()]);
}

#[test]
fn a_follower_reads_only_what_was_written() {
    let all = all_records();
    while_it_grows(|_, path| {
        let (mut file, mut got) = (open(path, O_RDONLY), Vec::new());
        // Unlike `read_to_end`, this does not pass over `EINTR`.
        let mut buffer = vec![0; MIB];
        for _ in 0..200 {
            let len = file.read(&mut buffer).unwrap();
            got.extend(&buffer[..len]);
        }
        assert_is_a_start(&got, &all);
    });
}

#[test]
fn cp_copies_only_what_was_written() {
    let all = all_records();
    while_it_grows(|mounts, path| {
        let mount = path.parent().unwrap();
        for copy in [mount.join(mount.file_name().unwrap()), mount.with_extension("local")] {
            mounts.sh(&format!("cp {path:?} {copy:?}"));
            assert_is_a_start(&fs::read(copy).unwrap(), &all);
        }
    });
}

#[test]
fn sendfile_copies_only_what_was_written() {
    let all = all_records();
    while_it_grows(|_, path| {
        let copy = path.parent().unwrap().with_extension("local");
        let (source, target) = (open(path, O_RDONLY), File::create(&copy).unwrap());
        while rustix::fs::sendfile(&target, &source, None, MIB).unwrap() > 0 {}
        assert_is_a_start(&fs::read(copy).unwrap(), &all);
    });
}

#[test]
fn ten_thousand_copies_under_load_have_only_what_was_written() {
    const COPIERS: usize = 4;
    let (mounts, copies) = (Mounts::start(), AtomicUsize::new(0));
    let (a, b) = mounts.both("f");
    let file = open(&a, APPEND);
    let is_done = || copies.load(Relaxed) >= 10_000;
    let copy = |path: &Path, by_sendfile: bool| {
        let target = File::from(rustix::fs::memfd_create("copy", MemfdFlags::CLOEXEC).unwrap());
        while copies.fetch_add(1, Relaxed) < 10_000 {
            let source = open(path, O_RDONLY);
            let mut from = source.metadata().unwrap().len().saturating_sub(6000);
            let got = if by_sendfile {
                rustix::fs::seek(&target, SeekFrom::Start(0)).unwrap();
                let len = rustix::fs::sendfile(&target, &source, Some(&mut from), MIB).unwrap();
                read_at(&target, 0, len).unwrap()
            } else {
                read_at(&source, from, 64 * KIB).unwrap()
            };
            if got.contains(&0) {
                copies.store(10_000, Relaxed);
                panic!("a copy has a NUL byte; by sendfile: {by_sendfile}");
            }
        }
    };
    thread::scope(|scope| {
        for (number, path) in [&a, &b].into_iter().cycle().take(COPIERS + 2).enumerate() {
            scope.spawn(move || copy(path, number < COPIERS));
        }
        while !is_done() {
            write(&file, &[b'x'; LEN]).unwrap();
            thread::sleep(Duration::from_micros(500));
        }
    });
}

#[test]
fn a_file_that_another_mount_keeps_rewriting_never_reads_as_zeros() {
    let (mounts, stop) = (Mounts::start(), AtomicBool::new(false));
    let (a, b) = mounts.both("f");
    put(&a, "x");
    thread::scope(|scope| {
        let read = || {
            let file = open(&b, O_RDONLY);
            while !stop.load(Relaxed) {
                match read_at(&file, 0, MIB) {
                    Ok(bytes) => {
                        assert_eq!(bytes.iter().position(|byte| *byte == 0), None, "of {}", bytes.len())
                    }
                    Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::Interrupted),
                }
            }
        };
        let readers = [(); 3].map(|()| scope.spawn(read));
        for round in (0..600).take_while(|_| !readers.iter().any(|reader| reader.is_finished())) {
            put(&a, vec![b'x'; [200_000, 10, 30_000][round % 3]]);
        }
        stop.store(true, Relaxed);
    });
}

#[test]
fn sendfile_stops_only_at_the_end() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "");
    let (source, target) = (open(&b, O_RDONLY), File::create(mounts.path("copy")).unwrap());
    let all = all_records();
    for (number, line) in all.chunks(LEN).take(40).enumerate() {
        append(&a, line);
        source.metadata().unwrap();
        while rustix::fs::sendfile(&target, &source, None, MIB).unwrap() > 0 {}
        assert_holds(&mounts.path("copy"), &all[..(number + 1) * LEN]);
    }
}

#[test]
fn tail_follows_another_mounts_writes() {
    let mounts = Mounts::start();
    let file = open(&mounts.a.join("log"), APPEND);
    let mut tail = mounts.script("exec tail -f -s 0.05 b/log").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines();
    for line in ["first", "second", "third"] {
        write(&file, format!("{line}\n").as_bytes()).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), line);
    }
    tail.kill().unwrap();
    wait_until("tail to end", || tail.try_wait().unwrap().is_some());
}
