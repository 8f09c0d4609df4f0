//! `cairn rekey`.

use super::Target;
use crate::output::say;
use anyhow::{Context, Result, bail};

/// Give a stopped cluster a new token and certificate
///
/// The old cluster file and all grants stop working. No stored data depends on the keys.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn down\n  cairn rekey\n  cairn up ~/mnt")]
pub struct Rekey {
    #[command(flatten)]
    target: Target,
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
        rekeyed.save(&admin.file).with_context(|| format!("cannot write {file}"))?;
        say!(
            "Wrote new keys to {file}. Copy it to every server before you start any, and make each grant again."
        );
        Ok(())
    }
}
