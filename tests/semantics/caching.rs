//! No cache shows a stale byte or name, though the kernel and the client both answer by themselves under a lease.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{EACCES, O_RDONLY, O_WRONLY};
use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::{
        Barrier,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

/// All that a program could learn of a directory, and of some names that may come and go in it.
fn look(directory: &Path) -> String {
    let mut seen = format!("{:?}\n", list(directory));
    for name in ["f", "g", "link", "new", "d", "d/f", "e", "e/f"] {
        let path = directory.join(name);
        let attributes = path.symlink_metadata().ok().map(|found| {
            let changing =
                found.is_file().then(|| (found.nlink(), found.len(), found.mtime(), found.mtime_nsec()));
            (found.ino(), found.mode(), found.uid(), changing)
        });
        let content = fs::read(&path).ok().map(|bytes| crc32fast::hash(&bytes));
        seen += &format!("{name}: {content:?} {attributes:?} {:?}\n", path.read_link().ok());
    }
    seen
}

/// Each is made in a directory of its own, since little is cached where something has just been recalled.
const CHANGES: [&str; 24] = [
    "touch new",
    "mkdir e",
    "ln f new",
    "ln -s g new",
    "mkfifo new; rm new",
    "rm f",
    "rm link; ln -s g link",
    "rm -r d",
    "mv f new",
    "mv g f",
    "mv d e",
    "mv f ..; mv ../f g",
    "mv d/f new",
    "echo other >f",
    "seq 2 20001 | head -c $(stat -c %s g) >new; touch -r g new; cp -p new g",
    ": >g",
    "truncate -s 1M f",
    "chmod 600 f; chown 7 g",
    "touch -d @5 f",
    "cp g f",
    "cairn rotate f new",
    "cairn snapshot d e",
    "cairn trash restore e",
    "cairn trash restore d/emptied; ln d/emptied new",
];

fn make_sample(mounts: &Mounts, name: &str) {
    mounts.sh(&format!(
        "mkdir -p a/{name}/d a/{name}/e; cd a/{name}; echo small >f; seq 20000 >g; ln -s f link; echo inner >d/f
        echo deleted >e/f; rm -r e; echo old >d/emptied; : >d/emptied"
    ));
}

#[test]
fn every_change_shows_at_once_on_both_mounts() {
    let mounts = Mounts::start();
    let uncached = mounts.mount("c", &[]);
    for (number, change) in CHANGES.iter().enumerate() {
        let (name, (a, b)) = (number.to_string(), mounts.both(number.to_string()));
        make_sample(&mounts, &name);
        assert_eq!(look(&a), look(&b));
        mounts.sh(&format!("cd a/{name}; {change}"));
        let (on_b, on_a) = (look(&b), look(&a));
        let truth = look(&uncached.join(&name));
        assert_eq!(on_b, truth, "on the other mount, after {change}");
        assert_eq!(on_a, truth, "on its own mount, after {change}");
    }
}

#[test]
fn a_file_that_the_trash_fills_again_shows_on_the_mount_that_asked() {
    let mounts = Mounts::start();
    assert_eq!(
        mounts.sh("echo old >a/f; : >a/f; cat a/f; cairn trash restore a/f >/dev/null; cat a/f"),
        "old\n"
    );
}

#[test]
fn an_open_file_shows_each_change_at_its_next_read() {
    let mounts = Mounts::start();
    type Change = fn(&Path);
    let changes: [(&str, Change); 4] = [
        ("grown", |path| append(path, "more")),
        ("replaced", |path| put(path, noise(2, 100_001))),
        ("shorter", |path| put(path, noise(3, 5000))),
        ("emptied", |path| put(path, "")),
    ];
    for (name, change) in changes {
        for (reader, point) in [("own", &mounts.a), ("other", &mounts.b)] {
            let name = format!("{name} {reader}");
            put(&mounts.a.join(&name), noise(1, 100_001));
            let file = open(&point.join(&name), O_RDONLY);
            for _ in 0..2 {
                assert_same(&read_at(&file, 0, MIB).unwrap(), &noise(1, 100_001));
            }
            change(&mounts.a.join(&name));
            let seen = read_at(&file, 0, MIB).unwrap();
            let local = mounts.path("local");
            put(&local, noise(1, 100_001));
            change(&local);
            assert_holds(&local, &seen);
        }
    }
}

#[test]
fn threads_that_the_mount_has_never_heard_from_read_no_padding_when_a_file_wakes() {
    const FILES: usize = 40;
    let mounts = Mounts::start();
    let whole = vec![b'x'; 1100];
    for number in 0..FILES {
        let (a, b) = mounts.both(number.to_string());
        put(&a, &whole[..1000]);
        let (file, reads, has_grown) = (open(&b, O_RDONLY), AtomicUsize::new(0), AtomicBool::new(false));
        read_at(&file, 0, KIB).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    loop {
                        let must_be_whole = has_grown.load(SeqCst);
                        let seen = read_at(&file, 0, 4096);
                        reads.fetch_add(1, SeqCst);
                        let seen = seen.unwrap();
                        assert_same(&seen, if must_be_whole { &whole } else { &whole[..seen.len()] });
                        if must_be_whole {
                            return;
                        }
                    }
                });
            }
            while reads.load(SeqCst) < 3 {
                thread::yield_now();
            }
            append(&a, &whole[1000..]);
            has_grown.store(true, SeqCst);
        });
    }
}

