//! The namespace is the same on every mount, at every moment.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{
    EEXIST, EINVAL, EISDIR, ENAMETOOLONG, ENOENT, ENOTDIR, ENOTEMPTY, EPERM, O_APPEND, O_CREAT, O_EXCL,
    O_RDONLY, O_RDWR, O_TMPFILE, O_WRONLY,
};
use rustix::fs::{AtFlags, CWD, RawDir, RenameFlags, linkat, renameat_with};
use std::{
    ffi::OsStr,
    fs,
    mem::MaybeUninit,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, symlink},
        },
    },
    path::Path,
    sync::Barrier,
    thread,
    time::Duration,
};

#[test]
fn a_name_comes_and_goes_on_every_mount_at_once() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("name");
    for round in 0..10 {
        assert_fails(try_open(&b, O_RDONLY), ENOENT);
        put(&a, format!("file {round}"));
        assert_eq!(list(&mounts.b), ["name"]);
        assert_eq!(text(&b), format!("file {round}"));
        fs::remove_file(&a).unwrap();
        fs::create_dir(&a).unwrap();
        put(&b.join("inner"), "");
        fs::remove_dir_all(&a).unwrap();
        symlink(format!("target {round}"), &a).unwrap();
        assert_eq!(fs::read_link(&b).unwrap().as_os_str(), &*format!("target {round}"));
        fs::remove_file(&a).unwrap();
        fs::create_dir(&b).unwrap();
        fs::remove_dir(&a).unwrap();
        assert!(list(&mounts.b).is_empty());
    }
}

#[test]
fn a_replaced_directory_is_seen_at_once() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("out/deep/f");
    for round in 0..15 {
        fs::create_dir_all(a.parent().unwrap()).unwrap();
        put(&a, format!("run {round}"));
        assert_eq!(text(&b), format!("run {round}"));
        fs::rename(mounts.a.join("out"), mounts.a.join(format!("old-{round}"))).unwrap();
        assert_fails(try_open(&b, O_WRONLY | O_CREAT), ENOENT);
    }
}

#[test]
fn a_reader_sees_the_old_file_or_the_new_and_never_neither() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "0");
    thread::scope(|scope| {
        let renamer = scope.spawn(|| {
            for version in 1..=60 {
                put(&mounts.a.join("new"), version.to_string());
                fs::rename(mounts.a.join("new"), &a).unwrap();
            }
        });
        let mut last = 0;
        while !renamer.is_finished() {
            let version: u32 = text(&b).parse().unwrap();
            assert!(version >= last, "{version} after {last}");
            last = version;
        }
    });
    assert_eq!(text(&b), "60");
}

#[test]
fn exclusive_creation_has_one_winner_and_plain_creation_no_loser() {
    let mounts = Mounts::start();
    let wins: usize = thread::scope(|scope| {
        let racers = [&mounts.a, &mounts.b, &mounts.a, &mounts.b].map(|mount| {
            scope.spawn(move || {
                let claim = |number: &u32| {
                    append(&mount.join(format!("shared-{number}")), "x");
                    let claimed = try_open(&mount.join(number.to_string()), O_WRONLY | O_CREAT | O_EXCL);
                    claimed.map_err(|error| assert_eq!(error.raw_os_error(), Some(EEXIST))).is_ok()
                };
                (0..30).filter(claim).count()
            })
        });
        racers.into_iter().map(|racer| racer.join().unwrap()).sum()
    });
    assert_eq!(wins, 30);
    assert_eq!(mounts.sh("cat b/shared-*"), "x".repeat(4 * 30));
}

#[test]
fn two_mounts_that_rename_a_file_to_the_same_free_name_have_one_winner() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/todo a/running; cd a/todo; seq 0 2 599 | xargs touch; seq 1 4 599 | xargs touch; seq 3 4 599 | xargs mkdir");
    for number in 0..600 {
        let from = format!("todo/{number}");
        let to = if number % 2 == 0 { format!("running/{number}") } else { format!("todo/{number}.taken") };
        let ready = Barrier::new(2);
        let claim = |mount: &Path, delay: Duration| {
            ready.wait();
            thread::sleep(delay);
            let claimed = fs::rename(mount.join(&from), mount.join(&to));
            claimed.map_err(|error| assert_eq!(error.raw_os_error(), Some(ENOENT))).is_ok()
        };
        // The first rename has to take effect between the second's lookups of the two names.
        let wins = thread::scope(|scope| {
            let first = scope.spawn(|| claim(&mounts.a, Duration::ZERO));
            [claim(&mounts.b, Duration::from_micros(number * 37 % 3000)), first.join().unwrap()]
        });
        assert!(wins[0] != wins[1], "{from} to {to}: {wins:?}");
    }
}

