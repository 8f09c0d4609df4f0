//! The model: a map from whole paths to nodes, and a table of open files.

use super::{
    Attributes, Data, Digest, Name, Op, Outcome, Rename, Seen, Slot,
    content::{self, Cell, Content, Mount},
};
use libc::{
    EBADF, EEXIST, EINVAL, EISDIR, ELOOP, ENODATA, ENOENT, ENOTDIR, ENOTEMPTY, EPERM, O_APPEND, O_CREAT,
    O_EXCL, O_SYNC, O_TRUNC,
};
use std::{collections::BTreeMap, ops::Range};

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Directory,
    /// Numbered, so that two links to one can be told from two of them.
    Symlink(usize),
    /// An index into `Naive::files`.
    File(usize),
}

struct File {
    content: Content,
    /// Whether a write to it returned and was then refused. Some renames then fail.
    has_lost_write: bool,
    mode: u32,
    xattr: Option<u8>,
}

struct Handle {
    file: usize,
    appends: bool,
    syncs: bool,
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

fn cells(data: Data) -> Vec<Cell> {
    data.bytes().into_iter().map(Cell::Stored).collect()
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
        Some(self.files[self.handles.get(&slot)?.file].content.seen_by(slot % 2).len())
    }

    fn content(&self, slot: Slot) -> &Content {
        &self.files[self.handles[&slot].file].content
    }

    fn content_at(&self, name: &str) -> Option<&Content> {
        let Ok(Node::File(file)) = self.get(name) else { return None };
        Some(&self.files[file].content)
    }

    /// A slot of the mount whose file has writes that the other mount may or may not see.
    pub fn slot_to_flush(&self, mount: Mount) -> Option<Slot> {
        self.handles.keys().copied().find(|slot| slot % 2 == mount && self.content(*slot).needs_flush())
    }

    /// The names of the files that have a revision which the mount must not see.
    pub fn names_hiding_from(&self, mount: Mount) -> Vec<Name> {
        let hides =
            |name: &Name| self.content_at(name).is_some_and(|content| content.hides_revision_from(mount));
        self.names().into_iter().filter(hides).collect()
    }

    pub fn has_draft(&self, slot: Slot) -> bool {
        self.content(slot).is_draft_of(slot % 2)
    }

    pub fn note_lost_write(&mut self, slot: Slot) {
        self.held(slot).1.has_lost_write = true;
    }

    pub fn slots(&self) -> Vec<Slot> {
        self.handles.keys().copied().collect()
    }

