//! The `mr` command.

mod follow;
mod inspect;
mod summary;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cairn_edge::signals::StopFlag;
use clap::FromArgMatches;

use crate::draft::Draft;
use crate::job::submit::submit;
use crate::options::{Options, Watching};
use crate::program::Program;
use crate::{patterns, runner, script, streaming, worker};

/// Runs batch jobs on a Cairn mount, or in any directory
#[derive(clap::Parser)]
#[command(
    name = "mr",
    version,
    propagate_version = true,
    after_help = "Examples:
  mr wordcount MNT/text -o MNT/counts
  mr count --where 'status >= 500' --by time:hour MNT/access.log -o MNT/errors
  mr run -input MNT/logs -output MNT/out -mapper 'python3 map.py' -reducer 'python3 red.py'
  mr worker MNT"
)]
enum Command {
    /// Run a Hadoop Streaming job; its options work with one dash, as in Hadoop
    #[command(after_help = "Example:
  mr run -input MNT/logs -output MNT/out -mapper 'python3 map.py' -reducer 'python3 red.py' -numReduceTasks 4")]
    Run(streaming::Args),
    #[command(flatten)]
    Pattern(patterns::Command),
    /// Run a Lua script on each record, and aggregate what it emits
    #[command(after_help = "Example:
  mr script -e 'bytes = sum() function map(line, row) bytes:emit(day(row.time), row.bytes) end' MNT/access.log -o MNT/daily")]
    Script(script::Args),
    /// Run the tasks of your jobs on a mount, until stopped
    #[command(after_help = "Example:\n  mr worker MNT")]
    Worker {
        /// Where this machine has the mount
        mount: PathBuf,
        /// How many tasks to run at once [default: the number of cores]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        slots: Option<u16>,
    },
    /// List your jobs
    #[command(after_help = "Example:\n  mr jobs MNT")]
    Jobs {
        /// The mount [default: the one that holds the current directory, or else all]
        mount: Option<PathBuf>,
        /// Report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a job's progress, attempts and counters
    #[command(after_help = "Example:\n  mr status MNT/out")]
    Status {
        #[command(flatten)]
        which: inspect::Which,
        /// Report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what a job's attempts wrote to stderr, and why any failed
    #[command(after_help = "Example:\n  mr logs MNT/out")]
    Logs(inspect::Which),
    /// Stop a job, and leave no output
    #[command(after_help = "Example:\n  mr kill MNT/out")]
    Kill(inspect::Which),
    /// Go on with a job whose submitter has stopped, and wait for it
    #[command(after_help = "Example:\n  mr resume MNT/out")]
    Resume {
        #[command(flatten)]
        which: inspect::Which,
        #[command(flatten)]
        watching: Watching,
    },
}

/// The command line's grammar, for man pages and completions.
pub fn command() -> clap::Command {
    <Command as clap::CommandFactory>::command()
}

/// The whole of the `mr` executable.
pub fn main() -> ExitCode {
    conclude("mr", if runner::is_task() { runner::serve(None) } else { dispatch() })
}

pub fn conclude(name: &str, result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) {
        // As a shell reports SIGPIPE.
        return 141.into();
    }
    let _ = writeln!(io::stderr(), "{name}: {error:#}");
    ExitCode::FAILURE
}

pub fn run(draft: Draft<Program>, options: &Options) -> Result<()> {
    let stop = StopFlag::catch()?;
    let (home, log) = submit(draft, options)?;
    follow::follow(home, log, &options.watching, &stop)
}

fn dispatch() -> Result<()> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.get(1).is_some_and(|command| command == "run") {
        arguments = arguments.into_iter().map(streaming::respell).collect::<Result<_>>()?;
    }
    let matches = command().get_matches_from(arguments);
    match Command::from_arg_matches(&matches)? {
        Command::Run(args) => {
            let (draft, options) = args.draft(matches.subcommand_matches("run").unwrap_or(&matches))?;
            run(draft.map_program(|job| Program::Streaming(Box::new(job))), &options)
        }
        Command::Pattern(pattern) => {
            let (draft, options) = pattern.draft()?;
            run(draft.map_program(|job| Program::Pattern(Box::new(job))), &options)
        }
        Command::Script(args) => {
            let (draft, options) = args.draft()?;
            run(draft.map_program(|job| Program::Script(Box::new(job))), &options)
        }
        Command::Worker { mount, slots } => worker::standing::run(&mount, slots),
        Command::Jobs { mount, json } => inspect::jobs(mount.as_deref(), json),
        Command::Status { which, json } => inspect::status(&which, json),
        Command::Logs(which) => inspect::logs(&which),
        Command::Kill(which) => inspect::kill(&which),
        Command::Resume { which, watching } => {
            let (home, log) = which.find(true)?;
            follow::follow(home, log, &watching, &StopFlag::catch()?)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::command().debug_assert();
    }
}
