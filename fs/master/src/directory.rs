//! A master's directory: whose it is, opening it, and noticing that it is damaged, gone or an old copy.

use crate::{
    Master,
    storage::{
        database::{self, Database},
        log::{self, Content, Log},
        pages::Pages,
    },
};
use cairn_wire::{
    codec::{Format, invalid},
    disk::{self, Disk},
    host::offload,
};
use serde::{Deserialize, Serialize};
use std::{fmt, io, sync::Arc, time::Duration};
use tokio::time::sleep;

const IDENTITY_FILE: &str = "master";
const IDENTITY: Format = Format { name: "master directory", magic: *b"CAIRNMST", version: 2 };
/// An empty file, left by a master that has met damage while it ran.
const SUSPECT_FILE: &str = "suspect";
/// A database up to this size has every page checked at each start, which takes under a second. A larger one is checked
/// only once it is suspect.
const ALWAYS_CHECKED_BYTES: u64 = 256 << 20;
/// Until a master notices that its directory is gone, it acknowledges changes that only the chunkds will have.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The state is reread at 4 MiB a second, in steps that hold up nothing for long.
const SCRUB_STEP: (usize, Duration) = (256 << 10, Duration::from_millis(64));
const SCRUB_EVERY: Duration = Duration::from_secs(3600);

/// Whose directory this is. A new directory is a new member: it has voted for nobody.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: String,
    pub id: u64,
}

impl Identity {
    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        disk::save(disk, IDENTITY_FILE, &IDENTITY, self)
    }
}

/// Why a master stops although its directory is sound: the chunkds know of a later state.
#[derive(Debug)]
pub struct OldCopy;

impl fmt::Display for OldCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the chunkds know of changes that this master lacks")
    }
}

impl std::error::Error for OldCopy {}

/// Whether a master has stopped, or refused to start, because its directory is an old copy.
pub fn is_old_copy(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<OldCopy>())
}

/// Whether a master has stopped, or refused to start, because a part of its directory is damaged or gone.
pub fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidData | io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
    )
}

/// Whether the file is one that a master makes.
pub fn is_masters_file(name: &str) -> bool {
    let name = name.strip_suffix(disk::UNFINISHED).unwrap_or(name);
    [IDENTITY_FILE, SUSPECT_FILE, database::FILE, crate::storage::reserve::FILE].contains(&name)
        || name.starts_with(log::PREFIX)
}

/// A later version is no damage, and a stamp has no checksum. But no version is one bit away from another, so one that
/// is so close to this one is a flipped bit.
fn check_stamps(disk: &dyn Disk) -> io::Result<()> {
    for (name, _) in disk.list()?.into_iter().filter(|(_, len)| *len >= Format::STAMP_BYTES as u64) {
        let format = match name.as_str() {
            IDENTITY_FILE => IDENTITY,
            database::FILE => database::FORMAT,
            _ if name.starts_with(log::PREFIX) && !name.ends_with(disk::UNFINISHED) => log::FORMAT,
            _ => continue,
        };
        let mut version = [0; 4];
        disk.open(&name)?.read_at(format.magic.len() as u64, &mut version)?;
        let version = u32::from_le_bytes(version);
        if (version ^ format.version).is_power_of_two() {
            return Err(invalid(format!("{name}: a bit of its version has flipped")));
        }
    }
    Ok(())
}

/// What a directory holds.
pub struct Opened {
    pub id: u64,
    pub database: Database,
    pub log: Log,
    pub content: Content,
}

/// `None` if no master has finished making the directory. It blocks.
pub fn open(disk: &Arc<dyn Disk>, cluster: &str, cache_bytes: usize) -> io::Result<Option<Opened>> {
    let Some(identity) = read_identity(&**disk)? else { return Ok(None) };
    if identity.cluster != cluster {
        let why =
            format!("the data directory belongs to cluster {}, not to cluster {cluster}", identity.cluster);
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    disk::take_over(&**disk, IDENTITY_FILE, &IDENTITY)?;
    let database = open_database(&**disk, cache_bytes, ALWAYS_CHECKED_BYTES)
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", database::FILE)))?;
    let (log, content) = Log::open(disk.clone())?;
    Ok(Some(Opened { id: identity.id, database, log, content }))
}

fn open_database(disk: &dyn Disk, cache_bytes: usize, always_checked_bytes: u64) -> io::Result<Database> {
    let is_suspect = disk::if_found(disk.size_of(SUSPECT_FILE))?.is_some();
    let database = Database::open(disk, cache_bytes)?;
    if is_suspect || disk.size_of(database::FILE)? <= always_checked_bytes {
        database.check_every_page()?;
    }
    if is_suspect {
        disk.remove(SUSPECT_FILE)?;
    }
    Ok(database)
}

/// The identity is written last, so a directory without one holds at most an unfinished database.
fn read_identity(disk: &dyn Disk) -> io::Result<Option<Identity>> {
    let (identity, files) = (disk::load(disk, IDENTITY_FILE, &IDENTITY), disk.list()?);
    if !matches!(identity, Ok(None)) {
        check_stamps(disk)?;
        return identity;
    }
    let mut others =
        files.iter().filter(|(name, _)| name != database::FILE && !name.starts_with(IDENTITY_FILE));
    match others.clone().find(|(name, _)| !is_masters_file(name)).or(others.next()) {
        None => Ok(None),
        Some((name, _)) if is_masters_file(name) => {
            Err(invalid(format!("it holds {name} but no file named {IDENTITY_FILE}")))
        }
        Some((name, _)) => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("the data directory holds {name} but no file named {IDENTITY_FILE}; use an empty one"),
        )),
    }
}

