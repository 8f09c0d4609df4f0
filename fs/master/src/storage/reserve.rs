//! Space that the master holds back on its disk, so that it can go on when anything else has filled it.
//!
//! The space is a file with no content. A write that finds the disk full cuts a piece off that file
//! and tries again, so neither the log nor the database sees the error while any of it is left.

use cairn_wire::disk::{self, Disk, DiskFile, is_full};
use parking_lot::Mutex;
use std::{io, sync::Arc};

pub const FILE: &str = "reserve";
/// The reserve shrinks and grows by this much. It is small, because whatever filled the disk may take
/// what a write leaves of a piece.
const PIECE_BYTES: u64 = 256 << 10;

/// A disk whose writes draw on the reserve. Every method blocks.
#[derive(Clone)]
pub struct Reserve(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    wanted_bytes: u64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    file: Option<Arc<dyn DiskFile>>,
    bytes: u64,
}

/// What the master's writes can still take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Left {
    pub free_bytes: u64,
    pub reserve_bytes: u64,
}

impl Reserve {
    /// Changes nothing on the disk, which may yet turn out to be someone else's.
    pub fn open(disk: Arc<dyn Disk>, wanted_bytes: u64) -> io::Result<Reserve> {
        let file = disk::if_found(disk.open(FILE))?;
        let bytes = file.as_ref().map_or(Ok(0), |file| file.size())?;
        Ok(Reserve(Arc::new(Shared { disk, wanted_bytes, held: Mutex::new(Held { file, bytes }) })))
    }

    /// Makes sure that the file has the space that its size says. A copy of the directory may not.
    pub fn secure(&self) -> io::Result<()> {
        let held = &mut *self.0.held.lock();
        let Some(file) = &held.file else { return Ok(()) };
        match file.allocate(0..held.bytes) {
            Err(error) if is_full(&error) => {
                held.bytes = 0;
                file.set_size(0)
            }
            // The last run may have ended before it had synced the file.
            secured => secured.and_then(|()| file.sync()).and_then(|()| self.0.disk.sync_names()),
        }
    }

    /// Takes back as much of what it has given as the disk has free.
    pub fn refill(&self) -> io::Result<Left> {
        let Shared { disk, wanted_bytes, held } = &*self.0;
        let held = &mut *held.lock();
        let free_bytes = disk.free_bytes()?;
        let more = wanted_bytes.saturating_sub(held.bytes).min(free_bytes / PIECE_BYTES * PIECE_BYTES);
        if more == 0 {
            return Ok(Left { free_bytes, reserve_bytes: held.bytes });
        }
        match held.grow(&**disk, more) {
            Err(error) if !is_full(&error) => Err(error),
            _ => Ok(Left { free_bytes: disk.free_bytes()?, reserve_bytes: held.bytes }),
        }
    }

    /// Runs a write, which must be safe to repeat, until it fits or the reserve is gone.
    fn draw_for<T>(&self, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let outcome = write();
        if !outcome.as_ref().is_err_and(is_full) {
            return outcome;
        }
        // Held throughout, so that a refill does not take the piece back before the write has it.
        let mut held = self.0.held.lock();
        loop {
            let gave = held.give_piece()?;
            match write() {
                Err(error) if is_full(&error) && gave => {}
                outcome => return outcome,
            }
        }
    }

    fn wrap(&self, file: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        Arc::new(File { file, reserve: self.clone() })
    }
}

impl Held {
    fn grow(&mut self, disk: &dyn Disk, more: u64) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(disk.create(FILE)?),
        };
        if let Err(error) = file.allocate(self.bytes..self.bytes + more) {
            file.set_size(self.bytes)?;
            return Err(error);
        }
        self.bytes += more;
        // A reserve that a power cut took back could not be made again on a disk that has filled meanwhile.
        file.sync()?;
        disk.sync_names()
    }

    /// Says whether there was any to give.
    fn give_piece(&mut self) -> io::Result<bool> {
        let Some(file) = &self.file else { return Ok(false) };
        let before = self.bytes;
        self.bytes = before.saturating_sub(PIECE_BYTES);
        file.set_size(self.bytes)?;
        Ok(before > 0)
    }
}

impl Disk for Reserve {
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.wrap(self.draw_for(|| self.0.disk.create(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.wrap(self.0.disk.open(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.draw_for(|| self.0.disk.rename(from, to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.draw_for(|| self.0.disk.remove(name))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.0.disk.list()
    }

    fn sync_names(&self) -> io::Result<()> {
        self.0.disk.sync_names()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.0.disk.free_bytes()
    }
}

struct File {
    file: Arc<dyn DiskFile>,
    reserve: Reserve,
}

impl DiskFile for File {
    fn read_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_at(at, out)
    }

    fn write_at(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.reserve.draw_for(|| self.file.write_at(at, bytes))
    }

    fn write_last(&self, at: u64, before: &[u8], bytes: &[u8]) -> io::Result<()> {
        self.reserve.draw_for(|| self.file.write_last(at, before, bytes))
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.reserve.draw_for(|| self.file.set_size(size))
    }

    /// A sync that has failed is never tried again.
    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn forget_cached(&self) {
        self.file.forget_cached();
    }

    fn hole_bytes(&self, before: u64) -> io::Result<u64> {
        self.file.hole_bytes(before)
    }
}
