//! Drafts: a file that was empty when it was opened can be changed at will, until its author lets go of it.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{EIO, EPERM, O_APPEND, O_CREAT, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::fs::{FallocateFlags, fallocate};
use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    time::{Duration, SystemTime},
};

/// One that the master keeps, one in a pack, and one in a chunk of its own.
const LENS: [usize; 3] = [100, 100_000, 2 * MIB];

/// A draft that has been closed once with the bytes that are returned first, and then revised to the second.
fn revised(path: &Path, flags: i32, len: usize) -> (File, Vec<u8>, Vec<u8>) {
    let (file, old) = (open(path, flags | O_CREAT), noise(1, len));
    write(&file, &old).unwrap();
    flush(&file).unwrap();
    let mut new = old.clone();
    for at in [0, len / 2] {
        file.write_all_at(b"revised", at as u64).unwrap();
        new[at..at + 7].copy_from_slice(b"revised");
    }
    file.write_all_at(b"more", len as u64).unwrap();
    new.extend(b"more");
    (file, old, new)
}

#[test]
fn a_draft_behaves_as_a_local_file() {
    let mounts = Mounts::start();
    for (seed, flags) in [O_RDWR, O_WRONLY].into_iter().enumerate() {
        let (a, b) = mounts.both(format!("f{seed}"));
        let files = [open(&a, flags | O_CREAT), File::create(mounts.path("local")).unwrap()];
        let (reader, mut dice) = (open(&a, O_RDONLY), StdRng::seed_from_u64(seed as u64));
        for step in 0..400 {
            let (at, len) = (dice.random_range(0..300_000), dice.random_range(1..40_000));
            let (choice, bytes) = (dice.random_range(0..10), noise(step, len as usize));
            for file in &files {
                match choice {
                    0 => file.set_len(at).unwrap(),
                    1 => fallocate(file, FallocateFlags::empty(), at, len).unwrap(),
                    2 => fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, at, len)
                        .unwrap(),
                    3 => flush(file).unwrap(),
                    _ => file.write_all_at(&bytes, at).unwrap(),
                }
            }
            let expected = fs::read(mounts.path("local")).unwrap();
            assert_same(&read_at(&reader, 0, MIB).unwrap(), &expected);
            assert_eq!(reader.metadata().unwrap().len(), expected.len() as u64);
            if choice == 3 {
                assert_holds(&b, &expected);
            }
        }
    }
}

#[test]
fn a_revision_shows_elsewhere_only_once_it_is_published_and_then_whole() {
    let mounts = Mounts::start();
    for len in LENS {
        let (a, b) = mounts.both(format!("f{len}"));
        let (file, old, new) = revised(&a, O_WRONLY, len);
        let reader = open(&b, O_RDONLY);
        assert_same(&read_at(&reader, 0, 3 * MIB).unwrap(), &old);
        // A child process would publish it, by closing its copy of the descriptor.
        file.write_all_at(&vec![7; 3 * MIB], new.len() as u64).unwrap();
        file.set_len(new.len() as u64).unwrap();
        assert_holds(&a, &new);
        assert_holds(&b, &old);
        file.sync_all().unwrap();
        assert_same(&read_at(&reader, 0, 3 * MIB).unwrap(), &new);
    }
}

#[test]
fn a_file_is_finished_the_moment_that_its_last_writer_has_closed_it() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    for round in 0..100 {
        let (first, second) = (open(&a, O_RDWR | O_CREAT | O_TRUNC), open(&a, O_WRONLY));
        write(&first, b"header body").unwrap();
        close(first).unwrap();
        if round % 2 == 0 {
            second.write_all_at(b"h", 0).unwrap();
        }
        close(second).unwrap();
        let late = open(&a, O_RDWR);
        assert_fails(late.write_at(b"HEADER", 0), EPERM);
        assert_fails(late.set_len(3), EPERM);
    }
    assert_eq!(text(&b), "header body");
}

