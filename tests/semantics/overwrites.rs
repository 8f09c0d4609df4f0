//! Writes at an offset in a finished file: taken at its end, and refused over stored bytes.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{EPERM, O_CREAT, O_RDWR, O_WRONLY};
use std::os::unix::fs::FileExt;

#[test]
fn a_write_at_the_end_lands_at_that_offset() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let files = [open(&a, O_WRONLY | O_CREAT), open(&b, O_RDWR)];
    let mut expected = Vec::new();
    for (turn, len) in [10, 3, 20_000, 1, 2 * MIB, 700].into_iter().enumerate() {
        let (file, bytes) = (&files[turn % 2], noise(turn as u64, len));
        file.write_all_at(&bytes, expected.len() as u64).unwrap();
        flush(file).unwrap();
        expected.extend(bytes);
    }
    assert_holds(&a, &expected);
    assert_holds(&b, &expected);
}

#[test]
fn a_write_at_an_end_that_has_moved_is_refused() {
    let mounts = Mounts::start();
    // A new file, one that the master keeps, and one in a chunk.
    for len in [0, 5, 100_000] {
        let (a, b) = mounts.both(format!("f{len}"));
        let base = noise(1, len);
        let file = open(&a, O_WRONLY | O_CREAT);
        write(&file, &base).unwrap();
        flush(&file).unwrap();
        append(&b, "theirs");
        let (wrote, closed) = (write(&file, b"mine, and longer"), close(file));
        if len == 0 && wrote.is_ok() && closed.is_ok() {
            // From offset 0 it may also count as a replacement, which covers the old length.
            assert_eq!(text(&b), "mine, and longer");
            continue;
        }
        assert_fails(wrote.and(closed), EPERM);
        assert_holds(&a, &[&base, &b"theirs"[..]].concat());
        assert_holds(&b, &[&base, &b"theirs"[..]].concat());
    }
}

#[test]
fn of_two_writes_at_the_same_end_one_wins() {
    let mounts = Mounts::start();
    for round in 0..20 {
        let (a, b) = mounts.both(format!("f{round}"));
        let (base, words) = (noise(1, [0, 4, 30_000][round % 3]), [b"aaaa", b"bbbb"]);
        put(&a, &base);
        let files = [open(&a, O_RDWR), open(&b, O_RDWR)];
        let wrote = [0, 1].map(|side| files[side].write_all_at(words[side], base.len() as u64));
        let [first, second] = files.map(close);
        let [wrote_first, wrote_second] = wrote;
        let (winner, lost) = match (wrote_first.and(first), wrote_second.and(second)) {
            (Ok(()), lost) => (0, lost),
            (lost, won) => (won.map(|()| 1).unwrap(), lost),
        };
        assert_fails(lost, EPERM);
        assert_holds(&a, &[&base[..], words[winner]].concat());
        assert_holds(&b, &[&base[..], words[winner]].concat());
    }
}

#[test]
fn changing_stored_bytes_is_refused_and_logged() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("precious");
    put(&a, "0123456789");
    for (flags, offset) in [(O_RDWR, 0), (O_RDWR, 3), (O_RDWR, 9), (O_WRONLY, 3)] {
        let file = open(&b, flags);
        assert_fails(file.write_at(b"xx", offset), EPERM);
        close(file).unwrap();
    }
    assert_eq!([text(&a), text(&b)], ["0123456789"; 2]);
    wait_until("the log to name the file and the rule", || {
        let log = mounts.mount_log(&mounts.b);
        log.lines().any(|line| line.contains("precious") && line.contains("stored bytes never change"))
    });
}

#[test]
fn a_handle_that_was_refused_cannot_truncate() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "0123456789");
    let (overwriter, shrinker) = (open(&b, O_RDWR), open(&b, O_RDWR));
    assert_fails(overwriter.write_at(b"x", 1), EPERM);
    assert_fails(shrinker.set_len(5), EPERM);
    for file in [overwriter, shrinker] {
        assert_fails(file.set_len(0), EPERM);
        close(file).unwrap();
    }
    assert_eq!(text(&a), "0123456789");
    open(&b, O_RDWR).set_len(0).unwrap();
    assert_eq!(text(&a), "");
}