#[test]
fn a_file_that_another_mount_has_just_moved_can_be_used_by_its_new_name() {
    let mounts = Mounts::start();
    type Use = fn(&Path) -> std::io::Result<()>;
    let uses: [Use; 5] = [
        |path| path.metadata().map(drop),
        |path| try_open(path, O_WRONLY | O_APPEND | O_CREAT).map(drop),
        |path| fs::hard_link(path, path.with_extension("linked")),
        |path| fs::rename(path, path.with_extension("again")),
        |path| fs::remove_file(path),
    ];
    for (number, use_it) in uses.iter().enumerate() {
        let [old, new] = ["old", "new"].map(|age| mounts.both(format!("{age}-{number}")));
        put(&old.0, "text");
        old.1.metadata().unwrap();
        fs::rename(old.0, new.0).unwrap();
        use_it(&new.1).unwrap();
    }
}

#[test]
fn rename_can_refuse_to_replace_and_can_exchange() {
    let mounts = Mounts::start();
    let rename = |from, to, flags| renameat_with(CWD, mounts.b.join(from), CWD, mounts.b.join(to), flags);
    mounts.sh("echo file >a/f; mkdir -p a/parent/d; echo inner >a/parent/d/inner");
    assert_fails(rename("f", "parent/d/inner", RenameFlags::NOREPLACE), EEXIST);
    assert_fails(rename("f", "missing", RenameFlags::EXCHANGE), ENOENT);
    assert_fails(rename("f", "g", RenameFlags::WHITEOUT), EINVAL);
    rename("f", "g", RenameFlags::NOREPLACE).unwrap();
    rename("g", "parent/d", RenameFlags::EXCHANGE).unwrap();
    assert_eq!(mounts.sh("cat a/g/inner a/parent/d"), "inner\nfile\n");
    assert_eq!([fresh(&mounts.b).nlink(), fresh(&mounts.b.join("parent")).nlink()], [4, 2]);
}

#[test]
fn a_directory_that_another_mount_moved_can_be_moved_again() {
    let mounts = Mounts::start();
    mounts.sh("mkdir -p a/todo/job/part a/running a/done");
    // The second mount last saw it in a third directory, and then in the one that it moves it to.
    for steps in [["todo", "running", "done"], ["done", "running", "done"], ["done", "todo", "running"]] {
        let [seen, moved, last] = steps.map(|step| mounts.both(format!("{step}/job")));
        seen.1.join("part").metadata().unwrap();
        fs::rename(seen.0, moved.0).unwrap();
        fs::rename(moved.1, last.1).unwrap();
        assert_eq!(list(&last.0), ["part"]);
    }
}

#[test]
fn a_program_goes_on_in_a_directory_that_another_mount_moved() {
    let script = "mkdir -p a/old/d a/new; root=$PWD; cd b/old/d; mv $root/a/old/d $root/a/new
        echo one >f; cat $root/b/new/d/f; echo two >>f; cat ../d/f; test $(pwd -P) = $root/b/new/d";
    assert_eq!(Mounts::start().sh(script), "one\none\ntwo\n");
}

#[test]
fn a_file_made_without_a_name_can_be_given_one() {
    let mounts = Mounts::start();
    let link = |file: &fs::File, name: &str| {
        let source = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        linkat(CWD, source, CWD, mounts.a.join(name), AtFlags::SYMLINK_FOLLOW)
    };
    let (file, bytes) = (open(&mounts.a, O_TMPFILE | O_RDWR), noise(1, 100_000));
    write(&file, &bytes).unwrap();
    assert_same(&read_at(&file, 0, MIB).unwrap(), &bytes);
    assert_eq!((file.metadata().unwrap().nlink(), list(&mounts.b).len()), (0, 0));
    put(&mounts.b.join("taken"), "");
    assert_fails(link(&file, "taken"), EEXIST);
    write(&file, b"end").unwrap();
    link(&file, "f").unwrap();
    assert_holds(&mounts.b.join("f"), &[&bytes[..], b"end"].concat());
    assert_eq!(fresh(&mounts.b.join("f")).nlink(), 1);
    fs::remove_file(mounts.b.join("f")).unwrap();
    assert_fails(link(&file, "again"), ENOENT);
    assert_fails(link(&open(&mounts.a, O_TMPFILE | O_RDWR | O_EXCL), "never"), ENOENT);
}

