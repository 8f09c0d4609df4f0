//! A line to the mount that a path is on, or was on before it was deleted.

use crate::{
    control::{self, ticket_for_open},
    mount_table,
    output::printable,
};
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use cairn_wire::{
    control::{Call, Reply},
    trash::{Action, Item, Listing, Skipped},
};
use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

pub struct Line {
    /// The highest directory of the mount that the user can open. The trash's paths start there.
    top: PathBuf,
    directory: File,
}

/// A whole path with no symbolic link among its directories. Its last names need not exist.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    // After `rm -rf "$PWD"`, only the shell knows where that was.
    let here =
        || std::env::current_dir().or_else(|error| std::env::var_os("PWD").map(PathBuf::from).ok_or(error));
    let whole = if path.is_absolute() { path.to_owned() } else { here()?.join(path) };
    let (mut resolved, mut parts) = (PathBuf::new(), whole.components().peekable());
    while let Some(part) = parts.next() {
        if part == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(part);
        // A link may be what took a deleted file's place, so the last name is followed only to reach a mount.
        if resolved.is_symlink() && (parts.peek().is_some() || mount_point(&resolved)?.is_none()) {
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

/// Of the Cairn mount that a resolved path is on.
fn mount_point(path: &Path) -> io::Result<Option<PathBuf>> {
    let above = mount_table::all()?.into_iter().filter(|mounted| path.starts_with(&mounted.point));
    let nearest = above.max_by_key(|mounted| mounted.point.as_os_str().len());
    Ok(nearest.filter(|mounted| mounted.is_cairn()).map(|mounted| mounted.point))
}

impl Line {
    /// Also gives the path as the trash spells it.
    pub fn for_path(path: &Path) -> Result<(Line, Bytes)> {
        let whole = resolve(path).with_context(|| path.display().to_string())?;
        let point =
            mount_point(&whole)?.with_context(|| format!("{} is not on a Cairn mount", path.display()))?;
        let mut downwards: Vec<&Path> =
            whole.ancestors().take_while(|above| above.starts_with(&point)).collect();
        downwards.reverse();
        let open =
            |top: &Path| File::open(top.join(".")).map(|directory| Line { top: top.to_owned(), directory });
        let line = match downwards.into_iter().find_map(|top| open(top).ok()) {
            Some(line) => line,
            None => open(&point).with_context(|| format!("cannot open {}", point.display()))?,
        };
        let path = line.relative(&whole)?;
        Ok((line, path))
    }

    /// Without a path it is the whole of the mount that the user is in, or else of the only one.
    pub fn for_path_or_mount(path: Option<&Path>) -> Result<(Line, Bytes)> {
        if let Some(path) = path {
            return Line::for_path(path);
        }
        if let Some(point) = mount_point(&resolve(Path::new("."))?)? {
            return Line::for_path(&point);
        }
        let mounts: Vec<_> = mount_table::all()?.into_iter().filter(|mounted| mounted.is_cairn()).collect();
        match &mounts[..] {
            [] => bail!("no Cairn is mounted"),
            [only] => Line::for_path(&only.point),
            [first, ..] => {
                bail!("there are several mounts, so name a path, such as {}", first.point.display())
            }
        }
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// Of a resolved path.
    pub fn relative(&self, whole: &Path) -> Result<Bytes> {
        match whole.strip_prefix(&self.top) {
            Ok(below) if mount_point(whole)? == mount_point(&self.top)? => {
                Ok(Bytes::copy_from_slice(below.as_os_str().as_bytes()))
            }
            _ => bail!("{} is not in {}, on the same mount", whole.display(), self.top.display()),
        }
    }

    pub fn whole(&self, path: &[u8]) -> PathBuf {
        if path.is_empty() { self.top.clone() } else { self.top.join(OsStr::from_bytes(path)) }
    }

    pub fn show(&self, path: &[u8]) -> String {
        printable(self.whole(path).as_os_str().as_bytes())
    }

    /// In the order of `Listing`.
    pub fn list(&self, path: &Bytes, is_deep: bool) -> Result<Vec<Item>> {
        let mut items: Vec<Item> = Vec::new();
        loop {
            let after = items.last().map(|last| (last.path.clone(), last.id.number));
            let listing = Listing { path: path.clone(), is_deep, after };
            match control::call(&self.directory, || Ok(Call::ListTrash(listing.clone())))? {
                Reply::Items(page) if page.is_empty() => return Ok(items),
                Reply::Items(page) => items.extend(page),
                other => bail!("the mount answered with {other:?}"),
            }
        }
    }

    pub fn change(&self, action: Action) -> Result<Skipped> {
        let call =
            || Ok(Call::ChangeTrash { ticket: ticket_for_open(&self.directory)?, action: action.clone() });
        match control::call(&self.directory, call)? {
            Reply::Changed(skipped) => Ok(skipped),
            other => bail!("the mount answered with {other:?}"),
        }
    }
}
