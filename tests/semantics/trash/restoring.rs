//! Getting things back.

use super::{items, refusal};
use crate::{calls::*, mounts::Mounts};
use std::fs;

/// Prints all that a restore must bring back of the tree `$1`.
const PORTRAIT: &str = r#"portrait() (
    cd "$1"
    find . -printf '%p %y %m %U:%G %T@ %n %l\n' | sort
    find . -type f -print0 | sort -z | xargs -0 cksum
    find . ! -type l ! -type p -print0 | sort -z | xargs -0 getfattr -d
    getfattr -n user.cairn.sealed sealed
    getfattr -n user.cairn.replicas deep large
)"#;

const TREE: &str = r#"
    mkdir -p a/tree/{deep/er/still,empty,many}; cd a/tree
    echo small >small; head -c 3M /dev/urandom >large; head -c 100K /dev/urandom >deep/packed
    echo one >>log; echo two >>log; : >nothing; truncate -s 1M sparse; echo end >>sparse
    echo odd >$'new\nline \xff'; echo final >sealed; cairn seal sealed
    ln small deep/er/linked; ln -s ../small deep/symlink; ln -s nowhere dangling; mkfifo pipe
    touch many/{1..300}
    setfattr -n user.colour -v blue small deep; cairn replicas deep 2; cairn replicas large 2
    chmod 640 small; chmod 2750 deep; chmod 700 deep/er; chown 12:34 deep/packed
    touch -d 2001-02-03 large deep deep/er/still empty .
    cd ../..
"#;

#[test]
fn a_removed_tree_comes_back_whole_after_a_restart_and_copies_no_data() {
    let mounts = Mounts::start();
    mounts.sh(TREE);
    let portrait = |tree| mounts.sh(&format!("{PORTRAIT}\nportrait {tree} | cat -v"));
    let (before, chunks) = (portrait("a/tree"), mounts.sh("cairn locate a/tree/large | wc -l"));
    let inode = mounts.sh("stat -c %i a/tree/large");
    mounts.sh("rm -rf a/tree; test ! -e b/tree");
    mounts.down();
    mounts.up();

    let said = mounts.sh("cairn trash restore b/tree");
    assert!(said.starts_with("Restored 318 items"), "{said}");
    assert_eq!(portrait("a/tree"), before);
    assert_eq!(portrait("b/tree"), before);
    assert_eq!(mounts.sh("stat -c %i a/tree/large"), inode);
    assert_eq!(mounts.sh("cairn locate a/tree/large | wc -l"), chunks);
    assert!(items(&mounts, "a/tree").is_empty());
    assert_eq!(mounts.sh("echo three >>a/tree/log; cat b/tree/log"), "one\ntwo\nthree\n");
    mounts.admin(&["fsck"]);
}

#[test]
fn each_way_of_losing_a_file_is_kept() {
    let (mounts, content) = (Mounts::start(), noise(1, 300 * KIB));
    for name in ["deleted", "renamed", "emptied", "replaced"] {
        put(&mounts.a.join(name), &content);
    }
    mounts.sh("rm a/deleted; echo new >a/tmp; mv a/tmp a/renamed; echo new >a/emptied");
    let file = open(&mounts.a.join("replaced"), libc::O_WRONLY);
    write(&file, &noise(2, 400 * KIB)).unwrap();
    close(file).unwrap();

    let kept = ["deleted b/deleted", "renamed over b/renamed", "emptied b/emptied", "replaced b/replaced"];
    assert_eq!(items(&mounts, "b"), kept);
    let table = mounts.sh("cairn trash list b/emptied");
    assert!(table.contains("emptied") && table.contains("root") && table.contains("300.0 KiB"), "{table}");
    for name in ["deleted", "renamed", "emptied", "replaced"] {
        mounts.sh(&format!("cairn trash restore b/{name} --to b/{name}.old"));
        assert_holds(&mounts.a.join(format!("{name}.old")), &content);
    }
    assert_eq!(mounts.sh("cat a/renamed a/emptied"), "new\nnew\n");
}

#[test]
fn a_log_is_kept_with_the_records_that_were_still_being_appended() {
    let mounts = Mounts::start();
    for (name, mistake) in [("emptied", ": >a/emptied"), ("deleted", "rm a/deleted")] {
        let appender = open(&mounts.b.join(name), APPEND);
        write(&appender, &noise(1, 50_000)).unwrap();
        flush(&appender).unwrap();
        mounts.sh(&format!("{mistake}; cairn trash restore a/{name} --to a/{name}.old"));
        assert_holds(&mounts.a.join(format!("{name}.old")), &noise(1, 50_000));
    }
}

#[test]
fn nothing_is_overwritten() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/d; echo old | tee a/d/{taken,free}; rm -r a/d; mkdir a/d; echo new >a/d/taken");
    let said = refusal(&mounts, "cairn trash restore a/d");
    assert!(said.contains("d/taken: that name is taken"), "{said}");
    assert_eq!(mounts.sh("cat b/d/taken b/d/free"), "new\nold\n");

    mounts.sh("echo other >a/other");
    refusal(&mounts, "cairn trash restore a/d/taken --to a/other");
    assert_eq!(mounts.sh("cairn trash restore a/d/taken --to a >&2; cat b/other b/taken"), "other\nold\n");
}

