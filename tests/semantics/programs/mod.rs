//! Real programs. Each runs in one mount, and what it left is checked through the other.

mod databases;
mod downloads;
mod making;
mod refused;
mod saving;

use crate::mounts::Mounts;

/// Runs a script in the first mount, after `prelude.sh`, and gives its output.
#[track_caller]
fn run(script: &str) -> String {
    Mounts::start().sh(&format!("{}\n{script}", include_str!("prelude.sh")))
}
