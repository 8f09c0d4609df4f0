//! Holes, truncation and `fallocate`.

use crate::{calls::*, mounts::Mounts};
use libc::{ENXIO, EOPNOTSUPP, EPERM, O_CREAT, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use rustix::fs::{
    FallocateFlags,
    SeekFrom::{Data, Hole},
    fallocate, seek,
};
use std::os::unix::fs::{FileExt, MetadataExt};

#[test]
fn holes_read_as_zeros_and_cost_no_space() {
    const FAR: u64 = 1 << 40;
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_RDWR | O_CREAT);
    write(&file, b"start").unwrap();
    file.write_all_at(b"middle", FAR).unwrap();
    file.set_len(2 * FAR).unwrap();
    close(file).unwrap();
    append(&b, "end");
    for path in [&a, &b] {
        let file = open(path, O_RDONLY);
        assert_eq!(read_at(&file, 0, 7).unwrap(), b"start\0\0");
        assert_same(&read_at(&file, FAR / 2, MIB).unwrap(), &vec![0; MIB]);
        assert_eq!(read_at(&file, FAR - 2, 10).unwrap(), b"\0\0middle\0\0");
        assert_eq!(read_at(&file, 2 * FAR - 2, 99).unwrap(), b"\0\0end");
        let attributes = file.metadata().unwrap();
        assert_eq!(attributes.len(), 2 * FAR + 3);
        assert!(attributes.blocks() <= 64, "{attributes:?}");
    }
    let stored: u64 = mounts.replicas().iter().map(|replica| replica.metadata().unwrap().len()).sum();
    assert!(stored < 64 * KIB as u64, "{stored} bytes are stored");
}

#[test]
fn seeking_finds_data_and_holes() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let (writer, reader) = (open(&a, O_RDWR | O_CREAT), open(&b, O_RDONLY));
    // The first bytes are kept by the master, and the next in a chunk.
    for bytes in [&b"start"[..], &noise(1, 19_995)] {
        write(&writer, bytes).unwrap();
        flush(&writer).unwrap();
    }
    assert_eq!([seek(&reader, Data(7)), seek(&reader, Hole(7))], [Ok(7), Ok(20_000)]);
    writer.write_all_at(b"middle", 50_000).unwrap();
    flush(&writer).unwrap();
    assert_eq!(seek(&reader, Hole(50_001)), Ok(50_006));
    writer.set_len(90_000).unwrap();
    for (from, to) in [
        (Data(0), 0),
        (Hole(0), 20_000),
        (Hole(30_000), 30_000),
        (Data(20_000), 50_000),
        (Hole(50_000), 50_006),
        (Hole(89_999), 89_999),
    ] {
        assert_eq!(seek(&reader, from), Ok(to), "{from:?}");
    }
    for from in [Data(50_006), Data(90_000), Hole(90_000)] {
        assert_fails(seek(&reader, from), ENXIO);
    }
}

#[test]
fn a_hole_cannot_be_filled() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_RDWR | O_CREAT);
    file.set_len(1000).unwrap();
    assert_fails(file.write_at(b"x", 500), EPERM);
    assert_holds(&b, &[0; 1000]);
}

#[test]
fn a_sparse_file_is_copied_in_and_out() {
    Mounts::start().sh("truncate -s 3M sparse; echo middle >>sparse; truncate -s 9M sparse
         cp --sparse=always sparse a/f; cmp sparse b/f; cp b/f back; cmp sparse back; cp b/f b/g; cmp sparse a/g
         test $(stat -c %b b/g) -le $(stat -c %b b/f)");
}

#[test]
fn appenders_on_every_mount_go_on_in_an_emptied_file() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    let (here, there, reader) = (open(&a, APPEND), open(&b, APPEND), open(&b, O_RDONLY));
    for by_opening in [true, false] {
        for file in [&here, &there] {
            write(file, b"before\n").unwrap();
            flush(file).unwrap();
        }
        assert!(read_at(&reader, 0, 99).unwrap().ends_with(b"before\nbefore\n"));
        if by_opening {
            close(open(&a, O_WRONLY | O_TRUNC)).unwrap();
        } else {
            mounts.sh("truncate -s 0 a/log");
        }
        assert_eq!(read_at(&reader, 0, 99).unwrap(), b"");
        for (file, line) in [(&there, b"1\n"), (&here, b"2\n")] {
            write(file, line).unwrap();
            flush(file).unwrap();
        }
        assert_eq!([text(&a), text(&b)], ["1\n2\n"; 2]);
    }
}

#[test]
fn truncation_comes_after_this_mounts_earlier_writes() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_RDWR | O_CREAT);
    for len in [10, 300_000] {
        file.write_all_at(&noise(1, len), 0).unwrap();
        file.set_len(0).unwrap();
    }
    file.write_all_at(b"last", 0).unwrap();
    close(file).unwrap();
    assert_eq!(text(&b), "last");
}

#[test]
fn a_writer_starts_again_in_a_file_that_another_mount_emptied() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_RDWR | O_CREAT);
    write(&file, &noise(1, 50_000)).unwrap();
    flush(&file).unwrap();
    put(&b, "");
    file.write_all_at(b"again", 0).unwrap();
    close(file).unwrap();
    assert_eq!(text(&b), "again");
}

/// As after logrotate's `copytruncate`, for a daemon that was started with `>`.
#[test]
fn a_writer_that_keeps_its_offset_in_an_emptied_file_leaves_a_hole() {
    let mounts = Mounts::start();
    for len in [5, 50_000] {
        let (a, b) = mounts.both(format!("f{len}"));
        let file = open(&a, O_WRONLY | O_CREAT);
        write(&file, &noise(1, len)).unwrap();
        flush(&file).unwrap();
        put(&b, "");
        write(&file, b"after").unwrap();
        close(file).unwrap();
        assert_holds(&b, &[&vec![0; len][..], b"after"].concat());
    }
}

#[test]
fn truncating_to_the_present_size_changes_nothing() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_RDWR | O_CREAT);
    write(&file, b"one ").unwrap();
    file.set_len(4).unwrap();
    flush(&file).unwrap();
    append(&b, "two");
    file.set_len(7).unwrap();
    assert_fails(open(&b, O_RDWR).set_len(6), EPERM);
    assert_eq!([text(&a), text(&b)], ["one two"; 2]);
}

#[test]
fn fallocate_succeeds_only_where_it_changes_nothing() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let mut bytes = noise(1, 10_000);
    let file = open(&a, O_RDWR | O_CREAT);
    write(&file, &bytes).unwrap();
    file.set_len(100_000).unwrap();
    bytes.resize(100_000, 0);
    let (plain, keep) = (FallocateFlags::empty(), FallocateFlags::KEEP_SIZE);
    let (punch, zero) = (FallocateFlags::PUNCH_HOLE | keep, FallocateFlags::ZERO_RANGE);
    for (mode, offset, len) in
        [(plain, 0, 100_000), (keep, 0, 1 << 30), (punch, 10_000, 90_000), (punch, 100_000, 4096)]
    {
        assert_eq!(fallocate(&file, mode, offset, len), Ok(()), "{mode:?} {offset} {len}");
    }
    for (mode, offset, len) in
        [(plain, 0, 100_001), (punch, 9_999, 10), (zero, 0, 10), (FallocateFlags::COLLAPSE_RANGE, 0, 4096)]
    {
        assert_fails(fallocate(&file, mode, offset, len), EOPNOTSUPP);
    }
    close(file).unwrap();
    assert_holds(&a, &bytes);
    assert_holds(&b, &bytes);
}
