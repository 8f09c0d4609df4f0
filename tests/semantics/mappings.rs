//! `mmap`: any file can be read through it, and a draft written. No store is taken and then dropped.

use crate::{calls::*, mounts::Mounts};
use libc::{
    EBUSY, EIO, ENODEV, EPERM, MAP_PRIVATE, MAP_SHARED, O_CREAT, O_RDONLY, O_RDWR, O_WRONLY, PROT_READ,
    PROT_WRITE,
};
use rustix::fs::{SeekFrom, XattrFlags, seek, setxattr};
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
};

const LEN: usize = 300_001;

fn mapped_draft(path: &Path) -> (File, Mapping) {
    let file = open(path, O_RDWR | O_CREAT);
    file.set_len(LEN as u64).unwrap();
    let mapping = Mapping::new(&file, LEN, PROT_READ | PROT_WRITE, MAP_SHARED).unwrap();
    (file, mapping)
}

#[test]
fn any_file_can_be_mapped_for_reading() {
    let mounts = Mounts::start();
    let bytes = noise(1, LEN);
    put(&mounts.a.join("copied"), &bytes);
    append(&mounts.a.join("appended"), &bytes);
    put(&mounts.a.join("sealed"), &bytes);
    mounts.sh("cairn seal a/sealed");
    for (a, b) in ["copied", "appended", "sealed"].map(|name| mounts.both(name)) {
        for path in [a, b] {
            assert_same(
                Mapping::new(&open(&path, O_RDONLY), LEN, PROT_READ, MAP_SHARED).unwrap().bytes(),
                &bytes,
            );
        }
    }
}

#[test]
fn a_finished_file_cannot_be_mapped_for_writing() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "stored");
    for path in [&a, &b] {
        assert_fails(
            Mapping::new(&open(path, O_RDWR), 6, PROT_READ | PROT_WRITE, MAP_SHARED).map(drop),
            ENODEV,
        );
    }
}

#[test]
fn stores_through_a_private_mapping_stay_private() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "stored");
    let mut mapping = Mapping::new(&open(&b, O_RDONLY), 6, PROT_READ | PROT_WRITE, MAP_PRIVATE).unwrap();
    mapping.bytes()[0] = b'S';
    assert_eq!(mapping.bytes(), b"Stored");
    assert_eq!(text(&b), "stored");
}

#[test]
fn stores_land_however_the_program_ends() {
    let mounts = Mounts::start();
    for round in 0..30 {
        let ((a, b), bytes) = (mounts.both(format!("f{round}")), noise(round, LEN));
        let (file, mut mapping) = mapped_draft(&a);
        let file = if round % 3 == 0 { close(file).map(|()| None).unwrap() } else { Some(file) };
        mapping.bytes().copy_from_slice(&bytes);
        match file {
            // Nothing is left to close, so the file is published only after this has returned.
            None => drop(mapping),
            Some(file) if round % 3 == 1 => close(file).unwrap(),
            Some(_open) => mapping.sync().unwrap(),
        }
        assert_holds(&b, &bytes);
    }
}

#[test]
fn an_open_on_another_mount_waits_for_a_slow_publication_of_what_was_unmapped() {
    let mounts = Mounts::start();
    let ((a, b), bytes) = (mounts.both("f"), noise(1, LEN));
    let (file, mut mapping) = mapped_draft(&a);
    close(file).unwrap();
    mapping.bytes().copy_from_slice(&bytes);
    let chunkds = mounts.chunkds();
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Longer than a mount that hangs is waited for.
            std::thread::sleep(std::time::Duration::from_secs(2));
            chunkds.iter().for_each(|chunkd| chunkd.resume());
        });
        drop(mapping);
        assert_holds(&b, &bytes);
    });
}

#[test]
fn stores_and_writes_see_each_other() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let earlier = open(&a, O_WRONLY | O_CREAT);
    let (file, mut mapping) = mapped_draft(&a);
    let (later, reader, mut expected) = (open(&a, O_WRONLY), open(&a, O_RDONLY), vec![0; LEN]);
    for (step, writer) in [&earlier, &file, &later].into_iter().enumerate() {
        let at = 20 * step;
        mapping.bytes()[at..at + 6].copy_from_slice(b"stored");
        writer.write_all_at(b"written", at as u64 + 6).unwrap();
        expected[at..at + 13].copy_from_slice(b"storedwritten");
        assert_same(mapping.bytes(), &expected);
        assert_same(&read_at(&reader, 0, LEN).unwrap(), &expected);
    }
    mapping.sync().unwrap();
    assert_holds(&b, &expected);
}

#[test]
fn stores_still_land_below_where_the_draft_ended() {
    let mounts = Mounts::start();
    for (round, appender) in [&mounts.a, &mounts.b].into_iter().enumerate() {
        let (name, bytes) = (format!("f{round}"), noise(1, LEN));
        let (file, mut mapping) = mapped_draft(&mounts.a.join(&name));
        mapping.bytes()[..1000].copy_from_slice(&bytes[..1000]);
        append(&appender.join(&name), "record");
        assert_eq!(read_at(&file, LEN as u64, 9).unwrap(), b"record");
        mapping.bytes()[1000..].copy_from_slice(&bytes[1000..]);
        mapping.sync().unwrap();
        assert_holds(&mounts.b.join(&name), &[&bytes[..], b"record"].concat());
    }
}

#[test]
fn a_store_that_cannot_land_is_reported() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let (file, mut mapping) = mapped_draft(&a);
    append(&b, "record");
    put(&b, noise(1, LEN));
    mapping.bytes()[0] ^= 1;
    assert!(mapping.sync().is_err());
    assert_fails(close(file), EIO);
    assert_holds(&b, &noise(1, LEN));
}

#[test]
fn a_store_over_a_record_is_reported_even_if_it_is_of_zeros() {
    let mounts = Mounts::start();
    for (byte, appender) in [(0, &mounts.a), (0, &mounts.b), (1, &mounts.b)] {
        let (a, b) = mounts.both("f");
        let (file, _) = mapped_draft(&a);
        append(&appender.join("f"), "record");
        let len = file.metadata().unwrap().len() as usize;
        let mut mapping = Mapping::new(&file, len, PROT_READ | PROT_WRITE, MAP_SHARED).unwrap();
        mapping.bytes()[LEN..].fill(byte);
        assert_fails(mapping.sync(), EPERM);
        assert_fails(close(file), EPERM);
        assert_holds(&b, &[&[0; LEN][..], b"record"].concat());
        fs::remove_file(&a).unwrap();
    }
}

#[test]
fn a_store_into_a_hole_is_found_as_data() {
    let mounts = Mounts::start();
    let (file, mut mapping) = mapped_draft(&mounts.a.join("f"));
    mapping.bytes()[0] = 1;
    assert_eq!(seek(&file, SeekFrom::Data(0)), Ok(0));
}

#[test]
fn a_draft_that_can_be_mapped_cannot_be_sealed() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let seal = |path| setxattr(path, "user.cairn.sealed", b"1", XattrFlags::empty());
    let (file, mut mapping) = mapped_draft(&a);
    close(file).unwrap();
    for path in [&a, &b] {
        assert_fails(seal(path), EBUSY);
    }
    mapping.bytes().fill(1);
    drop(mapping);
    seal(&b).unwrap();
    assert_holds(&b, &[1; LEN]);
}
