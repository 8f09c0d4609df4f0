//! The master's directory is deleted, damaged or put back from an old copy.

use crate::harness::{Cluster, Pid, wait_for, wait_until};
use serde_json::Value;
use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

/// All that was closed this long before the loss is back.
const PROMISE: Duration = Duration::from_secs(2);
/// A file for the master, one for a pack, and one for a chunk.
const SIZES: [usize; 3] = [100, 40_000, 1 << 20];

fn content(number: usize) -> Vec<u8> {
    let mut state = number as u64;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    (0..SIZES[number % SIZES.len()]).map(|_| next()).collect()
}

/// `fsync` is there for its error, which `close` would not report.
fn store(path: &Path, number: usize) -> io::Result<u64> {
    let mut file = File::create(path)?;
    file.write_all(&content(number))?;
    file.sync_all()?;
    Ok(file.metadata()?.ino())
}

fn with_files(flags: &[&str]) -> Cluster {
    let cluster = Cluster::start(flags);
    for number in 0..SIZES.len() {
        store(&cluster.mnt.join(number.to_string()), number).unwrap();
    }
    cluster
}

#[track_caller]
fn check_files(cluster: &Cluster) {
    for number in 0..SIZES.len() {
        assert!(fs::read(cluster.mnt.join(number.to_string())).unwrap() == content(number), "file {number}");
    }
    cluster.sh("cairn status --dir data --wait 1m; cairn fsck --dir data");
}

fn wait_until_kept(cluster: &Cluster, holders: usize) -> Value {
    cluster.wait_for_status("the chunkds to have the state", |status| {
        let kept = &status["kept"];
        kept["holders"].as_array().is_some_and(|all| all.len() == holders) && kept["pending_changes"] == 0
    })
}

fn files_ending(dir: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path());
    paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
}

fn on_chunkds(cluster: &Cluster, ending: &str) -> Vec<PathBuf> {
    let chunkds =
        (1..).map(|number| cluster.data.join(format!("chunkd-{number}"))).take_while(|dir| dir.exists());
    let mut files: Vec<_> = chunkds.flat_map(|dir| files_ending(&dir, ending)).collect();
    files.sort();
    files
}

fn flip(path: &Path, at: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ 1], at).unwrap();
}

fn server(cluster: &Cluster, name: &str) -> Pid {
    cluster.process_with(&["--listen", cluster.data.join(name).to_str().unwrap()])
}

#[track_caller]
fn refusal(cluster: &Cluster, command: &str) -> String {
    cluster.sh(&format!("! {command} 2>&1"))
}

fn recover_command(cluster: &Cluster) -> String {
    let file = fs::read_to_string(&cluster.file).unwrap();
    let address = file.lines().find(|line| line.starts_with("masters")).unwrap().split('"').nth(1).unwrap();
    format!("cairn recover-master {address} --cluster data/cluster.toml --dir data/master-1")
}

pub fn up_rebuilds_a_master_that_was_killed_and_deleted_under_load() {
    delete_under_load(true);
}

pub fn up_rebuilds_a_master_whose_directory_was_deleted_while_it_ran() {
    delete_under_load(false);
}

