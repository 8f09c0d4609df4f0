//! Rebuilding a master's directory, for `cairn recover-master` and `cairn up`.

use super::{listen, open_disk};
use crate::{
    admin::Admin,
    output::{count, say, warn},
};
use anyhow::{Context, Result, bail};
use cairn_master::{Config, Rebuild, Rebuilt, is_masters_file};
use cairn_wire::{disk::if_found, os::OsHost, time::Time};
use futures::future::join_all;
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};
use tokio::net::TcpListener;

/// Where the new directory is made, inside the old one, which may be the top of a disk.
const UNFINISHED: &str = "rebuilding";
/// A chunkd tries each master's address in turn, and takes a few seconds to give up on a dead machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Recovery<'a> {
    pub address: &'a str,
    pub listen: &'a str,
    pub cluster_file: &'a Path,
    pub dir: &'a Path,
    pub patience: Duration,
    pub accept_older: bool,
}

impl Recovery<'_> {
    /// Says what it has done. If it fails, the directory is as it was.
    pub async fn run(&self) -> Result<()> {
        let admin = Admin::open(self.cluster_file)?;
        let old = open_disk(self.dir)?;
        self.check_masters(&admin).await?;
        let unfinished = self.dir.join(UNFINISHED);
        if_found(fs::remove_dir_all(&unfinished))?;
        let rebuild = Rebuild {
            config: Config::new(self.address.to_owned()),
            // It stays locked until the new files are in it.
            old: old.clone(),
            listener: Box::new(TcpListener::from_std(listen(self.listen)?)?),
            new: open_disk(&unfinished)?,
            patience: self.patience,
            accept_older: self.accept_older,
        };
        let rebuilt = rebuild.run(OsHost::shared(None)?, &admin.cluster).await;
        if rebuilt.is_err() {
            drop(fs::remove_dir_all(&unfinished));
        }
        let rebuilt = rebuilt?;
        let aside = set_aside(self.dir)?;
        move_files(&unfinished, self.dir)?;
        fs::remove_dir(&unfinished)?;
        let mut cluster = admin.cluster;
        if cluster.masters != [self.address] {
            cluster.masters = vec![self.address.to_owned()];
            cluster.save(self.cluster_file).context("cannot write the cluster file")?;
        }
        self.describe(&rebuilt, aside.as_deref());
        Ok(())
    }

    async fn check_masters(&self, admin: &Admin) -> Result<()> {
        let masters = &admin.cluster.masters;
        if !masters.iter().any(|master| master == self.address) {
            bail!("the cluster file does not list {}, but {}", self.address, masters.join(", "));
        }
        let answers = join_all(masters.iter().map(|address| admin.identify(address))).await;
        for (address, answer) in masters.iter().zip(answers) {
            if answer.is_ok_and(|identity| identity.joined) {
                bail!("the master at {address} is running, and two groups would each go their own way");
            }
        }
        Ok(())
    }

    fn describe(&self, rebuilt: &Rebuilt, aside: Option<&Path>) {
        let dir = self.dir.display();
        if let Some(damage) = &rebuilt.damage {
            say!("{dir} was damaged: {damage}.");
        }
        let source = match &rebuilt.source {
            Some(chunkd) => format!("the state that chunkd {chunkd} kept"),
            None => "its own state, since no chunkd had a newer one".into(),
        };
        say!("Rebuilt {dir} from {source}, with {} and directories.", count(rebuilt.nodes, "file"));
        if let Some(time) = rebuilt.last_change {
            say!("Its last change is of {}.", show_time(time));
        }
        say!(
            "Changes of the last 2 s before the loss may be gone. Files that were open must be opened again."
        );
        if let Some(time) = rebuilt.last_lost_change {
            say!("The last change that is known to be gone is of {}.", show_time(time));
        }
        if let Some(aside) = aside {
            say!("What it held is in {}, which can be deleted.", aside.display());
        }
        if !rebuilt.unheard.is_empty() {
            warn(format!(
                "these chunkds were down or damaged, and any later change that only they had is gone: {}",
                rebuilt.unheard.join(", ")
            ));
        }
    }
}

pub fn recover_command(address: &str, cluster_file: &Path, dir: &Path) -> String {
    format!("cairn recover-master {address} --cluster {} --dir {}", cluster_file.display(), dir.display())
}

fn show_time(time: Time) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(Time { seconds: time.seconds.clamp(0, 1 << 37), nanos: 0 }.into())
}

/// Moves a master's files to a new directory inside its own, and returns that unless there were none.
pub fn set_aside(dir: &Path) -> Result<Option<PathBuf>> {
    // It holds nothing but space.
    if_found(fs::remove_file(dir.join("reserve")))?;
    if masters_files(dir)?.is_empty() {
        return Ok(None);
    }
    let name = format!("set-aside-{}", show_time(SystemTime::now().into()).to_string().replace(':', ""));
    let mut names =
        (1..).map(|number| dir.join(if number == 1 { name.clone() } else { format!("{name}-{number}") }));
    let aside = names.find(|path| !path.exists()).context("no name is free")?;
    crate::process::create_private_directory(&aside)?;
    move_files(dir, &aside).with_context(|| format!("cannot move its files to {}", aside.display()))?;
    Ok(Some(aside))
}

fn masters_files(dir: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| is_masters_file(name)));
    }
    Ok(names)
}

/// If this is cut short, a master finds either directory damaged or an old copy, and the rebuild is done again.
fn move_files(from: &Path, to: &Path) -> Result<()> {
    let mut names = masters_files(from)?;
    names.sort();
    for name in names {
        fs::rename(from.join(&name), to.join(&name))?;
        File::open(to)?.sync_all()?;
        File::open(from)?.sync_all()?;
    }
    Ok(())
}
