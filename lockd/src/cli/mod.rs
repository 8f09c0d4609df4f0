//! The `lockd` command.

mod args;
mod family;
mod files;
mod front;
mod holding;
mod locks;
mod process;
mod schedule;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use cairn_edge::grpc::Connect;
use cairn_edge::report::Report;
use clap::Parser;

use crate::Client;
use args::{Cli, Command};

/// The command line's grammar, for man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the command line of this process.
pub fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    let holder = match &cli.command {
        Command::Holding(holding) if !holding.hold().command.is_empty() => front::split()?,
        _ => None,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = match holder {
        Some(holder) => runtime.block_on(front::attend(holder)).map_err(Into::into),
        None => runtime.block_on(run(cli)),
    };
    runtime.shutdown_background();
    outcome.map(ExitCode::from)
}

async fn run(Cli { command, connect }: Cli) -> Result<u8> {
    let report = Report { json: connect.json };
    match command {
        Command::Serve(args) => serve::serve(args, &connect, report).await.map(|()| 0),
        Command::Passwd(args) => serve::passwd(args).map(|()| 0),
        Command::Holding(command) => holding::run(client(connect)?, command, report).await,
        Command::Locks(command) => locks::run(client(connect)?, command, report).await,
        Command::Files(command) => files::run(client(connect)?, command, report).await.map(|()| 0),
    }
}

fn client(connect: Connect) -> Result<Client> {
    Ok(Client::new(connect.config()?)?)
}

fn log(line: &str) {
    let _ = writeln!(io::stderr(), "lockd: {line}");
}
