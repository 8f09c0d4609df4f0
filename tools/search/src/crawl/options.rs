//! The limits of a crawl, as the command line gives them.

use anyhow::{Context, Result};

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Requests a second to each host [default: 2, and no limit on loopback]
    #[arg(long, value_parser = rate)]
    pub rate: Option<f64>,
    /// Follow links no further than this from the URLs given
    #[arg(long, value_name = "LINKS", default_value_t = 1000)]
    pub max_depth: u32,
    /// Visit at most this many URLs
    #[arg(long, value_name = "COUNT", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..=500_000))]
    pub max_pages: u32,
    /// Skip a page that is larger
    #[arg(long, value_name = "MIB", default_value_t = 16, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub max_mb: u8,
}

fn rate(text: &str) -> Result<f64> {
    text.parse().ok().filter(|rate| *rate >= 0.001).context("give a number of at least 0.001")
}
