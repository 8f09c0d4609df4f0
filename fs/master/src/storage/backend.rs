//! The database's file, as redb sees it: without the page that holds our stamp.

use cairn_wire::disk::DiskFile;
use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub const PAGE_BYTES: u64 = 4096;
/// The stamp has a page to itself, which keeps the database's pages aligned.
pub const HEAD_BYTES: u64 = PAGE_BYTES;

#[derive(Clone)]
pub struct Backend(Arc<Shared>);

struct Shared {
    file: Arc<dyn DiskFile>,
    size: AtomicU64,
    cutoff: Mutex<Option<Cutoff>>,
}

/// When to stop taking redb's writes. That leaves the file as a crash would, which redb recovers from.
pub struct Cutoff {
    /// Once the file has been cut to this size or less,
    pub size: u64,
    /// or after this many more syncs.
    pub syncs: u32,
}

impl Backend {
    pub fn new(file: Arc<dyn DiskFile>) -> io::Result<Backend> {
        Ok(Backend(Arc::new(Shared { size: file.size()?.into(), file, cutoff: Mutex::default() })))
    }

    pub fn file(&self) -> &dyn DiskFile {
        &*self.0.file
    }

    /// With the stamp's page. It does not block.
    pub fn size(&self) -> u64 {
        self.0.size.load(Relaxed)
    }

    pub fn resize(&self, size: u64) -> io::Result<()> {
        self.0.file.set_size(size)?;
        self.0.size.store(size, Relaxed);
        Ok(())
    }

    /// Runs `work`, which must close the database. It is no failure if the cutoff ends it.
    pub fn until(&self, cutoff: Cutoff, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        *self.0.cutoff.lock() = Some(cutoff);
        let outcome = work();
        let is_cut_off = self.check_cutoff().is_err();
        *self.0.cutoff.lock() = None;
        if is_cut_off { Ok(()) } else { outcome }
    }

    fn check_cutoff(&self) -> io::Result<()> {
        match &*self.0.cutoff.lock() {
            Some(Cutoff { syncs: 0, .. }) => Err(io::Error::other("cut off")),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Backend")
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.file.size()?.saturating_sub(HEAD_BYTES))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.file.read_at(HEAD_BYTES + offset, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.check_cutoff()?;
        self.resize(HEAD_BYTES + len)?;
        if let Some(cutoff) = &mut *self.0.cutoff.lock()
            && HEAD_BYTES + len <= cutoff.size
        {
            cutoff.syncs = 0;
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.check_cutoff()?;
        self.0.file.sync()?;
        if let Some(cutoff) = &mut *self.0.cutoff.lock() {
            cutoff.syncs -= 1;
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.check_cutoff()?;
        Ok(self.0.file.write_at(HEAD_BYTES + offset, data)?)
    }
}
