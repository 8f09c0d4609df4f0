//! The chunkd's part in keeping the masters' state: it stores copies that it cannot read, and remembers how far
//! the masters have got, by which an old copy of one is recognised.

mod copy;
mod seen;
mod upkeep;

use crate::{Chunkd, descriptors::is_shortage};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{Fault, Reply},
    disk::{self, Disk},
    host::offload,
    ids::Era,
    kept::{self, Call, Frame, HEAD_BYTES, KeptCopy, Position, READ_BYTES, Shelf},
};
use parking_lot::Mutex;
use seen::Seen;
use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// A base may go into the chunkd's reserve, but leaves this much for seals and for a master on the same disk.
const FREE_BESIDE_BASE: u64 = 128 << 20;
/// A leader keeps two here at most. The rest is for those that leaders left unfinished.
const COPIES: usize = 8;

pub struct Kept {
    disk: Arc<dyn Disk>,
    copies: Mutex<BTreeMap<u64, KeptCopy>>,
    seen: Mutex<Seen>,
    pub is_in_touch: AtomicBool,
    /// The latest leader that has changed a copy. It is held while one is changed.
    era: Arc<tokio::sync::Mutex<Era>>,
    /// Held while `seen` is written.
    noting: tokio::sync::Mutex<()>,
}

impl Kept {
    /// Blocks.
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Kept> {
        let ids = disk.list()?.into_iter().filter_map(|(name, _)| copy::id_of(&name));
        let copies = Mutex::new(ids.map(|id| (id, copy::load(&*disk, id))).collect());
        let seen = Mutex::new(seen::load(&*disk));
        Ok(Kept {
            disk,
            copies,
            seen,
            is_in_touch: false.into(),
            era: Arc::default(),
            noting: tokio::sync::Mutex::default(),
        })
    }

    pub fn shelf(&self) -> Shelf {
        let copies = self.copies.lock().values().copied().collect();
        Shelf { seen: self.seen.lock().position, copies, is_in_touch: self.is_in_touch.load(Relaxed) }
    }

    fn find(&self, id: u64) -> Option<KeptCopy> {
        self.copies.lock().get(&id).copied()
    }

    /// The leader then sends a new copy.
    fn note_damaged(&self, id: u64, why: &io::Error) {
        if let Some(copy) = self.copies.lock().get_mut(&id) {
            tracing::warn!("the copy of the masters' state in {} is damaged: {why}", copy::name(id));
            copy.is_damaged = true;
        }
    }

    /// Blocks.
    fn forget_vanished(&self) {
        let ids: Vec<u64> = self.copies.lock().keys().copied().collect();
        for id in ids {
            if matches!(disk::if_found(self.disk.size_of(&copy::name(id))), Ok(None)) {
                self.copies.lock().remove(&id);
            }
        }
    }

    /// Blocks.
    fn append(&self, id: u64, at: u64, bytes: &[u8]) -> Result<(), Fault> {
        let label = Frame::decode(id, at, bytes)?.label;
        if kept::enclosed_len(bytes) != Some(bytes.len()) {
            return Err(Fault::Failed("an append to the kept state is one frame".into()));
        }
        if label.position.generation < self.seen.lock().position.generation {
            return Err(Fault::Failed("the masters have been rebuilt since".into()));
        }
        let before = self.find(id);
        let is_of_base = !before.is_some_and(|before| before.label.is_whole);
        if is_of_base && self.disk.free_bytes()? < FREE_BESIDE_BASE {
            return Err(Fault::NoSpace);
        }
        match before {
            None if at != HEAD_BYTES => return Err(Fault::Missing),
            None if self.copies.lock().len() >= COPIES => {
                return Err(Fault::Failed(format!(
                    "a chunkd has at most {COPIES} copies of the masters' state"
                )));
            }
            None => copy::create(&*self.disk, id, bytes)
                .inspect_err(|_| drop(self.disk.remove(&copy::name(id))))?,
            Some(before) if before.is_damaged => return Err(Fault::Damaged),
            Some(before) if before.len != at => return Err(Fault::Failed("the copy ends elsewhere".into())),
            Some(_) => {
                let file = self.disk.open(&copy::name(id))?;
                copy::write(&*file, at, bytes)?;
                copy::settle(id, &*file, at).inspect_err(|error| self.note_damaged(id, error))?;
            }
        }
        let mut copies = self.copies.lock();
        let copy = copies.entry(id).or_insert(KeptCopy { id, ..KeptCopy::default() });
        (copy.len, copy.label) = (at + bytes.len() as u64, label);
        Ok(())
    }

