//! Finds the newest versions of a row's columns, and leaves the older ones in their files.
//!
//! A file has a column's deletes first, and then its cells from the newest down. A cell's fate depends only on the
//! deletes and on the cells above it, so replaying the top of a column gives the top of the whole result.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use cairn_tabled_client::proto::Family;

use super::files::Cursor;
use super::history::{View, resolve};
use super::item::{Action, Entry, Item, Key};

/// Items of one row, in the order of a file.
#[derive(Default)]
struct Run<'a> {
    ready: VecDeque<Item>,
    file: Option<Cursor<'a>>,
}

impl Run<'_> {
    fn peek(&mut self) -> io::Result<Option<&Item>> {
        if self.ready.is_empty()
            && let Some(file) = &mut self.file
        {
            self.ready.extend(file.next().transpose()?);
        }
        Ok(self.ready.front())
    }

    fn skip_column(&mut self, key: &Key) {
        while self.ready.pop_front_if(|item| item.key == *key).is_some() {}
        if self.ready.is_empty()
            && let Some(file) = &mut self.file
        {
            file.skip_column(key);
        }
    }
}

/// The run with the next item of all.
fn leader<'r, 'a>(runs: &'r mut [Run<'a>]) -> io::Result<Option<&'r mut Run<'a>>> {
    for run in runs.iter_mut() {
        run.peek()?;
    }
    let unfinished = runs.iter_mut().filter(|run| !run.ready.is_empty());
    Ok(unfinished.min_by(|a, b| a.ready[0].file_order().cmp(&b.ready[0].file_order())))
}

fn take_if(runs: &mut [Run], test: impl FnOnce(&Item) -> bool) -> io::Result<Option<Item>> {
    Ok(leader(runs)?.and_then(|run| run.ready.pop_front_if(|item| test(item))))
}

/// Whether the view may show the cell. `deletes` are those of its column and its family, the latest first.
fn may_show(cell: &Entry, deletes: &[Entry], family: &Family, view: &View) -> bool {
    let hides = |delete: &Entry| {
        matches!(delete.action, Action::Delete { until, for_good }
            if (delete.timestamp..until).contains(&cell.timestamp)
                && (for_good || !view.deleted && delete.written.0 <= view.as_of))
    };
    let is_too_old = family
        .gc_rule
        .as_ref()
        .is_some_and(|rule| rule.garbage_from(0, cell.timestamp).max(family.gc_since) <= view.now);
    view.shows(cell)
        && !is_too_old
        && !deletes.iter().take_while(|delete| delete.written > cell.written).any(hides)
}

/// Like [`resolve`] of `items` and all that `files` have, but with only the first `versions` cells of each column that
/// the view shows, or a few more.
pub fn resolve_newest(
    items: &mut Vec<Item>,
    files: Vec<Cursor>,
    family: &Family,
    view: &View,
    versions: usize,
) -> io::Result<()> {
    items.sort_by(|a, b| a.file_order().cmp(&b.file_order()));
    let mut runs = vec![Run { ready: std::mem::take(items).into(), file: None }];
    runs.extend(files.into_iter().map(|file| Run { file: Some(file), ..Run::default() }));
    let mut of_family = Vec::new();
    while let Some(delete) = take_if(&mut runs, |item| item.key.1.is_none())? {
        of_family.push(delete);
    }
    while let Some(run) = leader(&mut runs)? {
        // A copy, which does not keep a block in memory.
        let (row, qualifier) = &run.ready[0].key;
        let key = (Bytes::copy_from_slice(row), qualifier.as_deref().map(Bytes::copy_from_slice));
        items.append(&mut column(&mut runs, &key, of_family.clone(), family, view, versions)?);
        runs.iter_mut().for_each(|run| run.skip_column(&key));
    }
    Ok(())
}

fn column(
    runs: &mut [Run],
    key: &Key,
    mut taken: Vec<Item>,
    family: &Family,
    view: &View,
    versions: usize,
) -> io::Result<Vec<Item>> {
    while let Some(item) = take_if(runs, |item| item.key == *key && !item.entry.is_cell())? {
        taken.push(item);
    }
    let mut deletes: Vec<Entry> = taken.iter().map(|item| item.entry.clone()).collect();
    deletes.sort_by_key(|delete| Reverse(delete.written));
    let (mut candidates, mut goal, mut lowest) = (0, versions, None);
    loop {
        // Cells with one timestamp replace each other, so they are taken together.
        while let Some(Item { mut entry, .. }) = take_if(runs, |item| {
            item.key == *key && (candidates < goal || lowest == Some(item.entry.timestamp))
        })? {
            lowest = Some(entry.timestamp);
            if may_show(&entry, &deletes, family, view) {
                candidates += 1;
            } else if let Action::Put(value) | Action::Hidden(value, _) = &mut entry.action {
                // It still counts in the replay, for which its value is not needed.
                *value = Bytes::new();
            }
            taken.push(Item { key: key.clone(), entry });
        }
        let mut cells = taken.clone();
        resolve(&mut cells, family, view);
        if candidates < goal || cells.iter().filter(|cell| view.shows(&cell.entry)).count() >= versions {
            return Ok(cells);
        }
        goal = 2 * candidates;
    }
}
