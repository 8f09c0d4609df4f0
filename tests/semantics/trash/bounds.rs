//! The trash lets go when it is told to, and when room is short.

use super::items;
use crate::{
    calls::*,
    harness::{wait_for, wait_until},
    mounts::Mounts,
};
use std::{fs, path::Path};

fn free(mount: &Path) -> usize {
    let space = rustix::fs::statvfs(mount).unwrap();
    (space.f_bavail * space.f_frsize) as usize
}

#[test]
fn keeping_is_inherited_and_ends_when_its_time_is_up() {
    let mounts = Mounts::start();
    let script = "mkdir -p a/{brief/below,scratch/{below,precious,back}}
        cairn trash keep a/brief 3s; cairn trash keep a/scratch 0
        cairn trash keep a/scratch/precious 1h; cairn trash keep a/scratch/back 1h; cairn trash keep a/scratch/back inherit
        echo x | tee a/f a/scratch/{below,precious,back}/f; rm b/f b/scratch/*/f
        head -c 1M /dev/urandom >a/brief/below/f";
    mounts.sh(script);
    assert_eq!(mounts.sh("cairn trash keep b"), "The trash keeps what is deleted below b for 1day.\n");
    assert!(mounts.sh("cairn trash keep b/scratch/below").contains("keeps nothing"));
    let lasting = ["deleted a/f", "deleted a/scratch/precious/f"];
    assert_eq!(items(&mounts, "a"), lasting);

    assert!(mounts.sh("rm b/brief/below/f; cairn trash list b/brief").contains("below/f"));
    wait_until("the item to expire", || items(&mounts, "a") == lasting);
    wait_until("its space to come back", || mounts.stored_bytes() < MIB);
}

#[test]
fn the_oldest_gives_way_and_df_counts_the_trash_as_free() {
    let mounts = Mounts::with(&["--capacity", "48MiB"], &[]);
    let empty = free(&mounts.a);
    for number in 0..4 {
        put(&mounts.a.join(format!("old-{number}")), noise(number, 8 * MIB));
    }
    wait_until("df to count the files", || free(&mounts.a) < empty - 30 * MIB);
    mounts.sh("rm a/old-*");
    wait_until("df to count the trash as free", || free(&mounts.b) > empty - 2 * MIB);
    let status =
        mounts.wait_for_status("the trash to be counted", |status| status["trash"]["bytes"] == 32 * MIB);
    assert_eq!(status["trash"]["items"], 4);
    assert!(status["trash"]["oldest"].is_string(), "{status}");
    assert!(mounts.admin(&["status"]).contains("Trash:  4 items of 32"));

    put(&mounts.b.join("new"), noise(9, 20 * MIB));
    let left = items(&mounts, "a");
    assert!(!left.contains(&"deleted a/old-0".into()), "{left:?}");
    mounts.sh("cairn trash restore a/old-3");
    assert_holds(&mounts.b.join("old-3"), &noise(3, 8 * MIB));
}

#[test]
fn all_that_df_calls_free_can_be_written_however_often_files_are_replaced() {
    let mounts = Mounts::with(&["--capacity", "24MiB"], &[]);
    let empty = free(&mounts.a);
    for round in 0..3 {
        put(&mounts.a.join("large"), noise(round, 6 * MIB));
        for number in 0..30 {
            put(&mounts.a.join(format!("small-{number}")), noise(round * 100 + number, 100_000));
        }
    }
    mounts.sh("rm a/*");
    put(&mounts.b.join("last"), noise(7, empty * 3 / 4));
}

#[test]
fn a_file_that_is_rewritten_again_and_again_keeps_its_first_and_last_versions() {
    let mounts = Mounts::start();
    for version in 0..=200 {
        fs::write(mounts.a.join("state"), version.to_string()).unwrap();
    }
    wait_for("the versions to be thinned", || (items(&mounts, "a").len() == 64).then_some(()));
    mounts.sh("cairn trash restore a/state --to a/last; cairn trash restore a/state --at 1h --to a/first");
    assert_eq!((text(&mounts.b.join("first")), text(&mounts.b.join("last"))), ("0".into(), "199".into()));
}

/// Gives how much `a/filler` then has.
fn fill(mounts: &Mounts) -> usize {
    mounts
        .sh("! cat /dev/urandom 2>&1 >> a/filler; stat -c %s a/filler")
        .lines()
        .last()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_write_waits_for_a_file_that_was_just_deleted_from_a_full_cluster() {
    let mounts = Mounts::with(&["--capacity", "24MiB"], &[]);
    // An item that frees nothing stays, so the trash is looked through in vain.
    mounts.sh("mkdir a/empty; rmdir a/empty");
    for round in 0..2 {
        let room = fill(&mounts);
        fs::remove_file(mounts.a.join("filler")).unwrap();
        put(&mounts.a.join("new"), noise(round, room / 2));
    }
}

#[test]
fn a_file_gives_way_however_many_copies_of_it_the_trash_has() {
    let mounts = Mounts::with(&["--capacity", "24MiB"], &[]);
    put(&mounts.a.join("0"), noise(1, 16 * MIB));
    mounts.sh("for n in {1..20}; do cp a/0 a/$n; done; rm a/*");
    put(&mounts.b.join("new"), noise(2, 16 * MIB));
}
