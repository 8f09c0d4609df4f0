//! A group: a position that is kept in a file, and a lock that gives it one subscriber at a time.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use cairn_journal::WriterId;

use crate::error::check_name;
use crate::state::Position;
use crate::{Error, Result, segment};

const GROUPS: &str = "groups";
const FORMAT: &str = "topic-group 1";

pub(crate) struct Group {
    path: PathBuf,
    draft: PathBuf,
    pub saved: Option<Position>,
    _lock: File,
}

impl Group {
    pub fn lock(dir: &Path, name: &str) -> Result<Group> {
        check_name(name)?;
        let groups = dir.join(GROUPS);
        segment::make_directory(&groups)?;
        let path = groups.join(format!(".{name}.lock"));
        let lock = File::options().append(true).create(true).open(&path).map_err(Error::io("open", &path))?;
        if !try_lock(&lock, &path)? {
            return Err(Error::GroupBusy(name.to_owned()));
        }
        // A subscriber whose mount was cut off may still be saving, so each has a draft of its own.
        let (path, draft) =
            (groups.join(name), groups.join(format!(".{name}.{:x}.new", WriterId::random().0)));
        Ok(Group { saved: load(&path)?, path, draft, _lock: lock })
    }

    pub fn save(&mut self, position: Position) -> Result<()> {
        let replace = || {
            let mut draft = File::create(&self.draft)?;
            draft.write_all(format!("{FORMAT}\n{} {}\n", position.message, position.view).as_bytes())?;
            draft.sync_data()?;
            cairn_journal::skip_trash(&self.path);
            fs::rename(&self.draft, &self.path)
        };
        replace().map_err(Error::io("write", &self.path))?;
        if self.saved.replace(position).is_none() {
            // Losing a later position repeats messages, but losing the first could skip some.
            segment::sync_directory(&self.path.with_file_name(""))?;
        }
        Ok(())
    }
}

pub(crate) fn try_lock(file: &File, path: &Path) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(Error::io("lock", path)(cause)),
    }
}

fn load(path: &Path) -> Result<Option<Position>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(Error::io("read", path))?,
    };
    let (format, rest) = text.split_once('\n').unwrap_or_default();
    let position = || {
        if format.trim() != FORMAT {
            return None;
        }
        let (message, view) = rest.trim().split_once(' ')?;
        Some(Position { message: message.parse().ok()?, view: view.parse().ok()? })
    };
    let why =
        || format!("it starts with {:?}, and is not a position in the format {FORMAT:?}", format.trim());
    position().map(Some).ok_or_else(|| Error::Unreadable { path: path.to_owned(), why: why() })
}

pub(crate) fn list(dir: &Path) -> Result<BTreeMap<String, u64>> {
    let groups = dir.join(GROUPS);
    let names = segment::names(&groups)?.into_iter().filter(|name| check_name(name).is_ok());
    names
        .filter_map(|name| load(&groups.join(&name)).transpose().map(|saved| Ok((name, saved?.message))))
        .collect()
}
