//! `write` with `O_APPEND`.

use crate::{
    calls::*,
    harness::{PATIENCE, wait_until},
    mounts::Mounts,
    records::*,
};
use libc::{O_APPEND, O_CREAT, O_DSYNC, O_RDONLY, O_RDWR, O_WRONLY};
use rustix::fs::{OFlags, fcntl_setfl};
use std::{
    fs,
    io::{IoSlice, Write},
    os::unix::fs::FileExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

/// Runs writers side by side, on the two mounts in turn, and gives the file that both then show.
fn write_together(writers: usize, work: impl Fn(&Path, usize) + Sync) -> Vec<u8> {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    thread::scope(|scope| {
        for (writer, path) in [&a, &b].into_iter().cycle().take(writers).enumerate() {
            let work = &work;
            scope.spawn(move || work(path, writer));
        }
    });
    let bytes = fs::read(&a).unwrap();
    assert_holds(&b, &bytes);
    bytes
}

#[test]
fn records_land_whole_once_and_in_their_writers_order() {
    let lens = [16, 137, 4096, 61, 70_001, 999];
    let bytes = write_together(8, |path, writer| append_records(path, writer, 150, &lens));
    assert_eq!(count_records(&bytes, 8, &lens), [150; 8]);
}

#[test]
fn the_largest_records_cross_a_chunk_boundary_without_padding() {
    let lens = [512 * KIB, 512 * KIB - 7];
    let bytes = write_together(4, |path, writer| append_records(path, writer, 35, &lens));
    assert!(bytes.len() > 64 * MIB);
    assert_eq!(count_records(&bytes, 4, &lens), [35; 4]);
}

#[test]
fn a_log_of_single_lines_is_packed_while_it_is_still_being_written() {
    const LINES: usize = 17_000;
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    let (file, mut expected) = (open(&a, O_WRONLY | O_CREAT | O_APPEND), Vec::new());
    let mut echo = |number: usize| {
        let line = format!("{number} GET /index.html 200\n");
        write(&file, line.as_bytes()).unwrap();
        close(file.try_clone().unwrap()).unwrap();
        expected.extend(line.bytes());
    };
    (0..LINES).for_each(&mut echo);
    // The headers of so many blocks alone would take 3.7 MiB on the three replicas.
    wait_until("the first lines to be packed", || {
        echo(LINES);
        thread::sleep(Duration::from_millis(100));
        mounts.stored_bytes() < 2 * MIB
    });
    assert_holds(&b, &expected);
}

/// Copies each part to where it starts on a page's last byte, so that it touches as many pages as it can.
fn across_pages<'a>(memory: &'a mut Vec<u8>, parts: &[&[u8]]) -> Vec<IoSlice<'a>> {
    const PAGE: usize = 4 * KIB;
    memory.resize(parts.iter().map(|part| part.len() + 2 * PAGE).sum(), 0);
    let (mut places, mut end) = (Vec::new(), 0);
    for part in parts {
        let start = end + memory[end..].as_ptr().align_offset(PAGE) + PAGE - 1;
        end = start + part.len();
        memory[start..end].copy_from_slice(part);
        places.push(start..end);
    }
    places.into_iter().map(|place| IoSlice::new(&memory[place])).collect()
}

#[test]
fn a_gathered_write_of_64_buffers_is_one_record_however_they_lie() {
    const LEN: usize = 512 * KIB;
    let bytes = write_together(4, |path, writer| {
        let (mut file, mut memory) = (open(path, APPEND), Vec::new());
        for number in 0..30 {
            let line = record(writer, number, LEN);
            // Two bytes take two of a request's page slots, which is the worst that a buffer can do.
            let (small, large) = line.split_at(63 * 2);
            let parts: Vec<&[u8]> = small.chunks(2).chain([large]).collect();
            assert_eq!(file.write_vectored(&across_pages(&mut memory, &parts)).unwrap(), LEN);
        }
        close(file).unwrap();
    });
    assert_eq!(count_records(&bytes, 4, &[LEN]), [30; 4]);
}

#[test]
fn writes_longer_than_a_record_lose_nothing() {
    // Each writer has half of the byte values, so the two can be told apart however they interleave.
    let share = |writer: usize| -> Vec<u8> {
        noise(writer as u64, 3 * MIB + 5).iter().map(|byte| byte & !1 | writer as u8).collect()
    };
    let bytes = write_together(2, |path, writer| append(path, share(writer)));
    for writer in 0..2 {
        let own: Vec<u8> = bytes.iter().copied().filter(|byte| byte & 1 == writer as u8).collect();
        assert_same(&own, &share(writer));
    }
}

#[test]
fn an_append_ignores_its_offset() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    put(&a, "one ");
    let file = open(&a, O_RDWR | O_APPEND);
    append(&b, "two ");
    file.write_all_at(b"three ", 0).unwrap();
    file.write_all_at(b"four", 1000).unwrap();
    close(file).unwrap();
    assert_eq!(text(&b), "one two three four");
}

#[test]
fn append_mode_can_be_set_on_an_open_file() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    let file = open(&a, O_WRONLY | O_CREAT);
    write(&file, b"one ").unwrap();
    flush(&file).unwrap();
    append(&b, "two ");
    fcntl_setfl(&file, OFlags::APPEND).unwrap();
    write(&file, b"three").unwrap();
    close(file).unwrap();
    assert_eq!(text(&b), "one two three");
}

/// Such a handle uses the page cache, where the kernel cuts a write off at the end of its first page.
#[test]
fn records_stay_whole_when_append_mode_is_set_on_a_handle_that_can_be_mapped() {
    let (mounts, lens) = (Mounts::start(), [3000, 5000, 137, 70_001]);
    let (a, b) = mounts.both("log");
    let file = open(&a, O_RDWR | O_CREAT | O_DSYNC);
    fcntl_setfl(&file, OFlags::APPEND).unwrap();
    let other = open(&b, APPEND | O_DSYNC);
    thread::scope(|scope| {
        for (writer, file) in [&file, &other].into_iter().enumerate() {
            scope.spawn(move || {
                for number in 0..200 {
                    write(file, &record(writer, number, lens[number % lens.len()])).unwrap();
                }
            });
        }
    });
    assert_eq!(count_records(&fs::read(&b).unwrap(), 2, &lens), [200; 2]);
}

#[test]
fn an_append_that_only_looks_cut_off_lands_by_itself_and_holds_up_no_sync() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("log");
    let file = open(&a, O_RDWR | O_CREAT);
    fcntl_setfl(&file, OFlags::APPEND).unwrap();
    let fill_page = || [4000, 96].map(|len| write(&file, &vec![b'x'; len]).unwrap());
    // To wait 2 s for the rest each time would take longer than this.
    let deadline = Instant::now() + PATIENCE;
    for _ in 0..PATIENCE.as_secs() {
        fill_page();
        file.sync_all().unwrap();
        assert!(Instant::now() < deadline);
    }
    let (reader, len) = (open(&b, O_RDONLY), file.metadata().unwrap().len());
    fill_page();
    wait_until("the last append to land", || reader.metadata().unwrap().len() == len + 4096);
}

#[test]
fn appending_from_shells_stays_in_one_chunk() {
    let mounts = Mounts::start();
    mounts.sh(
        "for n in $(seq 1 2 60); do echo $n >>a/log; echo $((n + 1)) >>b/log; done; seq 60 | cmp - a/log",
    );
    assert_eq!(mounts.status()["chunks"]["total"], 1);
}
