//! `topic` as real processes and on real mounts. `tools/topic/tests` has the library.

mod command;
#[path = "../harness/mod.rs"]
mod harness;
mod mounts;
