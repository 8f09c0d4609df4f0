//! Running commands, and signalling the processes that a test started.

use super::wait_until;
use serde_json::Value;
use std::{fs, io, process::Command};

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}{stderr}", output.status);
    stdout
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(pub u32);

impl Pid {
    /// The process of an entry in the status's `masters` or `chunkds`.
    #[track_caller]
    pub fn of(server: &Value) -> Pid {
        match server["pid"].as_u64() {
            Some(pid @ 1..) => Pid(pid as u32),
            _ => panic!("no pid in {server}"),
        }
    }

    /// `kill -9`, for good: a server's supervisor goes first. Returns once the process is gone.
    #[track_caller]
    pub fn kill(self) {
        if let Some(supervisor) = self.supervisor() {
            supervisor.crash();
        }
        self.crash();
    }

    /// `kill -9` of this process alone, so a server of `cairn up` is started again. Returns once it is gone.
    #[track_caller]
    pub fn crash(self) {
        if self.is_running() {
            self.signal(libc::SIGKILL);
        }
        wait_until("a killed process to end", || !self.is_running());
    }

    /// The process that would start this server again.
    pub fn supervisor(self) -> Option<Pid> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        let parent = Pid(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?);
        parent.arguments().get(1).is_some_and(|command| command == "supervise").then_some(parent)
    }

    /// The process and its children, as a mount's keeper and its server are.
    pub fn family(self) -> Vec<Pid> {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid));
        let is_child = |pid: &Pid| {
            let status = fs::read_to_string(format!("/proc/{}/status", pid.0)).unwrap_or_default();
            status.contains(&format!("\nPPid:\t{}\n", self.0))
        };
        std::iter::once(self).chain(pids.filter(is_child)).collect()
    }

    /// Kills the process and its children before any can act on another's death, as a power cut would.
    #[track_caller]
    pub fn kill_family(self) {
        self.signal(libc::SIGSTOP);
        let family = self.family();
        family.iter().rev().for_each(|pid| pid.signal(libc::SIGKILL));
        wait_until("killed processes to end", || !family.iter().any(|pid| pid.is_running()));
    }

    /// Freezes the process, which to its peers is a machine that has gone silent.
    #[track_caller]
    pub fn pause(self) {
        self.signal(libc::SIGSTOP);
        wait_until("a process to stop", || self.thread_states().iter().all(|state| *state == 'T'));
    }

    #[track_caller]
    pub fn resume(self) {
        self.signal(libc::SIGCONT);
    }

    #[track_caller]
    pub fn signal(self, signal: i32) {
        assert!(self.0 > 1, "{self:?} is not a process of this test");
        // SAFETY: `kill` takes no pointers.
        let result = unsafe { libc::kill(self.0 as i32, signal) };
        assert_eq!(result, 0, "cannot signal {self:?}: {}", io::Error::last_os_error());
    }

    /// False for a zombie, which has closed its files.
    pub fn is_running(self) -> bool {
        self.thread_states().iter().any(|state| !matches!(state, 'Z' | 'X'))
    }

    /// A field of /proc/PID/status that is a size, in bytes.
    pub fn memory(self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }

    /// The command line, or nothing if the process has ended.
    pub fn arguments(self) -> Vec<String> {
        self.strings("cmdline")
    }

    pub(super) fn strings(self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.0)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
    }

    fn thread_states(self) -> Vec<char> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0)).into_iter().flatten().flatten();
        threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok())
            .filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next())
            .collect()
    }
}
