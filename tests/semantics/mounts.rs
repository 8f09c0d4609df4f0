//! A cluster with two mounts, which is what nearly every test here starts from.

use crate::harness::{Cluster, Pid, Sandbox, wait_until};
use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// Scripts run in the sandbox's root, where the mounts are `a` and `b`.
pub struct Mounts {
    cluster: Cluster,
    pub a: PathBuf,
    pub b: PathBuf,
}

impl Deref for Mounts {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Mounts {
    pub fn start() -> Mounts {
        Mounts::with(&[], &[])
    }

    /// For tests of the space that deleting gives back.
    pub fn without_trash() -> Mounts {
        let mounts = Mounts::start();
        mounts.sh("cairn trash keep a 0");
        mounts
    }

    /// With flags for `cairn up`, which makes `a`, and for the `cairn mount` that makes `b`.
    pub fn with(up: &[&str], mount: &[&str]) -> Mounts {
        keep_descriptors_private();
        let cluster = Cluster::start(up);
        Mounts { a: cluster.mnt.clone(), b: cluster.mount("b", mount), cluster }
    }

    /// One name, as each of the mounts shows it.
    pub fn both(&self, name: impl AsRef<Path>) -> (PathBuf, PathBuf) {
        (self.a.join(&name), self.b.join(&name))
    }

    /// `kill -9` of the process that serves a mount. Returns once another has answered a call that needs no
    /// cluster, and gives how long that took.
    pub fn restart(&self, point: &Path) -> Duration {
        let (directory, server) = (fs::File::open(point).unwrap(), self.mount_pid(point));
        self.restart_holding(&directory, server)
    }

    /// As `restart`, with a directory of the mount that is open already.
    pub fn restart_holding(&self, directory: &fs::File, server: Pid) -> Duration {
        let start = Instant::now();
        server.kill();
        directory.sync_all().unwrap();
        start.elapsed()
    }

    /// Swaps a copy of the executable into `b`.
    pub fn swap_b(&self, flags: &str) {
        self.sh(&format!(
            "cp --remove-destination $(command -v cairn) newer; ./newer mount b --dir data {flags}"
        ));
    }

    /// Every master and chunkd.
    pub fn all_servers(&self) -> Vec<Pid> {
        [self.masters(), self.chunkds()].concat()
    }

    /// How many replicas each of a file's slices has.
    pub fn replica_counts(&self, path: &Path) -> Vec<usize> {
        let mut lines = vec![0; 1 << 16];
        let len = rustix::fs::getxattr(path, "user.cairn.locations", &mut lines[..]).unwrap();
        str::from_utf8(&lines[..len]).unwrap().lines().map(|line| line.split(',').count()).collect()
    }
}

/// Gives this thread a descriptor table of its own. Otherwise the programs that other tests start
/// would inherit its files and close them, which flushes them, takes their errors and holds their locks.
fn keep_descriptors_private() {
    // SAFETY: a test calls this before it opens anything, and other threads keep their descriptors.
    assert_eq!(unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_UNSHARE as i32) }, 0);
}

#[test]
fn a_sandbox_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    sandbox.sh("setsid sleep 1000 >/dev/null 2>&1 &");
    wait_until("the daemon to start", || {
        sandbox.processes().iter().any(|pid| pid.arguments() == ["sleep", "1000"])
    });
    let (daemon, root) = (sandbox.process_with(&["sleep"]), sandbox.root().to_owned());
    daemon.pause();
    drop(sandbox);
    assert!(!daemon.is_running());
    assert!(!root.exists());
}
