//! Quotas, and the ways that one might try to get round them.

use crate::{harness::Cluster, mount_grant, run};

#[test]
fn write_is_refused_at_the_quota_and_what_it_accepted_lands() {
    run(
        &Cluster::start(&[]),
        r#"
        mkdir a/lab; same "$(cairn quota a/lab --bytes 10M --files 5)" 'a/lab has 0 B of 10.0 MiB, 0 of 5 files.'
        fill a/lab/one 6; fails 'quota exceeded' 'dd if=/dev/zero of=a/lab/two bs=1M count=6'
        same "$(stat -c %s a/lab/two)" $((4 << 20))
        same "$(df -BM --output=size,used,avail,itotal,iused a/lab/one | tail -1 | xargs)" '10M 10M 0M 5 2'
        fails 'quota exceeded' 'echo more >> a/lab/one'; fill a/outside 20
        rm a/lab/one; fill a/lab/three 5
        touch a/lab/{4,5}; mkdir a/lab/6; fails 'quota exceeded' 'touch a/lab/7'; mv a/lab/5 a/lab/6/
        cairn quota a/lab --files none; touch a/lab/7; fails 'quota exceeded' 'fill a/lab/7 2'
        same "$(cairn quota a/lab --bytes none)" 'a/lab has no quota of its own. `df` shows any that is above it.'; fill a/lab/7 20
        "#,
    );
}

#[test]
fn bytes_that_fill_a_hole_count_once() {
    run(
        &Cluster::start(&[]),
        "mkdir a/lab; cairn quota a/lab --bytes 10M; truncate -s 8M a/lab/file; echo end >> a/lab/file
        head -c 7M /dev/urandom > piece; dd if=piece of=a/lab/file bs=1M conv=notrunc status=none; cmp -n 7M piece a/lab/file",
    );
}

#[test]
fn quotas_nest_and_outlast_a_restart() {
    run(
        &Cluster::start(&[]),
        r#"
        mkdir -p a/all/{one,two}; cairn quota a/all --bytes 10M; cairn quota a/all/one --bytes 4M; cairn quota a/all/two --bytes 1G
        fails 'quota exceeded' 'fill a/all/one/file 5'
        cairn down --dir data; cairn up a --dir data
        fails 'quota exceeded' 'fill a/all/two/file 7'
        same "$(stat -c %s a/all/{one,two}/file | xargs)" "$((4 << 20)) $((6 << 20))"
        mv a/all/one/file a/all/two/moved; fails 'quota exceeded' 'mv a/all/two/file a/all/one/'
        "#,
    );
}

