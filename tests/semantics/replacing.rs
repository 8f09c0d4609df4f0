//! Writing an existing file again from offset 0, without `O_TRUNC`, as `scp` does.

use crate::{calls::*, mounts::Mounts};
use libc::{EPERM, O_DSYNC, O_RDONLY, O_SYNC, O_WRONLY};
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    path::Path,
};

fn start_rewriting(path: &Path, bytes: &[u8]) -> File {
    let file = open(path, O_WRONLY);
    for piece in bytes.chunks(32 * KIB) {
        write(&file, piece).unwrap();
    }
    file
}

#[test]
fn a_rewrite_that_covers_the_old_length_replaces_the_file() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&b, "old");
    for (seed, len) in [3, 100, 300_000, 300_000, 2 * MIB].into_iter().enumerate() {
        let bytes = noise(seed as u64, len);
        close(start_rewriting(&a, &bytes)).unwrap();
        assert_holds(&a, &bytes);
        assert_holds(&b, &bytes);
    }
}

#[test]
fn a_shorter_rewrite_replaces_the_file_when_ftruncate_ends_it() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&b, noise(0, 500_000));
    for len in [200_000, 9] {
        let (old, new) = (fs::read(&b).unwrap(), noise(len as u64, len));
        let file = start_rewriting(&a, &new);
        assert_holds(&b, &old);
        file.set_len(len as u64).unwrap();
        close(file).unwrap();
        assert_holds(&a, &new);
        assert_holds(&b, &new);
    }
}

#[test]
fn a_rewrite_that_stops_short_leaves_the_old_content() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let old = noise(0, 500_000);
    put(&b, &old);
    for len in [2, 499_999] {
        assert_fails(close(start_rewriting(&a, &noise(1, len))), EPERM);
        assert_holds(&a, &old);
        assert_holds(&b, &old);
    }
}

#[test]
fn a_synchronous_rewrite_is_stored_when_it_returns_or_is_refused() {
    let mounts = Mounts::start();
    for flag in [O_SYNC, O_DSYNC] {
        let (a, b) = mounts.both(flag.to_string());
        put(&b, "0123456789");
        let file = open(&a, O_WRONLY | flag);
        assert_fails(write(&file, b"abcd"), EPERM);
        assert_fails(file.write_at(b"efghij", 4), EPERM);
        close(file).unwrap();
        assert_holds(&b, b"0123456789");

        let (file, new) = (open(&a, O_WRONLY | flag), noise(1, 512 * KIB));
        write(&file, &new).unwrap();
        assert_holds(&b, &new);
    }
}

#[test]
fn a_synchronous_write_fills_a_hole_at_the_start_at_once() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    mounts.sh("truncate -s 6 b/f; printf end >> b/f");
    let file = open(&a, O_WRONLY | O_SYNC);
    write(&file, b"abc").unwrap();
    assert_holds(&b, b"abc\0\0\0end");
    write(&file, b"def").unwrap();
    assert_holds(&b, b"abcdefend");
}

#[test]
fn a_rewrite_cannot_skip_or_be_cut_elsewhere() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&b, "0123456789");
    let file = start_rewriting(&a, b"abc");
    assert_fails(file.write_at(b"ghijklmnop", 6), EPERM);
    drop(file);
    let file = start_rewriting(&a, b"abc");
    assert_fails(file.set_len(6), EPERM);
    drop(file);
    assert_eq!([text(&a), text(&b)], ["0123456789"; 2]);
}

#[test]
fn a_rewrite_outlives_the_close_of_a_duplicate() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&b, "0123456789");
    let file = start_rewriting(&a, b"abcde");
    assert_fails(flush(&file), EPERM);
    write(&file, b"fghijk").unwrap();
    flush(&file).unwrap();
    write(&file, b"lm").unwrap();
    close(file).unwrap();
    assert_eq!(text(&b), "abcdefghijklm");
}

#[test]
fn a_replaced_file_keeps_its_identity() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "old");
    fs::set_permissions(&a, Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(&a, mounts.a.join("link")).unwrap();
    let (before, reader, appender) = (fresh(&b), open(&b, O_RDONLY), open(&b, APPEND));
    close(start_rewriting(&a, b"newer")).unwrap();
    assert_eq!(read_at(&reader, 0, 99).unwrap(), b"newer");
    write(&appender, b" still").unwrap();
    close(appender).unwrap();
    let after = fresh(&b);
    assert_eq!((after.ino(), after.mode(), after.nlink()), (before.ino(), before.mode(), 2));
    assert_eq!(text(&mounts.a.join("link")), "newer still");
}
