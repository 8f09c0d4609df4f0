//! Users reach the trash through the mount, with the rights that they had to the files.

use super::{describe, items, refusal};
use crate::{harness::succeed, mounts::Mounts};
use std::os::unix::process::CommandExt;

const ANN: u32 = 4001;
const BOB: u32 = 4002;
const TEAM: u32 = 4100;

/// Other users cannot read the cluster file, nor perhaps the directory that the executable was built in.
fn start() -> Mounts {
    let mounts = Mounts::with(&["--allow-other"], &["--allow-other"]);
    mounts.sh("chmod 1777 a; mkdir bin; cp $(command -v cairn) bin");
    mounts
}

#[track_caller]
fn as_user(mounts: &Mounts, user: u32, script: &str) -> String {
    let script = format!(
        r#"PATH=$PWD/bin:$PATH; umask 022
        fails() {{ if "$@" 2>&1; then exit 1; fi; }}
        {script}"#
    );
    succeed(mounts.script(&script).uid(user).gid(TEAM))
}

#[track_caller]
fn items_of(mounts: &Mounts, user: u32) -> Vec<String> {
    describe(mounts, &as_user(mounts, user, "cairn trash list b --json"))
}

#[test]
fn a_user_undoes_their_own_mistake_with_no_cluster_file() {
    let script = "test ! -r data/cluster.toml
        mkdir -p a/mine/locked; echo x >a/mine/locked/f; chmod 400 a/mine/locked/f; rm -rf a/mine
        cairn trash restore b/mine >&2; cat a/mine/locked/f; stat -c %u:%a a/mine/locked/f";
    assert_eq!(as_user(&start(), ANN, script), format!("x\n{ANN}:400\n"));
}

#[test]
fn nobody_sees_or_gets_a_file_that_they_could_not_have_read() {
    let mounts = start();
    let script = "cd a; mkdir -m 700 private; mkdir -m 777 private/open shared; mkdir public
        echo x | tee private/open/f shared/secret shared/report public/f sticky
        chmod 600 shared/secret; rm private/open/f shared/secret shared/report public/f sticky";
    as_user(&mounts, ANN, script);
    assert_eq!(items_of(&mounts, ANN).len(), 5);
    assert_eq!(items_of(&mounts, BOB), ["deleted b/shared/report"]);

    // Opening a directory later does not give away what was deleted while it was closed.
    as_user(&mounts, ANN, "chmod 777 a/private");
    for path in ["private/open/f", "shared/secret", "public/f", "sticky"] {
        let said = as_user(&mounts, BOB, &format!("fails cairn trash restore b/{path} --to b/taken"));
        assert!(said.contains("nothing of yours"), "{said}");
    }
    let said = as_user(&mounts, BOB, "cairn trash empty b");
    assert!(said.contains("Left 1 item"), "{said}");
    assert_eq!(items(&mounts, "a").len(), 5);

    let script = "cairn trash restore b/shared >&2; stat -c %n:%u b/shared/*";
    assert_eq!(as_user(&mounts, BOB, script), format!("b/shared/report:{ANN}\n"));
}

#[test]
fn a_restore_needs_the_right_to_write_where_it_goes() {
    let mounts = start();
    mounts.sh("mkdir a/roots");
    let said = as_user(&mounts, ANN, "echo x >a/f; rm a/f; fails cairn trash restore a/f --to a/roots/f");
    assert!(said.contains("may not write"), "{said}");
    assert_eq!(mounts.sh("ls a/roots"), "");
}

#[test]
fn only_its_owner_sets_how_long_a_directory_is_kept() {
    let mounts = start();
    as_user(&mounts, ANN, "mkdir -m 777 a/d; cairn trash keep a/d 7d; echo x >a/d/f; chmod 666 a/d/f");
    let script = "fails cairn trash keep b/d 0; fails cairn trash keep b/d inherit
        fails setfattr -n user.cairn.trash -v 0 b/d/f; rm b/d/f; cairn trash keep b/d";
    let said = as_user(&mounts, BOB, script);
    assert!(said.contains("only its owner may") && said.ends_with("for 7days.\n"), "{said}");
    assert_eq!(items_of(&mounts, ANN), ["deleted b/d/f"]);
}

#[test]
fn a_read_only_mount_lists_the_trash_and_changes_nothing() {
    let mounts = Mounts::with(&[], &["--read-only"]);
    mounts.sh("echo x >a/f; rm a/f");
    for command in ["restore b/f", "empty b", "keep b 0"] {
        let said = refusal(&mounts, &format!("cairn trash {command}"));
        assert!(said.contains("Read-only"), "{said}");
    }
    assert_eq!(items(&mounts, "b"), ["deleted b/f"]);
}

#[test]
fn a_bind_mount_reaches_only_its_own_part_of_the_trash() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/inside bound; echo x | tee a/inside/f a/outside; rm a/inside/f a/outside");
    let script = "unshare -m bash -ec 'mount --bind a/inside bound; cairn trash list bound --json; cairn trash empty bound >&2'";
    assert_eq!(describe(&mounts, &mounts.sh(script)), ["deleted bound/f"]);
    assert_eq!(items(&mounts, "a"), ["deleted a/outside"]);
}
