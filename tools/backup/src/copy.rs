//! Copying a hidden tree into the store: walking it in bulk, and fetching only what the store lacks.

use crate::{
    builder::Builder,
    cluster::{Cluster, as_path, ask, unexpected},
    reach::Reach,
    store::{Alias, DatedChunk, Id, Object, Source, Store},
    tree::{Named, Part, Snapshot},
    watch::{Stage, Tally},
};
use anyhow::{Context, Result};
use cairn_client::{Error, Refusal};
use cairn_wire::{
    backup::{BackupQuestion, BackupReply, Cursor, SnapshotName, Step, WalkedNode},
    ids::{ChunkId, Era, Inode},
    node::{Attr, Kind},
    time::Time,
};
use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
};
use tokio::task::JoinHandle;

/// An object ends where its slice does, and at each multiple of this in its file. So the same bytes make the same
/// objects wherever they are stored.
const OBJECT_BYTES: u64 = 1 << 20;
/// Enough to keep the chunkds busy while a bundle is synced, in 64 MiB of memory.
const FETCHES: usize = 32;
/// The steps that may wait behind a fetch.
const QUEUED_STEPS: usize = 4096;

/// A step that waits for those before it.
enum Queued {
    Enter(Box<WalkedNode>),
    Known(Part),
    Fetching { at: u64, source: Source, object: JoinHandle<cairn_client::Result<Object>> },
    Leave,
    Snapshot(SnapshotName),
}

/// The copying of the hidden tree, or of a snapshot in it.
struct Pass {
    /// Where its top is, for messages.
    path: PathBuf,
    builder: Builder,
    queue: VecDeque<Queued>,
    fetches: usize,
    /// The node whose step was queued last.
    file: Inode,
    /// Whether the node that the builder is in has been reported as unreadable.
    is_reported: bool,
    tally: Tally,
}

pub struct Copier<'a> {
    cluster: &'a Cluster<'a>,
    store: &'a mut Store,
    tree: Inode,
    taken: Time,
    dated_eras: &'a [(Era, Time)],
    /// What the snapshots that earlier backups copied have been found to have.
    checked: Reach,
    /// With nested snapshots.
    progress: Tally,
}

fn small_source(walked: &WalkedNode) -> Option<Source> {
    Some(Source::Small { number: walked.small?, changed: walked.attr.ctime })
}