#[test]
fn whatever_ends_a_draft_publishes_it_first_and_is_never_overwritten() {
    let mounts = Mounts::start();
    for (case, len) in (0..3).flat_map(|case| LENS.map(|len| (case, len))) {
        let (a, b) = mounts.both(format!("f{case}-{len}"));
        let (file, _, mut expected) = revised(&a, if len == 100 { O_RDWR } else { O_WRONLY }, len);
        let ender =
            open(if case == 0 { &a } else { &b }, if case == 2 { O_RDWR } else { O_WRONLY | O_APPEND });
        ender.write_all_at(b"record", expected.len() as u64).unwrap();
        flush(&ender).unwrap();
        expected.extend(b"record");
        assert_holds(&b, &expected);
        for at in [0, expected.len() - 3] {
            assert_fails(file.write_at(b"again", at as u64), EPERM);
        }
        file.write_all_at(b"end", expected.len() as u64).unwrap();
        close(file).unwrap();
        assert_holds(&b, &[&expected[..], b"end"].concat());
    }
}

#[test]
fn a_draft_that_was_only_streamed_ends_too() {
    let mounts = Mounts::start();
    for (appender, len) in [&mounts.a, &mounts.b].into_iter().flat_map(|point| LENS.map(|len| (point, len))) {
        let (a, b) = mounts.both("f");
        let (file, bytes) = (open(&a, O_WRONLY | O_CREAT | O_TRUNC), noise(1, len));
        write(&file, &bytes).unwrap();
        flush(&file).unwrap();
        append(&appender.join("f"), "record");
        assert_fails(file.write_at(b"late", 1), EPERM);
        close(file).unwrap();
        assert_holds(&b, &[&bytes[..], b"record"].concat());
    }
}

#[test]
fn sealing_and_rotating_take_the_revised_file() {
    let mounts = Mounts::start();
    for (name, command, kept) in [("s", "seal b/s", "s"), ("r", "rotate b/r b/old", "old")] {
        // It is started first, so that it has no copy of the descriptor to close.
        let mut later = mounts.script(&format!("read -r; cairn {command}"));
        let mut later = later.stdin(std::process::Stdio::piped()).spawn().unwrap();
        let (file, _, new) = revised(&mounts.a.join(name), O_WRONLY, 100_000);
        std::io::Write::write_all(later.stdin.as_mut().unwrap(), b"\n").unwrap();
        assert!(later.wait().unwrap().success());
        assert_holds(&mounts.b.join(kept), &new);
        if name == "s" {
            assert_fails(file.write_at(b"late", 1), EPERM);
        }
    }
}

#[test]
fn a_hung_mount_loses_its_draft_only_if_the_file_is_changed() {
    let mounts = Mounts::start();
    let server = mounts.mount_pid(&mounts.b);
    let [(taken, old, _), (left, _, new)] =
        ["taken", "left"].map(|name| revised(&mounts.b.join(name), O_RDWR, 100_000));
    server.pause();
    assert_holds(&mounts.a.join("left"), &old);
    append(&mounts.a.join("taken"), "record");
    server.resume();
    assert_fails(taken.sync_all(), EIO);
    assert_fails(taken.write_at(b"x", 0), EIO);
    close(left).unwrap();
    for point in [&mounts.a, &mounts.b] {
        assert_holds(&point.join("taken"), &[&old[..], b"record"].concat());
        assert_holds(&point.join("left"), &new);
    }
    assert_fails(fs::rename(mounts.a.join("taken"), mounts.a.join("left")), EIO);
}

#[test]
fn a_draft_outlives_its_server_unless_that_dies_with_a_revision() {
    let mounts = Mounts::start();
    let (directory, server) = (File::open(&mounts.b).unwrap(), mounts.mount_pid(&mounts.b));
    let [(lost, old, _), (kept, _, mut new)] =
        ["lost", "kept"].map(|name| revised(&mounts.b.join(name), O_RDWR, 100_000));
    let streamed = open(&mounts.b.join("streamed"), O_WRONLY | O_CREAT);
    write(&streamed, b"header body").unwrap();
    [&kept, &streamed].into_iter().for_each(|file| flush(file).unwrap());
    mounts.restart_holding(&directory, server);
    assert_fails(close(lost), EIO);
    assert_holds(&mounts.a.join("lost"), &old);
    for file in [kept, streamed] {
        file.write_all_at(b"HEADER", 0).unwrap();
        close(file).unwrap();
    }
    new[..6].copy_from_slice(b"HEADER");
    assert_holds(&mounts.a.join("kept"), &new);
    assert_eq!(text(&mounts.a.join("streamed")), "HEADER body");
}

