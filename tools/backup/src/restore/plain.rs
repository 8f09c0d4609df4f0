//! Restoring onto any filesystem, as ordinary files. A snapshot becomes an ordinary copy.
//!
//! Every name is made anew, in a directory that this process made and has open. So no link is ever followed.

use super::damaged::{DAMAGED, report_damaged};
use crate::{
    cluster::as_path,
    store::{Id, Store},
    tree::{Content, FileContent, Node, Part},
    walk::{Visit, Walk, parts_of},
    watch::{Stage, Tally, Watch},
};
use anyhow::{Context, Error, Result, anyhow, ensure};
use bytes::Bytes;
use cairn_wire::{node::Kind, time::Time};
use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags},
    io::Errno,
};
use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs::File,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
};

const SET_IDS: u16 = 0o6000;

/// A directory that is being filled.
struct Filling {
    handle: OwnedFd,
    /// From the destination's parent.
    path: PathBuf,
    /// Its attributes are set last. `None` for the destination's parent.
    node: Option<Box<Node>>,
    /// They are renamed once all other names are taken.
    damaged: Vec<OsString>,
}

struct Writer<'a> {
    store: &'a Store,
    watch: &'a Watch,
    entered: Vec<Filling>,
    tally: Tally,
    /// How many nodes did not get their owner, and how many an extended attribute.
    unowned: u64,
    without_xattrs: u64,
}

