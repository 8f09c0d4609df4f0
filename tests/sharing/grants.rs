//! Grants, through their mounts.

use crate::{
    harness::{Cluster, Pid, wait_until},
    mount_grant, run,
};
use std::{
    fs,
    io::{Read, Write},
    process::{Child, Stdio},
};

/// The empty directory `a/lab` is granted, and mounted at `lab`.
fn cluster_with_lab() -> Cluster {
    let cluster = Cluster::start(&[]);
    run(&cluster, "mkdir a/lab");
    mount_grant(&cluster, "lab", "--path /lab");
    cluster
}

#[test]
fn a_mount_shows_the_grants_directory_as_its_root_and_works_as_any_other() {
    let cluster = Cluster::start(&[]);
    run(&cluster, "mkdir -p a/teams/lab; echo secret > a/teams/secret; echo old > a/teams/lab/old");
    mount_grant(&cluster, "lab", "--path /teams/lab");
    run(
        &cluster,
        r#"
        same "$(ls -A lab)" old
        same "$(grep -c "$(grep -A2 '^private_key' data/cluster.toml | tail -1)" lab.toml || true)" 0
        same "$(grep '^token' lab.toml)" 'token = ""'
        mkdir -p source/deep; echo small > source/small
        for size in 20K 100K 3M; do head -c $size /dev/urandom > source/deep/$size; done
        cp -a source lab/; cp -a lab/source lab/copy
        diff -r source a/teams/lab/source; diff -r source lab/copy
        cp -a source a/teams/lab/given; diff -r source lab/given
        echo one >> lab/log; echo two >> a/teams/lab/log; echo three >> lab/log; sync lab/log
        same "$(xargs < lab/log)" 'one two three'
        python3 - <<'END'
import os, sqlite3, fcntl
with sqlite3.connect("lab/db") as db:
    db.execute("create table t as select 7 as n")
assert db.execute("select n from t").fetchall() == [(7,)]
fd = os.open("lab", os.O_TMPFILE | os.O_RDWR)
os.write(fd, b"later")
os.link(f"/proc/self/fd/{fd}", "lab/named", src_dir_fd=os.open(".", 0))
gone = open("lab/given/deep/3M", "rb")
os.unlink("a/teams/lab/given/deep/3M")
assert gone.read() == open("source/deep/3M", "rb").read()
held = open("lab/log")
fcntl.flock(held, fcntl.LOCK_EX)
assert os.system("flock -n a/teams/lab/log true") != 0
END
        same "$(cat a/teams/lab/named)" later
        chmod 750 a/teams/lab; same "$(stat -c %a lab)" 750
        rm lab/old a/teams/secret; cairn trash restore lab/old; same "$(cat lab/old)" old
        cairn trash list lab > listed; same "$(grep -c secret listed || true)" 0
        mv a/teams/lab a/renamed; echo still >> lab/log; same "$(tail -1 a/renamed/log)" still
        same "$(cairn grants --dir data | tail -1 | xargs)" 'lab /renamed any read and write'
        mv a/renamed/copy a/; fails 'No such file' 'ls lab/copy'
        "#,
    );
}

#[test]
fn a_grants_file_makes_nobody_a_server_or_an_operator() {
    let cluster = Cluster::start(&[]);
    run(
        &cluster,
        r#"
        cairn grant all all.toml --dir data | grep -x 'all may read and write /, as any user.'
        same "$(cairn status --cluster all.toml || true)" ''
        for command in status grants fsck 'revoke all' 'grant more more.toml' rekey 'master --dir m --listen 127.0.0.1:1'; do
            fails "operator's cluster file" "cairn $command --cluster all.toml"
        done
        fails "operator's cluster file" 'chunkd --dir c --listen 127.0.0.1:0 --cluster all.toml'
        fails 'a grant has that name' 'cairn grant all other.toml --dir data'; test ! -e other.toml
        fails 'all.toml exists' 'cairn grant other all.toml --dir data'
        fails 'no such directory' 'cairn grant other other.toml --path /missing --dir data'
        fails 'letters, digits' 'cairn grant "a b" other.toml --dir data'
        fails 'no grant is called other' 'cairn revoke other --dir data'
        fails 'its grant cannot change' 'cairn mount a --cluster all.toml'
        "#,
    );
}

