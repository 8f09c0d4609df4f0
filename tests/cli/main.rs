//! The `cairn` and `chunkd` commands, as a user meets them.

#[path = "../harness/mod.rs"]
mod harness;

mod append;
mod bench;
mod browser;
mod data;
mod disks;
mod files;
mod fsck;
mod fstab;
mod keeper;
mod lifecycle;
mod logs;
mod monitoring;
mod page;
mod restarts;
mod servers;
mod setup;
mod status;
mod tail;
mod usage;
mod users;

use harness::{Sandbox, free_ports};
use std::path::PathBuf;

/// Runs a script that must fail with one line, which holds `cause`. Returns its standard output.
#[track_caller]
fn refused(sandbox: &Sandbox, script: &str, cause: &str) -> String {
    let output = sandbox.script(script).output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.status.code(), Some(1), "{script}\n{stdout}{stderr}");
    assert!(
        stderr.lines().count() == 1 && stderr.contains(cause),
        "{script}\nwanted: {cause}\ngot: {stderr}"
    );
    stdout.into_owned()
}

#[track_caller]
fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
}

/// The replicas in a chunkd's directory, oldest first.
fn replicas(dir: PathBuf) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<PathBuf> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "chunk")).collect();
    paths.sort();
    paths
}
