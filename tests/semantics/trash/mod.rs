//! The trash: what it keeps, who can get it back, and that it is never in the way.

mod bounds;
mod restoring;
mod users;

use crate::mounts::Mounts;
use serde_json::Value;

/// What the trash has from a path, oldest first, each as "HOW PATH" with the path from the sandbox's root.
#[track_caller]
fn items(mounts: &Mounts, path: &str) -> Vec<String> {
    describe(mounts, &mounts.sh(&format!("cairn trash list {path} --json")))
}

#[track_caller]
fn describe(mounts: &Mounts, json: &str) -> Vec<String> {
    let root = format!("{}/", mounts.root().display());
    let show = |item: &Value| {
        let path = item["path"].as_str().unwrap().strip_prefix(&root).unwrap();
        format!("{} {path}", item["how"].as_str().unwrap())
    };
    serde_json::from_str::<Vec<Value>>(json).unwrap().iter().map(show).collect()
}

/// What a command that must fail says.
#[track_caller]
fn refusal(mounts: &Mounts, command: &str) -> String {
    mounts.sh(&format!("if {command} 2>&1; then exit 1; fi"))
}
