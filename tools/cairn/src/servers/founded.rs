//! A note beside the cluster file that its masters have formed their group.
//!
//! A master cannot tell its very first start from a start on a disk that is not mounted: both directories are
//! empty. Without the note, it would found a second, empty namespace, and mounts would show that and write to it.

use anyhow::{Result, bail};
use cairn_master::Master;
use cairn_wire::{cluster::Cluster, disk::if_found};
use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Note {
    path: PathBuf,
    /// It names the cluster, so that it says nothing about a new cluster file in the same place.
    text: String,
}

impl Note {
    pub fn beside(cluster_file: &Path, cluster: &Cluster) -> Note {
        let text = format!("The masters of cluster {} have formed their group.\n", cluster.id);
        Note { path: cluster_file.with_added_extension("founded"), text }
    }

    /// One that is there but cannot be read counts.
    pub fn exists(&self) -> bool {
        match if_found(fs::read(&self.path)) {
            Ok(text) => text.is_some_and(|text| text == self.text.as_bytes()),
            Err(_) => true,
        }
    }

    /// For the only master, whose directory is empty: no other could ever add it.
    pub fn refuse_second_founding(&self, dir: &Path) -> Result<()> {
        if self.exists() {
            bail!(
                "{} is empty, but this cluster has had a master; mount its disk or, if that is lost for good, \
                 run `cairn recover-master`. To start again without any of its files, remove {}",
                dir.display(),
                self.path.display()
            );
        }
        Ok(())
    }

    pub async fn write_once_joined(self, master: Arc<Master>) {
        while master.counters().applied == 0 {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        if let Err(error) = self.write() {
            tracing::warn!(
                "cannot write {}, which guards against a start on a disk that is not mounted: {error}",
                self.path.display()
            );
        }
    }

    /// Not truncated first, since masters that share a cluster file may write it at once.
    fn write(&self) -> io::Result<()> {
        let mut file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path)?;
        file.write_all(self.text.as_bytes())?;
        file.set_len(self.text.len() as u64)?;
        file.sync_all()
    }
}