/// `destination` exists if the top is a directory.
pub fn restore(store: &Store, top: (PathBuf, Node), destination: &Path, watch: &Watch) -> Result<Tally> {
    let (parent, name) = destination.parent().zip(destination.file_name()).context("it has no name")?;
    let handle = fs::open(parent, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
    let entered = vec![Filling { handle, path: PathBuf::new(), node: None, damaged: Vec::new() }];
    // Opened now, as its mode may forbid that later.
    let to_sync = File::open(if destination.is_dir() { destination } else { parent })?;
    let mut writer = Writer { store, watch, entered, tally: Tally::default(), unowned: 0, without_xattrs: 0 };
    writer.write_tree(top, name)?;
    writer.leave()?;
    fs::syncfs(to_sync).context("cannot sync it")?;
    if writer.unowned > 0 {
        watch.warn(&format!(
            "{} of the files could not be given their owners; root can do that",
            writer.unowned
        ));
    }
    if writer.without_xattrs > 0 {
        watch.warn(&format!("{} extended attributes could not be set there", writer.without_xattrs));
    }
    Ok(writer.tally)
}

impl Writer<'_> {
    fn directory(&mut self) -> &mut Filling {
        self.entered.last_mut().expect("the destination's parent is left last")
    }

    fn write_tree(&mut self, (top_path, top): (PathBuf, Node), top_name: &OsStr) -> Result<()> {
        let mut links = HashMap::new();
        for (path, visit) in Walk::new(self.store, top_path.clone(), top) {
            let name = if path == top_path { top_name } else { path.file_name().unwrap_or(top_name) };
            let written = match visit {
                Visit::Node(node) => self.write_node(&path, name, node, &mut links),
                Visit::Leave => self.leave(),
                Visit::Snapshot(snapshot) => {
                    match self.store.get_value(snapshot.top) {
                        Ok(top) => self.write_tree((path.clone(), top), name)?,
                        Err(error) => self.watch.fault(&path, &format!("all of it is lost: {error}")),
                    }
                    Ok(())
                }
                Visit::Lost(error) => {
                    self.watch.fault(&path, &format!("{error:#}"));
                    Ok(())
                }
            };
            written.with_context(|| format!("cannot write {}", Path::new(".").join(&path).display()))?;
        }
        Ok(())
    }

    /// `links` has the first name of each file that has several.
    fn write_node(
        &mut self,
        path: &Path,
        name: &OsStr,
        node: Box<Node>,
        links: &mut HashMap<Id, PathBuf>,
    ) -> Result<()> {
        self.tally.names += 1;
        self.watch.progress(Stage::RestoringData, self.tally)?;
        if let Some(first) = node.link.and_then(|link| links.get(&link)) {
            let (outermost, directory) = (&self.entered[0], &self.entered[self.entered.len() - 1]);
            return Ok(fs::linkat(&outermost.handle, first, &directory.handle, name, AtFlags::empty())?);
        }
        match &node.content {
            Content::Directory(_) => return self.enter(name, node),
            Content::File(file) => {
                if let Some(damage) = self.write_file(name, file)? {
                    report_damaged(self.watch, path, &damage);
                    self.directory().damaged.push(name.to_owned());
                    return self.set_attributes(name, &node);
                }
            }
            Content::Symlink(target) => fs::symlinkat(as_path(target), &self.directory().handle, name)?,
            Content::Special { kind, device } => {
                let (kind, directory) = (special_type(*kind)?, &self.directory().handle);
                if let Err(error) = fs::mknodat(directory, name, kind, Mode::RUSR, (*device).into()) {
                    self.watch.fault(path, &format!("this special file cannot be made: {error}"));
                    return Ok(());
                }
            }
        }
        if let Some(link) = node.link {
            links.insert(link, self.directory().path.join(name));
        }
        self.set_attributes(name, &node)
    }

    fn enter(&mut self, name: &OsStr, node: Box<Node>) -> Result<()> {
        let is_destination = self.entered.len() == 1;
        let parent = self.directory();
        if !is_destination {
            fs::mkdirat(&parent.handle, name, Mode::RWXU)?;
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW;
        let (handle, path) =
            (fs::openat(&parent.handle, name, flags, Mode::empty())?, parent.path.join(name));
        self.entered.push(Filling { handle, path, node: Some(node), damaged: Vec::new() });
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        let Filling { handle, path, node, damaged } = self.entered.pop().expect("a directory was entered");
        for name in damaged {
            let mut new_name = name.clone();
            new_name.push(DAMAGED);
            // A link takes only a name that is free, on any filesystem that has links.
            if let Err(error) = fs::linkat(&handle, &name, &handle, &new_name, AtFlags::empty()) {
                self.watch.warn(&format!("{} is left out: {error}", path.join(new_name).display()));
            }
            fs::unlinkat(&handle, &name, AtFlags::empty())?;
        }
        match node.zip(path.file_name()) {
            Some((node, name)) => self.set_attributes(name, &node),
            None => Ok(()),
        }
    }

    /// Returns why some of it is missing, if any is.
    fn write_file(&mut self, name: &OsStr, content: &FileContent) -> Result<Option<Error>> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = File::from(fs::openat(&self.directory().handle, name, flags, Mode::RUSR | Mode::WUSR)?);
        let filled = self.fill_file(&file, content);
        if filled.is_err() {
            // Nothing must take its start for the whole.
            let _ = fs::unlinkat(&self.directory().handle, name, AtFlags::empty());
        }
        filled
    }

    fn fill_file(&mut self, file: &File, content: &FileContent) -> Result<Option<Error>> {
        let mut damage = None;
        for part in parts_of(self.store, content) {
            match part.and_then(|part| Ok((part.at, read_part(self.store, &part)?))) {
                Ok((at, data)) => {
                    file.write_all_at(&data, at)?;
                    self.tally.bytes += data.len() as u64;
                }
                Err(error) => damage = Some(error),
            }
            self.watch.progress(Stage::RestoringData, self.tally)?;
        }
        file.set_len(content.size)?;
        Ok(damage)
    }

    /// In this order, because a change of owner clears set-user-ID bits and capabilities.
    fn set_attributes(&mut self, name: &OsStr, node: &Node) -> Result<()> {
        let directory = &self.entered[self.entered.len() - 1].handle;
        let (owner, group) = (Uid::from_raw_unchecked(node.uid), Gid::from_raw_unchecked(node.gid));
        let mut mode = node.mode;
        match fs::chownat(directory, name, Some(owner), Some(group), AtFlags::SYMLINK_NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::PERM | Errno::INVAL) => {
                self.unowned += 1;
                mode &= !SET_IDS;
            }
            Err(error) => return Err(error.into()),
        }
        for (attribute, value) in &node.xattrs {
            // Older kernels have no call that takes a directory's handle.
            let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
            if fs::lsetxattr(path, as_path(attribute), value, XattrFlags::empty()).is_err() {
                self.without_xattrs += 1;
            }
        }
        if !matches!(node.content, Content::Symlink(_)) {
            fs::chmodat(directory, name, Mode::from_bits_truncate(mode.into()), AtFlags::empty())?;
        }
        let spec = |time: Time| Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
        let times = Timestamps { last_access: spec(node.atime), last_modification: spec(node.mtime) };
        Ok(fs::utimensat(directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

fn read_part(store: &Store, part: &Part) -> Result<Bytes> {
    let data = Bytes::from(store.get_data(part.id)?);
    ensure!(part.range().end <= data.len(), "some of it is missing");
    Ok(data.slice(part.range()))
}

fn special_type(kind: Kind) -> Result<FileType> {
    match kind {
        Kind::Fifo => Ok(FileType::Fifo),
        Kind::Socket => Ok(FileType::Socket),
        Kind::CharDevice => Ok(FileType::CharacterDevice),
        Kind::BlockDevice => Ok(FileType::BlockDevice),
        Kind::File | Kind::Directory | Kind::Symlink => Err(anyhow!("it is not a special file")),
    }
}
