//! `mr` as users run it: in a plain directory where that shows enough, and on real mounts where it does not.

#[path = "../harness/mod.rs"]
mod harness;

mod faults;
mod input;
mod jobs;
mod patterns;
mod script;
mod streaming;

use std::path::Path;

use harness::Sandbox;
use serde_json::Value;

trait Jobs {
    /// Runs `mr ARGUMENTS` with the output `out`, and gives the parts in order.
    fn mr(&self, arguments: &str) -> String;
    /// The same, and gives the summary.
    fn summary(&self, arguments: &str) -> Value;
    /// The same for a job that must fail and leave nothing behind, and gives its stderr.
    fn refusal(&self, arguments: &str) -> String;
    fn write(&self, name: &str, content: impl AsRef<[u8]>);
}

impl Jobs for Sandbox {
    #[track_caller]
    fn mr(&self, arguments: &str) -> String {
        self.sh(&format!("mr {arguments} -o out --overwrite -q; cat out/part-*"))
    }

    #[track_caller]
    fn summary(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("mr {arguments} -o out --overwrite --json"))).unwrap()
    }

    #[track_caller]
    fn refusal(&self, arguments: &str) -> String {
        let output = self.script(&format!("mr {arguments} -o refused")).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {stderr}", output.status);
        assert!(!self.path("refused").exists());
        assert_eq!(self.sh("find . -path './.mr-*/active/*'"), "");
        stderr
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
}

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
