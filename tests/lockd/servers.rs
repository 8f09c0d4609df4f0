//! Finds the owner among lockd servers, and runs scripts against them.

use serde_json::Value;

use crate::harness::{Sandbox, Service, assert_lines, endpoints, succeed, wait_for};

/// The place in `servers` of the owner, once all are listed.
pub fn owner(sandbox: &Sandbox, servers: &[Service]) -> usize {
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
    let server = Service::start(&sandbox, "lockd", "locks", &[]);
    assert_lines(&sh(&sandbox, &server.url, script), output);
}