/// Makes the directory of a new member. It blocks.
pub fn create(disk: &Arc<dyn Disk>, identity: &Identity, cache_bytes: usize) -> io::Result<Opened> {
    disk::if_found(disk.remove(database::FILE))?;
    let database = Database::create(&**disk, cache_bytes)?;
    identity.save(&**disk)?;
    let (log, content) = Log::open(disk.clone())?;
    Ok(Opened { id: identity.id, database, log, content })
}

impl Master {
    pub(crate) fn note_old_copy(&self) {
        drop(self.doom.0.try_send(io::Error::other(OldCopy)));
    }

    /// Stops the master if the error is damage to its state.
    pub(crate) fn note_read_error(&self, error: &io::Error) {
        if is_damage(error) {
            drop(self.doom.0.try_send(invalid(format!("the state is damaged: {error}"))));
        }
    }

    /// Has the next start check all of the database, and so refuse it instead of running until it meets the damage again.
    pub(crate) async fn mark_as_suspect(&self) {
        let disk = self.reserve.clone();
        let mark = move || disk.size_of(IDENTITY_FILE).and_then(|_| disk.create(SUSPECT_FILE)).map(drop);
        // It fails if the directory is gone or is suspect already.
        drop(offload(&self.host, mark).await);
    }

    /// Returns why the master must stop, once its directory has turned out to be damaged, gone or an old copy.
    pub(crate) async fn watch_directory(&self) -> io::Error {
        let mut doom = self.doom.1.lock().await;
        tokio::select! {
            biased;
            Some(why) = doom.recv() => why,
            why = self.await_removal() => why,
            () = self.scrub_state() => unreachable!("the scrubber never returns"),
        }
    }

    /// The files that it has open would go on taking writes.
    async fn await_removal(&self) -> io::Error {
        loop {
            sleep(LOOK_EVERY).await;
            let (disk, id) = (self.reserve.clone(), self.id);
            let look = move || match disk::load::<Identity>(&disk, IDENTITY_FILE, &IDENTITY)? {
                Some(identity) if identity.id == id => disk.size_of(database::FILE).map(drop),
                _ => Err(invalid("its files have been removed")),
            };
            match offload(&self.host, look).await {
                Err(error) if is_damage(&error) => return error,
                // A shortage of descriptors, say, which passes.
                _ => {}
            }
        }
    }

    /// Damage to a row that nobody reads would otherwise go unnoticed, and damage to a key makes its row look absent.
    async fn scrub_state(&self) {
        loop {
            let mut pages = Pages::across_checkpoints();
            while !pages.is_finished() {
                sleep(SCRUB_STEP.1).await;
                let Ok((loan, _)) = self.machine.lend_checkpoint().await else { break };
                if let Err(error) = loan.read_page(&self.host, &mut pages, SCRUB_STEP.0).await {
                    self.note_read_error(&error);
                    break;
                }
            }
            sleep(SCRUB_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::os::OsDisk;

    const CACHE_BYTES: usize = 1 << 20;

    #[test]
    fn a_large_database_is_refused_for_a_flipped_bit_once_it_is_suspect() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::shared(dir.path()).unwrap();
        let row = |key: u8| (vec![key], Some(vec![key; 3000].into()));
        Database::create(&*disk, CACHE_BYTES).unwrap().store(&(1..=50).map(row).collect()).unwrap();
        let open_as_large = || open_database(&*disk, CACHE_BYTES, 0).map(drop);
        disk.create(SUSPECT_FILE).unwrap();
        open_as_large().unwrap();
        assert!(disk.open(SUSPECT_FILE).is_err(), "a sound database stays suspect");

        let file = disk.open(database::FILE).unwrap();
        let bytes = file.read_vec(0, file.size().unwrap() as usize).unwrap();
        let at = bytes.windows(100).position(|bytes| bytes == [7; 100]).unwrap();
        file.write_at(at as u64 + 50, &[6]).unwrap();
        disk.create(SUSPECT_FILE).unwrap();
        assert!(is_damage(&open_as_large().unwrap_err()));
        assert!(is_damage(&open_as_large().unwrap_err()));
    }
}
