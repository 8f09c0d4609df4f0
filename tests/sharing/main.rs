//! One cluster for several teams: grants, quotas, and where the space went.

#[path = "../harness/mod.rs"]
mod harness;

mod direct;
mod grants;
mod quotas;
mod usage;

use harness::Cluster;

/// Runs a script that has the functions of `fails.sh`, and stops at its first failure.
#[track_caller]
fn run(cluster: &Cluster, script: &str) -> String {
    let report = "trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR";
    cluster.sh(&format!("{}\n{report}\n{script}", include_str!("fails.sh")))
}

/// Makes a grant, whose file is `NAME.toml`, and mounts it at `NAME`.
#[track_caller]
fn mount_grant(cluster: &Cluster, name: &str, flags: &str) {
    cluster.sh(&format!(
        "cairn grant {name} {name}.toml {flags} --dir data
        cairn mount {name} --cluster {name}.toml --log {name}.log --allow-other"
    ));
}
