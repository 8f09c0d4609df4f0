//! A directory in memory that keeps only what POSIX promises.
//!
//! When power goes, each sector that was not synced comes back as any version that it has had, each
//! file's length as any since its last sync, and each change of name that was not synced may or may
//! not have happened. A failed sync is as on Linux: the pages stay readable, but are never written.

use crate::dice::Dice;
use cairn_wire::disk::{Disk, DiskFile};
use parking_lot::{Mutex, MutexGuard};
use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    sync::Arc,
};

const SECTOR: usize = 512;
const PAGE: u64 = 4096;
const FREE_BYTES: u64 = 1 << 40;

/// `None` is all zeros.
type Sector = Option<Arc<[u8; SECTOR]>>;

#[derive(Clone, Default)]
struct File {
    /// What reads see.
    cached: BTreeMap<u64, Arc<[u8; SECTOR]>>,
    len: u64,
    stable_len: u64,
    /// How much of it has been given space. What is merely part of its length has none.
    taken: u64,
    /// The earlier versions of each sector that was written since the last sync, the stable one first.
    dirty: BTreeMap<u64, Vec<Sector>>,
    /// What the disk holds in place of each cached sector that a failed sync gave up on.
    abandoned: BTreeMap<u64, Sector>,
}

impl File {
    fn put(&mut self, number: u64, sector: Sector) -> Sector {
        match sector {
            Some(sector) => self.cached.insert(number, sector),
            None => self.cached.remove(&number),
        }
    }

    fn change(&mut self, number: u64, sector: Sector) {
        let before = self.put(number, sector);
        self.dirty.entry(number).or_default().push(self.abandoned.remove(&number).unwrap_or(before));
    }

    fn read(&self, at: u64, out: &mut [u8]) {
        out.fill(0);
        let end = at + out.len() as u64;
        for (number, sector) in self.cached.range(at / SECTOR as u64..end.div_ceil(SECTOR as u64)) {
            let start = number * SECTOR as u64;
            let (from, to) = (start.max(at), (start + SECTOR as u64).min(end));
            out[(from - at) as usize..(to - at) as usize]
                .copy_from_slice(&sector[(from - start) as usize..(to - start) as usize]);
        }
    }

    fn write(&mut self, mut at: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (number, skip) = (at / SECTOR as u64, at as usize % SECTOR);
            let (piece, rest) = bytes.split_at(bytes.len().min(SECTOR - skip));
            let mut sector = self.cached.get(&number).map_or([0; SECTOR], |sector| **sector);
            sector[skip..skip + piece.len()].copy_from_slice(piece);
            if sector != [0; SECTOR] {
                self.change(number, Some(Arc::new(sector)));
            } else if self.cached.contains_key(&number) || self.abandoned.contains_key(&number) {
                self.change(number, None);
            }
            (at, bytes) = (at + piece.len() as u64, rest);
        }
        self.len = self.len.max(at);
    }

    fn resize(&mut self, len: u64) {
        if len < self.len {
            let boundary = len.next_multiple_of(SECTOR as u64);
            self.write(len, &[0; SECTOR][..(boundary - len) as usize]);
            let beyond: Vec<u64> = self.cached.range(boundary / SECTOR as u64..).map(|(n, _)| *n).collect();
            beyond.into_iter().for_each(|number| self.change(number, None));
        }
        (self.len, self.taken) = (len, self.taken.min(len));
    }

    fn evict(&mut self) {
        for (number, sector) in std::mem::take(&mut self.abandoned) {
            self.put(number, sector);
        }
    }

    fn sync(&mut self) {
        self.dirty.clear();
        self.stable_len = self.len;
    }

    fn lose_power(&mut self, dice: &mut Dice) {
        self.evict();
        let all_lost = dice.one_in(2);
        for (number, versions) in std::mem::take(&mut self.dirty) {
            let kept = if all_lost { 0 } else { dice.below(2 * versions.len()) };
            if let Some(sector) = versions.into_iter().nth(kept) {
                self.put(number, sector);
            }
        }
        let (low, high) = (self.stable_len.min(self.len), self.stable_len.max(self.len));
        let between = low + dice.roll() % (high - low + 1);
        let len = dice.pick(&[self.stable_len, self.stable_len, self.len, between]);
        self.len = high;
        self.resize(len);
        self.sync();
    }
}

/// One atomic change to the directory: a name that goes, and one that comes.
type Renaming = (Option<String>, Option<(String, usize)>);

fn rename(names: &mut BTreeMap<String, usize>, (gone, new): Renaming) {
    gone.map(|name| names.remove(&name));
    names.extend(new);
}

