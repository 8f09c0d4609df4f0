//! Reads a page of rows from one tablet.

use bytes::Bytes;
use cairn_tabled_client::filter::Filter;
use cairn_tabled_client::limits;
use cairn_tabled_client::proto::{Cell, Family, Obstacle, Outcome, Range, Read, Row};
use cairn_tabled_client::range::after;
use cairn_tabled_client::schema::LOCKS;
use tonic::Status;

use super::call::{Call, Snapshot, Stop};
use super::guards::Guards;
use crate::store::history::View;
use crate::store::item::{Action, Item, Span};

/// A page ends once it holds this much, or has looked at eight times as much.
const PAGE_BYTES: usize = 1 << 20;
/// What looking at a row with no cells counts for, so that a page ends among such rows too.
const ROW_COST: usize = 128;
/// How many of a family's columns are copied from the memtable at a time, while writes wait.
const COPIED_COLUMNS: usize = 256;

pub fn size(row: &Row) -> usize {
    row.key.len() + row.cells.iter().map(|cell| cell.qualifier.len() + cell.value.len() + 64).sum::<usize>()
}

/// A family, and the only qualifiers to read of it, in order.
pub type Wanted<'a> = (&'a Family, Option<Vec<Bytes>>);

struct Page<'a> {
    call: Call<'a>,
    read: &'a Read,
    view: View,
    filter: Filter,
    /// How many of a column's newest versions the filter looks at, unless all.
    versions: Option<usize>,
    /// The family of locks comes first.
    wanted: Vec<Wanted<'a>>,
    outcome: Outcome,
    cost: usize,
}

impl<'a> Call<'a> {
    pub fn wanted(&self, read: &Read, filter: &Filter) -> Result<Vec<Wanted<'a>>, Status> {
        if read.columns.is_empty() && !self.table.has_reader(self.user) {
            return Err(Status::permission_denied(format!(
                "{} may not read table {}",
                self.user, self.table.name
            )));
        }
        for column in &read.columns {
            if !self.table.may_read(self.table.family(&column.family)?, self.user) {
                return Err(Status::permission_denied(format!(
                    "{} may not read the column family {:?}",
                    self.user, column.family
                )));
            }
        }
        let mut wanted = vec![(&*LOCKS, None)];
        for family in self
            .table
            .families
            .iter()
            .filter(|family| self.table.may_read(family, self.user) && filter.needs(&family.name))
        {
            let named = read.columns.iter().filter(|column| column.family == family.name);
            let qualifiers: Option<Vec<Bytes>> = named.map(|column| column.qualifier.clone()).collect();
            match qualifiers {
                _ if read.columns.is_empty() => wanted.push((family, None)),
                Some(none) if none.is_empty() => {}
                Some(mut qualifiers) => {
                    qualifiers.sort();
                    qualifiers.dedup();
                    wanted.push((family, Some(qualifiers)));
                }
                None => wanted.push((family, None)),
            }
        }
        Ok(wanted)
    }

    pub fn read(self, read: &Read) -> Result<Outcome, Stop> {
        let filter = Filter::compile(read.filter.as_ref())?;
        let mut page = Page {
            call: self,
            read,
            wanted: self.wanted(read, &filter)?,
            view: self.view(read)?,
            versions: filter.versions(),
            filter,
            outcome: Outcome::default(),
            cost: 0,
        };
        for range in read.ranges.iter().map_while(|range| range.intersect(&self.tablet.rows)) {
            let mut left = Some(range);
            while let Some(range) = left {
                let covered = page.scan(range.clone())?;
                left = range.without(&covered).into_iter().flatten().next();
                page.outcome.covered = Some(covered);
                if page.is_full() {
                    return Ok(page.outcome);
                }
            }
        }
        Ok(page.outcome)
    }
}

