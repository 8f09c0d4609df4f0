//! An open file on a mount, read by edition and offset. `cairn_wire::rotation` says what an edition is.

use crate::mount_table;
use cairn_wire::{ids::Inode, rotation::Rotated};
use rustix::io::Errno;
use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
};

pub struct Log {
    file: File,
    device: u64,
    inode: u64,
}

impl Log {
    pub fn open(path: &Path) -> io::Result<Log> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        // The page cache may hold pages of two editions at once.
        let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
        let metadata = file.metadata()?;
        Ok(Log { file, device: metadata.dev(), inode: metadata.ino() })
    }

    /// Takes a new handle on the same file, whatever name that has now.
    pub fn reopen(&mut self) -> io::Result<()> {
        *self = Log::open(Path::new(&format!("/proc/self/fd/{}", self.file.as_raw_fd())))?;
        Ok(())
    }

    pub fn is(&self, other: &Metadata) -> bool {
        (other.dev(), other.ino()) == (self.device, self.inode)
    }

    fn attribute(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let mut value = vec![0; crate::files::XATTR_BYTES];
        match rustix::fs::fgetxattr(&self.file, format!("user.cairn.{name}"), &mut value[..]) {
            Ok(len) => Ok(Some(value[..len].to_vec())),
            Err(Errno::NODATA) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn edition(&self) -> io::Result<u64> {
        let value = self.attribute("edition")?;
        value.and_then(|value| String::from_utf8(value).ok()?.parse().ok()).ok_or_else(|| {
            io::Error::other(
                "the mount or a server is of an older release; upgrade the servers, \
                 and run the mount's cairn mount or cairn up command again with this one",
            )
        })
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Says how much it has read of an edition that is known to have begun, or `None` if that has ended.
    pub fn read(&self, edition: u64, offset: u64, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let len = self.file.read_at(buffer, offset)?;
        // Editions only go up, so one that has not ended yet is the one that was read.
        Ok((self.edition()? == edition).then_some(len))
    }

    /// The first rotation that is remembered, of this edition or a later one.
    pub fn rotated(&self, edition: u64) -> io::Result<Option<Rotated>> {
        let Some(text) = self.attribute(&format!("rotated.{edition}"))? else { return Ok(None) };
        let rotated = Rotated::parse(&text);
        rotated.map(Some).ok_or_else(|| io::Error::other("the mount's account of a rotation makes no sense"))
    }

    /// Opens another file of the same mount by its path from the root, through any bind mount that shows it.
    pub fn open_other(&self, inode: Inode, path: &[u8]) -> io::Result<Log> {
        let mut failure = io::Error::other("no mount here shows it");
        for mounted in mount_table::all()?.into_iter().filter(|mounted| mounted.device == self.device) {
            let Ok(below) = Path::new(OsStr::from_bytes(path)).strip_prefix(&mounted.root) else { continue };
            match Log::open(&mounted.point.join(below).components().collect::<PathBuf>()) {
                Ok(log) if (log.device, log.inode) == (self.device, inode.0) => return Ok(log),
                Ok(_) => {}
                Err(error) if is_passing(&error) => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// Whether the cause may be an outage, or a restart of the mount's process.
pub fn is_passing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINTR | libc::ECONNABORTED | libc::ESTALE))
}
