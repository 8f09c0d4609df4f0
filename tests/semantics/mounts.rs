//! A cluster with two mounts, which is what nearly every test here starts from.

use crate::harness::{Cluster, Sandbox, wait_until};
use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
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

    /// The file of every replica, on every chunkd.
    pub fn replicas(&self) -> Vec<PathBuf> {
        let servers = fs::read_dir(&self.data).unwrap().flatten();
        let files = servers.flat_map(|server| fs::read_dir(server.path())).flatten().flatten();
        files.map(|file| file.path()).filter(|path| path.extension() == Some("chunk".as_ref())).collect()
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
