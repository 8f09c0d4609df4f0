//! Restoring: choosing a backup and a part of it, and making sure that nothing is in the way.

mod damaged;
mod data;
mod names;
mod node;
mod onto_cairn;
mod plain;

use crate::{
    cluster::{Cluster, as_path},
    directory::Directory,
    list::ListReader,
    manifest::{Listed, Manifest, unreadable},
    store::Store,
    tree::{Content, Named, Node},
    watch::{Tally, Watch},
};
use anyhow::{Context, Result, anyhow, bail};
use cairn_wire::time::Time;
use std::{
    ffi::OsStr,
    fs::{self, DirBuilder, Permissions},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

/// A new filesystem has this directory, and still counts as empty. It gives way if the backup has the name too.
const LOST_AND_FOUND: &str = "lost+found";

/// What kind of filesystem the destination is on.
pub enum Onto<'a> {
    Plain,
    Cairn(&'a Cluster<'a>),
}

pub struct Restore<'a> {
    pub backup: &'a Path,
    /// What `path` becomes. It must not exist, unless both are directories and it is empty.
    pub destination: &'a Path,
    pub onto: Onto<'a>,
    /// The last backup that was taken by then, or else the last of all.
    pub at: Option<SystemTime>,
    /// From the directory that was backed up.
    pub path: &'a Path,
}

pub struct Restored {
    pub backup: Listed,
    pub tally: Tally,
    /// The files that were reported to the watch, as they could not be restored whole.
    pub faults: u64,
}

impl Restore<'_> {
    pub fn run(&self, watch: &Watch) -> Result<Restored> {
        let directory = Directory::open_to_read(self.backup)?;
        let (number, manifest) = self.choose(&directory, watch)?;
        let store = Store::open(&directory)?;
        let path = relative(self.path)?;
        let top = find(&store, &manifest, &path)?;
        let destination = self.prepare_destination(&store, &top)?;
        let filled = match self.onto {
            Onto::Plain => plain::restore(&store, (path, top), &destination, watch),
            Onto::Cairn(cluster) => {
                onto_cairn::restore(&store, (path, top), &manifest.schedules, &destination, cluster)
            }
        };
        let tally = filled.context("it is incomplete, so remove what is there")?;
        Ok(Restored { backup: Listed::new(number, &manifest), tally, faults: watch.faults() })
    }

    fn choose(&self, directory: &Directory, watch: &Watch) -> Result<(u64, Manifest)> {
        let mut manifests = directory.manifests()?;
        let Some(at) = self.at.map(Time::from) else {
            let (number, last) = manifests.pop().context("it has no finished backup")?;
            let last =
                last.map_err(|error| anyhow!("{}: {error}; choose another with --at", unreadable(number)));
            return Ok((number, last?));
        };
        for (number, manifest) in manifests.into_iter().rev() {
            match manifest {
                // People see times to the second.
                Ok(manifest) if manifest.taken.seconds <= at.seconds => return Ok((number, manifest)),
                Ok(_) => {}
                Err(error) => watch.warn(&format!("{}: {error}", unreadable(number))),
            }
        }
        bail!("it has no backup that old; cairn backup --list shows what it has")
    }

    /// Returns its path without links. For a directory it then exists, and is closed to others until it is filled.
    fn prepare_destination(&self, store: &Store, top: &Node) -> Result<PathBuf> {
        let destination = self.destination;
        let in_the_way =
            || anyhow!("{} is in the way; name a new or an empty directory", destination.display());
        if !matches!(top.content, Content::Directory(_)) {
            if destination.symlink_metadata().is_ok() {
                bail!("{} is in the way; name the file that is to be made", destination.display());
            }
            let whole = std::path::absolute(destination)?;
            let (parent, name) = whole.parent().zip(whole.file_name()).ok_or_else(in_the_way)?;
            return Ok(parent.canonicalize()?.join(name));
        }
        match DirBuilder::new().mode(0o700).create(destination) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let mut names = fs::read_dir(destination).map_err(|_| in_the_way())?;
                if names.any(|entry| !entry.is_ok_and(|entry| entry.file_name() == LOST_AND_FOUND)) {
                    return Err(in_the_way());
                }
                let own = destination.join(LOST_AND_FOUND);
                if own.symlink_metadata().is_ok()
                    && matches!(find_name(store, top.clone(), LOST_AND_FOUND.as_ref()), Ok(Some(_)))
                {
                    fs::remove_dir(own).map_err(|_| in_the_way())?;
                }
                fs::set_permissions(destination, Permissions::from_mode(0o700))?;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(destination.canonicalize()?)
    }
}

fn relative(path: &Path) -> Result<PathBuf> {
    let mut relative = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => relative.push(name),
            Component::RootDir | Component::CurDir => {}
            Component::ParentDir | Component::Prefix(_) => bail!("a path in a backup cannot have .. in it"),
        }
    }
    Ok(relative)
}

/// The top of a snapshot counts as a directory or a file like any other.
fn find(store: &Store, manifest: &Manifest, path: &Path) -> Result<Node> {
    let mut node = store.get_value(manifest.top).context("the top of the backup is lost")?;
    for name in path {
        node = find_name(store, node, name)?.with_context(|| {
            let source = as_path(&manifest.source).display();
            format!("the backup has no {}; a path starts at {source} of the cluster", path.display())
        })?;
    }
    Ok(node)
}

fn find_name(store: &Store, directory: Node, name: &OsStr) -> Result<Option<Node>> {
    let Content::Directory(entries) = directory.content else { return Ok(None) };
    let mut damage = None;
    for entry in ListReader::new(store, entries) {
        match entry {
            Ok(entry) if as_path(&entry.name) == name => {
                return match entry.named {
                    Named::Node(node) => Ok(Some(*node)),
                    Named::Snapshot(snapshot) => store.get_value(snapshot.top).map(Some),
                };
            }
            Ok(_) => {}
            Err(error) => damage = Some(error),
        }
    }
    match damage {
        Some(error) => {
            Err(error.context(format!("the name {} may be among those that are lost", name.display())))
        }
        None => Ok(None),
    }
}