#[test]
fn a_swap_carries_a_revision_over_without_publishing_it() {
    let mounts = Mounts::start();
    let mut swap = mounts.script("read -r; cp $(command -v cairn) newer; ./newer mount b --dir data");
    let mut swap = swap.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let drafts = LENS.map(|len| (len, revised(&mounts.b.join(format!("f{len}")), O_RDWR, len)));
    std::io::Write::write_all(swap.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert!(swap.wait().unwrap().success());
    for (len, (file, old, mut new)) in drafts {
        let a = mounts.a.join(format!("f{len}"));
        assert_holds(&a, &old);
        assert_same(&read_at(&file, 0, 3 * MIB).unwrap(), &new);
        file.write_all_at(b"R", 0).unwrap();
        assert_holds(&a, &old);
        close(file).unwrap();
        new[0] = b'R';
        assert_holds(&a, &new);
    }
}

#[test]
fn renaming_over_a_file_publishes_the_draft_with_the_time_that_it_was_given() {
    let mounts = Mounts::start();
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    put(&mounts.a.join("good"), "old");
    let (file, _, new) = revised(&mounts.a.join("new"), O_WRONLY, 100_000);
    file.set_modified(time).unwrap();
    fs::rename(mounts.a.join("new"), mounts.a.join("good")).unwrap();
    assert_holds(&mounts.b.join("good"), &new);
    assert_eq!(fresh(&mounts.b.join("good")).modified().unwrap(), time);
}

#[test]
fn a_revision_costs_what_it_changes_and_its_splinters_are_merged() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let (file, mut bytes) = (open(&a, O_WRONLY | O_CREAT), noise(1, 8 * MIB));
    write(&file, &bytes).unwrap();
    file.sync_all().unwrap();
    let before = mounts.stored_bytes();
    file.write_all_at(b"header", 0).unwrap();
    file.sync_all().unwrap();
    bytes[..6].copy_from_slice(b"header");
    assert!(mounts.stored_bytes() < before + 100 * KIB);
    for at in (0..8 * MIB).step_by(50_000) {
        file.write_all_at(b"patch", at as u64).unwrap();
        bytes[at..at + 5].copy_from_slice(b"patch");
    }
    close(file).unwrap();
    assert_holds(&b, &bytes);
    wait_until("the slices to be merged", || mounts.replica_counts(&b).len() == 1);
    wait_until("the old chunks to go", || mounts.stored_bytes() < before + MIB);
    assert_holds(&b, &bytes);
    assert_eq!(fresh(&b).blocks(), 8 * MIB as u64 / 512);
}

#[test]
fn a_revision_may_have_more_pieces_than_one_step_takes() {
    const WRITES: usize = 140_000;
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let (file, mut bytes) = (open(&a, O_WRONLY | O_CREAT), vec![0; WRITES * 10 - 9]);
    for number in (0..WRITES).rev() {
        bytes[number * 10] = number as u8 | 1;
        file.write_all_at(&bytes[number * 10..][..1], number as u64 * 10).unwrap();
    }
    close(file).unwrap();
    assert_holds(&b, &bytes);
}

#[test]
fn the_next_process_does_not_take_up_a_draft_that_has_ended() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    let file = open(&b, O_WRONLY | O_CREAT);
    write(&file, b"first").unwrap();
    file.write_all_at(b"F", 0).unwrap();
    mounts.sh("cairn rotate b/log b/old");
    append(&b, "a record");
    mounts.swap_b("");
    assert_fails(write(&file, b"!"), EPERM);
    assert_eq!(text(&a), "a record");
}

#[test]
fn a_write_that_is_refused_does_not_stay_in_the_page_cache() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_RDWR | O_CREAT);
    write(&file, b"draft ").unwrap();
    flush(&file).unwrap();
    append(&b, "record");
    for _ in 0..3 {
        assert_eq!(read_at(&file, 0, 99).unwrap(), b"draft record");
        assert_fails(file.write_at(b"refused", 2), EPERM);
    }
}
