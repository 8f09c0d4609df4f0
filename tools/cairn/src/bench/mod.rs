//! `cairn bench`. It makes plain file calls, so it measures any filesystem alike.

mod data;
mod trees;
mod workloads;

use crate::{
    output::{Table, progress, say},
    process::stop_requested,
    units,
};
use anyhow::{Context, Result, bail};
use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use workloads::{Bench, Figure};

type Workload = fn(&Bench) -> Result<Vec<Figure>>;

const WORKLOADS: [(&str, Workload); 7] = [
    ("large files", workloads::large_files),
    ("small reads", workloads::small_reads),
    ("eight readers", workloads::eight_readers),
    ("one appender", workloads::one_appender),
    ("shared appends", workloads::shared_appends),
    ("small files", trees::small_files),
    ("photos", trees::photos),
];

const LEAST_BYTES: u64 = 1 << 20;

/// Time large files, appends and small files in any directory, and check what comes back
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn bench mnt --second mnt2 --rounds 3")]
pub struct Args {
    /// Where to work; what it writes there is removed
    dir: PathBuf,
    /// The same directory through another mount, so that no read comes from the writer's cache
    #[arg(long, value_name = "DIR")]
    second: Option<PathBuf>,
    /// The size of each large file
    #[arg(long, default_value = "256MiB", value_parser = units::size)]
    size: u64,
    /// How many small files, random reads and synced appends
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    files: u32,
    /// Take the text from the first 64 MiB of this file [default: made-up log lines]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// Run it all this often, and print the medians
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (stop, stopping, json) = (stop_requested()?, Arc::new(AtomicBool::new(false)), self.json);
        let flag = stopping.clone();
        tokio::spawn(async move {
            stop.await;
            flag.store(true, Relaxed);
        });
        let figures = tokio::task::spawn_blocking(move || self.measure(&stopping)).await?;
        progress("");
        let figures = figures?;
        if json {
            say!("{}", serde_json::to_string_pretty(&figures)?);
        } else {
            let row =
                |figure: &Figure| vec![figure.work.into(), format!("{:>9.0} {}", figure.rate, figure.unit)];
            Table { headings: &["Work", "     Rate"], rows: figures.iter().map(row).collect() }.print();
        }
        Ok(())
    }

    fn measure(&self, stopping: &AtomicBool) -> Result<Vec<Figure>> {
        if self.size < LEAST_BYTES {
            bail!("--size must be at least {}", units::show_size(LEAST_BYTES));
        }
        let (text, noise) = (data::text(self.text.as_deref(), self.size)?, data::noise(self.size));
        let mut rounds = Vec::new();
        for round in 1..=self.rounds {
            let scratch = tempfile::Builder::new().prefix("cairn-bench-").tempdir_in(&self.dir);
            let scratch = scratch.with_context(|| format!("cannot work in {}", self.dir.display()))?;
            // On a Cairn mount, what is written here must not push anyone's files out of the trash.
            drop(crate::files::set_attribute(scratch.path(), "trash", "0"));
            let second = self.second.as_ref().unwrap_or(&self.dir);
            let reading = second.join(scratch.path().file_name().unwrap_or_default());
            if !reading.is_dir() {
                bail!("{} does not show what is made in {}", second.display(), self.dir.display());
            }
            let (size, count) = (self.size, self.files.into());
            let bench = Bench {
                writing: scratch.path(),
                reading: &reading,
                size,
                count,
                text: &text,
                noise: &noise,
                stopping,
            };
            let mut figures = Vec::new();
            for (name, workload) in WORKLOADS {
                progress(&format!("round {round} of {}: {name}", self.rounds));
                figures.extend(workload(&bench).context(name)?);
            }
            rounds.push(figures);
        }
        let median = |row: usize| {
            let mut runs: Vec<Figure> = rounds.iter().map(|figures| figures[row]).collect();
            runs.sort_by(|a, b| a.rate.total_cmp(&b.rate));
            runs[(runs.len() - 1) / 2]
        };
        Ok((0..rounds[0].len()).map(median).collect())
    }
}
