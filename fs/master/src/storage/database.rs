//! The checkpoint: every row as of some log entry, in a redb database behind our own stamp.

use bytes::Bytes;
use cairn_wire::{
    codec::Format,
    disk::{Disk, DiskFile},
};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use redb::{
    BackendError, CompactionMode, ReadableDatabase, ReadableTableMetadata, StorageBackend, TableDefinition,
};
use std::{
    collections::BTreeMap,
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub const FILE: &str = "state";
const FORMAT: Format = Format { name: "master state", magic: *b"CAIRNSTA", version: 1 };
pub const PAGE_BYTES: u64 = 4096;
/// The stamp has a page to itself, which keeps the database's pages aligned.
const HEAD_BYTES: u64 = PAGE_BYTES;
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
        Database::on(file, cache_bytes)
    }

    fn on(file: Arc<dyn DiskFile>, cache_bytes: usize) -> io::Result<Database> {
        let backend = Backend { size: Arc::new(file.size()?.into()), file };
        Ok(Database { open: RwLock::new(Some(backend.open(cache_bytes)?)), backend, cache_bytes })
    }

    fn redb(&self) -> io::Result<MappedRwLockReadGuard<'_, redb::Database>> {
        RwLockReadGuard::try_map(self.open.read(), Option::as_ref).map_err(|_| closed())
    }

    /// The file's size, of which up to half may be a hole. This one does not block.
    pub fn file_bytes(&self) -> u64 {
        self.backend.size.load(Relaxed)
    }

    pub fn rows(&self) -> io::Result<Arc<Rows>> {
        let reading = self.redb()?.begin_read().map_err(io::Error::other)?;
        reading.open_table(ROWS).map(Arc::new).map_err(io::Error::other)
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

    /// The disk that a compaction takes before it gives any back: it moves pages into the holes that
    /// lie before them. Finding out reads the whole file, but holds up no reader.
    pub fn compaction_cost(&self) -> io::Result<u64> {
        // The pages that one commit frees count as used until the next.
        self.write(|_| Ok(()))?;
        let pages = self.write(|writing| Ok(writing.stats()?.allocated_pages()))?;
        self.backend.file.hole_bytes(HEAD_BYTES + pages * PAGE_BYTES)
    }

    /// Gives the free pages back to the disk. Nobody may hold any `Rows`.
    pub fn compact(&self) -> io::Result<()> {
        let mut open = self.open.write();
        let mut database = open.take().ok_or_else(closed)?;
        database.compact(CompactionMode::Balanced).map_err(io::Error::other)?;
        database.close().map_err(io::Error::other)?;
        // redb fills its file from the front only if the pages after its header number a power of two.
        // Otherwise it leaves a hole before the last ones, which adds to the next compaction's cost.
        let pages_bytes = self.file_bytes().saturating_sub(HEAD_BYTES + PAGE_BYTES);
        if pages_bytes < REGION_BYTES {
            self.backend.resize(HEAD_BYTES + PAGE_BYTES + pages_bytes.next_power_of_two())?;
            self.backend.file.sync()?;
        }
        *open = Some(self.backend.open(self.cache_bytes)?);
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
        commit().map_err(io::Error::other::<redb::Error>)
    }
}

fn closed() -> io::Error {
    io::Error::other("the database could not be compacted")
}

#[derive(Clone)]
struct Backend {
    file: Arc<dyn DiskFile>,
    size: Arc<AtomicU64>,
}

impl Backend {
    fn open(&self, cache_bytes: usize) -> io::Result<redb::Database> {
        let opened = redb::Builder::new().set_cache_size(cache_bytes).create_with_backend(self.clone());
        opened.map_err(io::Error::other)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.set_size(size)?;
        self.size.store(size, Relaxed);
        Ok(())
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FILE)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.size()?.saturating_sub(HEAD_BYTES))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_at(HEAD_BYTES + offset, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.resize(HEAD_BYTES + len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.file.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.file.write_at(HEAD_BYTES + offset, data)?)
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
        database.compact().unwrap();
        assert_eq!(taken_mib(), 7);
        store(2000..2600, Some(value.clone()));
        assert!(database.compaction_cost().unwrap() < 1 << 20);
        assert_eq!(database.rows().unwrap().get(&1100u32.to_be_bytes()[..]).unwrap().unwrap().value(), value);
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
