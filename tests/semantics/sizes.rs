//! Holes, truncation and `fallocate`.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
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
    flush(&writer).unwrap();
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
fn a_hole_is_filled_once_and_the_first_writer_wins() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let mut bytes = b"start".to_vec();
    put(&a, &bytes);
    open(&a, O_WRONLY).set_len(1000).unwrap();
    bytes.resize(1000, 0);
    let (first, second) = (open(&a, O_RDWR), open(&b, O_RDWR));
    first.write_all_at(b"first", 500).unwrap();
    flush(&first).unwrap();
    bytes[500..505].copy_from_slice(b"first");
    for (file, offset) in [(&first, 500), (&second, 504), (&second, 497), (&second, 3)] {
        assert_fails(file.write_at(b"late", offset), EPERM);
    }
    // Up to the stored bytes, and from the last hole past the end.
    second.write_all_at(b"next", 496).unwrap();
    second.write_all_at(b"over the end", 995).unwrap();
    close(second).unwrap();
    bytes[496..500].copy_from_slice(b"next");
    bytes.splice(995.., *b"over the end");
    assert_holds(&a, &bytes);
    mounts.sh("cairn seal a/f");
    assert_fails(first.write_at(b"sealed", 100).and(close(first)), EPERM);
    assert_holds(&b, &bytes);
}

#[test]
fn pieces_land_in_any_order_from_separate_opens_on_both_mounts() {
    const PIECE: usize = 300_000;
    let mounts = Mounts::start();
    let bytes = noise(1, 12 * PIECE);
    for (round, orders) in
        [[[7, 0, 11, 3, 4, 9], [2, 10, 1, 8, 6, 5]], [[1, 3, 5, 7, 9, 11], [2, 4, 6, 8, 10, 0]]]
            .into_iter()
            .enumerate()
    {
        let (a, b) = mounts.both(format!("f{round}"));
        let download = |path, order: [usize; 6]| {
            for piece in order {
                let file = open(path, O_WRONLY | O_CREAT);
                for (step, part) in bytes[piece * PIECE..][..PIECE].chunks(100_000).enumerate() {
                    file.write_all_at(part, (piece * PIECE + step * 100_000) as u64).unwrap();
                }
                close(file).unwrap();
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| download(&a, orders[0]));
            download(&b, orders[1]);
        });
        assert_holds(&a, &bytes);
        assert_holds(&b, &bytes);
    }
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
    for (len, emptier) in [(5, &mounts.b), (50_000, &mounts.b), (7, &mounts.a), (70_000, &mounts.a)] {
        let (a, b) = mounts.both(format!("f{len}"));
        let file = open(&a, O_WRONLY | O_CREAT);
        write(&file, &noise(1, len)).unwrap();
        flush(&file).unwrap();
        put(&emptier.join(format!("f{len}")), "");
        write(&file, b"after").unwrap();
        wait_until("the other mount to see it", || fresh(&b).len() == len as u64 + 5);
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
fn fallocate_grows_a_finished_file_and_frees_nothing_in_it() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let mut bytes = noise(1, 10_000);
    put(&a, &bytes);
    let file = open(&a, O_RDWR);
    bytes.resize(100_000, 0);
    let (plain, keep) = (FallocateFlags::empty(), FallocateFlags::KEEP_SIZE);
    let (punch, zero) = (FallocateFlags::PUNCH_HOLE | keep, FallocateFlags::ZERO_RANGE);
    for (mode, offset, len) in
        [(plain, 0, 100_000), (keep, 0, 1 << 30), (punch, 10_000, 90_000), (punch, 100_000, 4096)]
    {
        assert_eq!(fallocate(&file, mode, offset, len), Ok(()), "{mode:?} {offset} {len}");
    }
    for (mode, offset, len) in [(punch, 9_999, 10), (zero, 0, 10), (FallocateFlags::COLLAPSE_RANGE, 0, 4096)]
    {
        assert_fails(fallocate(&file, mode, offset, len), EOPNOTSUPP);
    }
    close(file).unwrap();
    assert_holds(&a, &bytes);
    assert_holds(&b, &bytes);
}
