//! Chunkds that have few descriptors, or none.

use crate::{
    harness::wait_until,
    rig::{Machine, Plan, Site, noise},
};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use std::{
    fs::{self, File},
    io::Write,
    thread,
};

/// More than a master keeps of a small file, so each file has a chunk.
const FIRST_WRITE: usize = 9000;

fn open_files(site: &Site, count: u64) -> Vec<(File, Vec<u8>)> {
    let open = |number| {
        let mut file =
            File::options().append(true).create(true).open(site.path(format!("a/{number}"))).unwrap();
        let data = noise(number, FIRST_WRITE);
        file.write_all(&data).unwrap();
        file.sync_all().unwrap();
        (file, data)
    };
    (0..count).map(open).collect()
}

fn append_to_all(files: &mut [(File, Vec<u8>)]) {
    for (file, data) in files {
        let more = noise(data.len() as u64, 100);
        file.write_all(&more).unwrap();
        data.extend(more);
    }
}

fn assert_unharmed(site: &Site, files: &[(File, Vec<u8>)]) {
    files.iter().for_each(|(file, _)| file.sync_all().unwrap());
    site.mount("b");
    for (number, (_, data)) in files.iter().enumerate() {
        site.assert_reads(&format!("b/{number}"), data);
    }
    let status = site.status();
    for chunkd in &site.chunkds {
        assert_eq!(chunkd.status_in(&status)["disk_errors"], 0, "{status}");
        let log = log_of(site, chunkd);
        assert!(!log.contains("is damaged") && !log.contains("cannot all be read"), "{log}");
    }
}

fn log_of(site: &Site, chunkd: &Machine) -> String {
    fs::read_to_string(site.path(format!("{}.log", chunkd.name))).unwrap()
}

/// Its chunkds have a hard limit of 100 descriptors, so they cache 10 open replicas.
fn site_with_few_descriptors() -> Site {
    let site = Site::new(Plan { chunkd_flags: "--scrub-period 1s", ..Plan::SMALL });
    for chunkd in &site.chunkds {
        chunkd.kill();
        site.start_under(chunkd, "prlimit --nofile=32:100");
    }
    site.wait_until_all_are_up();
    site
}

pub fn many_open_files_need_few_descriptors() {
    let site = site_with_few_descriptors();
    let limits = fs::read_to_string(format!("/proc/{}/limits", site.chunkds[0].pid().0)).unwrap();
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(limit.split_whitespace().next(), Some("100"), "the soft limit is raised to the hard one");

    site.mount("a");
    let mut files = open_files(&site, 300);
    for _ in 0..5 {
        append_to_all(&mut files);
    }
    assert_unharmed(&site, &files);
    for chunkd in &site.chunkds {
        let log = log_of(&site, chunkd);
        assert!(!log.contains("Too many open files"), "{log}");
    }
}

pub fn running_out_of_descriptors_harms_no_disk_and_loses_no_write() {
    let site = site_with_few_descriptors();
    site.mount("a");
    let mut files = open_files(&site, 30);
    // Not by a command: its process would have to close its copies of the files, which waits for their writes.
    let set_limits = |soft: u64| {
        for chunkd in &site.chunkds {
            let limit = Rlimit { current: Some(soft), maximum: Some(100) };
            prlimit(Pid::from_raw(chunkd.pid().0 as i32), Resource::Nofile, limit).unwrap();
        }
    };
    let all_have_logged =
        |words: &str| site.chunkds.iter().all(|chunkd| log_of(&site, chunkd).contains(words));
    set_limits(3);
    wait_until("the scrubbers to run out", || all_have_logged("cannot scrub"));
    append_to_all(&mut files);
    thread::scope(|scope| {
        scope.spawn(|| files[0].0.sync_all().unwrap());
        wait_until("a write to run out", || {
            site.chunkds.iter().any(|chunkd| log_of(&site, chunkd).contains("cannot write"))
        });
        set_limits(100);
    });
    assert_unharmed(&site, &files);
}