#[test]
fn a_file_that_was_emptied_and_is_still_empty_takes_its_content_back() {
    let mounts = Mounts::start();
    let script = "seq 50000 >a/f; ln a/f a/g; cat b/f >expected; : >a/g; test ! -s b/f
        cairn trash restore b/g; cmp a/f expected; cmp b/g expected; test a/f -ef a/g";
    mounts.sh(script);
}

#[test]
fn the_latest_deletion_is_undone_unless_a_time_is_given() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/d; touch a/d/{first,second,third,fourth}; rm a/d/first");
    let between = mounts.sh("date +%FT%T.%N%:z");
    mounts.sh("rm a/d/second; find a/d -type f -exec rm {} ';'");

    let said = mounts.sh("cairn trash restore a/d");
    assert!(said.contains("also has 2 earlier items"), "{said}");
    assert_eq!(list(&mounts.b.join("d")), ["fourth", "third"]);
    mounts.sh(&format!("cairn trash restore a/d --at {between}"));
    assert_eq!(list(&mounts.b.join("d")), ["fourth", "second", "third"]);
    assert!(refusal(&mounts, "cairn trash restore a/d --at 0s").contains("nothing there was lost since"));
    mounts.sh("cairn trash restore a/d --at 1h");
    assert_eq!(list(&mounts.b.join("d")).len(), 4);
    assert!(refusal(&mounts, "cairn trash restore a/d").contains("has nothing of yours"));
}

#[test]
fn a_tree_comes_back_as_it_was_at_a_time_without_what_was_made_later() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/d; echo 1 | tee a/d/{emptied,renamed_over,kept}");
    let then = mounts.sh("date +%FT%T.%N%:z");
    mounts.sh(
        "cd a/d; echo 2 >emptied; echo 2 >new; mv new renamed_over; mkdir later; touch lock later/f; rm lock",
    );
    mounts.sh("rm -r a/d");

    let said = mounts.sh(&format!("cairn trash restore a/d --at {then}"));
    assert!(said.contains("5 items from there, made after that time"), "{said}");
    assert_eq!(list(&mounts.b.join("d")), ["emptied", "kept", "renamed_over"]);
    assert_eq!(mounts.sh("cat b/d/* | xargs").trim(), "1 1 1");
}

#[test]
fn one_file_of_a_removed_tree_comes_with_its_directories() {
    let mounts = Mounts::start();
    mounts.sh("mkdir -p a/d/e; chmod 710 a/d/e; echo x | tee a/d/e/{wanted,other} a/d/more; rm -r a/d");
    let script = "cairn trash restore a/d/e/wanted >&2; find b/d | sort; stat -c %a b/d/e";
    assert_eq!(mounts.sh(script), "b/d\nb/d/e\nb/d/e/wanted\n710\n");
    assert_eq!(mounts.sh("cairn trash restore a/d >&2; cat b/d/more b/d/e/other"), "x\nx\n");
}

#[test]
fn the_directory_that_a_shell_is_in_can_be_restored_from_there() {
    let mounts = Mounts::start();
    let script =
        r#"mkdir a/d; echo x >a/d/f; cd a/d; rm -r "$PWD"; cairn trash restore . >&2; cd "$PWD"; cat f"#;
    assert_eq!(mounts.sh(script), "x\n");
}

#[test]
fn emptying_deletes_for_good_only_what_is_named() {
    let mounts = Mounts::start();
    mounts.sh(
        "mkdir a/d a/d2; echo x | tee a/d/f a/d2/f a/d.txt; rm a/d/f a/d2/f a/d.txt; cairn trash empty b/d",
    );
    assert_eq!(items(&mounts, "a"), ["deleted a/d2/f", "deleted a/d.txt"]);
    mounts.sh("cd a; cairn trash empty");
    assert!(items(&mounts, "a").is_empty());
}

#[test]
fn the_whole_trash_is_not_emptied_by_mistake_from_a_subdirectory() {
    let mounts = Mounts::start();
    mounts.sh("mkdir a/d; echo text >a/f; rm a/f");
    assert!(refusal(&mounts, "env -C a/d cairn trash empty").contains("name what to empty"));
    assert_eq!(mounts.sh("cairn trash restore a/f --to a/new/ >&2; cat a/new/f"), "text\n");
    mounts.sh("rm a/new/f; env -C a cairn trash empty");
    assert_eq!(items(&mounts, "a"), [""; 0]);
}

#[test]
fn a_file_without_a_name_leaves_nothing() {
    let mounts = Mounts::start();
    let file = open(&mounts.a, libc::O_TMPFILE | libc::O_RDWR);
    write(&file, b"scratch").unwrap();
    file.set_len(0).unwrap();
    close(file).unwrap();
    put(&mounts.a.join("empty"), "");
    fs::write(mounts.a.join("empty"), "first").unwrap();
    assert!(items(&mounts, "a").is_empty());
}
