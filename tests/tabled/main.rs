//! `tabled` as users run it: through Google's Python client, its shell and its Rust client.

#[path = "../harness/mod.rs"]
mod harness;

mod access;
mod faults;
mod files;
mod jobs;
mod load;
mod past;
mod reads;
mod shell;
mod transactions;

use harness::{Cluster, Sandbox, Service, assert_lines, succeed};

/// Runs a script in which `$T` is tabled aimed at the server, and `hql` its shell. `status COMMAND` prints a command's
/// errors and its exit status.
#[track_caller]
fn sh(sandbox: &Sandbox, server: &Service, script: &str) -> String {
    let functions = r#"
        hql() { $T shell -e "$@"; }
        status() { "$@" 2>&1 && echo 0 || echo $?; }
        trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
    "#;
    let mut command = sandbox.script(&format!("{functions}{script}"));
    let address = server.url.rsplit('/').next().unwrap();
    succeed(
        command
            .env("T", format!("tabled --endpoints {}", server.url))
            .env("ADDRESS", address)
            .env("TZ", "UTC"),
    )
}

/// The same against one new server, and compares the output.
#[track_caller]
fn expect(script: &str, output: &str) {
    let sandbox = Sandbox::new();
    assert_lines(&sh(&sandbox, &Service::start(&sandbox, "tabled", "tables", &[]), script), output);
}

fn python(sandbox: &Sandbox, script: &str) -> std::process::Command {
    let mut command = sandbox.command("python3");
    command
        .env("NO_GCE_CHECK", "true")
        .arg("-B")
        .arg(format!("{}/tests/tabled/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

#[test]
fn googles_python_clients_work_unchanged() {
    let cluster = Cluster::start(&[]);
    let servers = [(); 2].map(|()| Service::start(&cluster, "tabled", "a/tables", &[]));
    succeed(
        python(&cluster, "clients.py")
            .env("BIGTABLE_EMULATOR_HOST", servers[1].url.rsplit('/').next().unwrap()),
    );
}

#[test]
fn patterns_mean_what_they_do_in_re2() {
    let sandbox = Sandbox::new();
    let server = Service::start(&sandbox, "tabled", "tables", &[]);
    let address = server.url.rsplit('/').next().unwrap();
    succeed(python(&sandbox, "patterns.py").env("BIGTABLE_EMULATOR_HOST", address));
}

#[test]
fn random_mutations_and_filters_agree_with_a_naive_model() {
    // A run waits on one request at a time, so the seeds run side by side.
    std::thread::scope(|scope| {
        for seed in ["1", "2"] {
            scope.spawn(move || {
                let cluster = Cluster::start(&[]);
                println!("{}", succeed(python(&cluster, "model.py").args(["a/tables", seed])));
            });
        }
    });
}