#[derive(Clone, Default)]
struct Content {
    files: Vec<File>,
    names: BTreeMap<String, usize>,
    stable_names: BTreeMap<String, usize>,
    renamings: Vec<Renaming>,
    /// The most that the files can take, while something else fills the disk.
    size: Option<u64>,
}

impl Content {
    fn rename(&mut self, renaming: Renaming) {
        self.renamings.push(renaming.clone());
        rename(&mut self.names, renaming);
    }

    fn used(&self) -> u64 {
        self.names.values().map(|number| self.files[*number].taken).sum()
    }

    fn free(&self) -> u64 {
        self.size.map_or(FREE_BYTES, |size| size.saturating_sub(self.used()))
    }

    /// Gives a file space up to `end`, or as far as there is any. Returns how far that is.
    fn take(&mut self, file: usize, end: u64) -> u64 {
        let end = end.min(self.files[file].taken + self.free());
        self.files[file].taken = self.files[file].taken.max(end);
        end
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }
}

/// An error that the disk gives once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    FailedSync,
    /// Half of the write gets through.
    Full,
}

/// Read errors that pass. Nothing stored is harmed, so unlike a `Mishap` they excuse no loss.
#[derive(Clone, Copy, Debug)]
pub struct Unreadable {
    /// One page in so many gives errors.
    pub one_page_in: u64,
    /// Decides which pages those are.
    pub salt: u64,
    /// How many reads fail before the errors have passed.
    pub reads: usize,
}

/// A change to the name of a replica's or a shard's file.
#[derive(Clone, Debug)]
pub enum Deed {
    /// The file, with this content, would now survive a power cut.
    Stored(String, Vec<u8>),
    Removed(String),
}

/// What has happened on all the disks of a world, in order.
pub type Chronicle = Arc<Mutex<Vec<Deed>>>;

#[derive(Default)]
struct State {
    chronicle: Chronicle,
    content: Content,
    /// How many more changes the process lives to make.
    fuse: Option<usize>,
    /// A word that no write has held since it was named.
    awaited: Option<&'static [u8]>,
    /// The content when the fuse blew. What the process does afterwards comes to nothing.
    at_death: Option<Content>,
    due: Option<Mishap>,
    mishaps: usize,
    unreadable: Option<Unreadable>,
}

impl State {
    fn fails_read(&mut self, file: usize, at: u64, len: usize) -> bool {
        let Some(errors) = self.unreadable.as_mut().filter(|errors| errors.reads > 0 && len > 0) else {
            return false;
        };
        let is_bad = |page: u64| {
            Dice::new(errors.salt ^ page ^ (file as u64) << 32).roll().is_multiple_of(errors.one_page_in)
        };
        let fails = (at / PAGE..(at + len as u64).div_ceil(PAGE)).any(is_bad);
        errors.reads -= usize::from(fails);
        fails
    }

    fn strikes(&mut self, mishap: Mishap) -> bool {
        let strikes = self.due.take_if(|due| *due == mishap).is_some();
        self.mishaps += usize::from(strikes);
        strikes
    }
}

/// A disk as one run of a process sees it.
#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<State>>);

impl SimDisk {
    /// An empty disk that notes when shards are stored and replicas removed.
    pub fn noting_in(chronicle: &Chronicle) -> SimDisk {
        SimDisk(Arc::new(Mutex::new(State { chronicle: chronicle.clone(), ..State::default() })))
    }

    fn note(&self, deed: Deed) {
        let state = self.0.lock();
        if state.at_death.is_none() {
            state.chronicle.lock().push(deed);
        }
    }

    /// The disk for the next run. Nothing that this run still does, destructors included, reaches it.
    pub fn hand_over(&self) -> SimDisk {
        let mut state = self.0.lock();
        let content = state.at_death.take().unwrap_or_else(|| state.content.clone());
        let (chronicle, unreadable) = (state.chronicle.clone(), state.unreadable);
        SimDisk(Arc::new(Mutex::new(State { chronicle, content, unreadable, ..State::default() })))
    }

    pub fn lose_power(&self, dice: &mut Dice) {
        let content = &mut self.0.lock().content;
        content.files.iter_mut().for_each(|file| file.lose_power(dice));
        let all_lost = dice.one_in(2);
        for renaming in content.renamings.drain(..).filter(|_| !all_lost && dice.one_in(2)) {
            rename(&mut content.stable_names, renaming);
        }
        content.names = content.stable_names.clone();
    }

