//! A server's data directory. All stored state goes through here, so that tests can lose what was
//! not synced.

use crate::codec::{self, Format};
use serde::{Serialize, de::DeserializeOwned};
use std::{io, sync::Arc};

pub const PAGE_BYTES: usize = 4096;

/// One flat directory. Creating, renaming and removing are stable only after `sync_names`.
pub trait Disk: Send + Sync {
    /// Fails with `AlreadyExists` if the name is taken.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Every file's name and length, sorted by name.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    fn sync_names(&self) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;

    /// A file's length. On a real disk, asking takes no descriptor.
    fn size_of(&self, name: &str) -> io::Result<u64> {
        self.open(name)?.size()
    }

    /// Tells the filesystem that it lies on from this machine's others.
    fn device(&self) -> Option<u64> {
        None
    }
}

pub trait DiskFile: Send + Sync {
    /// Fills `out`, or fails with `UnexpectedEof`.
    fn read_at(&self, at: u64, out: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, at: u64, bytes: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// After a failure, what was written may be lost even if a later call succeeds.
    fn sync(&self) -> io::Result<()>;

    /// As `write_at`, for bytes that are about to be synced. The file has only zeros after them, at least to the end of
    /// their last page, and it has `before` from the start of their first. No other thread may be using it.
    fn write_last(&self, at: u64, _before: &[u8], bytes: &[u8]) -> io::Result<()> {
        self.write_at(at, bytes)
    }

    /// The bytes, if they can be had without waiting for the disk.
    fn read_cached(&self, _at: u64, _len: usize) -> Option<Vec<u8>> {
        None
    }

    /// Lets go of cached pages, so that the next read sees what the disk really holds.
    fn forget_cached(&self) {}

    /// Advises that the pages which lie wholly in this range will not be read soon.
    fn forget_range(&self, _range: std::ops::Range<u64>) {}

    /// Has the disk set space aside for this range, and grows the file to its end. What the range holds
    /// afterwards is of no use.
    fn allocate(&self, range: std::ops::Range<u64>) -> io::Result<()> {
        self.write_zeros(range)
    }

    /// How much of the file before this offset takes no space on the disk yet.
    fn hole_bytes(&self, _before: u64) -> io::Result<u64> {
        Ok(0)
    }

    /// A page at a time: the kernel caches a long write in large units, which take longer to sync.
    fn write_zeros(&self, range: std::ops::Range<u64>) -> io::Result<()> {
        static PAGE: [u8; PAGE_BYTES] = [0; PAGE_BYTES];
        let mut pages = range.clone().step_by(PAGE.len());
        pages.try_for_each(|at| self.write_at(at, &PAGE[..PAGE.len().min((range.end - at) as usize)]))
    }

    fn read_vec(&self, at: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut out = vec![0; len];
        self.read_at(at, &mut out)?;
        Ok(out)
    }
}

/// What a file is called until it is whole.
pub const UNFINISHED: &str = ".new";

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Turns "not found" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Replaces a file with these parts, atomically and durably.
pub fn replace(disk: &dyn Disk, name: &str, parts: &[&[u8]]) -> io::Result<()> {
    let unfinished = write_unfinished(disk, name, parts)?;
    disk.rename(&unfinished, name).inspect_err(|_| drop(disk.remove(&unfinished)))?;
    disk.sync_names()
}

/// Writes and syncs what is to become the file `name`, and returns the name that it has meanwhile.
pub fn write_unfinished(disk: &dyn Disk, name: &str, parts: &[&[u8]]) -> io::Result<String> {
    let unfinished = format!("{name}{UNFINISHED}");
    if_found(disk.remove(&unfinished))?;
    let write = || {
        let (file, mut at) = (disk.create(&unfinished)?, 0);
        for part in parts {
            file.write_at(at, part)?;
            at += part.len() as u64;
        }
        file.sync()
    };
    write().inspect_err(|_| drop(disk.remove(&unfinished)))?;
    Ok(unfinished)
}

/// Stores a small value as a file of its own.
pub fn save(disk: &dyn Disk, name: &str, format: &Format, value: &impl Serialize) -> io::Result<()> {
    replace(disk, name, &[&format.stamp(), &codec::encode_checked(&format.magic, value)])
}

/// Reads what `save` stored.
pub fn load<T: DeserializeOwned>(disk: &dyn Disk, name: &str, format: &Format) -> io::Result<Option<T>> {
    let Some(file) = if_found(disk.open(name))? else { return Ok(None) };
    let bytes = file.read_vec(0, file.size()? as usize)?;
    let value = format.check(&bytes).and_then(|body| codec::decode_checked(&format.magic, body));
    value.map(Some).map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))
}

/// Brings the stamp of a file that `load` has read up to the format's version, so that an earlier release
/// refuses it. One byte changes, in place, so this needs no free space and cannot be left half done.
pub fn take_over(disk: &dyn Disk, name: &str, format: &Format) -> io::Result<()> {
    let file = disk.open(name)?;
    file.forget_cached();
    if file.read_vec(0, Format::STAMP_BYTES)? != format.stamp() {
        file.write_at(0, &format.stamp())?;
        return file.sync();
    }
    // The last run may have written it and died before its sync. A disk that fails this one must still
    // start, so that its replicas can be read and moved.
    drop(file.sync());
    Ok(())
}
