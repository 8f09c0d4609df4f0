//! What clients do. Each runs several actors, which act for a moment whenever the stage gives a cue.

mod drafts;
pub mod garden;
mod holes;
pub mod trash;

use crate::{
    history::{Call, History, Moment, NAMES, Operation, Outcome, Reading, Writer, Written},
    record::{self, RecordId},
};
use cairn_client::{Client, Error, File, Refusal, Result};
use cairn_simulation::{dice::Dice, world::SimHost};
use cairn_wire::{
    host::Host,
    ids::Inode,
    master_api::{self, Change},
    node::{Lock, LockFamily, LockMode, NewNode, Place, RenameMode},
    redundancy::Redundancy,
};
use parking_lot::Mutex;
use std::{io, sync::Arc, time::Duration};
use tokio::sync::watch;

/// Everyone appends to it, reads it and takes snapshots of it.
pub const SHARED: usize = 0;
/// Everyone appends to it and rotates it.
pub const ROTATED: usize = 1;
/// Everyone appends to it under a lock. Each later log is a file that one client copies in.
pub const LOCKED: usize = 2;

/// No client can have been silent for long enough to lose a deleted file sooner than this.
const KEPT_FOR: Duration = Duration::from_secs(19);

pub const RECOUNTS: &str = "changes of a replica count";

