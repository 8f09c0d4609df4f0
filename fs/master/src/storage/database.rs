//! The checkpoint: every row as of some log entry, in a redb database behind our own stamp.

use super::backend::{Backend, Cutoff, HEAD_BYTES, PAGE_BYTES};
use bytes::Bytes;
use cairn_wire::{
    codec::{Format, invalid},
    disk::{Disk, DiskFile},
};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use redb::{CompactionMode, ReadableDatabase, ReadableTableMetadata, TableDefinition};
use std::{collections::BTreeMap, io, panic, sync::Arc};

pub const FILE: &str = "state";
pub const FORMAT: Format = Format { name: "master state", magic: *b"CAIRNSTA", version: 1 };
/// A pass of a compaction takes about six, and moves up to 4 GiB.
const COMPACTION_SYNCS: u32 = 48;
/// redb doubles its file up to this size, and adds this much at a time from there on.
const REGION_BYTES: u64 = 4 << 30;

type Definition = TableDefinition<'static, &'static [u8], &'static [u8]>;
const ROWS: Definition = TableDefinition::new("rows");
/// Another master's checkpoint, while it arrives.
const INCOMING: Definition = TableDefinition::new("incoming");

/// The rows of one checkpoint. Later checkpoints do not change them.
pub type Rows = redb::ReadOnlyTable<&'static [u8], &'static [u8]>;
/// Changes to rows. `None` removes one.
pub type Layer = BTreeMap<Vec<u8>, Option<Bytes>>;

#[derive(Clone, Copy)]
pub struct Compaction {
    /// What the file would come to.
    size: u64,
    pub gain_bytes: u64,
    /// The disk that it takes before it gives any back: it moves pages into the holes before them.
    pub cost_bytes: u64,
}

/// Every method blocks.
pub struct Database {
    /// `None` if a compaction has failed.
    open: RwLock<Option<redb::Database>>,
    backend: Backend,
    cache_bytes: usize,
}

impl Database {
    pub fn create(disk: &dyn Disk, cache_bytes: usize) -> io::Result<Database> {
        let file = disk.create(FILE)?;
        file.write_at(0, &FORMAT.stamp())?;
        file.set_size(HEAD_BYTES)?;
        let database = Database::on(file, cache_bytes)?;
        database.store(&Layer::new())?;
        disk.sync_names()?;
        Ok(database)
    }

    pub fn open(disk: &dyn Disk, cache_bytes: usize) -> io::Result<Database> {
        let file = disk.open(FILE)?;
        FORMAT.check(&file.read_vec(0, Format::STAMP_BYTES)?)?;
        // A power cut while the file grew can leave part of a page, for which redb refuses the whole.
        let size = file.size()?;
        if size > HEAD_BYTES && !size.is_multiple_of(PAGE_BYTES) {
            file.set_size(size / PAGE_BYTES * PAGE_BYTES)?;
        }
        catch_damage(|| {
            let database = Database::on(file, cache_bytes)?;
            database.rows().map(|_| database)
        })
    }

    /// Call it before any rows are read.
    pub fn check_every_page(&self) -> io::Result<()> {
        catch_damage(|| self.open.write().as_mut().ok_or_else(closed)?.check_integrity().map_err(from_redb))?;
        Ok(())
    }

    fn on(file: Arc<dyn DiskFile>, cache_bytes: usize) -> io::Result<Database> {
        let backend = Backend::new(file)?;
        Ok(Database { open: RwLock::new(Some(open_on(&backend, cache_bytes)?)), backend, cache_bytes })
    }

