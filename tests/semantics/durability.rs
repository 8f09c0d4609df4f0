//! What is true once `write`, `close` and `fsync` have returned.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{O_CREAT, O_DSYNC, O_RDONLY, O_RDWR, O_SYNC, O_WRONLY};
use std::{fs, path::Path};

/// How much of its chunk a replica has synced, which it notes in its head after each sync.
fn synced_bytes(replica: &Path) -> usize {
    const SYNCED_AT: u64 = 32;
    let field = read_at(&open(replica, O_RDONLY), SYNCED_AT, 4).unwrap();
    u32::from_le_bytes(field.try_into().unwrap()) as usize
}

/// For a cluster with one chunk.
fn synced_on_each_replica(mounts: &Mounts) -> Vec<usize> {
    mounts.replicas().iter().map(|replica| synced_bytes(replica)).collect()
}

#[test]
fn this_mount_sees_a_write_at_once() {
    let mounts = Mounts::start();
    for (name, flags) in [("appended", APPEND), ("written", O_WRONLY | O_CREAT)] {
        let path = mounts.a.join(name);
        let (writer, reader) = (open(&path, flags), open(&path, O_RDONLY));
        for number in 0..60 {
            let word = format!("{number:04}");
            write(&writer, word.as_bytes()).unwrap();
            match number % 3 {
                0 => assert_eq!(path.metadata().unwrap().len(), 4 * number + 4),
                1 => assert_eq!(reader.metadata().unwrap().len(), 4 * number + 4),
                _ => assert_eq!(read_at(&reader, 4 * number, 99).unwrap(), word.as_bytes()),
            }
        }
    }
}

#[test]
fn a_write_is_sent_without_waiting_for_close() {
    let mounts = Mounts::start();
    for (name, flags) in [("appended", APPEND), ("written", O_WRONLY | O_CREAT)] {
        let (a, b) = mounts.both(name);
        let writer = open(&a, flags);
        for expected in ["x", "xx", "xxx"] {
            write(&writer, b"x").unwrap();
            wait_until("the other mount to see the write", || text(&b) == expected);
        }
    }
}

#[test]
fn after_close_every_open_and_read_sees_the_write() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "");
    let (readers, mut expected) = ([open(&b, O_RDONLY), open(&a, O_RDONLY)], String::new());
    for number in 0..60 {
        let (side, line) = (number % 2, format!("{number}\n"));
        let end = expected.len() as u64;
        assert_eq!(read_at(&readers[side], end, 99).unwrap(), b"");
        append([&a, &b][side], &line);
        expected += &line;
        match number % 3 {
            0 => assert_eq!(text([&b, &a][side]), expected),
            1 => assert_eq!(readers[side].metadata().unwrap().len(), expected.len() as u64),
            _ => assert_eq!(read_at(&readers[side], end, 99).unwrap(), line.as_bytes()),
        }
    }
}

#[test]
fn after_close_the_bytes_are_on_every_replica_and_soon_stable() {
    let mounts = Mounts::start();
    for seed in 0..10 {
        let bytes = noise(seed, 1000);
        append(&mounts.a.join("f"), &bytes);
        let replicas = mounts.replicas();
        assert_eq!(replicas.len(), 3);
        for replica in replicas {
            // What does not compress is stored as it is.
            assert!(fs::read(replica).unwrap().windows(bytes.len()).any(|stored| stored == bytes));
        }
    }
    wait_until("every replica to sync", || synced_on_each_replica(&mounts) == [10_000; 3]);
}

#[test]
fn closing_a_duplicate_commits_but_does_not_end_the_handle() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_RDWR | O_CREAT);
    for expected in ["x", "xx", "xxx"] {
        write(&file, b"x").unwrap();
        flush(&file).unwrap();
        assert_eq!(text(&b), expected);
    }
    mounts.sh("{ echo one; /bin/echo two; (echo three); } >a/g");
    assert_eq!(text(&mounts.b.join("g")), "one\ntwo\nthree\n");
}

#[test]
fn fsync_and_o_sync_return_once_every_replica_is_stable() {
    let mounts = Mounts::start();
    let path = mounts.a.join("f");
    for turn in 0..12 {
        let file = open(&path, APPEND | [0, 0, O_SYNC, O_DSYNC][turn % 4]);
        write(&file, &[b'x'; 100]).unwrap();
        match turn % 4 {
            0 => file.sync_all().unwrap(),
            1 => file.sync_data().unwrap(),
            _ => {}
        }
        assert_eq!(synced_on_each_replica(&mounts), [100 * (turn + 1); 3], "turn {turn}");
    }
}

#[test]
fn fsync_covers_what_the_handle_read_and_all_before_its_writes() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let (writer, reader) = (open(&b, APPEND), open(&b, O_RDONLY));
    for end in (0..50).step_by(10) {
        append(&a, "read");
        assert_eq!(read_at(&reader, end as u64, 99).unwrap(), b"read");
        reader.sync_all().unwrap();
        assert_eq!(synced_on_each_replica(&mounts), [end + 4; 3]);
        append(&a, "old");
        write(&writer, b"new").unwrap();
        writer.sync_all().unwrap();
        assert_eq!(synced_on_each_replica(&mounts), [end + 10; 3]);
    }
}

#[test]
fn renaming_over_a_file_syncs_the_new_one_first() {
    let mounts = Mounts::start();
    put(&mounts.a.join("f"), "");
    // The new file is written on the mount that renames it, then on the other.
    for (seed, writer) in [&mounts.a, &mounts.b, &mounts.a, &mounts.b].into_iter().enumerate() {
        let (before, bytes) = (mounts.replicas(), noise(seed as u64, MIB));
        put(&writer.join("new"), &bytes);
        fs::rename(mounts.a.join("new"), mounts.a.join("f")).unwrap();
        let made = mounts.replicas().into_iter().filter(|replica| !before.contains(replica));
        assert_eq!(made.map(|replica| synced_bytes(&replica)).collect::<Vec<_>>(), [bytes.len(); 3]);
    }
}

#[test]
fn what_has_returned_survives_the_death_of_every_process() {
    let mounts = Mounts::start();
    let large = noise(1, 3 * MIB);
    put(&mounts.a.join("large"), &large);
    mounts.sh("cd a; mkdir d; echo small >d/small; echo line >>log; ln log hard; ln -s log soft
         touch gone; rm gone; mv large d/moved; chmod 600 log");
    [&mounts.a, &mounts.b].into_iter().for_each(|point| mounts.kill_mount(point));
    mounts.processes().into_iter().for_each(|process| process.kill());
    mounts.up();
    assert_eq!(list(&mounts.a), ["d", "hard", "log", "soft"]);
    assert_holds(&mounts.a.join("d/moved"), &large);
    assert_eq!(mounts.sh("cd a; cat d/small soft; stat -c '%a %h' hard"), "small\nline\n600 2\n");
}