#[test]
fn with_a_user_every_call_is_that_users() {
    let cluster = Cluster::start(&[]);
    run(
        &cluster,
        "install -d -m 1777 a/tmp; install -d -m 700 a/closed; echo hidden > a/closed/file
        echo theirs > a/tmp/theirs; echo private > a/tmp/private; chmod 600 a/tmp/private
        echo first >> a/tmp/drop; chmod 622 a/tmp/drop; echo ours > a/tmp/ours; chown 0:77 a/tmp/ours; chmod 660 a/tmp/ours",
    );
    mount_grant(&cluster, "ann", "--as 66:77");
    run(
        &cluster,
        r#"
        echo mine > ann/tmp/mine; chmod 600 ann/tmp/mine; same "$(stat -c %u:%g a/tmp/mine)" 66:77
        same "$(setpriv --reuid 99 --regid 99 --clear-groups cat ann/tmp/mine)" mine
        same "$(cat ann/tmp/theirs ann/tmp/ours | xargs)" 'theirs ours'
        echo more >> ann/tmp/ours; echo second >> ann/tmp/drop; same "$(xargs < a/tmp/drop)" 'first second'
        install -m 444 /etc/passwd ann/tmp/copy; cmp /etc/passwd ann/tmp/copy
        cp /bin/true ann/tmp/true; ann/tmp/true
        for script in 'cat ann/tmp/private' 'cat ann/tmp/drop' 'cat ann/closed/file' 'ls ann/closed' 'cd ann/closed' \
            'touch ann/new' 'echo x >> ann/tmp/theirs' 'echo x >> ann/tmp/copy' 'mv ann/closed ann/tmp/'; do
            fails 'Permission denied' "$script"
        done
        for script in 'rm -f ann/tmp/theirs' 'chmod 666 ann/tmp/theirs' 'chown 0 ann/tmp/mine' 'ln ann/tmp/private ann/tmp/link'; do
            fails 'not permitted' "$script"
        done
        tar cf one.tar -C /etc passwd; fails 'not permitted' 'tar xf one.tar -C ann/tmp'; cmp /etc/passwd a/tmp/passwd
        test ! -w ann/tmp/theirs; test -w ann/tmp/mine
        "#,
    );
}

#[test]
fn a_directory_that_is_restored_keeps_its_grant_and_its_quota() {
    let cluster = Cluster::start(&[]);
    run(&cluster, "mkdir a/lab; echo kept > a/lab/file; cairn quota a/lab --bytes 1M");
    mount_grant(&cluster, "lab", "--path /lab");
    run(
        &cluster,
        r#"
        rm -r a/lab; same "$(cairn grants --dir data | tail -1 | xargs)" 'lab (deleted) any read and write'
        cairn trash restore a/lab
        for try in $(seq 900); do test ! -e lab/file || break; sleep 0.1; done
        same "$(cat lab/file)" kept; fails 'quota exceeded' 'fill lab/more 2'
        "#,
    );
}

#[test]
fn new_keys_lose_no_data_and_shut_the_old_ones_out() {
    let cluster = Cluster::start(&[]);
    run(
        &cluster,
        r#"
        head -c 3M /dev/urandom > file; cp file a/; cairn grant lab lab.toml --dir data; cp data/cluster.toml old.toml
        fails 'the cluster is running' 'cairn rekey --dir data'
        cairn down --dir data; cairn rekey --dir data; cairn up a --dir data
        cmp file a/file
        for file in old.toml lab.toml; do fails 'its keys have been replaced' "cairn mount b --cluster $file --log b.log"; done
        cairn grants --dir data | grep 'grant it again'
        fails 'it had another path, user or access' 'cairn grant lab new.toml --read-only --dir data'
        cairn grant lab new.toml --dir data; cairn mount b --cluster new.toml --log b.log; cmp file b/file
        "#,
    );
}

#[test]
fn the_keys_are_not_replaced_under_a_mount_unless_that_is_forced() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    mount_grant(&cluster, "lab", "");
    let mut writer = Writer::start(&cluster, "lab");
    cluster.down();
    writer.write_second_line();
    run(
        &cluster,
        r#"
        cp data/cluster.toml before.toml
        if cairn rekey --dir data 2> said; then false; fi
        grep 'still in use by the mount at .*/b on .*, the mount at .*/lab on ' said; cmp before.toml data/cluster.toml
        "#,
    );
    cluster.up();
    writer.sync_and_end();
    assert_eq!(run(&cluster, "cat a/log"), "1\n2\n");
    cluster.down();
    run(&cluster, "cairn rekey --force --dir data; fails differ 'cmp before.toml data/cluster.toml'");
}

