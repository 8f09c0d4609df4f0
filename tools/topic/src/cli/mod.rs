//! The `topic` command.

mod limits;
mod outlet;
mod publish;
mod subscribe;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cairn_edge::signals::{self, StopFlag};
use cairn_edge::units;
use clap::{Args, Parser, Subcommand};
use serde_json::json;

use crate::Topic;
use limits::Limit;

const EXAMPLES: &str = "\
Examples:
  tail -F app.log | topic publish mnt/events
  topic subscribe mnt/events --group alerts --match ERROR
  topic configure mnt/events --keep-age 7d --keep-size 10G";

/// Publish-subscribe in one total order, with no server.
#[derive(Parser)]
#[command(name = "topic", version, propagate_version = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Report as JSON, one value a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Publish each line of standard input; all are stable when it exits with 0
    #[command(after_help = "Example:\n  tail -F app.log | topic publish mnt/events")]
    Publish(publish::Args),
    /// Print messages, one a line, and wait for more
    #[command(
        after_help = "Examples:\n  topic subscribe mnt/events --match ERROR\n  topic subscribe mnt/events --group billing -- ./bill.sh"
    )]
    Subscribe(subscribe::Args),
    /// Change when segments roll over and expire
    #[command(after_help = "Example:\n  topic configure mnt/events --keep-age 7d")]
    Configure(Configure),
    /// Apply those settings to a topic that nobody publishes to
    #[command(after_help = "Example:\n  topic expire mnt/events")]
    Expire { dir: PathBuf },
    /// Print what a topic holds, its members, groups and settings
    #[command(after_help = "Example:\n  topic status mnt/events --json")]
    Status { dir: PathBuf },
}

#[derive(Args)]
struct Configure {
    /// The topic's directory, which is created if it is missing
    dir: PathBuf,
    /// Roll a segment over at this size, such as 64M [at first: 16M]
    #[arg(long, value_name = "SIZE", value_parser = limits::segment_size)]
    segment_size: Option<u64>,
    /// Roll a segment over at this age, such as 1h [at first: 1d]
    #[arg(long, value_name = "AGE", value_parser = limits::age)]
    segment_age: Option<Duration>,
    /// Delete old segments beyond this size, or `unlimited` as at first
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Limit::parse(text, units::size_or_zero))]
    keep_size: Option<Limit<u64>>,
    /// Delete segments older than this, or `unlimited` as at first
    #[arg(long, value_name = "AGE", value_parser = |text: &str| Limit::parse(text, limits::age))]
    keep_age: Option<Limit<Duration>>,
}

/// The command line's grammar, for man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the command line of this process.
pub fn main() -> Result<ExitCode> {
    let Cli { command, json } = Cli::parse();
    let outcome = match command {
        Command::Publish(args) => publish::run(args, json),
        Command::Subscribe(args) => return subscribe::run(args, json).map(ExitCode::from),
        Command::Configure(args) => configure(args),
        Command::Expire { dir } => {
            Topic::open_existing(dir).and_then(|topic| topic.publisher()?.expire()).map_err(Into::into)
        }
        Command::Status { dir } => status(dir, json),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

fn configure(args: Configure) -> Result<()> {
    let topic = Topic::open(args.dir)?;
    let mut settings = topic.status()?.settings;
    settings.segment_size = args.segment_size.unwrap_or(settings.segment_size);
    settings.segment_age = args.segment_age.unwrap_or(settings.segment_age);
    settings.keep_size = args.keep_size.map_or(settings.keep_size, |limit| limit.0);
    settings.keep_age = args.keep_age.map_or(settings.keep_age, |limit| limit.0);
    Ok(topic.publisher()?.configure(settings)?)
}

fn status(dir: PathBuf, json: bool) -> Result<()> {
    let crate::Status { messages, view, settings, groups } = Topic::open_existing(dir)?.status()?;
    let members: Vec<_> = view.members().collect();
    let mut out = io::stdout().lock();
    if json {
        let status = json!({
            "oldest": messages.start, "next": messages.end, "view": view.number(), "members": members, "groups": groups,
            "segment_bytes": settings.segment_size, "segment_seconds": settings.segment_age.as_secs_f64(),
            "keep_bytes": settings.keep_size, "keep_seconds": settings.keep_age.map(|age| age.as_secs_f64()),
        });
        return Ok(writeln!(out, "{status}")?);
    }
    writeln!(out, "messages: {} kept, {} expired", messages.end - messages.start, messages.start)?;
    writeln!(
        out,
        "view {}: {}",
        view.number(),
        if members.is_empty() { "no members".into() } else { members.join(" ") }
    )?;
    for (group, next) in groups {
        writeln!(out, "group {group}: {} behind", messages.end.saturating_sub(next))?;
    }
    let (size, age) = (units::show_size, units::show_duration);
    writeln!(out, "segments: {} or {}", size(settings.segment_size), age(settings.segment_age))?;
    let [size, age] = [settings.keep_size.map(size), settings.keep_age.map(age)]
        .map(|limit| limit.unwrap_or("unlimited".into()));
    Ok(writeln!(out, "keep: size {size}, age {age}")?)
}

fn log(line: &str) {
    let _ = writeln!(io::stderr(), "topic: {line}");
}

/// A flag that SIGTERM or SIGINT sets. A second signal ends the process, in case it is blocked.
fn stop_flag() -> io::Result<StopFlag> {
    signals::die_of_a_second_signal()?;
    StopFlag::catch()
}
