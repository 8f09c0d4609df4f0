//! `read`, `mmap` and `exec` give the bytes that were written, or an error.

use crate::{calls::*, mounts::Mounts};
use libc::{EIO, MAP_PRIVATE, MAP_SHARED, O_RDONLY, O_RDWR, PROT_READ};
use std::{fs, os::unix::fs::FileExt, path::Path};

/// Changes one byte in the middle of a replica.
fn damage(replica: &Path) {
    let (file, offset) = (open(replica, O_RDWR), 150_000);
    file.write_all_at(&[!read_at(&file, offset, 1).unwrap()[0]], offset).unwrap();
}

#[test]
fn any_range_reads_back() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let bytes = noise(1, 3 * MIB + 17);
    put(&a, &bytes);
    let file = open(&b, O_RDONLY);
    for offset in [2 * MIB, 0, 1, 64 * KIB - 1, MIB - 3, bytes.len() - 1, bytes.len(), bytes.len() + 9] {
        for len in [1, 4096, 200_001, 2 * MIB] {
            let expected = &bytes[offset.min(bytes.len())..(offset + len).min(bytes.len())];
            assert_same(&read_at(&file, offset as u64, len).unwrap(), expected);
        }
    }
}

#[test]
fn a_mapping_shows_the_file_as_it_is_when_mapped() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    for (seed, flags) in [MAP_SHARED, MAP_PRIVATE, MAP_PRIVATE, MAP_SHARED].into_iter().enumerate() {
        let bytes = noise(seed as u64, 300_001);
        put(&a, &bytes[..300_000]);
        for len in [300_000, 300_001] {
            for path in [&a, &b] {
                let mut mapping = Mapping::new(&open(path, O_RDONLY), len, PROT_READ, flags).unwrap();
                assert_same(mapping.bytes(), &bytes[..len]);
            }
            append(&a, &bytes[300_000..]);
        }
    }
}

#[test]
fn a_program_runs_from_the_mount_and_so_does_its_replacement() {
    let script = "cp /bin/echo a/program; b/program ran; cp /bin/expr a/program; b/program 6 + 1";
    assert_eq!(Mounts::start().sh(script), "ran\n7\n");
}

#[test]
fn a_damaged_replica_is_passed_over() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let bytes = noise(1, 300_000);
    put(&a, &bytes);
    mounts.replicas().iter().skip(1).for_each(|replica| damage(replica));
    assert_holds(&b, &bytes);
}

#[test]
fn bytes_that_are_damaged_everywhere_give_eio() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let bytes = noise(1, 300_000);
    put(&a, &bytes);
    mounts.replicas().iter().for_each(|replica| damage(replica));
    assert_fails(fs::read(&b).map(|bytes| bytes.len()), EIO);
    let file = open(&b, O_RDONLY);
    assert_same(&read_at(&file, 0, 4096).unwrap(), &bytes[..4096]);
    assert_same(&read_at(&file, 290_000, 4096).unwrap(), &bytes[290_000..][..4096]);
}

#[test]
fn pages_that_are_kept_between_opens_are_never_stale() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let time = std::time::SystemTime::UNIX_EPOCH;
    for (seed, mode) in [0o644, 0o644, 0o600, 0o600].into_iter().enumerate() {
        // Only the ctime shows that the content is new.
        let bytes = noise(seed as u64, 100_000);
        put(&a, &bytes);
        let file = open(&a, libc::O_RDONLY);
        file.set_modified(time).unwrap();
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
        for _ in 0..2 {
            let mut mapping =
                Mapping::new(&open(&b, libc::O_RDONLY), bytes.len(), libc::PROT_READ, libc::MAP_SHARED);
            assert_same(mapping.as_mut().unwrap().bytes(), &bytes);
            assert_holds(&b, &bytes);
        }
    }
}
