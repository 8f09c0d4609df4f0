//! A snapshot that takes many steps is of one instant all the same.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

const LINKS: usize = 3000;

#[test]
fn a_tree_that_changes_meanwhile_is_taken_at_one_instant() {
    let mounts = Mounts::without_trash();
    let tree = mounts.a.join("tree");
    mounts.sh("mkdir -p a/tree/{first,middle,last}; echo linked >a/tree/linked; echo 0 >a/tree/first/token");
    for number in 0..LINKS {
        fs::hard_link(tree.join("linked"), tree.join(format!("middle/{number}"))).unwrap();
    }
    let (content, stop) = (|count: u64| noise(count, 20_000 + count as usize), AtomicBool::new(false));
    for end in ["first", "last"] {
        put(&tree.join(end).join("count"), content(0));
    }
    thread::scope(|scope| {
        scope.spawn(|| {
            for count in (1..).take_while(|_| !stop.load(Relaxed)) {
                let [from, to] = if count % 2 == 1 { ["first", "last"] } else { ["last", "first"] };
                fs::rename(tree.join(from).join("token"), tree.join(to).join("token")).unwrap();
                for end in ["first", "last"] {
                    put(&mounts.a.join("new"), content(count));
                    fs::rename(mounts.a.join("new"), tree.join(end).join("count")).unwrap();
                }
            }
        });
        let taken =
            scope.spawn(|| mounts.sh("for n in 0 1 2 3 4; do cairn snapshot b/tree b/s$n; done")).join();
        stop.store(true, Relaxed);
        taken.unwrap();
    });
    for snapshot in (0..5).map(|number| mounts.b.join(format!("s{number}"))) {
        let [first, last] = ["first", "last"].map(|end| {
            let bytes = fs::read(snapshot.join(end).join("count")).unwrap();
            let count = bytes.len() as u64 - 20_000;
            assert_same(&bytes, &content(count));
            (count, snapshot.join(end).join("token").exists())
        });
        assert!(first.1 != last.1 && (last.0..=last.0 + 1).contains(&first.0), "{first:?} {last:?}");
        assert_eq!(list(&snapshot.join("middle")).len(), LINKS);
        assert_eq!(fresh(&snapshot.join("linked")).nlink(), LINKS as u64 + 1);
    }
    mounts.sh("for n in 0 1 2 3 4; do cairn snapshot --delete b/s$n; done; rm -r a/tree");
    wait_until("all to be freed", || mounts.status()["space"]["inodes"] == 1 && mounts.replicas().is_empty());
}