#[test]
fn writers_on_several_mounts_stop_at_one_quota() {
    let cluster = Cluster::start(&[]);
    run(&cluster, "mkdir a/lab; cairn quota a/lab --bytes 100M");
    mount_grant(&cluster, "one", "--path /lab");
    mount_grant(&cluster, "two", "--path /lab");
    let written = run(
        &cluster,
        r#"
        for file in a/lab/shared one/shared two/shared one/own two/other; do
            fails 'quota exceeded' "fill $file 200" & writers+=($!)
        done
        for writer in "${writers[@]}"; do wait $writer; done
        cat a/lab/* | wc -c
        "#,
    );
    let mib = written.trim().parse::<u64>().unwrap() >> 20;
    assert!((100 - 3 * 16..=100 + 3 * 16).contains(&mib), "{mib} MiB");
}

#[test]
fn no_change_of_names_or_replicas_gets_round_a_quota() {
    run(
        &Cluster::start(&[]),
        r#"
        mkdir -p a/lab a/out/tree; cairn quota a/lab --bytes 10M
        dd if=/dev/zero of=a/out/tree/large bs=1M count=11 status=none; fill a/out/growing 11; fill a/lab/own 6
        for script in 'mv a/out/tree/large a/lab/' 'mv a/out/tree a/lab/' 'mv a/out/growing a/lab/' \
            'ln a/out/growing a/lab/' 'cairn replicas a/lab/own 6' 'cp a/lab/own a/lab/copy'; do
            fails 'quota exceeded' "$script"
        done
        rm a/lab/copy
        for script in 'snapshot a/lab a/lab/snapshot' 'snapshot a/out a/lab/snapshot' 'rotate a/out/growing a/lab/old'; do
            fails 'quota is used up' "cairn $script"
        done
        ln a/lab/own a/out/link; fails 'quota exceeded' 'fill a/out/link 5'
        rm a/lab/own; fill a/lab/new 6; fails 'quota is used up' 'cairn trash restore a/lab/own'
        mkdir a/lab/safe; cairn replicas a/lab/safe 6; fails 'quota exceeded' 'fill a/lab/safe/file 3'
        same "$(stat -c %s a/lab/safe/file)" $((2 << 20))
        "#,
    );
}

#[test]
fn nor_does_a_file_that_is_open() {
    run(
        &Cluster::start(&[]),
        r#"
        mkdir a/lab a/late; cairn quota a/lab --bytes 10M
        python3 - <<'END'
import errno, os, subprocess, time

def is_stopped(fd, at=lambda count: None):
    for count in range(27):
        try:
            os.write(fd, bytes(1 << 20)) if at(count) is None else os.pwrite(fd, bytes(1 << 20), at(count))
        except OSError as error:
            assert error.errno == errno.EDQUOT, error
            os.close(fd)
            return count > 0
    return False

def create(path, flags=os.O_APPEND):
    fd = os.open(path, os.O_CREAT | os.O_RDWR | flags)
    os.write(fd, b"begun")
    return fd

def make_room():
    while os.statvfs("a/lab").f_bavail < 2000:
        subprocess.run("rm -f a/lab/*", shell=True, check=True)
        time.sleep(0.1)

moved = create("a/moved")
os.rename("a/moved", "a/lab/moved")
assert is_stopped(moved)
make_room()
deleted = create("a/lab/deleted")
os.unlink("a/lab/deleted")
assert is_stopped(deleted)
make_room()
assert is_stopped(os.open("a/lab", os.O_TMPFILE | os.O_WRONLY))
make_room()
linked = os.open("a", os.O_TMPFILE | os.O_WRONLY)
os.write(linked, b"begun")
os.link(f"/proc/self/fd/{linked}", "a/lab/linked", src_dir_fd=os.open(".", 0))
assert is_stopped(linked)
make_room()
assert is_stopped(create("a/lab/backwards", 0), lambda count: 30 - count << 20)
earlier = create("a/late/file")
subprocess.run("cairn quota a/late --bytes 10M", shell=True, check=True)
assert is_stopped(earlier)
END
        "#,
    );
}

#[test]
fn only_root_and_the_operator_set_a_quota() {
    let cluster = Cluster::start(&["--allow-other"]);
    run(&cluster, "install -d -o 66 a/lab a/lab/part; cairn quota a/lab --bytes 1M");
    mount_grant(&cluster, "lab", "--path /lab");
    run(
        &cluster,
        r#"
        fails 'not permitted' 'setpriv --reuid 66 --regid 66 --clear-groups setfattr -x user.cairn.quota a/lab'
        fails 'only root and the operator' 'cairn quota lab --bytes 1G'
        fails 'only root and the operator' 'cairn quota lab/part --bytes 1G'
        same "$(cairn quota lab)" 'lab has 0 B of 1.0 MiB.'
        "#,
    );
}

#[test]
fn a_temporary_file_counts_while_it_is_open_and_no_longer() {
    run(
        &Cluster::start(&[]),
        r#"
        mkdir a/lab; cairn quota a/lab --bytes 10M
        python3 - <<'END'
import os, subprocess, tempfile
for _ in range(3):
    with tempfile.TemporaryFile(dir="a/lab", buffering=0) as file:
        for _ in range(6):
            file.write(bytes(1 << 20))
        os.fsync(file.fileno())
        said = subprocess.check_output(["cairn", "quota", "a/lab"], text=True)
        assert said == "a/lab has 6.0 MiB of 10.0 MiB.\n", said
END
        "#,
    );
}
