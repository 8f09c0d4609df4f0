//! One backup, from its snapshot to the dropping of older ones.

use crate::{
    cluster::{Cluster, as_bytes, as_path},
    copy::Copier,
    directory::{Directory, Owner},
    manifest::{Listed, Manifest},
    prune,
    store::Store,
    verify::{Verified, verify_directory},
    watch::{Stage, Tally},
};
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use cairn_wire::{
    backup::{BackupChange, BackupRecord, Outline, ScheduleByPath},
    ids::Inode,
    master_api::Change,
};
use std::{num::NonZeroUsize, path::Path};

pub struct Backup<'a> {
    pub cluster: &'a Cluster<'a>,
    pub source: Inode,
    pub destination: &'a Path,
    pub keep: Option<NonZeroUsize>,
    pub verify: bool,
}

pub struct Made {
    pub backup: Listed,
    /// How much was written to the destination, but for the manifest.
    pub added_bytes: u64,
    /// If it was asked for. Older backups may have been found damaged.
    pub verified: Option<Verified>,
    pub dropped: u64,
    pub freed_bytes: u64,
}

impl Backup<'_> {
    pub fn run(&self) -> Result<Made> {
        let watch = self.cluster.watch;
        let Outline { namespace, path: source, .. } = self.cluster.outline(self.source)?;
        let directory =
            Directory::open_to_write(self.destination, &Owner { namespace, source: source.clone() })?;
        // A later version is refused before anything is copied.
        directory.manifests()?;

        let mut store = Store::open(&directory)?;
        let copied = self.copy(&mut store, source);
        // Also after a failure, so that the next run need not copy it again.
        let flushed = store.flush();
        let manifest = copied?;
        flushed?;
        let added_bytes = store.added_bytes;
        drop(store);
        let number = directory.add_manifest(&manifest)?;

        let verified = if self.verify { Some(verify_directory(&directory, watch)?) } else { None };
        if verified.as_ref().is_some_and(|verified| verified.damaged.contains(&number)) {
            bail!("backup {number} is damaged; run it again, which copies anew what the cluster still has");
        }
        self.record(&manifest)
            .with_context(|| format!("backup {number} is made, but the masters do not know"))?;
        let (dropped, freed_bytes) = match self.keep {
            Some(keep) => prune::keep_last(&directory, keep, watch)
                .with_context(|| format!("backup {number} is made, but older ones still take space"))?,
            None => (0, 0),
        };
        Ok(Made { backup: Listed::new(number, &manifest), added_bytes, verified, dropped, freed_bytes })
    }

    fn copy(&self, store: &mut Store, source: Bytes) -> Result<Manifest> {
        let watch = self.cluster.watch;
        watch.progress(Stage::TakingSnapshot, Tally::default())?;
        let hidden = self.cluster.hide(BackupChange::HideCopy { inode: self.source });
        let hidden = hidden.context("cannot take its snapshot")?;
        let outline = self.cluster.outline(self.source)?;
        let (tree, taken) = (hidden.top.inode, hidden.top.ctime);
        let (top, tally) =
            Copier::new(self.cluster, store, &hidden.top, &outline.dated_eras).copy(tree, Path::new(""))?;
        if watch.faults() > 0 {
            bail!(
                "{} of its files cannot be read, so no backup was made; bring their chunkds back, or move them out of it",
                watch.faults()
            );
        }
        let schedules = schedules_within(outline);
        Ok(Manifest { taken, source, top, names: tally.names, bytes: tally.bytes, schedules })
    }

    fn record(&self, manifest: &Manifest) -> Result<()> {
        let destination = self.destination.canonicalize()?;
        let record = BackupRecord {
            source: String::from_utf8_lossy(&manifest.source).into_owned(),
            destination: format!("{}:{}", self.cluster.nodes.host_name(), destination.display()),
            taken: manifest.taken,
        };
        self.cluster.change(Change::Backup(BackupChange::Record(record)))?;
        Ok(())
    }
}

/// Those that both take from the source and put into it.
fn schedules_within(outline: Outline) -> Vec<ScheduleByPath> {
    let within = |whole: &Bytes| as_path(whole).strip_prefix(as_path(&outline.path)).ok().map(as_bytes);
    let mut kept = Vec::new();
    for schedule in outline.schedules {
        if let (Some(source), Some(directory)) = (within(&schedule.source), within(&schedule.directory)) {
            kept.push(ScheduleByPath { source, directory, ..schedule });
        }
    }
    kept
}
