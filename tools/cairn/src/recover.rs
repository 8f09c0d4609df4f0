//! `cairn recover-master`.

use crate::{
    layout::Layout,
    local::rescue,
    mount_table,
    output::say,
    servers::recovery::{PATIENCE, Recovery},
    units,
};
use anyhow::{Context, Result};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

/// Rebuild a master as the only one, when it or most of the masters are lost for good
///
/// It takes the newest state that it finds, on the chunkds or in DIR. Leave the chunkds running, and stop every
/// master. Changes of the last 2 s before the loss may be gone. What DIR held is set aside in it.
/// If most masters can be brought back, do that instead.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cairn recover-master 10.0.0.1:7000 --cluster cluster.toml --dir /srv/cairn/master"
)]
pub struct Args {
    /// HOST:PORT that others call it at
    #[arg(value_name = "ADDR", value_parser = units::address)]
    address: String,
    /// The cluster file
    #[arg(long, value_name = "FILE")]
    cluster: PathBuf,
    /// The master's directory, which may be empty or damaged
    #[arg(long)]
    dir: PathBuf,
    /// HOST:PORT to listen on for the chunkds [default: ADDR]
    #[arg(long, value_name = "ADDR", value_parser = units::address)]
    listen: Option<String>,
    /// How long to wait for the chunkds [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    wait: Option<Duration>,
    /// Go on without chunkds that may have a newer state, and lose what only they have
    #[arg(long)]
    accept_older: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let Args { address, dir, .. } = &self;
        let failure = || format!("cannot recover the master in {}", dir.display());
        let file = mount_table::resolve(&self.cluster).with_context(failure)?;
        self.recover(&file).await.with_context(failure)?;
        if Layout::around(&file).is_some() {
            say!("The master at {address} is now the only one. Run `cairn up` to start it.");
            return Ok(());
        }
        say!(
            "The master at {address} is now the only one. Start it, and add others with `cairn add-master`."
        );
        say!("Copy {} to the other machines.", self.cluster.display());
        Ok(())
    }

    async fn recover(&self, file: &Path) -> Result<()> {
        // A mistyped directory is not to be made, nor one on a disk that is not mounted.
        self.dir.metadata().context("make it, if it is lost")?;
        let recovery = Recovery {
            address: &self.address,
            listen: self.listen.as_ref().unwrap_or(&self.address),
            cluster_file: file,
            dir: &self.dir,
            patience: self.wait.unwrap_or(PATIENCE),
            accept_older: self.accept_older,
        };
        rescue::with_local_chunkds(file, recovery.run()).await
    }
}
