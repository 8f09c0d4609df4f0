//! What is mounted inside Cairn stays, while the kernel's names follow other mounts' changes.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use libc::{EIO, O_RDONLY};
use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

const INSIDE: &str = "mkdir -p a/p/t a/p/x; touch a/file; echo bound >local
    mount -t tmpfs none b/p/t; echo kept >b/p/t/f; mount --bind local b/file";

#[test]
fn it_stays_whatever_happens_to_other_directories() {
    let mounts = Mounts::start();
    mounts.sh(INSIDE);
    let contained = "mkdir b/c; mount -t tmpfs none b/c; echo private >b/c/f; touch ready
        until [ -e go ]; do sleep 0.02; done; cat b/c/f >seen";
    let mut container = mounts.command("unshare").args(["--mount", "sh", "-ec", contained]).spawn().unwrap();
    wait_until("a mount in another namespace", || mounts.path("ready").exists());
    for change in
        ["chmod 700 a/p/x", "mv a/p/x a/y", "chmod 711 a/p a/p/t a/c a", "mv a/y a/p/x", "rmdir a/p/x"]
    {
        let seen =
            mounts.sh(&format!("ls -lR b >/dev/null; {change}; ls -lR b >/dev/null; cat b/p/t/f b/file"));
        assert_eq!(seen, "kept\nbound\n", "after {change}");
    }
    put(&mounts.path("go"), "");
    assert!(container.wait().unwrap().success());
    assert_eq!(text(&mounts.path("seen")), "private\n");
    mounts.sh("umount b/p/t b/file");
}

#[test]
fn it_stays_through_an_outage_and_a_restart() {
    let mounts = Mounts::with(&[], &["--timeout", "1s"]);
    mounts.sh(INSIDE);
    let (root, server, servers) =
        (open(&mounts.b, O_RDONLY), mounts.mount_pid(&mounts.b), mounts.all_servers());
    let look_up = |name: &str| rustix::fs::statat(&root, name, rustix::fs::AtFlags::empty());
    thread::scope(|scope| {
        // The kernel keeps the root's attributes for now, so the next calls get as far as their lookups.
        mounts.sh("chmod 755 a a/file; stat b");
        servers.iter().for_each(|server| server.pause());
        let waiter = scope.spawn(|| look_up("file"));
        for _ in 0..2 {
            assert_fails(look_up("missing"), EIO);
        }
        mounts.restart_holding(&root, server);
        servers.iter().for_each(|server| server.resume());
        // On a slow machine it may have failed at the root.
        println!("the lookup ended with {:?}", waiter.join().unwrap().map(drop));
    });
    wait_until("the cluster to answer", || look_up("p").is_ok());
    assert_eq!(mounts.sh("cat b/p/t/f b/file; umount b/p/t b/file"), "kept\nbound\n");
}

#[test]
fn a_name_that_is_being_looked_up_is_gone_once_another_mount_has_moved_it() {
    let (mounts, stop) = (Mounts::start(), AtomicBool::new(false));
    // Each in a directory of its own, since names are not cached where one has just been recalled.
    mounts.sh("for n in $(seq 0 99); do echo a/$n/old; done | xargs mkdir -p");
    let current = std::sync::atomic::AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    drop(fs::metadata(mounts.b.join(format!("{}/old", current.load(Relaxed)))));
                    thread::yield_now();
                }
            });
        }
        let stale = (0..100).find(|number| {
            current.store(*number, Relaxed);
            let (a, b) = mounts.both(number.to_string());
            if number % 2 == 0 {
                assert!(b.join("old").exists());
            }
            fs::rename(a.join("old"), a.join("new")).is_err() || b.join("old").exists()
        });
        stop.store(true, Relaxed);
        assert_eq!(stale, None);
    });
}
