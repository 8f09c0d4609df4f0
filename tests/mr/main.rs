//! `mr`, Spark and DuckDB as users run them, on real mounts.

#[path = "../harness/mod.rs"]
mod harness;

mod dir;
mod engines;
mod faults;
mod input;
mod jobs;
mod patterns;
mod placement;
mod script;
mod sheets;
mod streaming;

use std::path::Path;

use dir::Dir;

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// A file of the repository.
fn source(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name).to_str().unwrap().to_owned()
}