pub fn path(log: usize) -> String {
    format!("log-{log}")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cue {
    #[default]
    Act,
    /// The faults are over: each writer must get one more record in, and then all stop.
    Finish,
}

#[derive(Default)]
pub struct Stage {
    pub history: Mutex<History>,
    pub cue: watch::Sender<Cue>,
    /// Each actor that has not finished holds a clone.
    pub present: Arc<()>,
    /// Whether appenders seal often and nobody takes snapshots, which leaves runs of chunks to merge.
    pub fragmenting: bool,
    /// Whether authors make small files, and delete most of them.
    pub packing: bool,
    /// Whether there is a large tree to take snapshots of.
    pub gardening: bool,
    /// The most replicas that a file is given.
    pub most_replicas: usize,
    /// The counts and codes that files are given.
    pub settings: Vec<Redundancy>,
    /// For how long the trash keeps things, unless it is the usual day.
    pub trash_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Role {
    Appender(usize),
    Reader,
    Archivist,
    Locker,
    Copier,
    Keeper,
    Namer,
    Author,
    Visitor,
    Intruder,
    Filler,
    Gardener,
}

/// Runs a client's actors.
pub async fn act(stage: Arc<Stage>, host: SimHost, client: Client) -> io::Result<()> {
    use Role::*;
    let log = Dice::new(host.random()).pick(&[SHARED, ROTATED]);
    let on_logs = [Appender(SHARED), Appender(log), Reader, Archivist, Locker, Copier];
    for role in on_logs.into_iter().chain([Keeper, Namer, Namer, Author, Visitor, Intruder, Filler, Gardener])
    {
        let (dice, present) = (Dice::new(host.random()), stage.present.clone());
        let actor = Actor {
            stage: stage.clone(),
            host: host.clone(),
            client: client.clone(),
            dice,
            handle: None,
            kept: None,
            desk: drafts::Desk::default(),
            beds: None,
        };
        tokio::spawn(async move { (actor.play(role).await, drop(present)) });
    }
    std::future::pending().await
}

struct Actor {
    stage: Arc<Stage>,
    host: SimHost,
    client: Client,
    dice: Dice,
    handle: Option<Handle>,
    /// A file that is open and has no name, and when it lost that.
    kept: Option<(File, Duration)>,
    desk: drafts::Desk,
    beds: Option<garden::Beds>,
}

/// An open log, and the number of the writer that it stands for.
struct Handle {
    file: File,
    writer: usize,
}

impl Actor {
    async fn play(mut self, role: Role) {
        let mut cues = self.stage.cue.subscribe();
        if let Role::Keeper = role {
            let set = self.set_keeping().await;
            self.note(set);
        }
        while *cues.borrow() == Cue::Act && cues.changed().await.is_ok() && *cues.borrow() == Cue::Act {
            let done = match role {
                Role::Appender(log) => self.append_some(log).await,
                Role::Reader if self.dice.one_in(2) => self.read().await,
                Role::Archivist if self.dice.one_in(6) => self.archive().await,
                Role::Archivist if self.dice.one_in(40) => self.drain().await,
                Role::Locker if self.dice.one_in(5) => self.append_under_lock().await,
                Role::Copier if self.dice.one_in(10) => self.copy_in().await,
                Role::Keeper if self.dice.one_in(2) => self.keep_deleted_file().await,
                Role::Keeper if self.dice.one_in(2) => self.think_again().await,
                Role::Namer if self.dice.one_in(3) => self.use_names().await,
                Role::Author if self.stage.packing && self.dice.one_in(6) => self.write_small_files().await,
                Role::Author if self.dice.one_in(5) => self.tend_shelf().await,
                Role::Author if !self.dice.one_in(3) => self.write_draft().await,
                Role::Visitor => self.visit().await,
                Role::Intruder if self.dice.one_in(4) => self.intrude().await,
                Role::Filler if self.dice.one_in(4) => self.fill_hole().await,
                Role::Gardener if self.stage.gardening && self.dice.one_in(2) => self.tend_garden().await,
                _ => Ok(()),
            };
            self.note(done);
        }
        let cleared = self.clear_desk().await;
        self.note(cleared);
        if let Role::Appender(log) = role {
            self.client.nodes().settle_all().await;
            // The first handle may yet turn out to have lost writes, and a disk still be taken for full.
            for last_try in [false, false, true] {
                match self.finish(log).await {
                    Err(error) if last_try => panic!("a write fails after the faults have ended: {error}"),
                    done @ Err(_) => self.note(done),
                    Ok(()) => return,
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    fn note(&mut self, done: Result<()>) {
        if let Err(error) = done {
            tracing::info!("fails: {error}");
            self.stage.history.lock().errors.push(error);
        }
    }

    fn count(&self, what: &'static str) {
        *self.stage.history.lock().counts.entry(what).or_default() += 1;
    }

    fn now(&self) -> Moment {
        let time = self.host.elapsed();
        self.stage.history.lock().moment(time)
    }

    async fn open(&self, log: usize) -> Result<Handle> {
        let file = self.client.create(path(log)).await?;
        let writers = &mut self.stage.history.lock().writers;
        writers.push(Writer { log, records: Vec::new() });
        Ok(Handle { file, writer: writers.len() - 1 })
    }

    /// Makes a handle's next record, which must land at `offset` if there is one.
    fn begin(&self, handle: &Handle, len: usize, offset: Option<u64>) -> Vec<u8> {
        let begun = self.now();
        let records = &mut self.stage.history.lock().writers[handle.writer].records;
        let id = RecordId { writer: handle.writer, number: records.len() };
        tracing::info!("writes {id:?}, {len} bytes");
        records.push(Written { begun, flushed: None, synced: None, offset });
        record::make(id, len)
    }

    /// Takes note of how the write of a handle's last record ended. One that found no space is not in the
    /// file, and does no harm to those before it.
    async fn end<T>(&self, handle: &Handle, written: Result<T>) -> Result<T> {
        {
            let history = &mut *self.stage.history.lock();
            let records = &mut history.writers[handle.writer].records;
            match written {
                Ok(_) => {
                    let id = RecordId { writer: handle.writer, number: records.len() - 1 };
                    history.accepted.push((self.host.machine, id));
                    return written;
                }
                Err(Error::Refused(Refusal::NoSpace)) => drop(records.pop()),
                Err(_) => return written,
            }
        }
        self.settle(handle, false).await.and(written)
    }

    async fn write(&self, handle: &Handle, record: &[u8]) -> Result<()> {
        self.end(handle, handle.file.write(record).await).await
    }

    /// Notes that all of a handle's records have landed, the last of them perhaps at a known offset.
    fn landed(&self, writer: usize, synced: bool, offset: Option<u64>) {
        tracing::info!("writer {writer} has {}", if synced { "synced" } else { "flushed" });
        let now = self.now();
        let records = &mut self.stage.history.lock().writers[writer].records;
        for written in records.iter_mut() {
            written.flushed.get_or_insert(now);
            written.synced = written.synced.or(synced.then_some(now));
        }
        records.last_mut().into_iter().for_each(|last| last.offset = last.offset.or(offset));
    }

    async fn settle(&self, handle: &Handle, sync: bool) -> Result<()> {
        let settled = if sync { handle.file.sync().await } else { handle.file.flush().await };
        assert_ne!(settled, Err(Refusal::NoSpace.into()), "a write that had returned was refused");
        settled?;
        self.landed(handle.writer, sync, None);
        Ok(())
    }

    async fn resume(&mut self, log: usize) -> Result<Handle> {
        match self.handle.take() {
            Some(handle) => Ok(handle),
            None => self.open(log).await,
        }
    }

    async fn append_some(&mut self, log: usize) -> Result<()> {
        let handle = self.resume(log).await?;
        if self.dice.one_in(8) {
            self.keep_journal(&handle, log).await?;
        }
        for _ in 0..self.dice.below(5) {
            // Now and then one that needs a block of its own, so that a batch can land in part.
            let len = if self.dice.one_in(400) { 66_000 } else { self.dice.scale(record::SHORTEST..1500) };
            let record = self.begin(&handle, len, None);
            if self.dice.one_in(4) {
                let offset = self.end(&handle, handle.file.append(&record).await).await?;
                self.landed(handle.writer, false, (log == SHARED).then_some(offset));
            } else {
                self.write(&handle, &record).await?;
            }
            if self.dice.one_in(3) {
                let sync = self.dice.one_in(3);
                self.settle(&handle, sync).await?;
            }
            if self.stage.fragmenting && self.dice.one_in(3) {
                // A file is sealed before it takes a name that is in use, even its own.
                self.client.rename(path(log), path(log)).await?;
            }
        }
        self.handle = (!self.dice.one_in(10)).then_some(handle);
        Ok(())
    }

    /// Syncs after each write, which the client soon foresees. Other writers may come between the last and its sync.
    async fn keep_journal(&mut self, handle: &Handle, log: usize) -> Result<()> {
        for _ in 0..self.dice.within(3..6) {
            self.write(handle, &self.begin(handle, record::SHORTEST, None)).await?;
            self.settle(handle, true).await?;
        }
        self.write(handle, &self.begin(handle, record::SHORTEST, None)).await?;
        tokio::time::sleep(Duration::from_millis(self.dice.below(100) as u64)).await;
        if log == SHARED && self.dice.one_in(2) {
            self.read_through(&handle.file, true).await?;
        }
        self.settle(handle, true).await
    }

    async fn finish(&mut self, log: usize) -> Result<()> {
        let handle = self.resume(log).await?;
        self.write(&handle, &self.begin(&handle, record::SHORTEST, None)).await?;
        self.settle(&handle, true).await
    }

    async fn read(&mut self) -> Result<()> {
        let (file, sync) = (self.client.create(path(SHARED)).await?, self.dice.one_in(4));
        self.read_through(&file, sync).await
    }

    /// Reads the shared log.
    async fn read_through(&self, file: &File, sync: bool) -> Result<()> {
        let begun = self.now();
        let bytes = file.read(0, usize::MAX).await?.to_vec();
        tracing::info!("has read {} bytes, since {:?}", bytes.len(), begun.time);
        let reading = Reading { log: SHARED, begun, ended: self.now(), bytes, synced: false };
        self.stage.history.lock().readings.push(reading.clone());
        if sync {
            file.sync().await?;
            let ended = self.now();
            self.stage.history.lock().readings.push(Reading { ended, synced: true, ..reading });
        }
        Ok(())
    }

    /// Rotates a log, or takes a snapshot, which is read when the run is over, or deletes one.
    async fn archive(&mut self) -> Result<()> {
        let doomed = self.stage.history.lock().snapshots.pop_if(|_| self.dice.one_in(4));
        if let Some((name, ..)) = doomed {
            let place = Place::new(Inode::ROOT, name);
            return self.client.nodes().change(Change::DeleteSnapshot { place }).await.map(drop);
        }
        let log = if self.stage.fragmenting { ROTATED } else { self.dice.pick(&[SHARED, ROTATED]) };
        let (inode, begun) = (self.client.create(path(log)).await?.inode(), self.now());
        let name = format!("{}.{}", path(log), begun.count);
        let to = Place::new(Inode::ROOT, &name);
        if log == ROTATED {
            return self.client.nodes().change(Change::Rotate { inode, to }).await.map(drop);
        }
        self.client.nodes().change(Change::Snapshot { inode, to }).await?;
        let ended = self.now();
        self.stage.history.lock().snapshots.push((name, begun, ended));
        Ok(())
    }

    /// Has a chunkd's replicas moved off it, until the operator calls that off.
    async fn drain(&mut self) -> Result<()> {
        let (inode, nodes) = (self.client.create(path(SHARED)).await?.inode(), self.client.nodes());
        let Some(extent) = nodes.extents(inode, 0).await?.pop() else { return Ok(()) };
        let server = self.dice.pick(&extent.locations().collect::<Vec<_>>()).server;
        match nodes.change(Change::SetRole { server, role: master_api::Role::Draining }).await {
            Err(Error::Refused(Refusal::NotFound)) => Ok(()),
            set => set.map(drop),
        }
    }

    /// While the lock is held, nobody else's record may land, not even that of a holder who went silent.
    async fn append_under_lock(&mut self) -> Result<()> {
        let handle = self.open(LOCKED).await?;
        let (family, mode, last) = (LockFamily::Flock, LockMode::Exclusive, u64::MAX);
        let lock = Lock { session: Default::default(), owner: 1, family, mode, first: 0, last, pid: 1 };
        match handle.file.set_lock(lock).await {
            Err(Error::Refused(Refusal::Locked)) => return Ok(()),
            locked => locked?,
        }
        let written = async {
            handle.file.sync().await?;
            let end = handle.file.size().await?;
            self.write(&handle, &self.begin(&handle, record::SHORTEST, Some(end))).await?;
            self.settle(&handle, false).await
        };
        written.await.and(handle.file.set_lock(Lock { mode: LockMode::Unlocked, ..lock }).await)
    }

    /// As `cp` does: at offsets, so that a small file stays in the master.
    async fn copy_in(&mut self) -> Result<()> {
        let (handle, mut end) = (self.open(LOCKED + self.now().count as usize).await?, 0);
        for _ in 0..self.dice.within(1..4) {
            let len = self.dice.scale(500..12_000);
            let record = self.begin(&handle, len, Some(end));
            self.end(&handle, handle.file.write_from(Some(end), &record).await).await?;
            end += len as u64;
            if self.dice.one_in(2) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        let sync = self.dice.one_in(2);
        self.settle(&handle, sync).await?;
        let (inode, writer) = (handle.file.inode(), handle.writer);
        drop(handle);
        // A seal that succeeds says that the file is whole, whatever has happened since it was closed.
        tokio::time::sleep(self.dice.millis(1..2000)).await;
        self.client.nodes().change(Change::MakeImmutable { inode }).await?;
        self.landed(writer, true, None);
        Ok(())
    }

    /// A deleted file lasts while it is open, however short space is.
    async fn keep_deleted_file(&mut self) -> Result<()> {
        let Some((file, deleted)) = self.kept.take() else {
            let name = format!("kept-{}", self.now().count);
            let (file, deleted) = (self.client.create(&name).await?, self.host.elapsed());
            self.client.remove_file(&name).await?;
            self.kept = Some((file, deleted));
            return Ok(());
        };
        match file.size().await {
            Err(Error::Refused(Refusal::NotFound)) if self.host.elapsed() > deleted + KEPT_FOR => {}
            size => {
                size?;
                self.kept = (!self.dice.one_in(4)).then_some((file, deleted));
            }
        }
        Ok(())
    }

    async fn use_names(&mut self) -> Result<()> {
        for _ in 0..self.dice.within(1..5) {
            let (name, to, begun) = (self.dice.below(NAMES), self.dice.below(NAMES), self.now());
            let mode = self.dice.pick(&[RenameMode::Replace, RenameMode::NoReplace, RenameMode::Exchange]);
            let (create, look) = (Call::Create { name, tag: begun.count as u32 }, Call::Look { name });
            let rename = Call::Rename { from: name, to, mode };
            let call = self.dice.pick(&[
                create,
                create,
                Call::Remove { name },
                rename,
                look,
                look,
                look,
                Call::List,
            ]);
            let number = {
                let operations = &mut self.stage.history.lock().operations;
                operations.push(Operation { call, begun, ended: None });
                operations.len() - 1
            };
            let outcome = make(&self.client, call).await?;
            tracing::info!("{call:?} gives {outcome:?}, since {:?}", begun.time);
            let ended = self.now();
            self.stage.history.lock().operations[number].ended = Some((ended, outcome));
        }
        Ok(())
    }
}

/// Makes a call on the contested names, which are in the root. A file's tag is its owner.
pub async fn make(client: &Client, call: Call) -> Result<Outcome> {
    let (nodes, place) = (client.nodes(), |name: usize| Place::new(Inode::ROOT, name.to_string()));
    let change = async |change| nodes.change(change).await.map(|_| Outcome::Done);
    let outcome = match call {
        Call::Create { name, tag } => {
            change(Change::Create { place: place(name), node: NewNode { uid: tag, ..NewNode::default() } })
                .await
        }
        Call::Remove { name } => change(Change::Unlink { place: place(name) }).await,
        Call::Rename { from, to, mode } => {
            change(Change::Rename { from: place(from), to: place(to), mode }).await
        }
        Call::Look { name } => nodes.lookup(&place(name)).await.map(|attr| Outcome::Found(attr.uid)),
        Call::List => nodes.list(Inode::ROOT, Default::default()).await.map(|page| {
            Outcome::Listed(std::array::from_fn(|name| {
                page.entries.iter().any(|entry| entry.name == place(name).name)
            }))
        }),
    };
    match outcome {
        Err(Error::Refused(Refusal::Exists)) => Ok(Outcome::Exists),
        Err(Error::Refused(Refusal::NotFound)) => Ok(Outcome::NotFound),
        outcome => outcome,
    }
}