fn delete_under_load(kills: bool) {
    let cluster = with_files(&[]);
    // It starts first, as a child that inherited the files below would wait for the master to close them.
    let mut operator = cluster.script("read; until rm -rf data/master-1; do :; done; cairn up a --dir data");
    let mut operator = operator.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut log = File::options().create(true).append(true).open(cluster.mnt.join("log")).unwrap();
    log.write_all(b"before\n").and_then(|()| log.sync_all()).unwrap();
    log.lock().unwrap();
    let reader = File::open(cluster.mnt.join("2")).unwrap();
    let (stored, is_over) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(false)));
    let writers = [0, 1].map(|writer| {
        let (stored, is_over, mnt) = (stored.clone(), is_over.clone(), cluster.mnt.clone());
        thread::spawn(move || {
            for number in (writer..).step_by(2).take_while(|_| !*is_over.lock().unwrap()) {
                let path = mnt.join(format!("load-{number}"));
                let Ok(inode) = store(&path, number) else { return };
                stored.lock().unwrap().push((path, number, inode, Instant::now()));
            }
        })
    });
    let old_enough =
        |at: Instant| stored.lock().unwrap().iter().filter(|file| file.3 + PROMISE <= at).count();
    wait_until("files that must come back", || old_enough(Instant::now()) >= 12);

    let lost_at = Instant::now();
    if kills {
        server(&cluster, "master-1").kill();
    }
    operator.stdin.take().unwrap().write_all(b"go\n").unwrap();
    let up = operator.wait_with_output().unwrap();
    *is_over.lock().unwrap() = true;
    let said = String::from_utf8_lossy(&up.stdout);
    assert!(up.status.success(), "{said}");
    assert!(said.contains("master-1 from the state that chunkd") && said.contains("last 2 s"), "{said}");
    writers.into_iter().for_each(|writer| writer.join().unwrap());

    let store_new = |number| store(&cluster.mnt.join(format!("new-{number}")), number).unwrap();
    let new_inode = (0..SIZES.len()).map(store_new).min().unwrap();
    for (path, number, inode, closed) in stored.lock().unwrap().iter() {
        let found = fs::read(path).unwrap_or_default();
        assert!(content(*number).starts_with(&found) && (*inode < new_inode || *closed > lost_at));
        assert!(found == content(*number) || *closed + PROMISE > lost_at, "{} is not back", path.display());
    }
    assert!(log.write_all(b"after\n").and_then(|()| log.sync_all()).is_err(), "an old handle took a write");
    assert!(reader.read_at(&mut [0], 0).is_err(), "an old handle gave a read");
    assert_eq!(cluster.sh("flock -w 60 a/log sh -c 'echo again >> a/log'; cat a/log"), "before\nagain\n");
    check_files(&cluster);
}

pub fn up_rebuilds_a_master_with_a_flipped_bit_and_sets_the_damage_aside() {
    let cluster = with_files(&[]);
    let dir = cluster.data.join("master-1");
    let last_log =
        || files_ending(&dir, "").into_iter().filter(|path| path.to_str().unwrap().contains("/log-")).max();
    // After the first rebuild, the rows are in `state`.
    let in_every_small_file = |path: &Path| {
        let (bytes, small) = (fs::read(path).unwrap(), content(0));
        Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(&small)).map(|at| at as u64))
    };
    for (round, name) in ["log", "state", "master", "master's version"].into_iter().enumerate() {
        // No wait comes between this and the stop, which must therefore send it.
        cluster.sh(&format!("echo {round} > a/round"));
        cluster.down();
        let (path, places) = match name {
            "log" => (last_log().unwrap(), vec![40]),
            "state" => (dir.join("state"), in_every_small_file(&dir.join("state"))),
            "master" => (dir.join("master"), vec![20]),
            _ => (dir.join("master"), vec![8]),
        };
        assert!(!places.is_empty());
        places.into_iter().for_each(|at| flip(&path, at));
        let said = cluster.sh("cairn up a --dir data");
        assert!(
            said.contains("was damaged") && said.contains("from the state that chunkd"),
            "{name}: {said}"
        );
        let aside = said.split("What it held is in ").nth(1).unwrap().split(',').next().unwrap();
        assert!(Path::new(aside).join(path.file_name().unwrap()).exists());
        assert_eq!(cluster.sh("cat a/round"), format!("{round}\n"));
        check_files(&cluster);
    }

    let master = server(&cluster, "master-1");
    flip(&dir.join("master"), 20);
    wait_until("the master to notice", || !master.is_running());
    assert!(cluster.sh("cairn up a --dir data").contains("was damaged"));
    check_files(&cluster);
}

pub fn an_old_copy_of_the_masters_directory_is_refused_and_deletes_nothing() {
    let cluster = Cluster::start(&[]);
    cluster.down();
    cluster.sh("cp -a data/master-1 old; cairn up a --dir data");
    for number in 0..SIZES.len() {
        store(&cluster.mnt.join(number.to_string()), number).unwrap();
    }
    cluster.down();
    let replicas = on_chunkds(&cluster, ".chunk");
    let is_refused = || {
        let said = refusal(&cluster, "cairn up a --dir data");
        assert!(said.contains("is an old copy") && said.contains("cairn recover-master"), "{said}");
        assert_eq!(on_chunkds(&cluster, ".chunk"), replicas);
    };
    cluster.sh("mv data/master-1 last; cp -a old data/master-1");
    // Each start takes it further along a history of its own.
    is_refused();
    is_refused();

    assert!(cluster.sh(&recover_command(&cluster)).contains("from the state that chunkd"));
    cluster.sh("mv data/master-1 rebuilt; mv last data/master-1");
    is_refused();
    cluster.sh("rm -r data/master-1; mv rebuilt data/master-1");
    cluster.up();
    check_files(&cluster);
}

