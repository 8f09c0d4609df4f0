//! The directory in which a test runs `mr`: the top of a mount, or a local one.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::harness::{Cluster, Pid, Sandbox, succeed};

pub enum Dir {
    Mounted(Cluster),
    Local(Sandbox),
}

impl Dir {
    pub fn mounted() -> Dir {
        Dir::Mounted(Cluster::start(&[]))
    }

    pub fn local() -> Dir {
        Dir::Local(Sandbox::new())
    }

    pub fn cluster(&self) -> &Cluster {
        let Dir::Mounted(cluster) = self else { panic!("this directory is local") };
        cluster
    }

    fn sandbox(&self) -> &Sandbox {
        match self {
            Dir::Mounted(cluster) => cluster,
            Dir::Local(sandbox) => sandbox,
        }
    }

    pub fn root(&self) -> &Path {
        match self {
            Dir::Mounted(cluster) => &cluster.mnt,
            Dir::Local(sandbox) => sandbox.root(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Starts a chunkd on a host of its own, and returns it with a mount on that host. What is written there
    /// with one replica is on that chunkd alone.
    pub fn add_host(&self, host: &str) -> (Pid, PathBuf) {
        let cluster = self.cluster();
        let flags =
            format!("--cluster data/cluster.toml --dir {host}.disk --listen 127.0.0.1:0 --host {host}");
        let pid = cluster.sh(&format!("chunkd {flags} > {host}.disk.log 2>&1 & echo $!"));
        cluster.wait_for_status("the new chunkd to be up", |status| {
            status["chunkds"].as_array().unwrap().iter().any(|it| it["host"] == host && it["up"] == true)
        });
        (Pid(pid.trim().parse().unwrap()), cluster.mount(host, &["--host", host]))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.sandbox().command(program);
        command.current_dir(self.root());
        command
    }

    pub fn script(&self, script: &str) -> Command {
        let mut command = self.sandbox().script(script);
        command.current_dir(self.root());
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeed(&mut self.script(script))
    }

    /// Whether nothing runs but the cluster.
    pub fn is_idle(&self) -> bool {
        let serves = |program: &String| program.ends_with("cairn") || program.ends_with("chunkd");
        self.sandbox().processes().iter().all(|pid| pid.arguments().first().is_some_and(serves))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Runs `mr ARGUMENTS` with the output `out`, and gives the parts in order.
    #[track_caller]
    pub fn mr(&self, arguments: &str) -> String {
        self.sh(&format!("mr {arguments} -o out --overwrite -q; cat out/part-*"))
    }

    /// The same, and gives the summary.
    #[track_caller]
    pub fn summary(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("mr {arguments} -o out --overwrite --json"))).unwrap()
    }

    /// The same for a job that must fail and leave nothing behind, and gives its stderr.
    #[track_caller]
    pub fn refusal(&self, arguments: &str) -> String {
        let output = self.script(&format!("mr {arguments} -o refused")).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {stderr}", output.status);
        assert!(!self.path("refused").exists());
        assert_eq!(self.sh("find . -path './.mr-*/active/*'"), "");
        stderr
    }
}
