//! The `lockd` command.

mod args;
mod files;
mod holding;
mod locks;
mod process;
mod serve;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Client, ClientConfig};
use args::{Cli, Command};
#[doc(hidden)]
pub use {
    args::{Connect, Listen},
    serve::abort_on_panic,
};

/// The command line's grammar, for man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the command line of this process.
pub fn main() -> Result<ExitCode> {
    let (cli, runtime) = (Cli::parse(), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let outcome = runtime.block_on(run(cli));
    runtime.shutdown_background();
    outcome.map(ExitCode::from)
}

async fn run(Cli { command, connect }: Cli) -> Result<u8> {
    let report = Report { json: connect.json };
    match command {
        Command::Serve(args) => serve::serve(args, connect.ca.as_deref(), report).await.map(|()| 0),
        Command::Passwd(args) => serve::passwd(args).map(|()| 0),
        Command::Holding(command) => holding::run(client(connect)?, command, report).await,
        Command::Locks(command) => locks::run(client(connect)?, command, report).await,
        Command::Files(command) => files::run(client(connect)?, command, report).await.map(|()| 0),
    }
}

fn client(connect: Connect) -> Result<Client> {
    Ok(Client::new(connect.config()?)?)
}

/// A server that was started by the command before may not listen yet.
const STARTING_TIME: Duration = Duration::from_secs(5);

impl Connect {
    pub fn config(&self) -> Result<ClientConfig> {
        let mut config = ClientConfig::new(&self.endpoints);
        config.patience = self.patience;
        config.starting_time = STARTING_TIME;
        config.ca = self.ca.as_deref().map(read).transpose()?;
        if let (Some(user), Some(file)) = (&self.user, &self.password_file) {
            let text =
                String::from_utf8(read(file)?).with_context(|| format!("{} is not UTF-8", file.display()))?;
            config.login = Some((user.clone(), first_line(&text).to_owned()));
        }
        Ok(config)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn first_line(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default()
}

fn log(line: &str) {
    let _ = writeln!(io::stderr(), "lockd: {line}");
}

/// Catches the signals that ask for a stop. The future gives the number of the first.
#[doc(hidden)]
pub fn stop_signal() -> io::Result<impl Future<Output = u8>> {
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => libc::SIGTERM as u8,
            _ = int.recv() => libc::SIGINT as u8,
        }
    })
}

/// Standard output, in the form that was asked for.
#[derive(Clone, Copy)]
struct Report {
    json: bool,
}

impl Report {
    fn line(self, text: impl std::fmt::Display, json: Value) -> io::Result<()> {
        if self.json { writeln!(io::stdout(), "{json}") } else { writeln!(io::stdout(), "{text}") }
    }
}

/// Bytes in JSON: a string if they are UTF-8, and an array of numbers if not.
fn json_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from)
}

/// Bytes as part of one line, with control characters escaped.
fn one_line(bytes: impl AsRef<[u8]>) -> String {
    let escaped = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    String::from_utf8_lossy(bytes.as_ref()).chars().map(escaped).collect()
}
