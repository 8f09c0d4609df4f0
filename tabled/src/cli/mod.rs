//! The `tabled` command.

mod shell;
mod transfer;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use cairn_edge::grpc::{Connect, Listen};
use cairn_edge::report::Report;
use cairn_edge::signals::{abort_on_panic, stop_signal};
use cairn_tabled_client::{Client, DEFAULT_ADDRESS};
use clap::Parser;

use crate::{Server, ServerConfig};

const EXAMPLES: &str = "\
Examples:
  tabled serve mnt/tables &               # start more on the same directory to share the tablets
  tabled import cities cities.csv
  tabled shell -e \"select * from cities where row =^ 'Par'\"
  BIGTABLE_EMULATOR_HOST=127.0.0.1:8086 python3 program.py    # with google-cloud-bigtable";

/// A sparse, sorted, versioned table store, served through Cloud Bigtable's API.
#[derive(Parser)]
#[command(name = "tabled", version, propagate_version = true, after_help = EXAMPLES)]
// `-e` is the shell's.
#[command(mut_arg("endpoints", |endpoints| endpoints.default_value(DEFAULT_ADDRESS).short(None)))]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve the tables in a directory, alone or with other servers
    #[command(after_help = "Example:\n  tabled serve mnt/tables --listen 127.0.0.1:8087")]
    Serve(Serve),
    /// Run statements of HQL: typed, from standard input, or given with -e. HELP lists them.
    #[command(after_help = "Example:\n  tabled shell -e 'create table Pages (title, body); show tables'")]
    Shell {
        /// Run these statements, and end
        #[arg(short, long = "execute", value_name = "STATEMENTS")]
        execute: Vec<String>,
    },
    /// Load CSV, TSV or JSON Lines into a table, which is created if it is missing
    #[command(after_help = "Example:\n  tabled import cities cities.csv --key name")]
    Import(transfer::Import),
    /// Write a table as CSV, TSV or JSON Lines
    #[command(after_help = "Example:\n  tabled export cities cities.jsonl")]
    Export(transfer::Export),
    /// Copy a table as it is now, without copying its data
    #[command(after_help = "Example:\n  tabled snapshot cities cities.monday")]
    Snapshot {
        /// The table to copy
        table: String,
        /// The table to create
        copy: String,
    },
    /// Log in, and print a bearer token for Google's clients, which lasts a day
    #[command(
        after_help = "Example:\n  tabled token --endpoints one:8086 --ca cert.pem --user ann --password-file pw"
    )]
    Token,
}

#[derive(clap::Args)]
struct Serve {
    /// The store's directory, usually on a Cairn mount
    dir: PathBuf,
    /// Any address but loopback needs --cert, --key and --users
    #[arg(long, value_name = "IP:PORT", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    #[command(flatten)]
    access: Listen,
    /// The servers of a lockd to use, separated by commas [default: one is embedded]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    lockd: Vec<String>,
    /// Split a tablet that holds more than this, before compression
    #[arg(long, value_name = "MB", default_value = "200", value_parser = megabytes)]
    tablet_mb: u64,
    /// For caches and memtables together
    #[arg(long, value_name = "MIB", default_value_t = 512, value_parser = clap::value_parser!(u32).range(4..))]
    memory_mb: u32,
}

fn megabytes(text: &str) -> Result<u64> {
    let size = text.parse::<f64>().ok().filter(|size| (0.001..=100_000.0).contains(size));
    Ok((size.context("give a number from 0.001 to 100000")? * 1e6) as u64)
}

fn log(line: &str) {
    let _ = writeln!(io::stderr(), "tabled: {line}");
}

/// The command line's grammar, for man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the command line of this process.
pub fn main() -> Result<ExitCode> {
    let (cli, runtime) = (Cli::parse(), tokio::runtime::Runtime::new()?);
    let outcome = runtime.block_on(run(cli));
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn run(Cli { command, connect }: Cli) -> Result<()> {
    let client = || anyhow::Ok(Client::new(connect.config()?)?);
    match command {
        Command::Serve(args) => serve(args, &connect).await,
        Command::Shell { execute } => shell::run(client()?, execute, connect.json).await,
        Command::Import(args) => args.run(client()?, connect.json).await,
        Command::Export(args) => args.run(client()?).await,
        Command::Snapshot { table, copy } => Ok(client()?.snapshot(&table, &copy).await?),
        Command::Token => {
            let token = client()?.token().await?;
            Ok(writeln!(
                io::stdout(),
                "{}",
                token.ok_or_else(|| anyhow!("pass --user and --password-file"))?
            )?)
        }
    }
}

async fn serve(args: Serve, connect: &Connect) -> Result<()> {
    abort_on_panic();
    let mut config = ServerConfig::new(&args.dir, args.listen);
    config.access =
        cairn_lockd::ServerConfig::with_access(args.dir, args.access.access(args.listen, connect)?);
    (config.access.log, config.lockd) = (log, args.lockd);
    (config.tablet_bytes, config.memory_bytes) = (args.tablet_mb, (args.memory_mb as usize) << 20);
    let mut stop = std::pin::pin!(stop_signal()?);
    let server = tokio::select! {
        server = Server::start(config) => server?,
        _ = &mut stop => return Ok(()),
    };
    Report { json: connect.json }.listening(server.url())?;
    tokio::select! {
        () = server.failed() => bail!("the server has given up"),
        _ = stop => {}
    }
    server.stop().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::command().debug_assert();
    }
}
