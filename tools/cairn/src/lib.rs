//! The `cairn` and `chunkd` executables.
//!
//! `local` runs a whole cluster on one machine, `servers` and `mounting` run its parts, `admin`
//! talks to the masters, and `files` acts on paths of a mount.

mod admin;
mod bench;
mod control;
mod daemon;
mod demo;
mod failure;
mod files;
mod layout;
mod local;
mod log;
mod moment;
mod mount_table;
mod mounting;
mod output;
mod process;
mod recover;
mod servers;
mod trash;
mod units;

use clap::{CommandFactory, Parser, Subcommand};
use mounting::helper;
use std::{path::Path, process::ExitCode};

/// A replicated, append-only filesystem that you mount.
#[derive(Parser)]
#[command(name = "cairn", version, propagate_version = true)]
#[command(after_help = "Example:\n  cairn up ~/mnt\n  cp -r data ~/mnt/\n  cairn status\n  cairn down")]
struct Cairn {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Up(local::up::Args),
    Down(local::down::Args),
    Mount(mounting::Args),
    Status(admin::status::Args),
    Fsck(admin::fsck::Args),
    Append(files::append::Args),
    Snapshot(files::snapshot::Args),
    Trash(trash::Args),
    Rotate(files::rotate::Args),
    Tail(files::tail::Args),
    Seal(files::attributes::Seal),
    Locate(files::attributes::Locate),
    Replicas(files::attributes::Replicas),
    Du(files::usage::Du),
    Quota(files::usage::Quota),
    Grant(admin::grants::Give),
    Grants(admin::grants::List),
    Revoke(admin::grants::Revoke),
    Rekey(admin::keys::Rekey),
    Backup(files::backup::Backup),
    Restore(files::backup::Restore),
    Init(servers::init::Args),
    Master(servers::master::Args),
    AddMaster(admin::members::Add),
    RemoveMaster(admin::members::Remove),
    RecoverMaster(recover::Args),
    Drain(admin::roles::Drain),
    GiveUp(admin::roles::GiveUp),
    Bench(bench::Args),
    Demo(demo::Args),
    #[command(hide = true)]
    Supervise(local::supervisor::Args),
    #[command(hide = true)]
    ServeMount(mounting::server::Args),
    #[command(hide = true)]
    KeepMount(mounting::succession::Args),
}

/// The grammars of `cairn`, `chunkd` and `mount.cairn`, for man pages and completions.
pub fn commands() -> [clap::Command; 3] {
    [Cairn::command(), servers::chunkd::Args::command(), helper::Args::command()]
}

/// The whole of the `cairn` executable.
pub fn cairn() -> ExitCode {
    use process::block_on;
    if std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(helper::NAME)) {
        return process::finish(helper::NAME, helper::Args::parse().run());
    }
    let outcome = match Cairn::parse().command {
        Command::Up(args) => block_on(args.run()),
        Command::Down(args) => block_on(args.run()),
        Command::Mount(args) => args.run(),
        Command::ServeMount(args) => args.run(),
        Command::KeepMount(args) => args.run(),
        Command::Status(args) => block_on(args.run()),
        Command::Fsck(args) => block_on(args.run()),
        Command::Append(args) => block_on(args.run()),
        Command::Snapshot(args) => args.run(),
        Command::Trash(args) => args.run(),
        Command::Rotate(args) => args.run(),
        Command::Tail(args) => block_on(args.run()),
        Command::Seal(args) => args.run(),
        Command::Locate(args) => args.run(),
        Command::Replicas(args) => args.run(),
        Command::Du(args) => args.run(),
        Command::Quota(args) => args.run(),
        Command::Grant(args) => block_on(args.run()),
        Command::Grants(args) => block_on(args.run()),
        Command::Revoke(args) => block_on(args.run()),
        Command::Rekey(args) => block_on(args.run()),
        Command::Backup(args) => block_on(args.run()),
        Command::Restore(args) => block_on(args.run()),
        Command::Init(args) => args.run(),
        Command::Master(args) => block_on(args.run()),
        Command::AddMaster(args) => block_on(args.run()),
        Command::RemoveMaster(args) => block_on(args.run()),
        Command::RecoverMaster(args) => block_on(args.run()),
        Command::Drain(args) => block_on(args.run()),
        Command::GiveUp(args) => block_on(args.run()),
        Command::Bench(args) => block_on(args.run()),
        Command::Demo(args) => block_on(args.run()),
        Command::Supervise(args) => block_on(args.run()),
    };
    process::finish("cairn", outcome)
}

/// The whole of the `chunkd` executable.
pub fn chunkd() -> ExitCode {
    process::finish("chunkd", process::block_on(servers::chunkd::Args::parse().run()))
}
