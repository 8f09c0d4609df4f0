//! The model: a map from whole paths to nodes, and a byte vector for each file.

use super::{Attributes, Digest, Name, Op, Outcome, Rename, Seen, Slot};
use libc::{
    EEXIST, EINVAL, EISDIR, ELOOP, ENODATA, ENOENT, ENOTDIR, ENOTEMPTY, EPERM, O_APPEND, O_CREAT, O_EXCL,
    O_TRUNC,
};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Directory,
    /// Numbered, so that two links to one can be told from two of them.
    Symlink(usize),
    /// An index into `Naive::files`.
    File(usize),
}

struct File {
    bytes: Vec<u8>,
    mode: u32,
    xattr: Option<u8>,
}

struct Handle {
    file: usize,
    appends: bool,
    was_refused: bool,
}

pub struct Naive {
    tree: BTreeMap<Name, Node>,
    files: Vec<File>,
    symlinks: usize,
    handles: BTreeMap<Slot, Handle>,
}

fn is_below(name: &str, directory: &str) -> bool {
    name.strip_prefix(directory).is_some_and(|rest| rest.starts_with('/'))
}

fn fail_if(condition: bool, errno: i32) -> Result<(), i32> {
    if condition { Err(errno) } else { Ok(()) }
}

impl Naive {
    pub fn new() -> Naive {
        Naive { tree: BTreeMap::new(), files: Vec::new(), symlinks: 0, handles: BTreeMap::new() }
    }

    pub fn names(&self) -> Vec<Name> {
        self.tree.keys().cloned().collect()
    }

    pub fn is_directory(&self, name: &str) -> bool {
        self.tree.get(name) == Some(&Node::Directory)
    }

    /// The size of the file that is open in the slot.
    pub fn size_of(&self, slot: Slot) -> Option<usize> {
        Some(self.files[self.handles.get(&slot)?.file].bytes.len())
    }

    pub fn apply(&mut self, op: &Op) -> Outcome {
        match op {
            Op::MakeDirectory(name) => self.add(name, Node::Directory)?,
            Op::Symlink(name) => {
                self.symlinks += 1;
                self.add(name, Node::Symlink(self.symlinks))?;
            }
            Op::Link(from, to) => {
                let node = self.get(from)?;
                fail_if(self.find(to)?.is_none() && node == Node::Directory, EPERM)?;
                self.add(to, node)?;
            }
            Op::RemoveDirectory(name) => self.remove(name, true)?,
            Op::Unlink(name) => self.remove(name, false)?,
            Op::Rename(from, to, how) => self.rename(from, to, *how)?,
            Op::Inspect(name) => return self.inspect(name),
            Op::Rewrite { name, data, cut } => {
                let file = self.open(name, 0)?;
                fail_if(!cut && data.len < self.files[file].bytes.len(), EPERM)?;
                self.files[file].bytes = data.bytes();
            }
            Op::Open { slot, name, flags } => {
                let file = self.open(name, *flags)?;
                self.handles
                    .insert(*slot, Handle { file, appends: flags & O_APPEND != 0, was_refused: false });
            }
            Op::Write { slot, offset, data } => {
                let (handle, file) = self.held(*slot);
                if !handle.appends {
                    handle.was_refused |= *offset < file.bytes.len();
                    fail_if(*offset < file.bytes.len(), EPERM)?;
                    file.bytes.resize(*offset, 0);
                }
                file.bytes.extend(data.bytes());
            }
            Op::Read { slot, offset, len } => {
                let rest = self.held(*slot).1.bytes.get(*offset..).unwrap_or_default();
                return Ok(Seen::Bytes(Digest::of(&rest[..rest.len().min(*len)])));
            }
            Op::Truncate { slot, size } => {
                let (handle, file) = self.held(*slot);
                handle.was_refused |= (1..file.bytes.len()).contains(size);
                fail_if(handle.was_refused, EPERM)?;
                file.bytes.resize(*size, 0);
            }
            Op::Chmod { slot, mode } => self.held(*slot).1.mode = *mode,
            Op::SetXattr { slot, value } => {
                let old = std::mem::replace(&mut self.held(*slot).1.xattr, *value);
                fail_if(old.or(*value).is_none(), ENODATA)?;
            }
            Op::Stat(slot) => return Ok(Seen::Attributes(self.attributes(self.handles[slot].file))),
            Op::Sync(_) => {}
            Op::Close(slot) => drop(self.handles.remove(slot)),
        }
        Ok(Seen::Nothing)
    }