#[test]
fn a_name_that_is_being_listed_is_gone_once_another_mount_has_deleted_it() {
    const DIRECTORIES: usize = 60;
    let (mounts, current) = (Mounts::start(), AtomicUsize::new(0));
    mounts.sh(&format!("for n in $(seq 0 {DIRECTORIES}); do mkdir a/$n; echo >a/$n/old; done"));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while let number @ 0..DIRECTORIES = current.load(SeqCst) {
                    list(&mounts.b.join(number.to_string()));
                    drop(mounts.b.join(format!("{number}/old")).metadata());
                }
            });
        }
        let stale = (0..DIRECTORIES).find(|number| {
            current.store(*number, SeqCst);
            let (a, b) = mounts.both(number.to_string());
            if number % 2 == 0 {
                list(&b);
            }
            let is_changed = fs::remove_file(a.join("old")).and(fs::write(a.join("new"), "")).is_ok();
            !is_changed || b.join("old").exists() || !b.join("new").exists() || list(&b) != ["new"]
        });
        current.store(DIRECTORIES, SeqCst);
        assert_eq!(stale, None);
    });
}

#[test]
fn a_name_that_this_mount_gave_a_file_goes_when_another_takes_it_away() {
    let mounts = Mounts::start();
    for (number, naming) in ["mv f g", "ln f g", "ln f g; rm f", "echo >g"].iter().enumerate() {
        let seen = mounts.sh(&format!(
            "mkdir a/{number}; echo >a/{number}/f; (cd b/{number}; cat f; {naming}; cat g) >/dev/null
            rm a/{number}/g; test -e b/{number}/g || echo gone"
        ));
        assert_eq!(seen, "gone\n", "after {naming}");
    }
}

#[test]
fn a_mount_that_hangs_shows_nothing_stale_when_it_wakes() {
    let mounts = Mounts::start();
    make_sample(&mounts, "0");
    let ((a, b), server) = (mounts.both("0"), mounts.mount_pid(&mounts.b));
    let file = open(&b.join("g"), O_RDONLY);
    look(&b);
    // No program is started meanwhile, as it would wait to close its copy of the file.
    server.pause();
    fs::remove_file(a.join("f")).unwrap();
    put(&a.join("new"), "");
    put(&a.join("g"), "short\n");
    thread::scope(|scope| {
        // The kernel has nothing left that it may use, so this waits for the mount.
        let reader = spawn_waiting(scope, libc::SYS_pread64, || read_at(&file, 0, MIB));
        server.resume();
        assert_eq!(reader.join().unwrap().unwrap(), b"short\n");
    });
    assert_eq!(look(&b), look(&a));
}

#[test]
fn nothing_that_a_dead_process_told_the_kernel_outlives_a_change() {
    let mounts = Mounts::start();
    make_sample(&mounts, "0");
    let (a, b) = mounts.both("0");
    let file = open(&b.join("g"), O_RDONLY);
    look(&b);
    mounts.restart(&mounts.b);
    mounts.sh("cd a/0; rm f; touch new; echo short >g");
    assert_eq!(read_at(&file, 0, MIB).unwrap(), b"short\n");
    assert_eq!(look(&b), look(&a));
}

#[test]
fn a_permission_that_another_mount_takes_away_is_gone_at_once() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("program");
    mounts.sh("cp /bin/true a/program; b/program");
    fs::set_permissions(&a, Permissions::from_mode(0o644)).unwrap();
    assert_fails(std::process::Command::new(&b).status(), EACCES);
}

#[test]
fn attributes_that_wait_for_a_small_files_bytes_keep_their_order_with_writes() {
    let mounts = Mounts::start();
    let long_ago = UNIX_EPOCH + Duration::from_secs(1000);
    for len in [10, 100_000] {
        for more in [0, 10, 2 * MIB] {
            let (a, b) = mounts.both(format!("{len} {more}"));
            let file = open(&a, O_WRONLY | libc::O_CREAT);
            write(&file, &noise(1, len)).unwrap();
            file.set_modified(long_ago).unwrap();
            file.set_permissions(Permissions::from_mode(0o600)).unwrap();
            file.set_permissions(Permissions::from_mode(0o640)).unwrap();
            std::io::Write::write_all(&mut &file, &noise(2, more)).unwrap();
            close(file).unwrap();
            for seen in [fresh(&b), fresh(&a)] {
                assert_eq!((seen.mode() & 0o777, seen.modified().unwrap() == long_ago), (0o640, more == 0));
            }
            assert_holds(&b, &[noise(1, len), noise(2, more)].concat());
        }
    }
}

#[test]
fn attributes_are_set_even_if_the_bytes_that_they_waited_for_are_refused() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let file = open(&a, O_WRONLY | libc::O_CREAT);
    append(&b, "first");
    // Whichever of the three calls finds that the place is taken fails.
    let written = write(&file, b"second");
    file.set_permissions(Permissions::from_mode(0o600)).unwrap();
    assert_fails(written.and(close(file)), libc::EPERM);
    assert_eq!((fresh(&b).mode() & 0o777, text(&b).as_str()), (0o600, "first"));
}

#[test]
fn two_mounts_that_delete_in_one_directory_do_not_wait_out_each_others_leases() {
    let (mounts, mut tries) = (Mounts::start(), 0..);
    let is_quick = |number: u32| {
        mounts.sh(&format!("mkdir a/{number}; touch a/{number}/{{a,b}}"));
        // The names are then leased afresh.
        thread::sleep(Duration::from_millis(1100));
        let (a, b) = mounts.both(number.to_string());
        let (listed, began) = (Barrier::new(2), Instant::now());
        thread::scope(|scope| {
            for (directory, name) in [(&a, "a"), (&b, "b")] {
                let listed = &listed;
                scope.spawn(move || {
                    list(directory);
                    listed.wait();
                    fs::remove_file(directory.join(name)).unwrap();
                });
            }
        });
        began.elapsed() < Duration::from_millis(700)
    };
    // A busy machine may slow some rounds, but waiting out a lease would slow nearly all.
    wait_until("five quick rounds in a row", || tries.by_ref().take(5).all(is_quick));
}
