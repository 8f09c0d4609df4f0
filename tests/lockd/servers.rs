//! Starts lockd servers in a sandbox.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use serde_json::Value;

use crate::harness::{Pid, Sandbox, succeed, wait_for};

pub struct Server {
    pub url: String,
    pub pid: Pid,
    child: Child,
    arguments: Vec<String>,
}

impl Server {
    /// Each has a loopback address of its own, so nobody else takes its port while it is down.
    pub fn start(sandbox: &Sandbox, dir: &str, flags: &[&str]) -> Server {
        static STARTED: AtomicU8 = AtomicU8::new(1);
        let [_, _, high, low] = std::process::id().to_be_bytes();
        Server::start_at(
            sandbox,
            &format!("{}:0", Ipv4Addr::new(127, STARTED.fetch_add(1, Relaxed), high, low)),
            dir,
            flags,
        )
    }

    pub fn start_at(sandbox: &Sandbox, address: &str, dir: &str, flags: &[&str]) -> Server {
        let arguments: Vec<_> = [&[dir], flags].concat().into_iter().map(String::from).collect();
        let log = File::options().append(true).create(true).open(sandbox.path("lockd.log")).unwrap();
        let mut command = sandbox.command("lockd");
        command.args(["serve", "--listen", address]).args(&arguments).stdout(Stdio::piped()).stderr(log);
        let mut child = command.spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .expect("lockd did not start")
            .unwrap();
        Server { url, pid: Pid(child.id()), child, arguments }
    }

    /// Starts a server that has ended again, at the same address.
    pub fn restart(&mut self, sandbox: &Sandbox) {
        self.child.wait().unwrap();
        let arguments: Vec<_> = self.arguments.iter().map(String::as_str).collect();
        *self =
            Server::start_at(sandbox, self.url.rsplit('/').next().unwrap(), arguments[0], &arguments[1..]);
    }

    /// Sends SIGTERM, and says whether the server ended well.
    pub fn terminate(&mut self) -> bool {
        self.pid.signal(libc::SIGTERM);
        self.child.wait().unwrap().success()
    }
}

pub fn endpoints(servers: &[Server]) -> String {
    servers.iter().map(|server| &*server.url).collect::<Vec<_>>().join(",")
}

/// The place in `servers` of the owner, once all are listed.
pub fn owner(sandbox: &Sandbox, servers: &[Server]) -> usize {
    wait_for("all servers to be listed", || {
        let status = succeed(sandbox.command("lockd").args(["status", "--json", "-e", &endpoints(servers)]));
        let status: Value = serde_json::from_str(&status).unwrap();
        let listed = status["servers"].as_array().unwrap();
        let owner =
            listed.iter().find(|server| server["owner"] == true).filter(|_| listed.len() == servers.len())?;
        servers.iter().position(|server| owner["url"] == server.url)
    })
}

/// Runs a script in which `$L` is lockd and `$E` is etcdctl, both aimed at `endpoints`.
///
/// `soon COMMAND` repeats a command until it succeeds, and `status COMMAND` prints its errors and its exit status.
#[track_caller]
pub fn sh(sandbox: &Sandbox, endpoints: &str, script: &str) -> String {
    let functions = r#"
        soon() { for _ in $(seq 900); do eval "$*" >/dev/null 2>&1 && return; sleep 0.1; done; echo "never: $*" >&2; exit 1; }
        status() { "$@" 2>&1 && echo 0 || echo $?; }
        trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
    "#;
    let mut command = sandbox.script(&format!("{functions}{script}"));
    command.env("L", format!("lockd -e {endpoints}"));
    succeed(
        command.env("E", format!("etcdctl --endpoints {endpoints} --command-timeout 60s --dial-timeout 60s")),
    )
}

/// The same against one new server, and compares the output. Indentation does not count.
#[track_caller]
pub fn expect(script: &str, output: &str) {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "locks", &[]);
    assert_lines(&sh(&sandbox, &server.url, script), output);
}

#[track_caller]
pub fn assert_lines(found: &str, expected: &str) {
    let lines = |text: &str| {
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(lines(found), lines(expected));
}
