//! Writes a file that the user has named, all or nothing.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("out.csv");
//! use std::io::Write;
//! let mut output = cairn_edge::output::Output::create(&path)?;
//! output.write_all(b"a,b\n")?;
//! output.finish()?;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, XattrFlags};
use tempfile::TempPath;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
const ACL: &str = "system.posix_acl_access";
const MAX_ATTRIBUTE: usize = 64 << 10;
const GROUP: u32 = 0o070;

/// A file is written beside its place, and takes that place in [`Output::finish`], with the old one's mode and
/// owner. If it is dropped first, the old one stays. A link is followed. A pipe, a device or `/dev/stdout` is
/// written to directly. There is no buffer.
pub struct Output {
    file: File,
    /// The draft, and the path that it will replace.
    replacing: Option<(TempPath, PathBuf)>,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Output> {
        Output::create_with_mode(path, 0o666)
    }

    /// A file that did not exist gets `mode`, less the umask.
    pub fn create_with_mode(path: &Path, mode: u32) -> io::Result<Output> {
        let old = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            old => Some(old?),
        };
        let is_special = old.as_ref().is_some_and(|old| !old.is_file());
        let target = match follow_links(path)? {
            Some(target) if !is_special => target,
            _ => return Ok(Output { file: File::options().append(true).open(path)?, replacing: None }),
        };
        if old.is_some() {
            rustix::fs::access(&target, Access::WRITE_OK)?;
        }
        let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { mode });
        let draft =
            tempfile::Builder::new().prefix(".draft-").permissions(mode).tempfile_in(parent(&target))?;
        let (file, draft) = draft.into_parts();
        if old.is_some() {
            copy_rights(&target, &file)?;
        }
        Ok(Output { file, replacing: Some((draft, target)) })
    }

    /// Makes the file stable, and puts it in its place.
    pub fn finish(self) -> io::Result<()> {
        let Some((draft, target)) = self.replacing else { return Ok(()) };
        self.file.sync_all()?;
        draft.persist(&target)?;
        match File::open(parent(&target)) {
            // A directory may be open for writing and not for reading.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            dir => dir?.sync_all(),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The name at the end of any links, which need not exist. `None` if they lead to a process's open file.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(Some(path));
        }
        let dir = parent(&path).canonicalize()?;
        if dir.starts_with("/proc") {
            return Ok(None);
        }
        path = dir.join(fs::read_link(&path)?);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// Gives a file or directory the mode, owner and access list of the one at `path`, which it will replace.
pub fn copy_rights(path: &Path, new: &File) -> io::Result<()> {
    let old = fs::metadata(path)?;
    let mut mode = old.mode() & if old.is_dir() { 0o7777 } else { 0o777 };
    // Only root can give a file away, and only a member can give it to a group. No other group gains by that.
    if fchown(new, Some(old.uid()), Some(old.gid())).is_err() && fchown(new, None, Some(old.gid())).is_err() {
        mode &= !GROUP;
    }
    let mut acl = vec![0; MAX_ATTRIBUTE];
    match rustix::fs::getxattr(path, ACL, &mut acl[..]) {
        Ok(length) => rustix::fs::fsetxattr(new, ACL, &acl[..length], XattrFlags::empty())?,
        // The draft may have got a list from its directory.
        Err(_) => _ = rustix::fs::fremovexattr(new, ACL),
    }
    new.set_permissions(Permissions::from_mode(mode))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsRawFd;

    use super::*;

    fn write(path: &Path, text: &str) -> Output {
        let mut output = Output::create(path).unwrap();
        output.write_all(text.as_bytes()).unwrap();
        output
    }

    #[test]
    fn a_file_is_replaced_whole_through_a_link_and_keeps_its_mode() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        std::os::unix::fs::symlink("file", &link).unwrap();
        write(&link, "first").finish().unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();

        drop(write(&link, "given up"));
        assert_eq!(fs::read_to_string(&file).unwrap(), "first");
        write(&link, "second").finish().unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "second");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o640);
        assert!(link.is_symlink());
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
    }

    #[test]
    fn a_pipe_or_an_open_file_is_written_to() {
        let (mut reader, writer) = io::pipe().unwrap();
        write(Path::new(&format!("/dev/fd/{}", writer.as_raw_fd())), "piped").finish().unwrap();
        let mut piped = [0; 5];
        reader.read_exact(&mut piped).unwrap();
        assert_eq!(&piped, b"piped");

        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(b"one ").unwrap();
        write(Path::new(&format!("/dev/fd/{}", log.as_raw_fd())), "two").finish().unwrap();
        assert_eq!(fs::read_to_string(&log).unwrap(), "one two");
    }
}