    fn held(&mut self, slot: Slot) -> (&mut Handle, &mut File) {
        let handle = self.handles.get_mut(&slot).unwrap();
        let file = &mut self.files[handle.file];
        (handle, file)
    }

    /// What has the name, in a directory that must exist.
    fn find(&self, name: &str) -> Result<Option<Node>, i32> {
        match name.rsplit_once('/').map_or(Ok(Node::Directory), |(parent, _)| self.get(parent))? {
            Node::Directory => Ok(self.tree.get(name).copied()),
            Node::Symlink(_) => Err(ENOENT),
            Node::File(_) => Err(ENOTDIR),
        }
    }

    fn get(&self, name: &str) -> Result<Node, i32> {
        if name == "." { Ok(Node::Directory) } else { self.find(name)?.ok_or(ENOENT) }
    }

    fn add(&mut self, name: &str, node: Node) -> Result<(), i32> {
        fail_if(self.find(name)?.is_some(), EEXIST)?;
        self.tree.insert(name.into(), node);
        Ok(())
    }

    fn remove(&mut self, name: &str, as_directory: bool) -> Result<(), i32> {
        let is_directory = self.get(name)? == Node::Directory;
        fail_if(is_directory != as_directory, if is_directory { EISDIR } else { ENOTDIR })?;
        fail_if(self.tree.keys().any(|other| is_below(other, name)), ENOTEMPTY)?;
        self.tree.remove(name);
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str, how: Rename) -> Result<(), i32> {
        let (source, target) = (self.find(from)?, self.find(to)?);
        let source = source.ok_or(ENOENT)?;
        fail_if(how == Rename::NoReplace && target.is_some(), EEXIST)?;
        fail_if(how == Rename::Exchange && target.is_none(), ENOENT)?;
        fail_if(is_below(to, from), EINVAL)?;
        fail_if(is_below(from, to), if how == Rename::Exchange { EINVAL } else { ENOTEMPTY })?;
        if from == to || (source != Node::Directory && target == Some(source)) {
            return Ok(());
        }
        if how == Rename::Replace && target.is_some() {
            self.remove(to, source == Node::Directory)?;
        }
        let moved = |name: &str, old: &str, new: &str| {
            (name == old || is_below(name, old)).then(|| format!("{new}{}", &name[old.len()..]))
        };
        self.tree = std::mem::take(&mut self.tree)
            .into_iter()
            .map(|(name, node)| (moved(&name, from, to).or(moved(&name, to, from)).unwrap_or(name), node))
            .collect();
        Ok(())
    }

    fn open(&mut self, name: &str, flags: i32) -> Result<usize, i32> {
        if flags & O_CREAT != 0 && (flags & O_EXCL != 0 || self.find(name)?.is_none()) {
            self.add(name, Node::File(self.files.len()))?;
            self.files.push(File { bytes: Vec::new(), mode: 0o600, xattr: None });
        }
        match self.get(name)? {
            Node::Directory => Err(EISDIR),
            Node::Symlink(_) => Err(ELOOP),
            Node::File(file) => {
                if flags & O_TRUNC != 0 {
                    self.files[file].bytes.clear();
                }
                Ok(file)
            }
        }
    }

    fn attributes(&self, number: usize) -> Attributes {
        let File { bytes, mode, xattr } = &self.files[number];
        let links = self.tree.values().filter(|node| **node == Node::File(number)).count();
        Attributes { size: bytes.len() as u64, links: links as u64, mode: *mode, xattr: *xattr }
    }

    fn inspect(&self, name: &str) -> Outcome {
        Ok(match self.get(name)? {
            Node::Symlink(_) => Seen::Symlink,
            Node::File(file) => Seen::File(self.attributes(file), Digest::of(&self.files[file].bytes)),
            Node::Directory => {
                let places = self.tree.keys().map(|path| path.rsplit_once('/').unwrap_or((".", path)));
                Seen::Directory(
                    places.filter(|(parent, _)| *parent == name).map(|(_, entry)| entry.into()).collect(),
                )
            }
        })
    }
}