    /// Blocks.
    fn read(&self, id: u64, at: u64) -> Result<Bytes, Fault> {
        let left = self.find(id).ok_or(Fault::Missing)?.len.saturating_sub(at);
        Ok(self.disk.open(&copy::name(id))?.read_vec(at, left.min(READ_BYTES as u64) as usize)?.into())
    }

    /// Blocks.
    fn remove(&self, ids: &[u64]) -> Result<(), Fault> {
        for id in ids.iter().filter(|id| self.find(**id).is_some()) {
            disk::if_found(self.disk.remove(&copy::name(*id)))?;
            self.disk.sync_names()?;
            self.copies.lock().remove(id);
        }
        Ok(())
    }

    /// Checks the frame at `at`, and returns where the next one is if the copy is sound so far. Blocks.
    fn verify_frame(&self, id: u64, at: u64) -> Option<u64> {
        let verify = || {
            let file = self.disk.open(&copy::name(id))?;
            if at == HEAD_BYTES {
                copy::verify_head(id, &*file)?;
            }
            copy::read_frame(id, &*file, at)
        };
        match verify() {
            Ok((_, end)) => return Some(end),
            Err(error) if is_shortage(&error) => {}
            Err(error) => self.note_damaged(id, &error),
        }
        None
    }
}

impl Chunkd {
    pub(crate) async fn keep(&self, call: Call, payload: Bytes) -> Result<(Reply, Bytes), Fault> {
        match call {
            Call::List => self.change_kept(None, Kept::forget_vanished).await?,
            Call::Append { era, copy, at } => {
                self.change_kept(Some(era), move |kept| kept.append(copy, at, &payload)).await??
            }
            Call::Remove { era, copies } => {
                self.change_kept(Some(era), move |kept| kept.remove(&copies)).await??
            }
            Call::Rebuilt { position } => self.note_position(position).await?,
            Call::Read { copy, at } => {
                let kept = self.kept.clone();
                return Ok((Reply::Done, offload(&self.host, move || kept.read(copy, at)).await?));
            }
        }
        Ok((Reply::Shelf(self.kept.shelf()), Bytes::new()))
    }

    /// Does one piece of work at a time, and none for a leader that has been replaced.
    async fn change_kept<T: Send + 'static>(
        &self,
        era: Option<Era>,
        work: impl FnOnce(&Kept) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let (kept, mut latest) = (self.kept.clone(), self.kept.era.clone().lock_owned().await);
        if era.is_some_and(|era| era < *latest) {
            return Err(Fault::Failed("another master has led since".into()));
        }
        *latest = era.unwrap_or(*latest);
        let work_alone = move || {
            let _alone = latest;
            work(&kept)
        };
        Ok(offload(&self.host, work_alone).await)
    }

    /// Remembers that the masters have got this far.
    pub(crate) async fn note_position(&self, position: Position) -> io::Result<()> {
        let before = self.kept.seen.lock().position;
        if position.rank() <= before.rank() {
            return Ok(());
        }
        let is_rebuilt = position.generation > before.generation;
        if is_rebuilt {
            // Their writers must go back to the master, which may know nothing of these chunks.
            for live in self.store.all_live() {
                live.freeze();
            }
        }
        let advance = |seen: &mut Seen| {
            if position.rank() > seen.position.rank() {
                seen.position = position;
            }
        };
        self.change_seen(advance, is_rebuilt).await
    }

    async fn change_seen(&self, change: impl FnOnce(&mut Seen), sync: bool) -> io::Result<()> {
        let _alone = self.kept.noting.lock().await;
        let seen = {
            let mut seen = self.kept.seen.lock();
            change(&mut seen);
            *seen
        };
        let disk = self.kept.disk.clone();
        offload(&self.host, move || seen::save(&*disk, &seen, sync)).await
    }
}
