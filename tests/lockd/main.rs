//! `lockd` as real processes, with etcdctl, and on real mounts. `lockd/tests` has the library.

mod access;
mod commands;
mod etcdctl;
mod faults;
#[path = "../harness/mod.rs"]
mod harness;
mod history;
mod mounts;
mod run;
mod servers;
