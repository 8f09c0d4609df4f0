//! Manifests. A backup exists once it has one. They are numbered in the order in which they were made, since a
//! clock may have been wrong.

use crate::{
    cluster::as_path,
    directory::{Directory, MANIFESTS, PRIVATE, read_record, sync_directory, write_record},
    store::Id,
};
use anyhow::{Context, Result};
use bytes::Bytes;
use cairn_journal::discard;
use cairn_wire::{backup::ScheduleByPath, codec, time::Time};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::SystemTime,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub taken: Time,
    /// From the root of the cluster.
    pub source: Bytes,
    /// The object that holds the source's `Node`.
    pub top: Id,
    /// Both leave out nested snapshots.
    pub names: u64,
    pub bytes: u64,
    /// Their paths start at the source.
    pub schedules: Vec<ScheduleByPath>,
}

impl Directory {
    fn manifest_file(&self, number: u64) -> PathBuf {
        self.path.join(MANIFESTS).join(format!("{number:08}"))
    }

    /// Oldest first, each with its number. One of a later version fails the call, and one that is damaged does not.
    pub fn manifests(&self) -> Result<Vec<(u64, io::Result<Manifest>)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(self.path.join(MANIFESTS)).context("cannot list its backups")? {
            let file = entry?.path();
            let Some(number) = file.file_name().and_then(|name| name.to_str()?.parse().ok()) else {
                continue;
            };
            match read_record(&file) {
                Err(error) if codec::is_unknown_version(&error) => return Err(error.into()),
                // A backup has dropped it since it was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                manifest => found.push((number, manifest)),
            }
        }
        found.sort_by_key(|(number, _)| *number);
        Ok(found)
    }

    /// Returns its number. All the objects that it leads to must be stable.
    pub fn add_manifest(&self, manifest: &Manifest) -> Result<u64> {
        let number = self.manifests()?.last().map_or(1, |(last, _)| last + 1);
        self.check_lock()?;
        write_record(&self.manifest_file(number), manifest, PRIVATE)?;
        Ok(number)
    }

    /// It is gone for good on return, so that its objects may go.
    pub fn remove_manifest(&self, number: u64) -> Result<()> {
        let file = self.manifest_file(number);
        discard(&file).with_context(|| format!("cannot remove {}", file.display()))?;
        Ok(sync_directory(&self.path.join(MANIFESTS))?)
    }
}

/// A backup, for people.
pub struct Listed {
    pub number: u64,
    pub taken: SystemTime,
    pub source: PathBuf,
    pub names: u64,
    pub bytes: u64,
}

impl Listed {
    pub(crate) fn new(number: u64, manifest: &Manifest) -> Listed {
        let source = as_path(&manifest.source).to_owned();
        Listed { number, taken: manifest.taken.into(), source, names: manifest.names, bytes: manifest.bytes }
    }
}

/// The backups in a directory, oldest first.
pub fn list(directory: &Path) -> Result<Vec<Result<Listed>>> {
    let mut listed = Vec::new();
    for (number, manifest) in Directory::open_to_read(directory)?.manifests()? {
        listed.push(manifest.map(|manifest| Listed::new(number, &manifest)).context(unreadable(number)));
    }
    Ok(listed)
}

pub fn unreadable(number: u64) -> String {
    format!("the manifest of backup {number} cannot be read")
}