#[test]
fn a_mount_that_hung_while_the_keys_were_replaced_keeps_its_writes() {
    let cluster = Cluster::start(&[]);
    let point = cluster.mount("b", &[]);
    let (mount, writer) = hang_with_a_write(&cluster, "b");
    run(
        &cluster,
        "cairn down --dir data; cairn rekey --dir data; cairn rekey --force --dir data; cairn up a --dir data",
    );
    mount.resume();
    wait_until("the mount to be refused", || cluster.mount_log(&point).contains("calls and writes wait"));
    run(&cluster, "cairn down --dir data; mv data/cluster.toml.old data/cluster.toml; cairn up a --dir data");
    writer.sync_and_end();
    assert_eq!(run(&cluster, "cat a/log"), "1\n2\n");
}

#[test]
fn the_trash_of_an_earlier_directory_at_the_same_path_is_not_the_holders() {
    let cluster = Cluster::start(&[]);
    run(
        &cluster,
        "mkdir a/lab; echo secret > a/lab/old; cairn grant old old.toml --path /lab --dir data; rm -r a/lab; mkdir a/lab",
    );
    mount_grant(&cluster, "lab", "--path /lab");
    run(
        &cluster,
        r#"
        echo own > lab/new; rm lab/new; cairn trash list lab > listed
        same "$(grep -c 'lab/new' listed) $(grep -c 'lab/old' listed || true)" '1 0'
        fails 'trash' 'cairn trash restore lab/old'
        "#,
    );
}

#[test]
fn a_draft_that_is_moved_out_holds_up_no_other_writer() {
    let cluster = cluster_with_lab();
    run(
        &cluster,
        r#"
        python3 - <<'END'
import os
draft = os.open("lab/file", os.O_CREAT | os.O_RDWR)
os.write(draft, b"first\n")
os.fsync(draft)
os.rename("a/lab/file", "a/file")
with open("a/file", "ab") as other:
    other.write(b"second\n")
END
        same "$(xargs < a/file)" 'first second'
        "#,
    );
}

#[test]
fn every_write_that_returned_is_in_a_log_that_is_moved_out() {
    let cluster = cluster_with_lab();
    run(
        &cluster,
        r#"
        exec 3>> lab/log; echo 1 >&3; sync lab/log; echo 2 >&3
        mv a/lab/log a/
        fails 'No such file' 'echo 3 >&3'
        same "$(xargs < a/log)" '1 2'
        "#,
    );
}

/// A program that has the `log` of a mount open. If the test had, each process that it starts would wait for the mount.
struct Writer(Child);