    /// Has the process die after this many more writes, syncs and changes of name.
    pub fn light_fuse(&self, changes: usize) {
        self.0.lock().fuse = Some(changes);
    }

    /// `is_awaiting` then says whether this word has yet to be written.
    pub fn await_word(&self, word: &'static [u8]) {
        self.0.lock().awaited = Some(word);
    }

    pub fn is_awaiting(&self) -> bool {
        self.0.lock().awaited.is_some()
    }

    pub fn has_blown(&self) -> bool {
        self.0.lock().at_death.is_some()
    }

    pub fn plan(&self, mishap: Mishap) {
        self.0.lock().due = Some(mishap);
    }

    /// Reads fail from now on, in this run and later ones. Only replicas are hit, so a server still starts.
    pub fn fail_reads(&self, errors: Unreadable) {
        self.0.lock().unreadable = Some(errors);
    }

    /// Has something else fill the disk but for so many bytes, or with `None` leave it.
    pub fn leave_free(&self, bytes: Option<u64>) {
        let content = &mut self.0.lock().content;
        content.size = bytes.map(|bytes| content.used() + bytes);
    }

    /// Whether it was filled before its server had set up its directory, so that the server cannot start.
    pub fn was_filled_while_new(&self) -> bool {
        self.0.lock().content.size.is_some() && !self.is_set_up()
    }

    /// Whether a chunkd's identity, or a master's reserve, would survive a power cut.
    pub fn is_set_up(&self) -> bool {
        let content = &self.0.lock().content;
        let mut files = ["chunkd", "reserve"].into_iter().filter_map(|name| content.stable_names.get(name));
        files.any(|file| content.files[*file].stable_len > 0)
    }

    /// How many errors this run of the process has been given.
    pub fn mishaps(&self) -> usize {
        self.0.lock().mishaps
    }

    /// Calls off the fuse, read errors, and any mishap that has yet to strike.
    pub fn spare(&self) {
        let mut state = self.0.lock();
        (state.fuse, state.due, state.unreadable) = (None, None, None);
    }

    /// What a file is sure to hold after a power cut.
    pub fn stable(&self, name: &str) -> Option<Vec<u8>> {
        let content = &self.0.lock().content;
        let number =
            content.names.get(name).filter(|number| content.stable_names.get(name) == Some(number))?;
        let mut file = content.files[*number].clone();
        file.evict();
        for (number, mut versions) in std::mem::take(&mut file.dirty) {
            file.put(number, versions.swap_remove(0));
        }
        let mut bytes = vec![0; file.stable_len as usize];
        file.read(0, &mut bytes);
        Some(bytes)
    }

    /// Flips a bit in every version of its sector.
    pub fn flip(&self, name: &str, bit: usize) {
        let content = &mut self.0.lock().content;
        let (file, number) = (&mut content.files[content.names[name]], (bit / 8 / SECTOR) as u64);
        let mut cached = file.put(number, None);
        let older = file.dirty.get_mut(&number).into_iter().flatten().chain(file.abandoned.get_mut(&number));
        for sector in older.chain([&mut cached]) {
            Arc::make_mut(sector.get_or_insert_with(|| Arc::new([0; SECTOR])))[bit / 8 % SECTOR] ^=
                1 << (bit % 8);
        }
        file.put(number, cached);
    }

    /// Begins an operation that changes the disk.
    fn change(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        if state.fuse == Some(0) {
            state.at_death = Some(state.content.clone());
        }
        state.fuse = state.fuse.and_then(|changes| changes.checked_sub(1));
        state
    }
}

