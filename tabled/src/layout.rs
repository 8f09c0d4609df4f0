//! A store's directory, which all its servers share.
//!
//! ```text
//! tabled       "tabled 1", the store's id, and whether lockd is embedded
//! metadata/    the journal of the metadata table
//! logs/ID/     each server's commit log, a journal
//! files/       SSTables
//! locks/       the embedded lockd's journal
//! ```

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cairn_journal::{Follower, Owner, Replay, Takeover};

const IDENTITY: &str = "tabled";
pub const METADATA: &str = "metadata";

#[derive(Clone)]
pub struct Layout {
    dir: PathBuf,
    /// Under which this store keeps its locks and files in lockd.
    pub names: String,
}

/// Replays nothing.
pub struct Ignore;

impl Replay for Ignore {
    fn reset(&mut self) {}

    fn apply(&mut self, _: &[u8]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        Ok(())
    }
}

/// Fences whoever has a journal. A missing one is an error: it may be the mount that is missing.
pub fn take_over(dir: &Path, note: &str, state: &mut impl Replay) -> cairn_journal::Result<Owner> {
    let mut follower = Follower::open_existing(dir, state)?;
    loop {
        match follower.take_over(note.as_bytes(), state)? {
            Takeover::Won(owner) => return Ok(*owner),
            Takeover::Lost(again) => follower = *again,
        }
    }
}

impl Layout {
    /// Makes the store if there is none.
    pub fn open(dir: &Path, embeds_lockd: bool) -> Result<Layout> {
        let mut layout = Layout { dir: std::path::absolute(dir)?, names: String::new() };
        let (identity, lockd) = (dir.join(IDENTITY), if embeds_lockd { "embedded" } else { "separate" });
        cairn_edge::store::prepare(dir).with_context(|| format!("cannot use {}", dir.display()))?;
        if !identity.exists() {
            layout
                .create(&identity, lockd)
                .with_context(|| format!("cannot create a store in {}", dir.display()))?;
        }
        let shown = identity.display();
        let text = fs::read_to_string(&identity).with_context(|| format!("cannot read {shown}"))?;
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [IDENTITY, "1", id, known] => {
                ensure!(
                    known == lockd,
                    "the lockd of this store is {known}, so {} --lockd; to change that, stop every server and edit {shown}",
                    if embeds_lockd { "pass" } else { "leave out" }
                );
                layout.names = format!("/tabled/{id}");
            }
            [IDENTITY, version, ..] if version != "1" => {
                bail!("{shown} has version {version}, which this release cannot read; upgrade")
            }
            _ => bail!("{shown} was not written by tabled; use another directory"),
        }
        Ok(layout)
    }

    fn create(&self, identity: &Path, lockd: &str) -> Result<()> {
        [self.logs(), self.files()].iter().try_for_each(fs::create_dir_all)?;
        Follower::open(self.metadata(), &mut Ignore)?;
        let id: u64 = rand::random();
        let draft = identity.with_extension(format!("{id:016x}"));
        let mut file = File::create_new(&draft)?;
        file.write_all(format!("{IDENTITY} 1 {id:016x} {lockd}\n").as_bytes())?;
        file.sync_all()?;
        let linked = fs::hard_link(&draft, identity);
        cairn_journal::discard(&draft)?;
        match linked {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(File::open(&self.dir)?.sync_all()?),
        }
    }

    pub fn metadata(&self) -> PathBuf {
        self.dir.join(METADATA)
    }

    pub fn files(&self) -> PathBuf {
        self.dir.join("files")
    }

    pub fn locks(&self) -> PathBuf {
        self.dir.join("locks")
    }

    pub fn logs(&self) -> PathBuf {
        self.dir.join("logs")
    }

    pub fn log(&self, server: u64) -> PathBuf {
        self.logs().join(format!("{server:016x}"))
    }

    /// The start of the names of the servers' locks.
    pub fn server_locks(&self) -> String {
        format!("{}/servers/", self.names)
    }

    /// The election whose leader is the master. Its value names the root of the metadata: the master's URL.
    pub fn root(&self) -> String {
        format!("{}/root", self.names)
    }
}
