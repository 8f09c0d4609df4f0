//! `stat`, times, links, special files, extended attributes and `statfs`.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{E2BIG, EEXIST, EINVAL, ENODATA, EOPNOTSUPP, EPERM, ERANGE, O_CREAT, O_RDONLY, O_WRONLY};
use rustix::fs::{XattrFlags, getxattr, getxattr_query, listxattr, removexattr, setxattr, statvfs};
use std::{
    fs::{self, FileTimes, Permissions},
    os::unix::{
        fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink},
        net::{UnixListener, UnixStream},
    },
    path::Path,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

fn xattr(path: &Path, name: &str) -> rustix::io::Result<Vec<u8>> {
    let mut value = vec![0; getxattr_query(path, name)?];
    let len = getxattr(path, name, &mut value)?;
    assert_eq!(len, value.len());
    Ok(value)
}

#[test]
fn stat_is_current_for_a_file_that_is_open_on_this_mount() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    put(&a, "");
    b.metadata().unwrap();
    let file = open(&b, O_RDONLY);
    for round in 1..20 {
        append(&a, "x");
        fs::set_permissions(&a, Permissions::from_mode(0o600 + round)).unwrap();
        let seen = if round % 2 == 0 { file.metadata() } else { b.metadata() }.unwrap();
        assert_eq!((seen.len(), seen.mode() & 0o777), (u64::from(round), 0o600 + round));
    }
}

#[test]
fn a_files_only_writer_sees_at_once_that_another_has_appended() {
    let mounts = Mounts::start();
    for round in 0..10 {
        let (a, b) = mounts.both(round.to_string());
        let file = open(&a, libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND);
        let mut sizes = Vec::new();
        for theirs in [false, false, true, false, true] {
            if theirs {
                append(&b, "x")
            } else {
                write(&file, b"x").unwrap()
            }
            sizes.push(file.metadata().unwrap().len());
        }
        assert_eq!(sizes, [1, 2, 3, 4, 5]);
    }
}

#[test]
fn stat_of_any_other_file_is_at_most_a_second_old() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    append(&a, "x");
    assert_eq!(b.metadata().unwrap().len(), 1);
    append(&a, "x");
    // The promise is about a time, and a slow machine only makes the wait longer.
    thread::sleep(Duration::from_millis(1050));
    assert_eq!(b.metadata().unwrap().len(), 2);
}

#[test]
fn times_are_kept_to_the_nanosecond() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let far = Duration::new(5_000_000_000, 123_456_789);
    let times = [UNIX_EPOCH + far, UNIX_EPOCH - Duration::new(86_400, 250), UNIX_EPOCH];
    // As `cp -p` and `tar` do it: the times are set before the file is closed.
    for (len, time) in [0, 10, 100_000].into_iter().zip(times) {
        let file = fs::File::create(&a).unwrap();
        write(&file, &noise(1, len)).unwrap();
        file.set_times(FileTimes::new().set_modified(time).set_accessed(UNIX_EPOCH + far / 2)).unwrap();
        close(file).unwrap();
        for seen in [fresh(&a), fresh(&b)] {
            assert_eq!((seen.modified().unwrap(), seen.accessed().unwrap()), (time, UNIX_EPOCH + far / 2));
        }
    }
}

#[test]
fn changes_move_the_times_that_they_should() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/d; echo x >>a/d/f");
    for (change, name, moves_mtime) in [
        ("echo x >>d/f", "d/f", true),
        ("truncate -s 100 d/f", "d/f", true),
        (": >d/f", "d/f", true),
        (": >d/f", "d/f", true),
        ("echo small >d/f", "d/f", true),
        ("chmod 600 d/f", "d/f", false),
        ("ln d/f link", "d/f", false),
        ("rm link", "d/f", false),
        ("touch d/new", "d", true),
        ("mv d/new new", "d", true),
        ("mv new d/new", "d", true),
        ("rm d/new", "d", true),
    ] {
        // Another mount may show a directory's times a second late.
        let path = if name == "d" { &mounts.a } else { &mounts.b }.join(name);
        mounts.sh(&format!("touch -d @1000 a/{name}"));
        let (before, start) = (fresh(&path), SystemTime::now() - Duration::from_secs(1));
        mounts.sh(&format!("cd a; {change}"));
        let after = fresh(&path);
        assert!((after.ctime(), after.ctime_nsec()) > (before.ctime(), before.ctime_nsec()), "{change}");
        assert_eq!(after.modified().unwrap() > start, moves_mtime, "{change}");
    }
}

#[test]
fn hard_links_are_one_file() {
    let mounts = Mounts::start();
    let (first, second) = (mounts.a.join("first"), mounts.b.join("second"));
    put(&first, "one ");
    fs::hard_link(mounts.b.join("first"), &second).unwrap();
    append(&second, "two");
    assert_eq!((fresh(&first).ino(), fresh(&first).nlink()), (fresh(&second).ino(), 2));
    fs::rename(&first, mounts.a.join("second")).unwrap();
    assert_eq!(text(&first), "one two", "renaming one link onto another does nothing");
    fs::remove_file(&first).unwrap();
    assert_eq!((text(&second).as_str(), fresh(&second).nlink()), ("one two", 1));
}

