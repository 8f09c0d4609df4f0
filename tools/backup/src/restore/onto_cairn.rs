//! Restoring onto a cluster, through its masters and chunkds and not through the mount.

use super::{
    data::Data,
    names::{Maker, Top},
};
use crate::{
    cluster::{Cluster, Hidden, as_path},
    store::Store,
    tree::{Content, Node, Snapshot},
    watch::Tally,
};
use anyhow::{Context, Result};
use cairn_client::{Error, Refusal};
use cairn_wire::{
    backup::{BackupChange, ScheduleByPath},
    ids::Inode,
    master_api::Change,
    node::Place,
    status::Schedule,
};
use rustix::fs::{Access, access};
use std::{
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

/// `destination` exists if the top is a directory.
pub fn restore(
    store: &Store,
    (path, node): (PathBuf, Node),
    schedules: &[ScheduleByPath],
    destination: &Path,
    cluster: &Cluster,
) -> Result<Tally> {
    let top = if matches!(node.content, Content::Directory(_)) {
        Top::Existing(cluster.wait(cluster.nodes.attr(Inode(destination.metadata()?.ino())))?)
    } else {
        let (parent, name) = destination.parent().zip(destination.file_name()).context("it has no name")?;
        // The masters would not know that the mount is read-only.
        access(parent, Access::WRITE_OK)?;
        Top::New(Place::new(Inode(parent.metadata()?.ino()), name.as_bytes()))
    };
    let data = Data::write(cluster, store, node.clone())?;
    let mut maker = Maker::new(cluster, store, &data);
    let mut rest = maker.make_tree((path.clone(), node), &top)?;

    rest.snapshots.sort_by_key(|(.., snapshot)| snapshot.order);
    // Each is kept until the next is made, which shares its small files.
    let mut _last_model = None;
    for (path, place, snapshot) in rest.snapshots {
        match store.get_value(snapshot.top) {
            Ok(node) => {
                _last_model = Some(restore_snapshot(cluster, &mut maker, (path, node), place, snapshot)?)
            }
            Err(error) => cluster.watch.fault(&path, &format!("all of it is lost: {error}")),
        }
    }
    maker.change_all(rest.directories)?;
    // Last, since a schedule may take a snapshot at once.
    if let Top::Existing(directory) = top {
        for schedule in schedules {
            restore_schedule(cluster, (&path, directory.inode), schedule)?;
        }
    }
    Ok(maker.tally)
}

/// Builds a hidden model of the snapshot, takes the snapshot of that, and returns the model.
fn restore_snapshot<'a>(
    cluster: &'a Cluster,
    maker: &mut Maker,
    top: (PathBuf, Node),
    to: Place,
    snapshot: Snapshot,
) -> Result<Hidden<'a>> {
    let failure = format!("cannot make the snapshot {}", top.0.display());
    let scratch = cluster.hide(BackupChange::HideScratch)?;
    let place = Place::new(scratch.top.inode, "model");
    let rest = maker.make_tree(top, &Top::New(place.clone()))?;
    maker.change_all(rest.directories)?;
    let Some(model) = find(cluster, &place)? else { return Ok(scratch) };
    let made = cluster
        .wait(cluster.nodes.change_in_steps(Change::Snapshot { inode: model, to }))
        .context(failure)?;
    cluster
        .change(Change::Backup(BackupChange::DateSnapshot { inode: made.inode, taken: snapshot.taken }))?;
    Ok(scratch)
}

/// `top` is the path in the backup that was restored, and what it has become.
fn restore_schedule(cluster: &Cluster, top: (&Path, Inode), schedule: &ScheduleByPath) -> Result<()> {
    let restored = |path: &Path| -> Result<Option<Inode>> {
        let Ok(below) = path.strip_prefix(top.0) else { return Ok(None) };
        let mut inode = top.1;
        for name in below {
            match find(cluster, &Place::new(inode, name.as_bytes()))? {
                Some(found) => inode = found,
                None => return Ok(None),
            }
        }
        Ok(Some(inode))
    };
    let (source, directory) = (restored(as_path(&schedule.source))?, restored(as_path(&schedule.directory))?);
    if let (Some(source), Some(directory)) = (source, directory) {
        let schedule = Some(Schedule { source, every_seconds: schedule.every_seconds, keep: schedule.keep });
        cluster.change(Change::SetSchedule { directory, schedule }).context("cannot set a schedule")?;
    }
    Ok(())
}

/// `None` for a name that damage has cost.
fn find(cluster: &Cluster, place: &Place) -> Result<Option<Inode>> {
    cluster.wait(async {
        match cluster.nodes.lookup(place).await {
            Ok(found) => Ok(Some(found.inode)),
            Err(Error::Refused(Refusal::NotFound)) => Ok(None),
            Err(error) => Err(error),
        }
    })
}
