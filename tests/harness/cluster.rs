//! A cluster made by `cairn up`, in a sandbox.

use super::{Pid, Sandbox, ports, succeed, wait_for};
use serde_json::Value;
use std::{
    fs,
    ops::Deref,
    os::unix::net::UnixDatagram,
    path::{Path, PathBuf},
};

/// The sandbox holds the first mount as `a`, and the servers' directories under `data`.
pub struct Cluster {
    sandbox: Sandbox,
    /// The mount that `cairn up` made.
    pub mnt: PathBuf,
    pub data: PathBuf,
    /// The cluster file.
    pub file: PathBuf,
    /// So that no other cluster takes the port of a master while that is down.
    _ports: Vec<UnixDatagram>,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// Runs `cairn up` with these flags.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Cluster {
        Cluster::start_in(Sandbox::new(), flags)
    }

    #[track_caller]
    pub fn start_in(sandbox: Sandbox, flags: &[&str]) -> Cluster {
        let (mnt, data) = (sandbox.path("a"), sandbox.path("data"));
        succeed(sandbox.cairn(&["up"]).arg(&mnt).arg("--dir").arg(&data).args(flags));
        let file = data.join("cluster.toml");
        let masters = cairn_wire::cluster::Cluster::load(&file).unwrap().masters;
        let port_of = |address: &String| address.rsplit_once(':').unwrap().1.parse().unwrap();
        let _ports = masters.iter().map(port_of).filter_map(ports::claim).collect();
        Cluster { sandbox, mnt, data, file, _ports }
    }

    /// Runs `cairn up` again, which starts whatever is not running.
    #[track_caller]
    pub fn up(&self) {
        succeed(self.cairn(&["up"]).arg(&self.mnt).arg("--dir").arg(&self.data));
    }

    #[track_caller]
    pub fn down(&self) {
        succeed(self.cairn(&["down", "--dir"]).arg(&self.data));
    }

    /// One more mount, at `name` in the sandbox.
    #[track_caller]
    pub fn mount(&self, name: &str, flags: &[&str]) -> PathBuf {
        let point = self.path(name);
        let mut command = self.cairn(&["mount"]);
        command.arg(&point).arg("--cluster").arg(&self.file).arg("--log").arg(self.log_file(&point));
        succeed(command.args(flags));
        point
    }

    /// Detaches a mount, even a dead one.
    #[track_caller]
    pub fn unmount(&self, point: &Path) {
        succeed(self.command("fusermount3").arg("-uz").arg(point));
    }

    /// The process that serves a mount, once there is one. Its keeper starts another if it is killed.
    #[track_caller]
    pub fn mount_pid(&self, point: &Path) -> Pid {
        wait_for("a process to serve the mount", || self.running(&["serve-mount"], point))
    }

    /// The process that keeps a mount alive.
    #[track_caller]
    pub fn keeper_pid(&self, point: &Path) -> Pid {
        wait_for("the mount's keeper", || self.running(&["mount", "keep-mount"], point))
    }

    /// The one process that runs any of these commands on the mount.
    fn running(&self, commands: &[&str], point: &Path) -> Option<Pid> {
        let mut found = self.processes();
        found.retain(|pid| match &pid.arguments()[..] {
            [_, command, path, ..] => commands.contains(&command.as_str()) && self.path(path) == point,
            _ => false,
        });
        found.pop().filter(|_| found.is_empty())
    }

    /// Kills both of a mount's processes, which leaves a dead mount.
    #[track_caller]
    pub fn kill_mount(&self, point: &Path) {
        self.keeper_pid(point).kill_family();
    }

    /// All that a mount has logged.
    pub fn mount_log(&self, point: &Path) -> String {
        fs::read_to_string(self.log_file(point)).unwrap()
    }

    /// Runs a `cairn` command that takes `--cluster` and must succeed, and gives its output.
    #[track_caller]
    pub fn admin(&self, arguments: &[&str]) -> String {
        succeed(self.cairn(arguments).arg("--cluster").arg(&self.file))
    }

    /// `cairn status --json`, once a master answers.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.wait_for_status("a master to give the status", |_| true)
    }

    /// The first status for which `condition` holds.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, mut condition: impl FnMut(&Value) -> bool) -> Value {
        wait_for(what, || {
            let output = self.cairn(&["status", "--json", "--cluster"]).arg(&self.file).output().unwrap();
            let status: Value = serde_json::from_slice(&output.stdout).ok()?;
            (leader_in(&status).is_some() && condition(&status)).then_some(status)
        })
    }

    #[track_caller]
    pub fn leader(&self) -> Pid {
        Pid::of(leader_in(&self.status()).unwrap())
    }

    /// The masters that are up.
    #[track_caller]
    pub fn masters(&self) -> Vec<Pid> {
        self.servers("masters")
    }

    /// The chunkds that are up.
    #[track_caller]
    pub fn chunkds(&self) -> Vec<Pid> {
        self.servers("chunkds")
    }

    #[track_caller]
    fn servers(&self, kind: &str) -> Vec<Pid> {
        let status = self.status();
        status[kind].as_array().unwrap().iter().filter(|server| server["up"] == true).map(Pid::of).collect()
    }

    /// The file of every replica, on every chunkd.
    pub fn replicas(&self) -> Vec<PathBuf> {
        let servers = fs::read_dir(&self.data).unwrap().flatten();
        let files = servers.flat_map(|server| fs::read_dir(server.path())).flatten().flatten();
        files.map(|file| file.path()).filter(|path| path.extension() == Some("chunk".as_ref())).collect()
    }

    /// What all replicas take together.
    pub fn stored_bytes(&self) -> usize {
        self.replicas().iter().flat_map(|replica| replica.metadata()).map(|file| file.len() as usize).sum()
    }

    fn log_file(&self, point: &Path) -> PathBuf {
        if point == self.mnt { self.data.join("logs/mount.log") } else { point.with_added_extension("log") }
    }
}

fn leader_in(status: &Value) -> Option<&Value> {
    status["masters"].as_array()?.iter().find(|master| master["leader"] == true)
}