#[test]
fn errors_are_those_of_a_local_filesystem() {
    let mounts = Mounts::start();
    mounts.sh("mkdir -p a/d/e a/empty; touch a/f");
    let at = |name: &str| mounts.b.join(name);
    assert_fails(fs::create_dir(at("d")), EEXIST);
    assert_fails(fs::create_dir(at("f/d")), ENOTDIR);
    assert_fails(fs::create_dir(at(&"n".repeat(256))), ENAMETOOLONG);
    assert_fails(fs::metadata(at(&"n".repeat(256))), ENAMETOOLONG);
    assert_fails(fs::remove_dir(at("d")), ENOTEMPTY);
    assert_fails(fs::remove_dir(at("f")), ENOTDIR);
    assert_fails(fs::remove_file(at("d")), EISDIR);
    assert_fails(fs::remove_file(at("missing")), ENOENT);
    assert_fails(fs::rename(at("f"), at("d")), EISDIR);
    assert_fails(fs::rename(at("d"), at("f")), ENOTDIR);
    assert_fails(fs::rename(at("empty"), at("d")), ENOTEMPTY);
    assert_fails(fs::rename(at("d"), at("d/e/inside")), EINVAL);
    assert_fails(fs::hard_link(at("d"), at("link")), EPERM);
    assert_fails(fs::hard_link(at("f"), at("d")), EEXIST);
}

#[test]
fn a_name_may_hold_any_bytes() {
    let mounts = Mounts::start();
    let every_byte: Vec<u8> = (1..=255).filter(|byte| *byte != b'/').collect();
    let mut names = [&every_byte[..], &[b'n'; 255], "año 数据".as_bytes(), b"Case", b"case", b" ", b"..."];
    for name in names {
        put(&mounts.a.join(OsStr::from_bytes(name)), name);
        assert_holds(&mounts.b.join(OsStr::from_bytes(name)), name);
    }
    let mut listed: Vec<_> =
        fs::read_dir(&mounts.b).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    listed.sort();
    names.sort();
    assert_eq!(listed, names.map(OsStr::from_bytes));
}

#[test]
fn a_listing_skips_nothing_while_its_entries_are_deleted() {
    let mounts = Mounts::start();
    // Long names and a small buffer, so that the listing takes many calls.
    let names: Vec<_> = (0..60).map(|number| format!("{number:0250}")).collect();
    names.iter().for_each(|name| put(&mounts.a.join(name), ""));
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let (mut directory, mut listed) = (RawDir::new(open(&mounts.b, O_RDONLY), &mut buffer), Vec::new());
    while let Some(entry) = directory.next() {
        let name = entry.unwrap().file_name().to_str().unwrap().to_owned();
        if !name.starts_with('.') {
            fs::remove_file([&mounts.a, &mounts.b][listed.len() % 2].join(&name)).unwrap();
            listed.push(name);
        }
    }
    assert_eq!(listed, names);
    assert!(list(&mounts.a).is_empty());
}

#[test]
fn a_rewound_listing_shows_the_directory_as_it_is_now() {
    let mounts = Mounts::start();
    let mut directory = rustix::fs::Dir::new(open(&mounts.b, O_RDONLY)).unwrap();
    assert_eq!(directory.by_ref().count(), 2);
    put(&mounts.a.join("new"), "");
    directory.rewind();
    let names: Vec<_> = directory.map(|entry| entry.unwrap().file_name().to_owned()).collect();
    assert_eq!(names, [c".", c"..", c"new"]);
}

#[test]
fn handles_on_every_mount_outlive_the_files_last_name() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let mut bytes = noise(1, 200_000);
    put(&a, &bytes);
    let files = [open(&a, O_RDWR | O_APPEND), open(&b, O_RDWR | O_APPEND)];
    fs::remove_file(&a).unwrap();
    // Once a file that lost its name later has been reaped, the first one has had its turn too.
    let (kept, witness) = (mounts.replicas(), mounts.a.join("witness"));
    put(&witness, noise(2, 200_000));
    let holder = open(&witness, O_RDONLY);
    fs::remove_file(&witness).unwrap();
    drop(holder);
    assert!(list(&mounts.b).is_empty());
    wait_until("the witness to be reaped", || mounts.replicas().iter().all(|replica| kept.contains(replica)));
    for file in &files {
        write(file, b"more").unwrap();
        file.sync_all().unwrap();
        bytes.extend(b"more");
    }
    for file in &files {
        assert_same(&read_at(file, 0, MIB).unwrap(), &bytes);
        assert_eq!(file.metadata().unwrap().nlink(), 0);
    }
}
