//! How many calls everyday work takes. Over a network, each costs a round trip.
//!
//! Leases and a write's wait for more both run on the clock, so a swamped machine makes more calls. Each test therefore
//! tries afresh until its count holds, which it cannot by luck.

use crate::{
    calls::*,
    harness::{free_ports, metrics, sum_of, wait_until},
    mounts::Mounts,
};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

struct Counted {
    mounts: Mounts,
    port: u16,
}

#[derive(Debug)]
struct Calls {
    questions: u64,
    commits: u64,
    appends: u64,
    syncs: u64,
    reads: u64,
    read_bytes: u64,
}

impl Counted {
    fn start() -> Counted {
        let port = free_ports(13);
        Counted { mounts: Mounts::with(&["--http", &port.to_string()], &[]), port }
    }

    fn so_far(&self) -> Calls {
        let all = [0, 10, 11, 12].map(|server| metrics(&self.mounts, self.port + server)).concat();
        let [questions, commits, reads, read_bytes] =
            ["master_questions", "master_commits", "chunkd_reads", "chunkd_read_bytes"]
                .map(|name| sum_of(&all, &format!("cairn_{name}_total")));
        let of_appends: Vec<&str> = all.lines().filter(|line| line.contains(r#"call="append""#)).collect();
        let appends = sum_of(&of_appends.join("\n"), "cairn_chunkd_call_seconds_count");
        let syncs = sum_of(&all, "cairn_chunkd_sync_seconds_count");
        Calls { questions, commits, appends, syncs, reads, read_bytes }
    }

    fn during(&self, work: impl FnOnce()) -> Calls {
        let before = self.so_far();
        work();
        let after = self.so_far();
        let calls = Calls {
            questions: after.questions - before.questions,
            commits: after.commits - before.commits,
            appends: after.appends - before.appends,
            syncs: after.syncs - before.syncs,
            reads: after.reads - before.reads,
            read_bytes: after.read_bytes - before.read_bytes,
        };
        println!("{calls:?}");
        calls
    }

    /// Tries with a new name each time.
    fn eventually(&self, what: &str, holds: impl Fn(PathBuf, PathBuf) -> bool) {
        let mut tries = 0;
        wait_until(what, || {
            tries += 1;
            let (a, b) = self.mounts.both(tries.to_string());
            fs::create_dir(&a).unwrap();
            holds(a, b)
        });
    }
}

/// Every other file is small enough for the master, and the rest go to a pack.
fn content(number: u64) -> Vec<u8> {
    noise(number, if number.is_multiple_of(2) { 2000 } else { 20_000 })
}

fn make_tree(top: &Path, directories: u64, files_in_each: u64) {
    for directory in 0..directories {
        fs::create_dir(top.join(directory.to_string())).unwrap();
        for number in directory * files_in_each..(directory + 1) * files_in_each {
            put(&top.join(format!("{directory}/{number}")), content(number));
        }
    }
}

fn each_file(top: &Path, visit: impl Fn(&Path, u64)) {
    for directory in list(top) {
        for name in list(&top.join(&directory)) {
            visit(&top.join(&directory).join(&name), name.parse().unwrap());
        }
    }
}

fn read_tree(top: &Path) {
    each_file(top, |path, number| assert_holds(path, &content(number)));
}

/// How many requests the process that serves a mount has had from the kernel.
fn requests(server: u32) -> u64 {
    let mut threads =
        fs::read_dir(format!("/proc/{server}/task")).unwrap().map(|thread| thread.unwrap().path());
    let reader = threads
        .find(|thread| fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.starts_with("fuser")));
    let counts = text(&reader.unwrap().join("io"));
    counts.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

#[test]
fn a_small_file_takes_less_than_a_call_to_read_cold() {
    let counted = Counted::start();
    counted.eventually("a tree to be read with one call for two files", |a, b| {
        make_tree(&a, 3, 16);
        let calls = counted.during(|| read_tree(&b));
        assert!(calls.questions > 0 && calls.reads > 0);
        calls.questions + calls.reads <= 24
    });
}

#[test]
fn files_that_are_read_by_name_in_the_order_of_their_making_take_as_few() {
    let counted = Counted::start();
    counted.eventually("files to be read with one call for two", |a, b| {
        (0..100).for_each(|number| put(&a.join(number.to_string()), noise(number, 30_000)));
        let read = |number: u64| assert_holds(&b.join(number.to_string()), &noise(number, 30_000));
        let calls = counted.during(|| (0..100).for_each(read));
        calls.questions + calls.reads <= 50
    });
}

#[test]
fn within_a_lease_a_tree_is_read_again_without_a_call() {
    let counted = Counted::start();
    counted.eventually("a tree to be read three times at the price of one", |a, b| {
        make_tree(&a, 1, 4);
        read_tree(&b);
        let from_the_start = |times| {
            thread::sleep(Duration::from_millis(1100));
            counted.during(|| (0..times).for_each(|_| read_tree(&b)))
        };
        let (once, three_times) = (from_the_start(1), from_the_start(3));
        assert_eq!((once.reads, three_times.reads), (0, 0));
        three_times.questions <= once.questions
    });
}

#[test]
fn the_kernel_answers_by_itself_about_files_at_rest() {
    let counted = Counted::start();
    let server = counted.mounts.mount_pid(&counted.mounts.b).0;
    counted.eventually("names, attributes and pages to come from the kernel", |a, b| {
        make_tree(&a, 1, 4);
        let (file, paths) =
            (open(&b.join("0/1"), libc::O_RDONLY), [0, 2, 3].map(|name| b.join(format!("0/{name}"))));
        let expected = content(1);
        let before = requests(server);
        assert!(before > 0);
        for _ in 0..200 {
            assert_eq!(paths.each_ref().map(|path| path.metadata().unwrap().len()), [2000, 2000, 20_000]);
            assert_eq!(read_at(&file, 100, 100).unwrap(), expected[100..200]);
        }
        // Without either cache, these would be at least 200.
        requests(server) - before < 100
    });
}

#[test]
fn many_readers_do_not_push_out_what_was_fetched_ahead_for_each_other() {
    const FILES: u64 = 32;
    const PIECE: usize = 1 << 20;
    let counted = Counted::start();
    let (content, (a, b)) = (noise(1, 8 * PIECE), counted.mounts.both(""));
    (0..FILES).for_each(|number| put(&a.join(number.to_string()), &content));
    let files: Vec<_> = (0..FILES).map(|number| open(&b.join(number.to_string()), libc::O_RDONLY)).collect();
    let calls = counted.during(|| {
        for (at, piece) in (0..).step_by(PIECE).zip(content.chunks(PIECE)) {
            for file in &files {
                assert!(read_at(file, at, PIECE).unwrap() == piece);
            }
        }
    });
    assert!(calls.read_bytes < FILES * content.len() as u64 * 3 / 2);
}

#[test]
fn a_long_listing_takes_a_call_for_many_names() {
    let counted = Counted::start();
    counted.eventually("600 names to be listed with 30 calls", |_, b| {
        let name = b.file_name().unwrap().to_str().unwrap();
        counted.mounts.sh(&format!("cd a/{name}; seq 600 | xargs touch"));
        ["ls -l", "du -a"].iter().all(|command| {
            thread::sleep(Duration::from_millis(1100));
            let lines = || assert_eq!(counted.mounts.sh(&format!("{command} b/{name}")).lines().count(), 601);
            counted.during(lines).questions <= 30
        })
    });
}

/// `du` reads all the names before it looks at any. Before Linux 6.16 the kernel takes only a page of them at a time.
#[test]
fn du_gets_a_thousand_files_attributes_with_their_names() {
    let counted = Counted::start();
    let takes_long_answers = "printf '%s\\n' 6.16 $(uname -r) | sort -VC && echo yes || echo no";
    let most = if counted.mounts.sh(takes_long_answers) == "yes\n" { 8 } else { 30 };
    counted.eventually("1,000 files to be summed with few calls", |_, b| {
        let name = b.file_name().unwrap().to_str().unwrap();
        counted.mounts.sh(&format!("cd a/{name}; seq 1000 | xargs truncate -s 3"));
        thread::sleep(Duration::from_millis(1100));
        let sizes = format!("du -ab b/{name} | grep -c '^3\\s'");
        counted.during(|| assert_eq!(counted.mounts.sh(&sizes), "1000\n")).questions <= most
    });
}

#[test]
fn untarring_a_small_file_takes_two_commits_as_root_too() {
    let counted = Counted::start();
    let (mounts, source) = (&counted.mounts, counted.mounts.path("source"));
    fs::create_dir(&source).unwrap();
    make_tree(&source, 1, 10);
    mounts.sh("chown 12:34 source/0/*; chmod 4751 source/0/*; touch -d @1000 source/0/*; cd source/0; tar cf ../../files.tar *");
    counted.eventually("ten files to take twenty commits", |a, b| {
        let calls = counted.during(|| drop(mounts.sh(&format!("tar xf files.tar -C {}", a.display()))));
        for number in 0..10 {
            let seen = fresh(&b.join(number.to_string()));
            assert_eq!((seen.uid(), seen.gid(), seen.mode() & 0o7777, seen.mtime()), (12, 34, 0o4751, 1000));
            assert_holds(&b.join(number.to_string()), &content(number));
        }
        calls.commits <= 20
    });
}

#[test]
fn a_directorys_maker_need_not_ask_whether_its_names_are_free() {
    let counted = Counted::start();
    counted.eventually("twenty files to be made with few questions", |a, _| {
        counted.during(|| make_tree(&a, 1, 20)).questions <= 5
    });
}

/// A handle that has synced after each of its writes.
fn journal(path: &Path) -> File {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    for _ in 0..4 {
        file.write_all(b"entry\n").unwrap();
        file.sync_data().unwrap();
    }
    file
}

#[test]
fn a_journals_write_and_its_sync_share_a_call() {
    let counted = Counted::start();
    counted.eventually("a write and a sync to take one call", |a, _| {
        let mut file = journal(&a.join("log"));
        counted.during(|| file.write_all(b"entry\n").and_then(|()| file.sync_data()).unwrap()).appends == 1
    });
}

#[test]
fn a_journals_write_is_synced_unasked_but_a_late_sync_asks_again() {
    let counted = Counted::start();
    let mut file = journal(&counted.mounts.both("log").0);
    let write = || {
        file.write_all(b"entry\n").unwrap();
        // It waits for the write.
        assert_eq!(file.metadata().unwrap().len(), 30);
    };
    assert!(counted.during(write).syncs >= 3);
    assert!(counted.during(|| file.sync_data().unwrap()).appends > 0);
}
