//! `cairn rotate`. It speaks to the mount, so it needs the files' permissions and not the cluster's token.

use super::Node;
use crate::control::{self, ticket_for};
use anyhow::{Context, Result};
use cairn_wire::control::Call;
use std::path::PathBuf;

/// Move a file's content to a new file in one step, while appenders go on in the old one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn rotate mnt/app.log mnt/app.log.1")]
pub struct Args {
    /// The file to empty
    log: PathBuf,
    /// The new file, which must not exist
    dst: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.rotate()
            .with_context(|| format!("cannot rotate {} to {}", self.log.display(), self.dst.display()))
    }

    fn rotate(&self) -> Result<()> {
        let (log, (parent, name)) = (Node::file(&self.log)?, Node::parent_of(&self.dst)?);
        log.check_same_mount(&parent)?;
        control::change(&parent.open_at_or_above()?, || {
            Ok(Call::Rotate { log: ticket_for(&log.path)?, to: parent.name(&name)? })
        })
    }
}