    /// What is of note about the file that an operation is about to use.
    pub fn circumstance(&self, mount: Mount, op: &Op) -> Option<&'static str> {
        let content = match op {
            Op::Inspect(name) => self.content_at(name)?,
            Op::Read { slot, .. } | Op::Write { slot, .. } | Op::Stat(slot) => self.content(*slot),
            Op::Copy { .. } => return Some("a copy"),
            Op::Allocate { .. } => return Some("fallocate"),
            _ => return None,
        };
        let Op::Write { slot, offset, .. } = op else {
            return content.hides_revision_from(mount).then_some("a look at a file with an unseen revision");
        };
        match (self.handles[slot].appends, *offset < content.seen_by(mount).len()) {
            _ if content.is_draft_of(1 - mount) => Some("a write to the other mount's draft"),
            (true, _) => content.is_draft_of(mount).then_some("an append to a draft"),
            (false, true) if content.is_draft_of(mount) => Some("a revision"),
            (false, true) => Some("a write into a hole"),
            (false, false) => None,
        }
    }

    fn settles_write(&self, slot: Slot, range: Range<usize>) -> bool {
        let (content, mount) = (self.content(slot), slot % 2);
        let would_show = self.handles[&slot].syncs || content.is_draft_of(1 - mount);
        !(would_show && content.may_refuse_late(mount, range.start)) && content.settles_write(mount, range)
    }

    /// Whether the rules allow the operation only one outcome.
    pub fn settles(&self, mount: Mount, op: &Op) -> bool {
        match op {
            Op::Open { name, flags, .. } => {
                self.content_at(name).is_none_or(|content| match flags & O_TRUNC {
                    0 => flags & O_APPEND != 0 || content.settles_open(mount),
                    _ => content.settles_resize(mount),
                })
            }
            Op::Rewrite { name, data, .. } => {
                self.content_at(name).is_none_or(|content| content.settles_rewrite(mount, data.len))
            }
            Op::Write { slot, offset, data } => {
                self.handles[slot].appends || self.settles_write(*slot, *offset..offset + data.len)
            }
            Op::Truncate { slot, .. } => self.content(*slot).settles_resize(mount),
            Op::Allocate { slot, range, .. } => {
                let content = self.content(*slot);
                content.settles_resize(mount) && content.settles_zeroing(mount, range.clone())
            }
            Op::Copy { from, to, at, len, .. } => {
                let content = self.content(*to);
                self.handles[from].file != self.handles[to].file
                    && content.settles_resize(mount)
                    && self.settles_write(*to, *at..at + len)
            }
            Op::Rename(from, to, _) => [from, to].iter().all(
                |name| !matches!(self.get(name), Ok(Node::File(file)) if self.files[file].has_lost_write),
            ),
            _ => true,
        }
    }

    pub fn apply(&mut self, mount: Mount, op: &Op) -> Outcome {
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
            Op::Rename(from, to, how) => {
                for name in [from, to] {
                    if let Ok(Node::File(file)) = self.get(name) {
                        self.files[file].content.may_flush(mount);
                    }
                }
                self.rename(from, to, *how)?;
            }
            Op::Inspect(name) => return self.inspect(mount, name),
            Op::Rewrite { name, data, cut } => {
                let file = self.open(mount, name, 0)?;
                self.files[file].content.rewrite(mount, &cells(*data), *cut)?;
                self.close(mount, file);
            }
            Op::Open { slot, name, flags } => {
                let gets_lease = flags & O_TRUNC != 0 || self.content_at(name).is_none();
                let (file, appends) = (self.open(mount, name, *flags)?, flags & O_APPEND != 0);
                if !appends {
                    self.files[file].content.join_draft(mount, gets_lease);
                }
                self.handles
                    .insert(*slot, Handle { file, appends, syncs: flags & O_SYNC != 0, was_refused: false });
            }
            Op::Write { slot, offset, data } => self.write(*slot, *offset, &cells(*data))?,
            Op::Copy { from, offset, to, at, len } => {
                fail_if(self.handles[to].appends, EBADF)?;
                let copy = |cell: &Cell| if *cell == Cell::Hole { Cell::Zero } else { *cell };
                let source = content::part(self.content(*from).seen_by(mount), *offset..offset + len);
                let cells: Vec<Cell> = source.iter().map(copy).collect();
                if !cells.is_empty() {
                    self.write(*to, *at, &cells)?;
                    self.held(*to).1.content.may_flush(mount);
                }
                return Ok(Seen::Copied(cells.len()));
            }
            Op::Read { slot, offset, len } => {
                let read = content::part(self.content(*slot).seen_by(mount), *offset..offset + len);
                return Ok(Seen::Bytes(Digest::of(&content::bytes(read))));
            }
            Op::Truncate { slot, size } => {
                let (handle, file) = self.held(*slot);
                handle.was_refused = handle.was_refused || file.content.truncate(mount, *size).is_err();
                fail_if(handle.was_refused, EPERM)?;
                if *size == 0 && !handle.appends {
                    file.content.join_draft(mount, false);
                }
            }
            Op::Allocate { slot, range, mode } => {
                self.held(*slot).1.content.allocate(mount, range.clone(), *mode)?
            }
            Op::Chmod { slot, mode } => self.held(*slot).1.mode = *mode,
            Op::SetXattr { slot, value } => {
                let old = std::mem::replace(&mut self.held(*slot).1.xattr, *value);
                fail_if(old.or(*value).is_none(), ENODATA)?;
            }
            Op::Stat(slot) => return Ok(Seen::Attributes(self.attributes(mount, self.handles[slot].file))),
            Op::Sync(slot) | Op::Flush(slot) => self.held(*slot).1.content.flush(mount),
            Op::Close(slot) => {
                let file = self.handles.remove(slot).unwrap().file;
                self.close(mount, file);
            }
        }
        Ok(Seen::Nothing)
    }

    fn close(&mut self, mount: Mount, file: usize) {
        self.files[file].content.flush(mount);
        if !self.handles.iter().any(|(slot, handle)| slot % 2 == mount && handle.file == file) {
            self.files[file].content.release(mount);
        }
    }

    fn write(&mut self, slot: Slot, offset: usize, cells: &[Cell]) -> Result<(), i32> {
        let (handle, File { content, .. }) = self.held(slot);
        if handle.appends {
            content.append(cells);
        } else {
            content.write(slot % 2, offset, cells).inspect_err(|_| handle.was_refused = true)?;
        }
        if handle.syncs {
            content.flush(slot % 2);
        }
        Ok(())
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

    fn open(&mut self, mount: Mount, name: &str, flags: i32) -> Result<usize, i32> {
        if flags & O_CREAT != 0 && (flags & O_EXCL != 0 || self.find(name)?.is_none()) {
            self.add(name, Node::File(self.files.len()))?;
            self.files.push(File {
                content: Content::default(),
                has_lost_write: false,
                mode: 0o600,
                xattr: None,
            });
        }
        match self.get(name)? {
            Node::Directory => Err(EISDIR),
            Node::Symlink(_) => Err(ELOOP),
            Node::File(file) => {
                if flags & O_TRUNC != 0 {
                    self.files[file].content.truncate(mount, 0)?;
                }
                Ok(file)
            }
        }
    }

    fn attributes(&self, mount: Mount, number: usize) -> Attributes {
        let File { content, mode, xattr, .. } = &self.files[number];
        let links = self.tree.values().filter(|node| **node == Node::File(number)).count();
        Attributes {
            size: content.seen_by(mount).len() as u64,
            links: links as u64,
            mode: *mode,
            xattr: *xattr,
        }
    }

    fn inspect(&self, mount: Mount, name: &str) -> Outcome {
        Ok(match self.get(name)? {
            Node::Symlink(_) => Seen::Symlink,
            Node::File(file) => Seen::File(
                self.attributes(mount, file),
                Digest::of(&content::bytes(self.files[file].content.seen_by(mount))),
            ),
            Node::Directory => {
                let places = self.tree.keys().map(|path| path.rsplit_once('/').unwrap_or((".", path)));
                Seen::Directory(
                    places.filter(|(parent, _)| *parent == name).map(|(_, entry)| entry.into()).collect(),
                )
            }
        })
    }
}
