//! Reading a file while it grows. The kernel pads a cached last page with zeros, and would pass
//! them off as content once the size has risen.

use crate::{calls::*, harness::wait_until, mounts::Mounts, records::*};
use libc::O_RDONLY;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::Path,
    process::Stdio,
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
        for _ in 0..200 {
            file.read_to_end(&mut got).unwrap();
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
