//! A cluster that is full. Only `write` is refused for that, and what it accepted lands.

use crate::{calls::*, mounts::Mounts};
use libc::{ENOSPC, O_RDONLY};
use std::{fs, path::Path, thread};

/// Appends records that do not compress until one is refused, and returns all that was accepted.
fn fill(path: &Path, record_bytes: usize) -> Vec<u8> {
    let (file, mut accepted) = (open(path, APPEND), Vec::new());
    let refusal = loop {
        let record = noise(accepted.len() as u64, record_bytes);
        match write(&file, &record) {
            Ok(()) => accepted.extend(record),
            refused => break refused,
        }
    };
    assert_fails(refusal, ENOSPC);
    assert_fails(write(&file, b"x"), ENOSPC);
    file.sync_all().unwrap();
    close(file).unwrap();
    accepted
}

fn free(mount: &Path) -> usize {
    let space = rustix::fs::statvfs(mount).unwrap();
    (space.f_bavail * space.f_frsize) as usize
}

#[test]
fn every_write_that_returned_lands_as_several_writers_fill_the_cluster() {
    let mounts = Mounts::with(&["--capacity", "24MiB"], &[]);
    let promised = free(&mounts.a);
    let paths = [mounts.a.join("1"), mounts.a.join("2"), mounts.b.join("3"), mounts.b.join("4")];
    let accepted: Vec<Vec<u8>> = thread::scope(|scope| {
        let jobs = paths.iter().zip([100_000, 9000, 512 * KIB, 30_000]);
        let writers: Vec<_> = jobs.map(|(path, len)| scope.spawn(move || fill(path, len))).collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    for (path, accepted) in paths.iter().zip(&accepted) {
        assert_holds(path, accepted);
    }
    let written: usize = accepted.iter().map(Vec::len).sum();
    // The master counts from reports that may be late, so writers can get some of the margin that `df` leaves out.
    assert!(
        written <= promised + MIB / 2 && written > promised * 3 / 4,
        "df said {promised}, and {written} fitted"
    );
    let status = mounts.wait_for_status("the cluster to be called full", |status| {
        status["problems"].to_string().contains("the cluster is full")
    });
    for chunkd in status["chunkds"].as_array().unwrap() {
        assert!(chunkd["used_bytes"].as_u64() <= Some(24 << 20), "{chunkd}");
    }
}

#[test]
fn a_shell_hears_of_every_line_that_does_not_land() {
    let mounts = Mounts::with(&["--capacity", "8MiB"], &[]);
    put(&mounts.a.join("good"), "old\n");
    fill(&mounts.a.join("fill"), 100_000);
    fill(&mounts.a.join("fill"), 3000);
    mounts.sh("
        line=$(head -c 3000 /dev/urandom | base64 -w0)
        landed=0
        while echo $line >>b/log; do landed=$((landed + 1)); done
        [ $(wc -l <a/log) = $landed ]
        if echo $line >b/tmp && mv b/tmp b/good; then want=$line; else want=old; fi
        [ $(cat a/good) = $want ]");
}

#[test]
fn deleted_files_give_way_at_once_but_not_one_that_is_open() {
    let mounts = Mounts::with(&["--capacity", "32MiB"], &[]);
    let (kept, state) = (noise(1, 4 * MIB), noise(2, 8 * MIB));
    put(&mounts.a.join("kept"), &kept);
    let reader = open(&mounts.b.join("kept"), O_RDONLY);
    fs::remove_file(mounts.a.join("kept")).unwrap();
    for _ in 0..8 {
        put(&mounts.a.join("tmp"), &state);
        fs::rename(mounts.a.join("tmp"), mounts.a.join("state")).unwrap();
    }
    assert_holds(&mounts.b.join("state"), &state);

    let room = fill(&mounts.a.join("fill"), 100_000).len();
    assert!(room > 16 * MIB, "only {room} bytes came back");
    assert_same(&read_at(&reader, 0, 5 * MIB).unwrap(), &kept);
    drop(reader);
    assert!(fill(&mounts.a.join("fill"), 100_000).len() > 3 * MIB);
}

#[test]
fn a_handle_that_found_no_space_still_closes_after_a_swap_or_a_restart() {
    let mounts = Mounts::with(&["--capacity", "8MiB"], &[]);
    let file = open(&mounts.b.join("fill"), APPEND);
    let refusal = (0..).map(|seed| write(&file, &noise(seed, 100_000))).find(Result::is_err);
    assert_fails(refusal.unwrap(), ENOSPC);
    file.sync_all().unwrap();
    mounts.swap_b("");
    mounts.restart(&mounts.b);
    assert_fails(write(&file, b"x"), ENOSPC);
    file.sync_all().unwrap();
    close(file).unwrap();
}

#[test]
fn data_that_compresses_is_charged_for_what_it_takes() {
    let mounts = Mounts::with(&["--capacity", "16MiB"], &[]);
    let lines = b"the same line again\n".repeat(2 * MIB);
    put(&mounts.a.join("log"), &lines);
    assert_holds(&mounts.b.join("log"), &lines);
}

#[test]
fn a_draft_that_is_rewritten_does_not_fill_the_cluster_with_its_past() {
    let mounts = Mounts::with(&["--capacity", "24MiB"], &[]);
    let (a, b) = mounts.both("f");
    let file = open(&a, libc::O_RDWR | libc::O_CREAT);
    for pass in 0..20 {
        std::os::unix::fs::FileExt::write_all_at(&file, &noise(pass, 3 * MIB), 0).unwrap();
        if pass >= 10 {
            file.sync_all().unwrap();
        }
    }
    assert_holds(&b, &noise(19, 3 * MIB));
}

#[test]
fn deleting_a_few_of_the_small_files_that_fill_a_cluster_makes_room() {
    let mounts = Mounts::with(&["--capacity", "24MiB"], &[]);
    let path = |number: u64| mounts.a.join(number.to_string());
    let count =
        (0..).take_while(|number| fs::write(path(*number), noise(*number, 100_000)).is_ok()).count() as u64;
    (0..count).step_by(6).for_each(|number| fs::remove_file(path(number)).unwrap());
    put(&mounts.b.join("new"), noise(0, MIB));
    for number in (0..count).filter(|number| number % 6 > 0) {
        assert_holds(&path(number), &noise(number, 100_000));
    }
}