impl Disk for SimDisk {
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let content = &mut self.change().content;
        if content.names.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let number = content.files.len();
        content.files.push(File::default());
        content.rename((None, Some((name.to_owned(), number))));
        Ok(Arc::new(Handle(self.clone(), number)))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(Handle(self.clone(), self.0.lock().content.find(name)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let content = &mut self.change().content;
        content.rename((Some(from.to_owned()), Some((to.to_owned(), content.find(from)?))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        {
            let content = &mut self.change().content;
            content.find(name)?;
            content.rename((Some(name.to_owned()), None));
        }
        if name.ends_with(".chunk") {
            self.note(Deed::Removed(name.to_owned()));
        }
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let content = &self.0.lock().content;
        Ok(content.names.iter().map(|(name, number)| (name.clone(), content.files[*number].len)).collect())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut shards = Vec::new();
        {
            let content = &mut self.change().content;
            for renaming in content.renamings.drain(..) {
                shards.extend(
                    renaming.1.iter().map(|(name, _)| name.clone()).filter(|name| name.ends_with(".shard")),
                );
                rename(&mut content.stable_names, renaming);
            }
        }
        for name in shards {
            if let Some(bytes) = self.stable(&name) {
                self.note(Deed::Stored(name, bytes));
            }
        }
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.0.lock().content.free())
    }
}

struct Handle(SimDisk, usize);

impl DiskFile for Handle {
    fn read_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        let mut state = self.0.0.lock();
        if !out.is_empty() && at.saturating_add(out.len() as u64) > state.content.files[self.1].len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let is_identity = state.content.names.get("chunkd") == Some(&self.1);
        if !is_identity && state.fails_read(self.1, at, out.len()) {
            return Err(io::Error::other("the simulated disk failed a read"));
        }
        state.content.files[self.1].read(at, out);
        Ok(())
    }

    fn write_at(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.change();
        state.awaited.take_if(|word| bytes.windows(word.len()).any(|part| part == *word));
        let wanted = if state.strikes(Mishap::Full) { bytes.len() / 2 } else { bytes.len() };
        let fitting = state.content.take(self.1, at + wanted as u64).saturating_sub(at) as usize;
        if fitting > 0 {
            state.content.files[self.1].write(at, &bytes[..fitting]);
        }
        if fitting < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().content.files[self.1].len)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.change().content.files[self.1].resize(size);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.change();
        let fails = state.strikes(Mishap::FailedSync);
        let file = &mut state.content.files[self.1];
        if fails {
            let dirty = std::mem::take(&mut file.dirty).into_iter();
            file.abandoned.extend(dirty.map(|(number, mut versions)| (number, versions.swap_remove(0))));
            return Err(io::Error::other("the simulated disk failed a sync"));
        }
        file.sync();
        Ok(())
    }

    fn allocate(&self, range: std::ops::Range<u64>) -> io::Result<()> {
        let end = self.0.0.lock().content.take(self.1, range.end);
        self.set_size(end.max(self.size()?))?;
        if end < range.end { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn hole_bytes(&self, before: u64) -> io::Result<u64> {
        let file = &self.0.0.lock().content.files[self.1];
        Ok(before.min(file.len).saturating_sub(file.taken))
    }

    fn forget_cached(&self) {
        self.0.0.lock().content.files[self.1].evict();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// All that the file "f" is found to hold after each of many power cuts.
    fn after_power_cuts(disk: &SimDisk) -> BTreeSet<Option<Vec<u8>>> {
        let outcome = |seed| {
            let disk = disk.hand_over();
            disk.lose_power(&mut Dice::new(seed));
            disk.open("f").ok().map(|file| file.read_vec(0, file.size().unwrap() as usize).unwrap())
        };
        (0..200).map(outcome).collect()
    }

    #[test]
    fn a_power_cut_keeps_what_was_synced_and_tears_the_rest() {
        let disk = SimDisk::default();
        let file = disk.create("f").unwrap();
        file.write_at(0, &[1; SECTOR]).unwrap();
        file.sync().unwrap();
        assert_eq!(after_power_cuts(&disk), [None, Some(vec![1; SECTOR])].into());

        disk.sync_names().unwrap();
        file.write_at(SECTOR as u64, &[2; 2 * SECTOR]).unwrap();
        let outcomes = after_power_cuts(&disk);
        assert!(outcomes.iter().all(|bytes| bytes.as_ref().unwrap().starts_with(&[1; SECTOR])));
        assert!(outcomes.contains(&Some(vec![1; SECTOR])));
        assert!(outcomes.contains(&Some([[1; SECTOR], [0; SECTOR], [2; SECTOR]].concat())));
    }

    #[test]
    fn a_second_sync_does_not_make_up_for_a_failed_one() {
        let disk = SimDisk::default();
        let file = disk.create("f").unwrap();
        disk.sync_names().unwrap();
        file.write_at(0, b"data").unwrap();
        disk.plan(Mishap::FailedSync);
        assert!(file.sync().is_err());
        file.sync().unwrap();
        assert_eq!(file.read_vec(0, 4).unwrap(), b"data");
        assert_eq!(after_power_cuts(&disk), [Some(vec![0; 4])].into());
    }

    #[test]
    fn nothing_after_the_fuse_reaches_the_next_run() {
        let disk = SimDisk::default();
        disk.light_fuse(1);
        disk.create("before").unwrap();
        disk.create("after").unwrap();
        assert_eq!(disk.hand_over().list().unwrap(), [("before".to_owned(), 0)]);
    }
}
