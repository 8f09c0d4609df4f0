//! Opens files by their real paths, so that no link leads the crawler or the page out of the folders that were given.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// A file or directory that was found. It stays the same one, whatever happens to its path.
pub struct Entry {
    handle: File,
    /// With no links in it.
    pub real_path: PathBuf,
    pub metadata: Metadata,
}

impl Entry {
    /// It opens nothing for reading, which could set a device off or wait on a pipe.
    pub fn find(path: &Path) -> io::Result<Entry> {
        let handle = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        Ok(Entry { real_path: fs::read_link(path_of(&handle))?, metadata: handle.metadata()?, handle })
    }

    /// It stops one byte after `most`.
    pub fn read(&self, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        io::copy(&mut io::Read::take(File::open(path_of(&self.handle))?, most as u64 + 1), &mut bytes)?;
        Ok(bytes)
    }

    pub fn children(&self) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(path_of(&self.handle))?
            .map(|child| Ok(self.real_path.join(child?.file_name())))
            .collect()
    }
}

fn path_of(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
