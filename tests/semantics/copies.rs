//! `cp` inside the mount, which shares the original's slices.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{EPERM, O_CREAT, O_RDONLY, O_RDWR};
use rustix::fs::copy_file_range;
use std::fs;

#[test]
fn a_copy_takes_no_space_and_then_lives_on_its_own() {
    let mounts = Mounts::without_trash();
    let bytes = noise(1, 5 * MIB);
    put(&mounts.a.join("copied"), &bytes);
    append(&mounts.a.join("appended"), &bytes);
    let before = mounts.stored_bytes();
    mounts.sh("cp a/copied a/one; cp b/appended b/two; cp a/two a/three");
    assert!(mounts.stored_bytes() < before + 100 * KIB);
    for name in ["copied", "one", "two"] {
        append(&mounts.a.join(name), name);
    }
    assert_holds(&mounts.b.join("copied"), &[&bytes[..], b"copied"].concat());
    mounts.sh(": >a/copied; : >a/appended; : >a/two");
    assert_holds(&mounts.b.join("one"), &[&bytes[..], b"one"].concat());
    put(&mounts.a.join("one"), "");
    wait_until("the first chunk to go", || mounts.stored_bytes() < before / 2 + MIB);
    assert_holds(&mounts.b.join("three"), &bytes);
}

#[test]
fn each_copy_keeps_its_own_replica_count() {
    let mounts = Mounts::without_trash();
    mounts.sh("mkdir a/thin; cairn replicas a/thin 1");
    for len in [100_000, 2 * MIB] {
        let (original, copy, last) =
            (mounts.a.join("thin/f"), mounts.a.join("copy"), mounts.a.join("thin/last"));
        put(&original, noise(1, len));
        mounts.sh("cp a/thin/f a/copy; cp a/copy a/thin/last");
        wait_until("the copy to have three replicas", || mounts.replica_counts(&copy) == [3]);
        put(&original, "");
        assert_eq!(mounts.replica_counts(&copy), [3]);
        put(&copy, "");
        wait_until("the last copy to have one", || mounts.replica_counts(&last) == [1]);
        assert_holds(&last, &noise(1, len));
    }
}

#[test]
fn any_range_can_be_copied_wherever_it_could_be_written() {
    let mounts = Mounts::start();
    let (from, (a, b)) = (mounts.a.join("from"), mounts.both("to"));
    // The master keeps its start, then come a hole, a slice of a pack, and an open chunk.
    put(&from, "start");
    open(&from, O_RDWR).set_len(70_000).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&open(&from, O_RDWR), &noise(1, 50_000), 10_000).unwrap();
    append(&from, noise(2, 2 * MIB));
    let (bytes, source, target) =
        (fs::read(&from).unwrap(), open(&from, O_RDONLY), open(&a, O_RDWR | O_CREAT));
    let mut expected = Vec::new();
    for (start, at, len) in
        [(3, 0, 200_000), (80_000, 500_000, MIB), (1, 300_000, 90_000), (9, 100_000, 400_001)]
    {
        let (mut from, mut to) = (start as u64, at as u64);
        while to < (at + len) as u64 {
            let left = at + len - to as usize;
            assert!(copy_file_range(&source, Some(&mut from), &target, Some(&mut to), left).unwrap() > 0);
        }
        expected.resize(expected.len().max(at + len), 0);
        expected[at..at + len].copy_from_slice(&bytes[start..start + len]);
        flush(&target).unwrap();
        assert_holds(&b, &expected);
    }
    close(target).unwrap();
    assert_fails(
        copy_file_range(&source, Some(&mut 80_000), open(&a, O_RDWR), Some(&mut 500_000), MIB),
        EPERM,
    );
    assert_holds(&b, &expected);
}

#[test]
fn a_copy_has_what_another_mount_added_after_the_original_was_opened() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    for (flags, len) in [(O_RDONLY, 100), (O_RDWR, 100), (O_RDONLY, 2 * MIB)] {
        let bytes = noise(1, 2 * len);
        put(&a, &bytes[..len]);
        let (source, target) = (open(&b, flags), fs::File::create(mounts.b.join("copy")).unwrap());
        append(&a, &bytes[len..]);
        while copy_file_range(&source, None, &target, None, 8 * MIB).unwrap() > 0 {}
        close(target).unwrap();
        assert_holds(&mounts.a.join("copy"), &bytes);
    }
}
