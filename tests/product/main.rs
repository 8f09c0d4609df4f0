//! Cairn as a whole, as a newcomer meets it: the package, the demo, the manual, and what all executables do alike.

#[path = "../harness/mod.rs"]
mod harness;

mod demo;
mod gateways;
mod habits;
mod manual;
mod package;
mod privacy;
mod scratch;

use std::path::{Path, PathBuf};

const PROGRAMS: [&str; 7] = ["cairn", "chunkd", "lockd", "mr", "search", "tabled", "topic"];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A page's fenced blocks in one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(source(page)).unwrap();
    let starts = text.split(&format!("```{language}\n")).map(String::from).skip(1).collect::<Vec<_>>();
    starts.iter().map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect()
}

/// Runs a script with a network and a table of mounts of its own, so that it can take well-known ports. Gives all
/// that it printed.
#[track_caller]
fn isolated(sandbox: &harness::Sandbox, script: &str) -> String {
    std::fs::write(sandbox.path("script"), format!("ip link set lo up\n{script}")).unwrap();
    let run = "HOME=$PWD unshare --net --mount bash -euxo pipefail script > script.log 2>&1; cat script.log";
    sandbox.sh(run)
}
