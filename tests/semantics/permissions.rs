//! Modes and owners bind an ordinary user. When root runs the tests, it acts as one.

use crate::{harness::succeed, mounts::Mounts};
use rustix::fs::{XattrFlags, listxattr, setxattr};
use std::os::unix::process::CommandExt;

const NOBODY: u32 = 65534;

fn is_root() -> bool {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// Mounts on which the ordinary user can make files.
fn start() -> Mounts {
    let flags: &[&str] = if is_root() { &["--allow-other"] } else { &[] };
    let mounts = Mounts::with(flags, flags);
    mounts.sh("chmod 1777 a");
    mounts
}

/// Runs a script in which `denied COMMAND` demands that the command fails for lack of a right.
#[track_caller]
fn as_user(mounts: &Mounts, script: &str) -> String {
    let prelude = r#"denied() {
        if said=$(bash -c "$1" 2>&1); then echo "allowed: $1" >&2; return 1; fi
        [[ $said == *'Permission denied'* || $said == *'not permitted'* ]] || { echo "$said" >&2; return 1; }
    }"#;
    let mut command = mounts.script(&format!("{prelude}\n{script}"));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    succeed(&mut command)
}

#[test]
fn a_files_mode_binds_its_owner_on_every_mount_at_once() {
    as_user(
        &start(),
        "echo true >a/f; cat b/f; denied b/f
         chmod 400 a/f; denied 'echo >>b/f'; denied 'truncate -s 0 b/f'; denied ': >b/f'; cat b/f
         chmod 200 a/f; denied 'cat b/f'; echo true >>b/f
         chmod 500 a/f; b/f; test $(wc -l <b/f) = 2",
    );
}

#[test]
fn a_directorys_mode_binds_its_owner_on_every_mount_at_once() {
    as_user(
        &start(),
        "mkdir a/d; echo x >a/d/f; cat b/d/f
         chmod 500 a/d; denied 'touch b/d/new'; denied 'rm b/d/f'; denied 'mv b/d/f b/g'; denied 'mkdir b/d/e'
         chmod 300 a/d; denied 'ls b/d'; cat b/d/f
         chmod 600 a/d; denied 'cat b/d/f'
         chmod 700 a/d; rm b/d/f",
    );
}

#[test]
fn an_open_handle_keeps_its_rights() {
    let script = "umask 777; exec 3>>a/f; echo one >&3; chmod 0 b/f; echo two >&3; exec 3>&-
         denied 'cat b/f'; chmod 400 b/f; cat b/f";
    assert_eq!(as_user(&start(), script), "one\ntwo\n");
}

#[test]
fn new_files_get_their_makers_ids_and_umask() {
    let script = r#"umask 027; touch a/f; mkdir a/d; mkfifo a/p; ln -s f a/l
         for name in f d p l; do test "$(stat -c %u:%g b/$name)" = "$(id -u):$(id -g)"; done
         mkdir a/shared; chmod 2770 a/shared; mkdir b/shared/d
         stat -c %a b/{f,d,p,l} a/shared/d"#;
    assert_eq!(as_user(&start(), script), "640\n750\n640\n777\n2750\n");
}

#[test]
fn writing_takes_away_set_id_bits_and_capabilities() {
    let mounts = start();
    let script = "for change in 'echo x >>b/f' 'truncate -s 100 b/f' ': >b/f' 'chgrp $(id -g) b/f'; do
             echo x >>a/f; chmod 6755 a/f; eval \"$change\"; stat -c %a - <a/f; stat -c %a b/f
         done";
    assert_eq!(as_user(&mounts, script), "755\n".repeat(8));
    // Only root can give a file capabilities.
    if is_root() {
        let (path, name) = (mounts.a.join("f"), "security.capability");
        let raw_sockets = [0x0200_0001u32, 1 << 13, 0, 0, 0].map(u32::to_le_bytes).concat();
        for change in ["echo x >>b/f", "truncate -s 100 b/f", ": >b/f"] {
            setxattr(&path, name, &raw_sockets, XattrFlags::CREATE).unwrap();
            as_user(&mounts, change);
            assert_eq!(listxattr(&path, &mut [0u8; 99]), Ok(0), "{change}");
        }
    }
}

#[test]
fn losing_a_race_to_create_a_file_gives_no_rights_and_takes_none() {
    let script = "race() { for n in $(seq 20); do echo $1 >>$1/shared-$n; done; }
         race a & race b; wait $!; cat a/shared-* | wc -l
         umask 277; race() { for n in $(seq 20); do (echo $1 >>$1/once-$n) 2>&1 | sed 's/.*: //' || true; done; }
         { race a & race b; wait $!; } | uniq -c | xargs; cat a/once-* | wc -l";
    assert_eq!(as_user(&start(), script), "40\n20 Permission denied\n20\n");
}

#[test]
fn users_are_kept_apart() {
    let mounts = start();
    as_user(
        &mounts,
        "touch a/mine; denied 'chown 0 b/mine'; denied 'chgrp 0 b/mine'; denied 'mknod b/null c 1 3'",
    );
    // Only root can make files that belong to someone else.
    if is_root() {
        mounts.sh(&format!(
            "cd a; echo x | tee private group public; chown 1234:5678 private public; chown 1234:{NOBODY} group
             chmod 660 private group; chmod 644 public; mkdir inherits; chown :5678 inherits; chmod 2777 inherits"
        ));
        let script = "cd b; denied 'cat private'; echo x >>group; cat public; denied 'echo x >>public'
             denied 'chmod 666 public'; denied 'touch public'; denied 'rm -f public'; denied 'mv mine public'
             touch inherits/f; stat -c %u:%g public inherits/f; denied 'ls ../data'";
        assert_eq!(as_user(&mounts, script), format!("x\n1234:5678\n{NOBODY}:5678\n"));
        mounts.mount("private", &[]);
        as_user(&mounts, "denied 'ls private'");
    }
}
