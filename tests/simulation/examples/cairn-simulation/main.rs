//! Runs Cairn's real master, chunkd and client code through faults that a seed decides, and checks that
//! every promise was kept. `docs/internals/testing.md` describes it.

mod actors;
mod cluster;
mod entropy;
mod faults;
mod loss;
mod members;
mod operator;
mod run;
mod shards;
mod stock;
mod transcript;

use cairn_simulation::{check, history, record};
use clap::Parser;
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    io::Write,
    process::{Command, ExitCode},
    time::Instant,
};

/// Runs a simulated Cairn cluster through faults, and checks its promises.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  cairn-simulation --seeds 10000\n  cairn-simulation --seed 42 --transcript"
)]
struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many to run at once [default: one for each core]
    #[arg(long)]
    jobs: Option<usize>,
    /// Stop once this many seeds have failed
    #[arg(long, default_value_t = 1)]
    failures: usize,
    /// Run this seed alone
    #[arg(long, conflicts_with_all = ["seeds", "from", "jobs", "failures"])]
    seed: Option<u64>,
    /// Print that seed's faults, logs and messages
    #[arg(long, requires = "seed")]
    transcript: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.seed {
        Some(seed) => run_here(seed, arguments.transcript),
        None => run_many(&arguments),
    };
    match outcome {
        Ok(report) => {
            let _reader_may_have_gone = writeln!(std::io::stdout(), "{report}");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}

/// Reports a fingerprint of the run, and then lines of `COUNT WHAT`.
fn run_here(seed: u64, transcript: bool) -> Result<String, String> {
    // Tokio would catch a task's panic, and the run go on without the task.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        report(info);
        std::process::exit(1);
    }));
    let (fingerprint, tally) = run::run(seed, transcript)?;
    let lines: String = tally.iter().map(|(what, count)| format!("\n{count} {what}")).collect();
    Ok(format!("fingerprint {fingerprint:016x}{lines}"))
}

fn run_apart(seed: u64) -> Result<String, String> {
    let run = |program| Command::new(program).args(["--seed", &seed.to_string()]).output();
    let output = std::env::current_exe().and_then(run).map_err(|error| error.to_string())?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status))
    }
}

fn run_many(arguments: &Arguments) -> Result<String, String> {
    let (began, seeds) =
        (Instant::now(), Mutex::new((arguments.from..=u64::MAX).take(arguments.seeds as usize)));
    let (totals, failed) = (Mutex::new(BTreeMap::<String, u64>::new()), Mutex::new(Vec::new()));
    let next = || seeds.lock().next().filter(|_| failed.lock().len() < arguments.failures);
    let work = || {
        while let Some(seed) = next() {
            match run_apart(seed) {
                Ok(report) => {
                    let counts = report.lines().filter_map(|line| line.split_once(' '));
                    for (count, what) in
                        counts.filter_map(|(count, what)| Some((count.parse::<u64>().ok()?, what)))
                    {
                        *totals.lock().entry(what.to_owned()).or_default() += count;
                    }
                }
                Err(failure) => {
                    eprintln!("seed {seed}: {failure}");
                    failed.lock().push(seed);
                }
            }
        }
    };
    let jobs = arguments.jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| (0..jobs.max(1)).for_each(|_| drop(scope.spawn(work))));
    if let failed @ [first, ..] = &failed.into_inner()[..] {
        return Err(format!(
            "seeds {failed:?} failed; look with: cairn-simulation --seed {first} --transcript"
        ));
    }
    let lines: String =
        totals.into_inner().iter().map(|(what, count)| format!("\n{count:10} {what}")).collect();
    Ok(format!("{} seeds passed in {:.1?}{lines}", arguments.seeds, began.elapsed()))
}