impl<'a> Copier<'a> {
    /// `top` is that of the hidden tree.
    pub fn new(
        cluster: &'a Cluster,
        store: &'a mut Store,
        top: &Attr,
        dated_eras: &'a [(Era, Time)],
    ) -> Copier<'a> {
        Copier {
            cluster,
            store,
            tree: top.inode,
            taken: top.ctime,
            dated_eras,
            checked: Reach::default(),
            progress: Tally::default(),
        }
    }

    /// Returns the object that holds the top. If a file could not be read, the watch has a fault, and the tree
    /// lacks some of it.
    pub fn copy(&mut self, top: Inode, path: &Path) -> Result<(Id, Tally)> {
        let mut pass = Pass {
            path: path.to_owned(),
            builder: Builder::default(),
            queue: VecDeque::new(),
            fetches: 0,
            file: top,
            is_reported: false,
            tally: Tally::default(),
        };
        let mut page = Some(self.ask_for_page(Cursor::Top(top)));
        while let Some(asked) = page {
            let BackupReply::Walk { steps, next } = self.cluster.wait(asked)?? else {
                return Err(unexpected());
            };
            page = next.map(|cursor| self.ask_for_page(cursor));
            self.copy_small_files(&steps)?;
            for step in steps {
                self.queue_step(&mut pass, step)?;
            }
        }
        while let Some(queued) = pass.queue.pop_front() {
            self.build(&mut pass, queued)?;
        }
        Ok((self.store.put_value(&pass.builder.finish()?)?, pass.tally))
    }

    fn ask_for_page(&self, cursor: Cursor) -> JoinHandle<Result<BackupReply>> {
        let question = BackupQuestion::Walk { tree: self.tree, cursor };
        self.cluster.runtime.spawn(ask(self.cluster.nodes.clone(), question))
    }

    /// Afterwards the store has an alias for each one that is sound.
    fn copy_small_files(&mut self, steps: &[Step]) -> Result<()> {
        let (mut inodes, mut sources) = (Vec::new(), Vec::new());
        for step in steps {
            if let Step::Enter(walked) = step
                && let Some(source) = small_source(walked)
                && self.store.alias(source).is_none()
            {
                inodes.push(walked.attr.inode);
                sources.push(source);
            }
        }
        if inodes.is_empty() {
            return Ok(());
        }
        let reply = self.cluster.wait(ask(self.cluster.nodes.clone(), BackupQuestion::Small { inodes }))?;
        let BackupReply::Small(files) = reply else { return Err(unexpected()) };
        for (source, blocks) in sources.into_iter().zip(files) {
            if let Ok((object, _)) = Object::from_blocks(blocks) {
                self.store.put(&object, source)?;
            }
        }
        Ok(())
    }

    fn queue_step(&mut self, pass: &mut Pass, step: Step) -> Result<()> {
        match step {
            Step::Enter(walked) => {
                pass.file = walked.attr.inode;
                self.queue(pass, Queued::Enter(walked))
            }
            Step::Slice { start, chunk, offset, len } => {
                let (chunk, mut done) = (self.date(chunk), 0);
                while done < len {
                    done +=
                        self.queue_part(pass, start + u64::from(done), (chunk, offset + done), len - done)?;
                }
                Ok(())
            }
            Step::Leave => self.queue(pass, Queued::Leave),
            Step::Snapshot(snapshot) => self.queue(pass, Queued::Snapshot(snapshot)),
        }
    }

    /// No era dates a chunk that a later leader has moved a slice to, so that is known to this backup alone.
    fn date(&self, id: ChunkId) -> DatedChunk {
        let first = self.dated_eras.partition_point(|(era, _)| *era < id.era());
        DatedChunk { id, date: self.dated_eras.get(first).map_or(self.taken, |(_, date)| *date) }
    }

    /// Queues the start of the `most` bytes at `at` in the file, and returns how many it took.
    fn queue_part(&mut self, pass: &mut Pass, at: u64, from: (DatedChunk, u32), most: u32) -> Result<u32> {
        let (chunk, offset) = from;
        if let Some((alias, skip)) = self.store.find_slice(chunk, offset) {
            let len = most.min(alias.len - skip);
            self.count_bytes(len)?;
            self.queue(pass, Queued::Known(Part { at, len, id: alias.id, skip }))?;
            return Ok(len);
        }
        let len = most.min((OBJECT_BYTES - at % OBJECT_BYTES) as u32);
        let (nodes, file) = (self.cluster.nodes.clone(), pass.file);
        let fetch =
            async move { Ok(Object::from_parts(&nodes.read_blocks(file, at..at + u64::from(len)).await?)) };
        let object = self.cluster.runtime.spawn(fetch);
        pass.fetches += 1;
        self.queue(pass, Queued::Fetching { at, source: Source::Slice { chunk, offset }, object })?;
        Ok(len)
    }

    fn queue(&mut self, pass: &mut Pass, queued: Queued) -> Result<()> {
        pass.queue.push_back(queued);
        while (pass.fetches == 0 || pass.fetches >= FETCHES || pass.queue.len() >= QUEUED_STEPS)
            && let Some(first) = pass.queue.pop_front()
        {
            self.build(pass, first)?;
        }
        Ok(())
    }

    fn build(&mut self, pass: &mut Pass, queued: Queued) -> Result<()> {
        match queued {
            Queued::Enter(walked) => self.enter(pass, walked),
            Queued::Known(part) => pass.builder.add_part(self.store, part),
            Queued::Fetching { at, source, object } => {
                pass.fetches -= 1;
                match self.cluster.wait(object)? {
                    Ok(object) => {
                        self.store.put(&object, source)?;
                        pass.builder
                            .add_part(self.store, Part { at, len: object.len, id: object.id, skip: 0 })?;
                        self.count_bytes(object.len)
                    }
                    Err(error @ Error::Refused(Refusal::Unreadable)) => {
                        self.report_unreadable(pass, &error.to_string());
                        Ok(())
                    }
                    Err(error) => {
                        Err(error).context(format!("cannot read {}", pass.builder.path(&pass.path).display()))
                    }
                }
            }
            Queued::Leave => pass.builder.leave(self.store),
            Queued::Snapshot(snapshot) => {
                let path = pass.builder.path(&pass.path).join(as_path(&snapshot.name));
                let SnapshotName { name, inode, taken } = snapshot;
                let top = self.copy_snapshot(Source::Snapshot { inode, taken }, inode, &path)?;
                pass.builder.add_entry(
                    self.store,
                    name,
                    Named::Snapshot(Snapshot { taken, order: inode.0, top }),
                )
            }
        }
    }

    fn enter(&mut self, pass: &mut Pass, walked: Box<WalkedNode>) -> Result<()> {
        let source = small_source(&walked);
        let small = source.and_then(|source| self.store.alias(source));
        let small = small.map(|alias| Part { at: 0, len: alias.len, id: alias.id, skip: 0 });
        self.progress.names += 1;
        pass.tally.names += 1;
        if walked.attr.kind == Kind::File {
            pass.tally.bytes += walked.attr.size - walked.attr.holes;
        }
        pass.builder.enter(walked, small);
        pass.is_reported = false;
        if source.is_some() && small.is_none() {
            self.report_unreadable(pass, "what the masters keep of it is damaged");
        }
        self.count_bytes(small.map_or(0, |part| part.len))
    }

    /// A snapshot never changes, so it is walked again only if the store has lost some of it.
    fn copy_snapshot(&mut self, source: Source, inode: Inode, path: &Path) -> Result<Id> {
        if let Some(alias) = self.store.alias(source)
            && self.checked.is_whole(self.store, alias.id)
        {
            return Ok(alias.id);
        }
        let faults = self.cluster.watch.faults();
        let (id, _) = self.copy(inode, path)?;
        if self.cluster.watch.faults() == faults {
            self.store.add_alias(Alias { source, len: 0, id })?;
        }
        Ok(id)
    }

    fn report_unreadable(&self, pass: &mut Pass, why: &str) {
        if !pass.is_reported {
            self.cluster.watch.fault(&pass.builder.path(&pass.path), why);
            pass.is_reported = true;
        }
    }

    fn count_bytes(&mut self, len: u32) -> Result<()> {
        self.progress.bytes += u64::from(len);
        self.cluster.watch.progress(Stage::Copying, self.progress)
    }
}
