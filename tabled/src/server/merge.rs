//! Writes layers out as one SSTable, and has the metadata table take it up.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use bytes::Bytes;
use cairn_tabled_client::access::User;
use cairn_tabled_client::limits;
use cairn_tabled_client::order::{Envelope, Order};
use cairn_tabled_client::proto::{self, Content, Family, FileRef, Store, Table};
use tonic::Code;

use super::tablet::{Measure, Phase, State, Tablet};
use super::tenure::Tenure;
use crate::node::AFTER_ERROR;
use crate::store::files;
use crate::store::history::{View, prune, resolve};
use crate::store::item::{Action, Item, Span};
use crate::store::layers::Layers;
use crate::store::sstable::Builder;

/// A larger section of an index takes longer to look through, and smaller ones take more memory.
const SECTION_BYTES: u64 = 128 << 10;

/// The tablet is no longer this server's, or is about to be released.
#[derive(Debug, thiserror::Error)]
#[error("the tablet has gone")]
pub struct Abandoned;

/// A new file. Until this is dropped, the master does not take it for garbage.
struct Output<'a> {
    tenure: &'a Tenure,
    number: u64,
    /// None if there was nothing to write.
    file: Option<FileRef>,
    /// Whether it has deleted cells or notes of losses, which a later compaction can drop.
    has_past: bool,
    /// For each family, the time of the last loss in a column that is gone altogether.
    forgotten: BTreeMap<u64, i64>,
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        self.tenure.file_numbers.lock().1.remove(&self.number);
    }
}

/// Drops what is sure to make no difference from a row's items, which are not all that it has, and puts them in
/// the order of a file.
fn thin(items: &mut Vec<Item>, family: &Family) {
    items.sort_by(|a, b| (&a.key.1, a.entry.written).cmp(&(&b.key.1, b.entry.written)));
    if items.is_sorted_by(|a, b| a.key.1 < b.key.1) {
        return;
    }
    let all = std::mem::take(items);
    for column in all.chunk_by(|a, b| a.key.1 == b.key.1) {
        let mut entries = column.iter().map(|item| item.entry.clone()).collect();
        prune(&mut entries, family, all[0].key.1.is_none());
        items.extend(entries.into_iter().map(|entry| Item { key: column[0].key.clone(), entry }));
    }
    items.sort_by(|a, b| a.file_order().cmp(&b.file_order()));
}

/// Drops the resolved columns that have no cell left, so that not even their keys are kept. Returns the time of their
/// last loss.
fn drop_empty_columns(items: &mut Vec<Item>) -> Option<i64> {
    if items.iter().all(|item| item.entry.is_cell()) {
        return None;
    }
    let (all, mut last_loss) = (std::mem::take(items), None);
    for column in all.chunk_by(|a, b| a.key.1 == b.key.1) {
        match column {
            [note] if !note.entry.is_cell() => last_loss = last_loss.max(Some(note.entry.changed())),
            _ => items.extend_from_slice(column),
        }
    }
    last_loss
}

impl Tenure {
    /// Asked for after the layers, so that it has every family that they do.
    fn table_of(&self, tablet: &Tablet) -> Result<Arc<Table>> {
        Ok(self.table(tablet.given.table).ok_or(Abandoned)?)
    }