pub fn a_rebuild_waits_for_the_chunkds_that_may_have_a_newer_state() {
    let cluster = with_files(&[]);
    wait_until_kept(&cluster, 3);
    server(&cluster, "chunkd-1").kill();
    cluster.sh("echo newer > a/newer; cairn down --dir data; rm -r data/master-1/*");
    cluster.sh("mv data/chunkd-2 two; mv data/chunkd-3 three");
    let said = refusal(&cluster, &format!("{} --wait 3s", recover_command(&cluster)));
    assert!(said.contains("may have a newer state") && said.contains("--accept-older"), "{said}");
    assert_eq!(cluster.sh("ls -A data/master-1"), "");

    cluster.sh("rm -r data/chunkd-[23]; mv two data/chunkd-2; mv three data/chunkd-3");
    cluster.up();
    assert_eq!(cluster.sh("cat a/newer"), "newer\n");
    check_files(&cluster);
}

pub fn replicas_that_were_made_in_the_lost_moment_do_not_stay() {
    let cluster = with_files(&[]);
    cluster.sh("cairn seal a/2");
    wait_until_kept(&cluster, 3);
    cluster.down();
    // The chunkds are put back to this moment, but for their replicas.
    let replicas = on_chunkds(&cluster, ".chunk");
    cluster.sh("cd data; cp -a --parents chunkd-*/*.kept ..");
    cluster.up();
    cluster.sh("seq 500000 >> a/lost; cairn seal a/lost");
    let positions = || on_chunkds(&cluster, "/seen").into_iter().map(|seen| fs::read(seen).unwrap());
    let before: Vec<Vec<u8>> = positions().collect();
    cluster.sh("chmod 600 a/lost");
    wait_until("the chunkds to hear how far the master has got", || {
        positions().zip(&before).all(|(now, before)| now != *before)
    });
    cluster.down();
    let mut strays = on_chunkds(&cluster, ".chunk");
    strays.retain(|replica| !replicas.contains(replica));
    assert!(!strays.is_empty());
    cluster.sh("rm -r data/master-1 data/chunkd-*/*.kept; cp -a chunkd-* data/");
    let said = cluster.sh("cairn up a --dir data");
    assert!(said.contains("known to be gone") && !cluster.mnt.join("lost").exists(), "{said}");
    wait_until("the replicas of the lost moment to go", || !strays.iter().any(|stray| stray.exists()));
    check_files(&cluster);
}

pub fn a_state_that_lacks_thousands_of_changes_is_taken_only_when_asked_for() {
    let cluster = with_files(&[]);
    cluster.down();
    cluster.sh("cd data; cp -a --parents chunkd-*/*.kept ..");
    cluster.up();
    thread::sleep(PROMISE);
    cluster.sh("mkdir a/directory-{1..2500}; seq 500000 > a/later");
    // The chunkds hear how far the master has got, in the answers to their heartbeats.
    thread::sleep(PROMISE);
    cluster.down();
    cluster.sh("rm -r data/master-1 data/chunkd-*/*.kept; cp -a chunkd-* data/");
    let replicas = on_chunkds(&cluster, ".chunk");
    let said = refusal(&cluster, "cairn up a --dir data");
    assert!(said.contains("lacks thousands of changes") && said.contains("--accept-older"), "{said}");
    assert_eq!(on_chunkds(&cluster, ".chunk"), replicas);
    cluster.sh(&format!("{} --accept-older", recover_command(&cluster)));
    cluster.up();
    check_files(&cluster);
}

