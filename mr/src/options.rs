//! The options that every job takes.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cairn_edge::units::size;
use cairn_records::Charset;
use cairn_tabled_client::interchange::SCHEME;

use crate::input::Piece;
use crate::parts::Codec;

const MIN_MEMORY: u64 = 32 << 20;
const MAX_USUAL_REDUCERS: u64 = 2000;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The job", about = None)]
pub struct Options {
    /// The directory to create, or table://HOST:PORT/TABLE
    #[arg(short, long, value_name = "DIRECTORY")]
    pub output: PathBuf,
    /// Replace the output of an earlier job, once the new one is whole
    #[arg(long)]
    pub overwrite: bool,
    /// The input's encoding, such as windows-1250 [default: UTF-8, UTF-16 by its mark, or else detected]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<Charset>,
    /// The most memory for each of the job's processes
    #[arg(long, default_value = "512M", value_name = "SIZE", value_parser = memory)]
    pub memory: u64,
    /// The input for each map [default: an eighth of the whole, from 2M to 64M]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub split_size: Option<u64>,
    /// How many reducers, and so parts; Hadoop's -numReduceTasks [default: by the input's size; 1 for `run`]
    #[arg(long, value_name = "COUNT")]
    pub reducers: Option<usize>,
    /// Compress the parts
    #[arg(long, value_name = "CODEC")]
    pub compress: Option<Codec>,
    /// How often a task may fail before the job does
    #[arg(long, default_value_t = 4, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub attempts: u32,
    /// Fail an attempt that reads, writes and reports nothing for this long; 0 is never
    #[arg(long, default_value_t = 600.0, value_name = "SECONDS")]
    pub task_timeout: f64,
    /// Never run a backup of a slow task
    #[arg(long)]
    pub no_backups: bool,
    /// The job's name in `mr jobs`
    #[arg(long = "name", id = "job_name", value_name = "NAME")]
    pub name: Option<String>,
    #[command(flatten)]
    pub watching: Watching,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Watching {
    /// How many tasks to run here at once while there is no worker [default: the number of cores]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub slots: Option<u16>,
    /// Write the summary to stdout as JSON
    #[arg(long)]
    pub json: bool,
    /// Show no progress and no summary
    #[arg(short, long)]
    pub quiet: bool,
}

impl Options {
    /// The output's address, if it is a table.
    pub fn table(&self) -> Option<&str> {
        self.output.to_str().filter(|name| name.starts_with(SCHEME))
    }

    /// For a job that takes its input as text.
    pub fn text_charset(&self) -> Charset {
        self.encoding.clone().unwrap_or(Charset::Guessed)
    }

    /// For a job whose own code takes the input's bytes.
    pub fn byte_charset(&self) -> Charset {
        self.encoding.clone().unwrap_or(Charset::Bytes)
    }

    /// At least one. It follows from the input alone, so the output is the same on any machines.
    pub fn reducers_for(&self, files: &[Piece], bytes_each: u64) -> usize {
        let usual = files.iter().map(Piece::weight).sum::<u64>().div_ceil(bytes_each).min(MAX_USUAL_REDUCERS);
        self.reducers.unwrap_or(usual as usize).max(1)
    }
}

fn memory(text: &str) -> Result<u64> {
    let bytes = size(text).map_err(anyhow::Error::msg)?;
    ensure!(bytes >= MIN_MEMORY, "give at least {}M", MIN_MEMORY >> 20);
    Ok(bytes)
}

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("give NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}
