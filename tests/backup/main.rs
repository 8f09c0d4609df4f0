//! `cairn backup` and `cairn restore`, with real processes and mounts.

#[path = "../harness/mod.rs"]
mod harness;

mod damage;
mod destinations;
mod increments;
mod interruptions;
mod restoring;
mod snapshots;
mod stores;

use harness::{Cluster, Sandbox, succeed};
use serde_json::Value;
use std::{fs, path::PathBuf};

const MIB: u64 = 1 << 20;

/// `describe DIR` prints all that any filesystem shows of a tree, and `same A B` compares two trees by that.
/// A mount may show a directory's old time for a second after a snapshot was put in it, which `outwait_lease` allows for.
const PRELUDE: &str = r#"
    trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
    describe() (
        cd "$1"
        find . -type d -printf '%p %m %U %G %T@\n' -o -printf '%p %y %m %U %G %T@ %s %n %l\n' | sort
        find . -type f -print0 | sort -z | xargs -0r cksum
        find . \( -type b -o -type c \) -print0 | sort -z | xargs -0r stat -c '%n %t %T'
        find . -print0 | sort -z | xargs -0 getfattr --no-dereference --dump --match - --encoding hex
    )
    same() { describe "$1" > first.txt; describe "$2" > second.txt; diff first.txt second.txt >&2; }
    outwait_lease() { sleep 1.1; }
    noise() { head -c "$1" /dev/urandom; }
    soon() { for _ in $(seq 900); do eval "$*" > /dev/null 2>&1 && return; sleep 0.1; done; false; }
"#;

#[track_caller]
fn sh(sandbox: &Sandbox, script: &str) -> String {
    succeed(&mut sandbox.script(&format!("{PRELUDE}{script}")))
}

/// Runs a script that must fail with an error that holds `cause`. Returns the lines before that error.
#[track_caller]
fn refused(sandbox: &Sandbox, script: &str, cause: &str) -> Vec<String> {
    let output = sandbox.script(script).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{script}\n{stderr}");
    let mut lines: Vec<String> = stderr.lines().map(String::from).collect();
    assert!(
        lines.pop().is_some_and(|error| error.contains(cause)),
        "{script}\nwanted: {cause}\ngot: {stderr}"
    );
    lines
}

#[track_caller]
fn json(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.sh(&format!("{command} --json"))).unwrap()
}

/// Backs the first mount up into `vault`, and returns how much that has grown.
#[track_caller]
fn back_up(cluster: &Cluster) -> u64 {
    let before = if cluster.path("vault").exists() { size_of(cluster, "vault") } else { 0 };
    cluster.sh("cairn backup a vault");
    size_of(cluster, "vault") - before
}

/// The lengths of all the files below a directory.
fn size_of(sandbox: &Sandbox, directory: &str) -> u64 {
    let lengths = sandbox.sh(&format!("find {directory} -type f -printf '%s\\n'"));
    lengths.lines().map(|length| length.parse::<u64>().unwrap()).sum()
}

/// The finished bundles in `vault`.
fn bundles(sandbox: &Sandbox) -> Vec<PathBuf> {
    let entries = fs::read_dir(sandbox.path("vault/bundles")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_none()).collect()
}

/// A cluster with one chunkd, for tests that move much data.
fn small_cluster() -> Cluster {
    Cluster::start(&["--chunkds", "1", "--replicas", "1"])
}

fn jobs_done(status: &Value, name: &str) -> u64 {
    let job = status["jobs"].as_array().unwrap().iter().find(|job| job["name"] == name);
    job.and_then(|job| job["done"].as_u64()).unwrap_or(0)
}
