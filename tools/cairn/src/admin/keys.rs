//! `cairn rekey`.

use super::{Target, clients};
use crate::output::say;
use anyhow::{Context, Result, bail};
use cairn_wire::cluster::Cluster;
use std::{fs, io, path::Path};

/// Give a stopped cluster a new token and certificate
///
/// The old cluster file and all grants stop working. No stored data depends on the keys.
/// Run it on a master's machine. It listens there for a few seconds, and refuses if any mount still calls.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn down\n  cairn rekey\n  cairn up ~/mnt")]
pub struct Rekey {
    /// Do not look for mounts; any that is left cannot store the writes that it holds
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: Target,
}

async fn check_no_clients(cluster: &Cluster) -> Result<()> {
    let clients = clients::listen_for(cluster)
        .await
        .context("cannot look for mounts; run this on a master's machine, or pass --force if none is left")?;
    if !clients.is_empty() {
        bail!(
            "the old keys are still in use by {}; start the servers so that all writes are stored, unmount, and \
             stop the servers again, or pass --force to shut these out",
            clients.join(", ")
        );
    }
    Ok(())
}

/// Gives the file a second name, so that its owner and mode stay. The keys that an earlier run kept stay too.
fn keep_old_file(file: &Path) -> io::Result<()> {
    let (mut name, mut number) = (file.with_added_extension("old"), 1);
    loop {
        match fs::hard_link(file, &name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            linked => return linked,
        }
        name = file.with_added_extension(format!("old.{number}"));
    }
}

impl Rekey {
    pub async fn run(self) -> Result<()> {
        let admin = self.target.connect()?;
        let (rekeyed, file) = (admin.cluster.with_new_keys()?, admin.file.display());
        if admin.is_anyone_there().await {
            bail!(
                "the cluster is running, and would go on with its old keys; unmount it and stop every server first"
            );
        }
        if !self.force {
            check_no_clients(&admin.cluster).await?;
        }
        // A mount that hangs or is cut off has not been heard, and only these keys can let it store its writes.
        keep_old_file(&admin.file).with_context(|| format!("cannot keep the old keys beside {file}"))?;
        rekeyed.save(&admin.file).with_context(|| format!("cannot write {file}"))?;
        say!(
            "Wrote new keys to {file}. Copy it to every server before you start any, and make each grant again."
        );
        Ok(())
    }
}