    fn redb(&self) -> io::Result<MappedRwLockReadGuard<'_, redb::Database>> {
        RwLockReadGuard::try_map(self.open.read(), Option::as_ref).map_err(|_| closed())
    }

    /// The file's size, of which up to half may be a hole. This one does not block.
    pub fn file_bytes(&self) -> u64 {
        self.backend.size()
    }

    pub fn rows(&self) -> io::Result<Arc<Rows>> {
        let reading = self.redb()?.begin_read().map_err(io::Error::other)?;
        reading.open_table(ROWS).map(Arc::new).map_err(from_redb)
    }

    /// Makes the next checkpoint, and returns how many bytes the rows that it removed or shrank have shed.
    pub fn store(&self, layer: &Layer) -> io::Result<u64> {
        self.write(|writing| {
            let (mut table, mut shed) = (writing.open_table(ROWS)?, 0);
            for (key, value) in layer {
                shed += match value {
                    Some(value) => {
                        let old = table.insert(&key[..], &value[..])?;
                        old.map_or(0, |old| old.value().len().saturating_sub(value.len()))
                    }
                    None => table.remove(&key[..])?.map_or(0, |old| key.len() + old.value().len()),
                };
            }
            Ok(shed as u64)
        })
    }

    /// Sets aside a page of another master's rows.
    pub fn receive(&self, first: bool, rows: &[(Bytes, Bytes)]) -> io::Result<()> {
        self.write(|writing| {
            if first {
                writing.delete_table(INCOMING)?;
            }
            let mut table = writing.open_table(INCOMING)?;
            for (key, value) in rows {
                table.insert(&key[..], &value[..])?;
            }
            Ok(())
        })
    }

    /// Drops what was received, and returns its size.
    pub fn discard(&self) -> io::Result<u64> {
        self.write(|writing| {
            let bytes = writing.open_table(INCOMING)?.stats()?.stored_bytes();
            writing.delete_table(INCOMING)?;
            Ok(bytes)
        })
    }

    /// Makes what was received the checkpoint.
    pub fn adopt(&self) -> io::Result<()> {
        self.write(|writing| {
            writing.delete_table(ROWS)?;
            Ok(writing.rename_table(INCOMING, ROWS)?)
        })
    }

    /// Finding out reads the whole file, but holds up no reader.
    pub fn plan_compaction(&self) -> io::Result<Compaction> {
        // The pages that one commit frees count as used until the next.
        self.write(|_| Ok(()))?;
        let pages = self.write(|writing| Ok(writing.stats()?.allocated_pages()))?;
        let (file, size) = (self.backend.file(), HEAD_BYTES + pages * PAGE_BYTES);
        let taken = self.file_bytes() - file.hole_bytes(self.file_bytes())?;
        Ok(Compaction { size, gain_bytes: taken.saturating_sub(size), cost_bytes: file.hole_bytes(size)? })
    }

    /// Gives the free pages back to the disk. Nobody may hold any `Rows`.
    pub fn compact(&self, plan: Compaction) -> io::Result<()> {
        let mut open = self.open.write();
        let mut database = open.take().ok_or_else(closed)?;
        // The first pass or two gain nearly all. redb would go on for hundreds that each read the whole
        // file to move a few pages, and has no other way to be stopped.
        let cutoff = Cutoff { size: plan.size + plan.gain_bytes / 8, syncs: COMPACTION_SYNCS };
        self.backend.until(cutoff, move || {
            database.compact(CompactionMode::Balanced).map_err(io::Error::other)?;
            database.close().map_err(io::Error::other)
        })?;
        // redb fills its file from the front only if the pages after its header number a power of two.
        // Otherwise it leaves a hole before the last ones, which adds to the next compaction's cost.
        let pages_bytes = self.file_bytes().saturating_sub(HEAD_BYTES + PAGE_BYTES);
        if pages_bytes < REGION_BYTES {
            self.backend.resize(HEAD_BYTES + PAGE_BYTES + pages_bytes.next_power_of_two())?;
        }
        self.backend.file().sync()?;
        *open = Some(open_on(&self.backend, self.cache_bytes)?);
        Ok(())
    }

    fn write<T>(
        &self,
        work: impl FnOnce(&redb::WriteTransaction) -> Result<T, redb::Error>,
    ) -> io::Result<T> {
        let database = self.redb()?;
        let commit = || {
            let mut writing = database.begin_write()?;
            // Otherwise a restart after a crash would read the whole file.
            writing.set_quick_repair(true);
            let outcome = work(&writing)?;
            writing.commit()?;
            Ok(outcome)
        };
        commit().map_err(from_redb::<redb::Error>)
    }
}

fn closed() -> io::Error {
    io::Error::other("the database could not be compacted")
}

fn open_on(backend: &Backend, cache_bytes: usize) -> io::Result<redb::Database> {
    let opened = redb::Builder::new().set_cache_size(cache_bytes).create_with_backend(backend.clone());
    opened.map_err(from_redb)
}

/// redb may panic on a damaged page.
pub fn catch_damage<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(read));
    outcome.unwrap_or_else(|_| Err(invalid("the database has a page that cannot be read")))
}

/// Tells damage, which is `InvalidData`, from a disk that fails or is full.
pub fn from_redb<E: Into<redb::Error>>(error: E) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        error @ (redb::Error::Backend(_) | redb::Error::PreviousIo | redb::Error::DatabaseClosed) => {
            io::Error::other(error)
        }
        error => invalid(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::os::OsDisk;
    use redb::ReadableTable;

    #[test]
    fn compaction_gives_space_back_and_leaves_the_next_little_to_borrow() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::shared(dir.path()).unwrap();
        let database = Database::create(&*disk, 1 << 20).unwrap();
        let store = |keys: std::ops::Range<u32>, value: Option<Bytes>| {
            database.store(&keys.map(|key| (key.to_be_bytes().to_vec(), value.clone())).collect()).unwrap()
        };
        let (file, value) = (disk.open(FILE).unwrap(), Bytes::from(vec![7; 7000]));
        let taken_mib = || (file.size().unwrap() - file.hole_bytes(u64::MAX).unwrap()) >> 20;
        store(0..2000, Some(value.clone()));
        assert!(store(0..1100, None) > 1100 * 7000);
        assert!(taken_mib() >= 15);
        database.compact(database.plan_compaction().unwrap()).unwrap();
        assert!(taken_mib() <= 8);
        store(2000..2600, Some(value.clone()));
        assert!(database.plan_compaction().unwrap().cost_bytes < 1 << 20);
        let rows = database.rows().unwrap();
        assert_eq!(rows.iter().unwrap().filter(|row| row.as_ref().unwrap().1.value() == value).count(), 1500);
    }

    #[test]
    fn a_file_that_a_power_cut_left_partly_grown_opens() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::shared(dir.path()).unwrap();
        let database = Database::create(&*disk, 1 << 20).unwrap();
        database.store(&[(b"key".to_vec(), Some("value".into()))].into()).unwrap();
        // Closing it would mark the file as shut down cleanly.
        std::mem::forget(database);
        let file = disk.open(FILE).unwrap();
        file.set_size(file.size().unwrap() + 5000).unwrap();
        let database = Database::open(&*disk, 1 << 20).unwrap();
        assert_eq!(database.rows().unwrap().get(&b"key"[..]).unwrap().unwrap().value(), b"value");
    }
}