impl Page<'_> {
    fn is_full(&self) -> bool {
        self.cost >= 8 * PAGE_BYTES
            || self.outcome.obstacle.is_some()
            || self.read.limit > 0 && self.outcome.rows.len() as u64 >= self.read.limit
    }

    /// All rows up to this bound, from the side at which the read began.
    fn up_to(&self, forward: Bytes, reverse: Bytes) -> Range {
        if self.read.reverse { Range::new(reverse, "") } else { Range::new("", forward) }
    }

    /// Reads some of `rows`, and says how far it came.
    fn scan(&mut self, mut rows: Range) -> Result<Range, Stop> {
        let (call, reverse) = (self.call, self.read.reverse);
        let (view, present) = (self.view, View::present(self.view.now));
        let in_memory = if view.is_present() && !view.deleted { self.versions } else { None };
        let Snapshot { layers, families } = call.snapshot(in_memory, |memtable| {
            if !rows.is_single() {
                self.wanted
                    .iter()
                    .for_each(|(family, _)| memtable.shorten(family.id, &mut rows, reverse, COPIED_COLUMNS));
            }
            let spans = |(family, qualifiers): &Wanted| match qualifiers {
                Some(qualifiers) if rows.is_single() => {
                    let pairs =
                        qualifiers.iter().map(|qualifier| Span::column(family.id, &rows.start, qualifier));
                    pairs.enumerate().flat_map(|(at, pair)| pair.into_iter().skip(at.min(1))).collect()
                }
                _ => vec![Span::rows(family.id, &rows)],
            };
            self.wanted.iter().map(spans).collect()
        })?;
        self.wanted.iter().try_for_each(|(family, _)| call.check_family_is_whole(self.read, family))?;
        let open = |(spans, recent): (Vec<Span>, Vec<Item>)| {
            layers.rows(&call.tenure.files, &spans, recent, reverse, true)
        };
        let mut families = families.into_iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let mut items = Vec::new();
        loop {
            let keys = families.iter().filter_map(|family| family.next_key());
            let Some(key) = if reverse { keys.max() } else { keys.min() }.cloned() else {
                return Ok(self.up_to(rows.end, rows.start));
            };
            let mut cells = Vec::new();
            for (source, (family, qualifiers)) in families.iter_mut().zip(&self.wanted) {
                items.clear();
                if family.id == LOCKS.id {
                    source.take_cells(&key, &mut items, family, &present, None)?;
                    if Guards::of(&items)?.blocks(self.read) {
                        self.outcome.obstacle = Some(Obstacle { row: key.clone() });
                        return Ok(self.up_to(key.clone(), after(&key)));
                    }
                    continue;
                }
                source.take_cells(&key, &mut items, family, &view, self.versions)?;
                self.cost += items.iter().map(Item::size).sum::<usize>();
                if let Some(only) = qualifiers {
                    items.retain(|item| item.key.1.as_ref().is_some_and(|it| only.binary_search(it).is_ok()));
                }
                if !view.is_present() {
                    for column in items.chunk_by(|a, b| a.key.1 == b.key.1) {
                        call.check_column_is_whole(self.read, &view, self.versions, family, column)?;
                    }
                }
                cells.extend(items.drain(..).filter_map(|item| cell(family, item, &view)));
            }
            if cells.is_empty() {
                self.cost += ROW_COST;
            }
            self.add(&key, cells)?;
            if self.is_full() {
                return Ok(self.up_to(after(&key), key));
            }
        }
    }

    fn add(&mut self, key: &Bytes, cells: Vec<Cell>) -> Result<(), Status> {
        if cells.is_empty() {
            return Ok(());
        }
        self.outcome.rows_seen += 1;
        self.outcome.cells_seen += cells.len() as u64;
        let row = Row { key: key.clone(), cells: self.filter.apply(key, cells)? };
        if !row.cells.is_empty() {
            limits::check("the size of what is read of one row", size(&row), limits::ROW)?;
            self.cost += 7 * size(&row);
            self.outcome.rows.push(row);
        }
        Ok(())
    }
}

/// A resolved item as the read is to see it, if at all.
fn cell(family: &Family, Item { key, entry }: Item, view: &View) -> Option<Cell> {
    if !view.shows(&entry) {
        return None;
    }
    let (value, deleted) = match entry.action {
        Action::Put(value) => (value, None),
        Action::Hidden(value, at) => (value, Some(at).filter(|at| *at <= view.as_of)),
        Action::Delete { .. } | Action::Lost(_) => return None,
    };
    Some(Cell {
        family: family.name.clone(),
        qualifier: key.1.unwrap_or_default(),
        timestamp: entry.timestamp,
        value,
        label: String::new(),
        deleted,
    })
}