    /// With `all_until`, the layers hold every change up to that time, so garbage can be told.
    fn write(&self, tablet: &Tablet, layers: &Layers, all_until: Option<i64>) -> Result<Output<'_>> {
        let (table, now) = (self.table_of(tablet)?, tablet.now());
        let horizon = now.saturating_sub(table.retention) + 1;
        // No read is of an earlier time, not even a transaction's.
        let as_of = (horizon - 1).min(now - limits::micros(limits::MEMORY));
        let view = all_until.map(|now| View { now, horizon, as_of, deleted: true });
        let mut output = {
            let (next, unfinished) = &mut *self.file_numbers.lock();
            unfinished.insert(*next);
            Output {
                tenure: self,
                number: std::mem::replace(next, *next + 1),
                file: None,
                has_past: false,
                forgotten: BTreeMap::new(),
            }
        };
        let path = self.files.dir().join(files::name((self.id, output.number)));
        let mut fill = || -> Result<()> {
            // Tablets are measured and split by sections.
            let section_bytes = SECTION_BYTES.min(self.node.config.tablet_bytes / 16) as usize;
            // A mount refuses to seal a file that is open for both reading and writing.
            let file = File::options().write(true).create_new(true).open(&path)?;
            let (mut builder, mut items) = (Builder::new(file, section_bytes), Vec::new());
            for family in table.stored_families() {
                let mut rows = layers.rows(
                    &self.files,
                    &[Span::rows(family.id, &tablet.rows)],
                    Vec::new(),
                    false,
                    false,
                )?;
                while let Some(row) = rows.next_key().cloned() {
                    if self.log.has_ended() || layers.frozen.is_none() && tablet.must_release.load(SeqCst) {
                        return Err(Abandoned.into());
                    }
                    rows.take(&row, &mut items)?;
                    if let Some(view) = &view {
                        resolve(&mut items, family, view);
                        if let Some(time) = drop_empty_columns(&mut items) {
                            let until = output.forgotten.entry(family.id).or_default();
                            *until = time.max(*until);
                        }
                    } else {
                        thin(&mut items, family);
                    }
                    output.has_past |= items.iter().any(|item| !matches!(item.entry.action, Action::Put(_)));
                    items.drain(..).try_for_each(|item| builder.add(family, item))?;
                }
            }
            if !builder.is_empty() {
                let (file, size) = builder.finish()?;
                file.sync_all()?;
                files::seal(&path);
                File::open(self.files.dir())?.sync_all()?;
                output.file = Some(FileRef {
                    server: self.id,
                    number: output.number,
                    size,
                    rows: Some(tablet.rows.clone()),
                    ..FileRef::default()
                });
            }
            Ok(())
        };
        let filled = fill().with_context(|| format!("cannot write {}", path.display()));
        if output.file.is_none() {
            drop(cairn_journal::discard(&path));
        }
        filled.map(|()| output)
    }

    /// Changes the tablet's row of the metadata table, if the assignment still stands, and then the tablet.
    fn store(
        &self,
        tablet: &Tablet,
        how: Store,
        change: impl FnOnce(&mut Content),
        then: impl FnOnce(&mut State),
    ) -> Result<()> {
        let _alone = tablet.storing.lock();
        let mut content = tablet.state.read().stored.clone();
        change(&mut content);
        content.revision += 1;
        let row = proto::Tablet { content: Some(content.clone()), ..tablet.given.clone() };
        let order = Order::Store(Store { tablet: Some(row), ..how });
        loop {
            let stored = self.node.runtime.block_on(async {
                tokio::select! {
                    stored = self.node.router.order(Envelope::new(User::Root, order.clone())) => Some(stored),
                    _ = self.log.ended() => None,
                }
            });
            match stored.ok_or(Abandoned)? {
                Ok(_) => break,
                Err(status) if status.code() == Code::FailedPrecondition => {
                    tablet.state.write().phase = Phase::Gone;
                    return Err(Abandoned.into());
                }
                Err(status) => self
                    .node
                    .report(format!("cannot update the metadata: {}; trying again", status.message())),
            }
            std::thread::sleep(AFTER_ERROR);
        }
        let mut state = tablet.state.write();
        if state.phase != Phase::Gone {
            (state.layers.files, state.measure) = (content.files.clone().into(), None);
            state.stored = content;
            then(&mut state);
        }
        Ok(())
    }

    /// Stores the memtable, or one whose storing has failed before.
    pub fn flush(&self, tablet: &Tablet) -> Result<()> {
        let _alone = tablet.flushing.lock();
        let (frozen, clock) = {
            let state = &mut *tablet.state.write();
            if matches!(state.phase, Phase::Loading | Phase::Gone) {
                return Err(Abandoned.into());
            }
            if state.layers.frozen.is_none() {
                if state.memtable.bytes == 0 && !state.has_old_logs {
                    return Ok(());
                }
                state.layers.frozen = Some(Arc::new(std::mem::take(&mut state.memtable)));
                state.frozen_at = tablet.clock.load(SeqCst);
            }
            (state.layers.frozen.clone(), state.frozen_at)
        };
        let output = self.write(tablet, &Layers { frozen, ..Layers::default() }, None)?;
        let add = |content: &mut Content| {
            content.files.extend(output.file.clone());
            (content.clock, content.settled) = (clock, false);
        };
        self.store(tablet, Store { flushed: true, ..Store::default() }, add, |state| {
            self.memory.fetch_sub(state.layers.frozen.take().map_or(0, |frozen| frozen.bytes), SeqCst);
            state.has_old_logs = false;
        })
    }

    /// Replaces the files from the one at `first` on with one.
    pub fn compact(&self, tablet: &Tablet, first: usize, as_of: i64) -> Result<()> {
        let (files, all_until) = {
            let state = tablet.state.read();
            let all_until = if state.memory() == 0 { tablet.now() } else { state.stored.clock };
            (Arc::<[FileRef]>::from(state.layers.files.get(first..).ok_or(Abandoned)?), all_until)
        };
        let output = self.write(
            tablet,
            &Layers { frozen: None, files: files.clone() },
            (first == 0).then_some(all_until),
        )?;
        let replace = |content: &mut Content| {
            if first == 0 {
                (content.compacted, content.settled) =
                    (as_of, !output.has_past && content.files.len() == files.len());
            }
            output.forgotten.iter().for_each(|(family, until)| content.forget(*family, *until));
            drop(content.files.splice(first..first + files.len(), output.file.clone()));
        };
        self.store(tablet, Store::default(), replace, |_| {
            files.iter().for_each(|file| self.files.close(file))
        })
    }

    /// Hands the tablet back with all its changes in files. Most of them are stored while it still serves.
    pub fn release(&self, tablet: &Tablet) -> Result<()> {
        self.flush(tablet)?;
        {
            let phase = &mut tablet.state.write().phase;
            *phase = if *phase == Phase::Serving { Phase::Stopped } else { *phase };
        }
        while tablet.state.read().memory() > 0 {
            self.flush(tablet)?;
        }
        self.store(
            tablet,
            Store { release: true, ..Store::default() },
            // The next server must not date a write before a read that this one has answered.
            |content| content.clock = tablet.clock.load(SeqCst),
            |state| state.phase = Phase::Gone,
        )
    }

    /// Finds, from the indexes alone, how much the files hold of the tablet and which row is half way.
    pub fn measure(&self, tablet: &Tablet) -> Result<()> {
        let files = tablet.state.read().layers.files.clone();
        let (table, mut sizes, mut ends) = (self.table_of(tablet)?, Vec::new(), Vec::new());
        for file in files.iter() {
            let (index, rows, before) = (self.files.index(file)?, file.range(), ends.len());
            for family in table.stored_families() {
                let span = Span { is_one_row: false, ..Span::rows(family.id, &rows) };
                let sections = index.sections[index.find(&span)].iter();
                let within = sections.filter(|section| rows.contains(&section.last.0));
                ends.extend(within.map(|section| (section.last.0.clone(), section.raw_bytes)));
            }
            sizes.push(ends[before..].iter().map(|(_, bytes)| bytes).sum());
        }
        ends.sort();
        let mut left = sizes.iter().sum::<u64>() / 2;
        let middle = ends.iter().find(|(row, bytes)| {
            left = left.saturating_sub(*bytes);
            left == 0 && *row > tablet.rows.start
        });
        let middle = middle.map_or(Bytes::new(), |(row, _)| Bytes::copy_from_slice(row));
        let mut state = tablet.state.write();
        if Arc::ptr_eq(&state.layers.files, &files) {
            state.measure = Some(Measure { files: sizes, middle });
        }
        Ok(())
    }
}