#[test]
fn symbolic_links_pipes_and_sockets_work() {
    let mounts = Mounts::start();
    let target = "t/".repeat(2047) + "t";
    symlink(&target, mounts.a.join("long")).unwrap();
    assert_eq!(fs::read_link(mounts.b.join("long")).unwrap().as_os_str(), &*target);
    assert_eq!(mounts.b.join("long").symlink_metadata().unwrap().len(), 4095);
    assert_eq!(mounts.sh("ln -s f a/link; echo made >b/link; cat a/f"), "made\n");
    assert_eq!(mounts.sh("mkfifo a/pipe; echo through >b/pipe & cat b/pipe"), "through\n");
    let _listener = UnixListener::bind(mounts.a.join("socket")).unwrap();
    UnixStream::connect(mounts.a.join("socket")).unwrap();
    assert!(mounts.b.join("socket").metadata().unwrap().file_type().is_socket());
}

#[test]
fn extended_attributes_are_shared() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let _open = open(&a, O_WRONLY | O_CREAT);
    let (any, large) = (XattrFlags::empty(), noise(1, 64 * KIB));
    assert_fails(xattr(&b, "user.one"), ENODATA);
    assert_fails(setxattr(&a, "user.one", b"", XattrFlags::REPLACE), ENODATA);
    setxattr(&a, "user.one", &large, XattrFlags::CREATE).unwrap();
    setxattr(&a, "user.empty", b"", any).unwrap();
    assert_same(&xattr(&b, "user.one").unwrap(), &large);
    assert_eq!(xattr(&b, "user.empty").unwrap(), b"");
    assert_fails(getxattr(&b, "user.one", &mut [0u8; 9]), ERANGE);
    assert_fails(setxattr(&b, "user.one", b"", XattrFlags::CREATE), EEXIST);
    assert_fails(setxattr(&b, "user.one", &noise(1, 64 * KIB + 1), any), E2BIG);
    removexattr(&b, "user.one").unwrap();
    assert_fails(removexattr(&a, "user.one"), ENODATA);
    let mut names = [0u8; 99];
    let len = listxattr(&a, &mut names).unwrap();
    assert_eq!(&names[..len], b"user.empty\0");
}

#[test]
fn cairns_own_attributes_answer_but_are_not_listed() {
    let mounts = Mounts::start();
    let (a, b) = mounts.both("f");
    let get = |path: &Path, name: &str| {
        String::from_utf8(xattr(path, &format!("user.cairn.{name}")).unwrap()).unwrap()
    };
    let set = |path: &Path, name: &str, value: &str| {
        setxattr(path, format!("user.cairn.{name}"), value.as_bytes(), XattrFlags::empty())
    };
    assert_eq!(get(&mounts.b, "cluster"), mounts.file.to_str().unwrap());
    assert_eq!(get(&mounts.b, "replicas"), "3");
    set(&mounts.a, "replicas", "2").unwrap();
    put(&a, noise(1, 100_000));
    let host = get(&b, "host");
    assert_eq!(
        [get(&b, "replicas"), get(&b, "locations")],
        ["2".into(), format!("0 100000 {host},{host}\n")]
    );
    assert_eq!(get(&b, "locations.100000"), "");
    for count in ["0", "17", "many"] {
        assert_fails(set(&a, "replicas", count), EINVAL);
    }
    assert_fails(set(&a, "host", "other"), EPERM);
    assert_fails(setxattr(&a, "system.other", b"", XattrFlags::empty()), EOPNOTSUPP);

    let early = open(&b, APPEND);
    assert_eq!(get(&b, "sealed"), "0");
    set(&a, "sealed", "1").unwrap();
    assert_eq!(get(&b, "sealed"), "1");
    assert_fails(try_open(&b, APPEND), EPERM);
    assert_fails(write(&early, b"x").and(close(early)), EPERM);
    assert_fails(set(&a, "sealed", "0"), EPERM);
    assert_holds(&b, &noise(1, 100_000));
    assert_eq!(listxattr(&b, &mut [0u8; 99]), Ok(0));
}

#[test]
fn statfs_follows_what_is_stored() {
    let mounts = Mounts::with(&["--capacity", "64MiB"], &[]);
    let used = || {
        let space = statvfs(&mounts.b).unwrap();
        assert_eq!(space.f_namemax, 255);
        assert!(space.f_bavail > 0 && space.f_bavail <= space.f_blocks && space.f_ffree > 0);
        (space.f_blocks - space.f_bfree) * space.f_frsize
    };
    assert!(used() < MIB as u64);
    put(&mounts.a.join("f"), noise(1, 4 * MIB));
    wait_until("statfs to count the file", || used() >= 4 * MIB as u64);
}

#[test]
fn copying_tools_keep_all_that_they_are_asked_to() {
    Mounts::start().sh(
        "mkdir -p s/d/empty; seq 99999 >s/d/f; ln s/d/f s/hard; ln -s d/f s/soft; ln -s nowhere s/dangling
         echo x >s/readonly; chmod 444 s/readonly; chmod 2751 s/d/f s/d; mkfifo s/pipe
         find s -exec touch -h -d '2001-02-03 04:05:06' {} +
         show() { (cd $1; find . -type d -printf '%p %m %Ts\\n' -o -printf '%p %y %m %n %s %U %Ts %l\\n' | sort); }
         cp -a s a/cp; rsync -aH s/ a/rsync; mkdir a/tar; tar c -C s . | tar xp -C a/tar
         for copy in {a,b}/{cp,rsync,tar}; do diff <(show s) <(show $copy); cmp s/hard $copy/hard; done",
    );
}
