//! Feeds every decoder mutated input. None may panic, hang, or allocate what the input only claims.

mod bench;
mod coverage;
mod engine;
#[cfg(test)]
mod later;
mod memory;
#[cfg(test)]
mod migration;
mod mutate;
#[cfg(test)]
mod refusals;
mod targets;

use clap::Parser;
use engine::Campaign;
use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

/// Feeds Cairn's decoders and servers mutated input.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  cairn-fuzz --seconds 60 replica journal-log")]
struct Arguments {
    /// The targets to run; all if none is named
    targets: Vec<String>,
    /// How long to run each target
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run only this input, which an earlier failure saved
    #[arg(long, value_name = "FILE", requires = "targets")]
    replay: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("cairn-fuzz: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<(), String> {
    let all: Vec<&str> = targets::ALL.iter().map(|target| target.name).collect();
    let named: Vec<&str> = arguments.targets.iter().map(String::as_str).collect();
    for name in if named.is_empty() { &all } else { &named } {
        let target = targets::ALL.iter().find(|target| target.name == *name);
        let target = target.ok_or_else(|| format!("no target {name}; there are {}", all.join(", ")))?;
        if let Some(path) = &arguments.replay {
            engine::attempt(
                target,
                &std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?,
            )?;
            continue;
        }
        let (mut campaign, began) = (Campaign::start(target, arguments.seed)?, Instant::now());
        while began.elapsed() < Duration::from_secs(arguments.seconds) {
            campaign.step()?;
        }
        println!("{campaign}");
    }
    Ok(())
}
