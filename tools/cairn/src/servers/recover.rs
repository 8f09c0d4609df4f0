//! `cairn recover-master`.

use super::open_disk;
use crate::{admin::Admin, output::say, units};
use anyhow::{Context, Result, bail};
use futures::future::join_all;
use std::path::PathBuf;

/// Make a stopped master the only one, when most of the others are lost for good
///
/// Changes that had not reached it are lost. End every mount first, and never start another master
/// on its old directory afterwards. If most masters can be brought back, do that instead.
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
    /// The master's directory
    #[arg(long)]
    dir: PathBuf,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let Args { address, dir, .. } = &self;
        self.recover().await.with_context(|| format!("cannot recover the master in {}", dir.display()))?;
        say!(
            "The master at {address} is now the only one. Start it, and add others with `cairn add-master`."
        );
        say!("Copy {} to the other machines.", self.cluster.display());
        Ok(())
    }

    async fn recover(&self) -> Result<()> {
        let file = crate::mounting::point::resolve(&self.cluster)?;
        let admin = Admin::open(&file)?;
        // A mistyped directory is not to be made.
        self.dir.metadata()?;
        let (disk, masters) = (open_disk(&self.dir)?, &admin.cluster.masters);
        if !masters.contains(&self.address) {
            bail!("the cluster file does not list {}, but {}", self.address, masters.join(", "));
        }
        let answers = join_all(masters.iter().map(|address| admin.identify(address))).await;
        for (address, answer) in masters.iter().zip(answers) {
            if answer.is_ok_and(|identity| identity.joined) {
                bail!("the master at {address} is running, and two groups would each go their own way");
            }
        }
        cairn_master::recover(disk, &admin.cluster.id, &self.address, rand::random())?;
        let mut cluster = admin.cluster;
        cluster.masters = vec![self.address.clone()];
        cluster.save(&file).context("cannot write the cluster file")
    }
}