impl Writer {
    /// Returns once a first line is stable.
    fn start(cluster: &Cluster, mount: &str) -> Writer {
        let program = "
import os, sys
log = os.open(sys.argv[1], os.O_CREAT | os.O_WRONLY | os.O_APPEND)
os.write(log, b'1\\n')
os.fsync(log)
os.write(1, b'.')
os.read(0, 1)
os.write(log, b'2\\n')
os.write(1, b'.')
os.read(0, 1)
os.fsync(log)";
        let mut command = cluster.command("python3");
        command.args(["-c", program, &format!("{mount}/log")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut writer = Writer(command.spawn().unwrap());
        writer.await_write();
        writer
    }

    fn await_write(&mut self) {
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    fn write_second_line(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b".").unwrap();
        self.await_write();
    }

    fn sync_and_end(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

/// Leaves a mount stopped, with a second line in its `log` that it has accepted and could not store.
fn hang_with_a_write(cluster: &Cluster, name: &str) -> (Pid, Writer) {
    let mut writer = Writer::start(cluster, name);
    let (mount, chunkds) = (cluster.mount_pid(&cluster.path(name)), cluster.chunkds());
    for chunkd in &chunkds {
        chunkd.pause();
    }
    writer.write_second_line();
    mount.pause();
    // What they have been sent goes with them.
    for chunkd in chunkds {
        chunkd.crash();
    }
    (mount, writer)
}

fn wait_for_mounts(cluster: &Cluster, count: usize) {
    cluster.wait_for_status("the mounts", |status| status["mounts"].as_array().unwrap().len() == count);
}

#[test]
fn a_file_stays_in_its_grant_while_a_mount_that_hangs_may_hold_writes_even_under_a_new_leader() {
    let cluster = Cluster::start(&[]);
    run(&cluster, "mkdir -p a/lab/inner; touch a/lab/{other,linked}; ln a/lab/linked a/");
    mount_grant(&cluster, "lab", "--path /lab");
    wait_for_mounts(&cluster, 2);
    let (mount, writer) = hang_with_a_write(&cluster, "lab");
    run(
        &cluster,
        r#"
        fails 'resource busy' 'mv a/lab/log a/'; fails 'resource busy' 'rm a/lab/linked'
        grep 'EBUSY: no file can leave grant lab: the mount at .*/lab on .* is silent.*cairn revoke lab' data/logs/mount.log
        grep '/lab/log cannot leave grant lab' data/logs/master*
        mv a/lab/other a/lab/inner/; rm a/lab/inner/other
        "#,
    );
    cluster.leader().crash();
    run(&cluster, "fails 'resource busy' 'mv a/lab/log a/'");

    mount.resume();
    wait_until("the move to work", || fs::rename(cluster.path("a/lab/log"), cluster.path("a/log")).is_ok());
    assert_eq!(run(&cluster, "cat a/log; mv a/log a/lab/"), "1\n2\n");
    writer.sync_and_end();
}

#[test]
fn a_mount_keeps_no_file_in_its_grant_once_it_is_unmounted_found_dead_or_revoked() {
    let cluster = Cluster::start(&[]);
    run(&cluster, "mkdir a/lab; touch a/lab/{1,2,3,4}");
    mount_grant(&cluster, "lab", "--path /lab");
    mount_grant(&cluster, "reader", "--path /lab --read-only");
    wait_for_mounts(&cluster, 3);
    let point = cluster.path("lab");
    let mount_again = || {
        run(&cluster, "cairn mount lab --cluster lab.toml --log lab.log; ls lab");
        let pid = cluster.mount_pid(&point).0;
        cluster.wait_for_status("the new mount", |status| {
            status["mounts"].as_array().unwrap().iter().any(|mount| mount["pid"] == pid)
        });
    };
    cluster.kill_mount(&cluster.path("reader"));
    cluster.unmount(&point);
    wait_for_mounts(&cluster, 2);
    run(&cluster, "mv a/lab/1 a/");

    mount_again();
    cluster.kill_mount(&point);
    cluster.unmount(&point);
    mount_again();
    run(&cluster, "mv a/lab/2 a/");

    // The operator's mount is on the same machine.
    cluster.kill_mount(&point);
    wait_until("the move to work", || fs::rename(cluster.path("a/lab/3"), cluster.path("a/3")).is_ok());

    cluster.unmount(&point);
    mount_again();
    let mount = cluster.mount_pid(&point);
    mount.pause();
    run(&cluster, "fails 'resource busy' 'mv a/lab/4 a/'; cairn revoke lab --dir data; mv a/lab/4 a/");
    mount.resume();
}

#[test]
fn a_new_mount_at_the_path_of_one_that_hangs_does_not_give_up_its_writes() {
    let cluster = cluster_with_lab();
    wait_for_mounts(&cluster, 2);
    let (mount, writer) = hang_with_a_write(&cluster, "lab");
    run(
        &cluster,
        "umount --lazy --no-canonicalize $PWD/lab; cairn mount lab --cluster lab.toml --log lab.log",
    );
    run(&cluster, "fails 'resource busy' 'mv a/lab/log a/'");
    let named = format!("(process {}) is silent", mount.0);
    cluster.wait_for_status("a warning of the hung mount", |status| {
        status["warnings"].to_string().contains(&named)
    });

    mount.resume();
    wait_until("the move to work", || fs::rename(cluster.path("a/lab/log"), cluster.path("a/log")).is_ok());
    assert_eq!(run(&cluster, "cat a/log; mv a/log a/lab/"), "1\n2\n");
    writer.sync_and_end();
}

#[test]
fn every_write_that_returned_is_in_a_directory_that_is_moved_out_under_its_writers() {
    let cluster = cluster_with_lab();
    run(
        &cluster,
        r#"
        python3 - <<'END'
import itertools, os, subprocess, threading, time

def new_files(at, written):
    for number in itertools.count():
        file = os.open(f"{at}/new-{number}", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        os.write(file, b"small")
        written[f"new-{number}"] = b"small"
        threading.Timer(0.1, os.close, [file]).start()

def log(at, written):
    file, written["log"] = os.open(f"{at}/log", os.O_CREAT | os.O_WRONLY | os.O_APPEND), bytearray()
    while os.write(file, b"line\n"):
        written["log"] += b"line\n"

def draft(at, written):
    file = os.open(f"{at}/draft", os.O_CREAT | os.O_WRONLY)
    for number in itertools.count():
        os.pwrite(file, b"%12d" % number, 0)
        written["draft"] = b"%12d" % number

def until_refused(writer, *arguments):
    try:
        writer(*arguments)
    except OSError:
        pass

for turn in range(4):
    if turn == 2:
        subprocess.run(["cairn", "quota", "a/lab", "--bytes", "1G"], check=True)
    # A draft that stays is not published half done.
    staying = os.open(f"lab/staying-{turn}", os.O_CREAT | os.O_WRONLY)
    os.write(staying, b"first")
    os.fsync(staying)
    os.pwrite(staying, b"F", 0)
    os.mkdir(f"lab/{turn}")
    resting = os.open(f"lab/{turn}/resting", os.O_CREAT | os.O_WRONLY)
    os.write(resting, b"first")
    os.pwrite(resting, b"F", 0)
    written = {"resting": b"First"}
    threads = [threading.Thread(target=until_refused, args=(writer, f"lab/{turn}", written), daemon=True) for writer in (new_files, log, draft)]
    for thread in threads:
        thread.start()
    while not {"new-3", "log", "draft"} <= written.keys():
        time.sleep(0.01)
    os.rename(f"a/lab/{turn}", f"a/{turn}")
    for thread in threads:
        thread.join()
    for name, content in written.items():
        found = open(f"a/{turn}/{name}", "rb").read()
        assert found == content, (turn, name, len(found), len(content), found[-12:], content[-12:])
    assert open(f"a/lab/staying-{turn}", "rb").read() == b"first"
END
        "#,
    );
}

#[test]
fn a_holder_takes_snapshots_and_follows_logs_and_its_schedule_ends_with_its_grant() {
    let cluster = Cluster::start(&[]);
    run(&cluster, "mkdir -p a/lab/{work,hourly} a/other; cairn snapshot a/other a/theirs");
    mount_grant(&cluster, "lab", "--path /lab");
    run(
        &cluster,
        r#"
        echo one >> lab/work/log; cairn snapshot lab/work lab/monday
        cairn snapshot --list lab > listed; same "$(grep -c monday listed) $(grep -c theirs listed || true)" '1 0'
        cairn tail --from-start lab/work/log > followed & follower=$!
        until test -s followed; do sleep 0.1; done; kill -STOP $follower
        echo two >> lab/work/log; cairn rotate lab/work/log lab/work/log.1; echo three >> lab/work/log; kill -CONT $follower
        until grep -q three followed; do sleep 0.1; done; kill $follower; same "$(xargs < followed)" 'one two three'
        cairn snapshot lab/work lab/hourly --every 1s --keep 2
        until ls lab/hourly | grep -q .; do sleep 0.1; done
        "#,
    );
    cluster.admin(&["revoke", "lab"]);
    cluster
        .wait_for_status("the schedule to fail", |status| status["problems"].to_string().contains("revoked"));
}

#[test]
fn a_holders_calls_are_in_the_histograms() {
    let cluster = Cluster::start(&[]);
    mount_grant(&cluster, "all", "");
    let timed = || -> u64 {
        let status = cluster.status();
        let counts = status["latencies"]["leader"]["changes"]["counts"].as_array().unwrap();
        counts.iter().map(|count| count.as_u64().unwrap()).sum()
    };
    let before = timed();
    run(&cluster, "mkdir all/{1..50}");
    assert!(timed() >= before + 50);
}