pub fn a_handle_fails_after_a_rebuild_although_the_mounts_process_is_new() {
    let cluster = with_files(&[]);
    wait_until_kept(&cluster, 3);
    let mut reader =
        cluster.script("exec < a/2; touch opened; until [ -e go ]; do sleep 0.1; done; ! cat > read");
    let mut reader = reader.spawn().unwrap();
    wait_until("the file to be open", || cluster.path("opened").exists());
    let mount = cluster.mount_pid(&cluster.mnt);
    server(&cluster, "master-1").kill();
    mount.crash();
    cluster.sh("rm -r data/master-1; cairn up a --dir data; touch go");
    assert!(reader.wait().unwrap().success(), "an old handle gave a read");
    check_files(&cluster);
}

pub fn the_state_moves_off_chunkds_that_die_drain_or_damage_it() {
    let cluster = with_files(&["--chunkds", "4", "--replicas", "2", "--grace", "1s"]);
    let holder = |status: &Value| {
        let holders = status["kept"]["holders"].as_array().unwrap();
        let mut chunkds = status["chunkds"].as_array().unwrap().iter();
        chunkds.find(|chunkd| holders.contains(&chunkd["address"])).unwrap().clone()
    };
    let wait_until_left = |chunkd: &Value| {
        wait_for("the state to move", || {
            let status = wait_until_kept(&cluster, 2);
            (!status["kept"]["holders"].as_array().unwrap().contains(&chunkd["address"])).then_some(status)
        })
    };
    let copies = |chunkd: &Value| files_ending(Path::new(chunkd["dir"].as_str().unwrap()), ".kept");
    let drained = holder(&wait_until_kept(&cluster, 2));
    cluster.admin(&["drain", drained["address"].as_str().unwrap(), "--wait"]);
    let dead = holder(&wait_until_left(&drained));
    wait_until("the drained chunkd's copy to go", || copies(&drained).is_empty());
    Pid::of(&dead).kill();
    let damaged = holder(&wait_until_left(&dead));

    let [copy] = &copies(&damaged)[..] else { panic!("a holder has one copy") };
    flip(copy, 600);
    Pid::of(&damaged).crash();
    wait_until("a new copy to replace the damaged one", || !copy.exists() && copies(&damaged).len() == 1);
    wait_until_kept(&cluster, 2);
    cluster.sh("cairn down --dir data; rm -r data/master-1");
    cluster.up();
    check_files(&cluster);
}

pub fn no_commit_waits_for_the_chunkds() {
    let cluster = with_files(&[]);
    wait_until_kept(&cluster, 3);
    let chunkds = cluster.chunkds();
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    cluster.sh("timeout 60 mkdir a/directory-{1..50}");
    cluster.wait_for_status("a note of the lag", |status| status["notes"].to_string().contains("s behind"));
    chunkds.iter().for_each(|chunkd| chunkd.resume());
    wait_until_kept(&cluster, 3);
    server(&cluster, "master-1").kill();
    cluster.sh("rm -r data/master-1; cairn up a --dir data; rmdir a/directory-{1..50}");
}

pub fn the_kept_state_stays_small_under_churn() {
    let cluster = with_files(&["--chunkds", "1", "--replicas", "1"]);
    // 64 MiB go through the log, and the state never has more than 64 KiB of them.
    cluster.sh("python3 -c \"
import os
for _ in range(1024): os.setxattr('a/0', 'user.churn', os.urandom(65536))\"");
    wait_until("a new base", || wait_until_kept(&cluster, 1)["kept"]["bytes"].as_u64().unwrap() < 24 << 20);
    wait_until("the old copy to go", || on_chunkds(&cluster, ".kept").len() == 1);
    let value = cluster.sh("getfattr --only-values -n user.churn a/0 | sha1sum");
    cluster.sh("cairn down --dir data; rm -r data/master-1");
    cluster.up();
    assert_eq!(cluster.sh("getfattr --only-values -n user.churn a/0 | sha1sum"), value);
    check_files(&cluster);
}

pub fn up_rebuilds_three_masters_that_are_all_lost() {
    let cluster = with_files(&["--masters", "3"]);
    wait_until_kept(&cluster, 3);
    cluster.masters().into_iter().for_each(Pid::kill);
    flip(&cluster.data.join("master-2/master"), 20);
    cluster.sh("rm -r data/master-[13]");
    let said = cluster.sh("cairn up a --dir data");
    assert!(said.contains("master-2 starts anew") && said.contains("with 3 masters"), "{said}");
    check_files(&cluster);
    cluster.leader().kill();
    cluster.sh("mkdir a/after");
}
