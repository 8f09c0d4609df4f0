//! The namespace by path. Paths start at the cluster's root, and symbolic links are not followed.

use crate::{Client, Error, File, Result};
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    master_api::Change,
    node::{Attr, Entry, Kind, NewNode, Place, RenameMode},
    refusal::Refusal,
};
use std::{
    os::unix::ffi::OsStrExt,
    path::{Component, Path},
};

fn new_node(kind: Kind, mode: u16) -> NewNode {
    let (uid, gid) = cairn_wire::os::owner();
    NewNode { kind, mode, uid, gid, ..NewNode::default() }
}

impl Client {
    /// `None` for the root.
    async fn place_of(&self, path: &Path) -> Result<Option<Place>> {
        let mut place: Option<Place> = None;
        for step in path.components().filter(|step| !matches!(step, Component::RootDir | Component::CurDir)) {
            let parent = match &place {
                Some(place) => self.0.patiently(self.0.lookup(place)).await?.view.attr.inode,
                None => Inode::ROOT,
            };
            place = Some(Place::new(parent, step.as_os_str().as_bytes()));
        }
        Ok(place)
    }

    async fn place(&self, path: impl AsRef<Path>) -> Result<Place> {
        self.place_of(path.as_ref())
            .await?
            .ok_or_else(|| Refusal::Invalid("the root has no name".into()).into())
    }

    /// The attributes of a file or directory. The size of a growing file may be a second old.
    pub async fn stat(&self, path: impl AsRef<Path>) -> Result<Attr> {
        match self.place_of(path.as_ref()).await? {
            Some(place) => self.nodes().lookup(&place).await,
            None => self.nodes().stat(Inode::ROOT).await,
        }
    }

    async fn open_at(&self, place: &Place) -> Result<File> {
        let view = self.0.patiently(self.0.lookup(place)).await?.view;
        match view.attr.kind {
            Kind::File => Ok(File::new(&self.0, view.attr.inode)),
            Kind::Directory => Err(Refusal::IsDirectory.into()),
            _ => Err(Refusal::Invalid("not a regular file".into()).into()),
        }
    }

    /// Opens a file that exists, for reading and appending.
    pub async fn open(&self, path: impl AsRef<Path>) -> Result<File> {
        self.open_at(&self.place(path).await?).await
    }

    /// Opens a file, after making it with mode 644 if it does not exist. It is not emptied.
    pub async fn create(&self, path: impl AsRef<Path>) -> Result<File> {
        let place = self.place(path).await?;
        loop {
            match self.open_at(&place).await {
                Err(Error::Refused(Refusal::NotFound)) => {}
                opened => return opened,
            }
            match self.nodes().create(&place, new_node(Kind::File, 0o644)).await {
                Err(Error::Refused(Refusal::Exists)) => {}
                made => return made.map(|made| File::new(&self.0, made.inode)),
            }
        }
    }

    /// Makes a directory with mode 755.
    pub async fn create_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        self.nodes().create(&self.place(path).await?, new_node(Kind::Directory, 0o755)).await.map(drop)
    }

    pub async fn remove_file(&self, path: impl AsRef<Path>) -> Result<()> {
        self.nodes().change(Change::Unlink { place: self.place(path).await? }).await.map(drop)
    }

    /// Removes an empty directory.
    pub async fn remove_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        self.nodes().change(Change::RemoveDirectory { place: self.place(path).await? }).await.map(drop)
    }

    /// Renames in one step, in place of any file at `to`.
    pub async fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (self.place(from).await?, self.place(to).await?);
        self.nodes().change(Change::Rename { from, to, mode: RenameMode::Replace }).await.map(drop)
    }

    /// A directory's entries, in the order of their names' bytes.
    pub async fn list(&self, path: impl AsRef<Path>) -> Result<Vec<Entry>> {
        let (directory, mut entries) = (self.stat(path).await?.inode, Vec::<Entry>::new());
        loop {
            let after = entries.last().map_or(Bytes::new(), |last| last.name.clone());
            let page = self.0.patiently(self.0.list(directory, after, false)).await?;
            entries.extend(page.entries);
            if !page.more {
                return Ok(entries);
            }
        }
    }
}
