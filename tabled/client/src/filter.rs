//! Bigtable's row filters.

use std::cmp::Reverse;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use regex::bytes::Regex;
use tonic::Status;

use crate::proto::filter::row_filter::Filter as Wire;
use crate::proto::filter::{RowFilter, column_range, value_range};
use crate::proto::{Cell, Result};
use crate::{limits, pattern};

/// Interleaves in a chain multiply a row's cells. This bounds what each may add.
const MOST_COPIES: usize = 500_000;

type Bounds = (Bound<Bytes>, Bound<Bytes>);

pub enum Filter {
    Pass,
    Block,
    Sink,
    Chain(Vec<Filter>),
    Interleave(Vec<Filter>),
    /// The predicate, and what to apply if it finds a cell and if not.
    Condition(Box<[Filter; 3]>),
    RowKey(Arc<Regex>),
    Sample(f64),
    Family(Arc<Regex>),
    Qualifier(Arc<Regex>),
    Value(Arc<Regex>),
    Columns(String, Bounds),
    Times(std::ops::Range<i64>),
    Values(Bounds),
    Bitmask(Bytes),
    Offset(usize),
    RowLimit(usize),
    ColumnLimit(usize),
    Strip,
    Label(String),
}

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(format!("the filter is not valid: {rule}"))) }
}

fn sort(cells: &mut [Cell]) {
    cells.sort_by(|a, b| {
        (&a.family, &a.qualifier, Reverse(a.timestamp)).cmp(&(&b.family, &b.qualifier, Reverse(b.timestamp)))
    });
}

impl Filter {
    pub fn compile(filter: Option<&RowFilter>) -> Result<Filter> {
        let Some(filter) = filter else { return Ok(Filter::Pass) };
        limits::check("the filter's size", filter.encoded_len(), limits::FILTER_BYTES)?;
        Filter::nested(filter, 0)
    }

    fn nested(filter: &RowFilter, depth: usize) -> Result<Filter> {
        limits::check("the filter's depth", depth, limits::FILTER_DEPTH)?;
        let all = |filters: &[RowFilter]| {
            filters.iter().map(|filter| Filter::nested(filter, depth + 1)).collect::<Result<Vec<_>>>()
        };
        let count =
            |count: i32| require(count >= 0, "a count of cells cannot be negative").map(|()| count as usize);
        let Some(filter) = &filter.filter else { return Ok(Filter::Pass) };
        Ok(match filter {
            Wire::Chain(chain) => {
                let filters = all(&chain.filters)?;
                let labelling =
                    filters.iter().filter(|filter| filter.has(|part| matches!(part, Filter::Label(_))));
                require(labelling.count() < 2, "only one filter of a chain may apply a label")?;
                Filter::Chain(filters)
            }
            Wire::Interleave(interleave) => Filter::Interleave(all(&interleave.filters)?),
            Wire::Condition(condition) => {
                let part = |part: &Option<Box<RowFilter>>, absent| {
                    part.as_ref().map_or(Ok(absent), |part| Filter::nested(part, depth + 1))
                };
                let condition = Filter::Condition(Box::new([
                    part(&condition.predicate_filter, Filter::Pass)?,
                    part(&condition.true_filter, Filter::Block)?,
                    part(&condition.false_filter, Filter::Block)?,
                ]));
                require(
                    !condition.has(|part| matches!(part, Filter::Sink)),
                    "a condition cannot hold a sink",
                )?;
                condition
            }
            Wire::Sink(true) => Filter::Sink,
            Wire::PassAll(true) | Wire::StripValue(false) | Wire::Sink(false) => Filter::Pass,
            Wire::BlockAll(true) => Filter::Block,
            Wire::PassAll(false) | Wire::BlockAll(false) => {
                return require(false, "pass_all and block_all must be true").map(|()| Filter::Pass);
            }
            Wire::RowKeyRegex(regex) => Filter::RowKey(pattern::compile(regex)?),
            Wire::RowSample(chance) => {
                require((0.0..=1.0).contains(chance), "a sample's probability must be from 0 to 1")?;
                Filter::Sample(*chance)
            }
            Wire::FamilyNameRegex(regex) => {
                require(!regex.contains(':'), "a family's pattern cannot hold a colon")?;
                Filter::Family(pattern::compile(regex.as_bytes())?)
            }
            Wire::ColumnQualifierRegex(regex) => Filter::Qualifier(pattern::compile(regex)?),
            Wire::ValueRegex(regex) => Filter::Value(pattern::compile(regex)?),
            Wire::ColumnRange(range) => {
                let start = range.start.clone().map_or(Bound::Unbounded, |start| match start {
                    column_range::Start::StartClosed(at) => Bound::Included(at),
                    column_range::Start::StartOpen(at) => Bound::Excluded(at),
                });
                let end = range.end.clone().map_or(Bound::Unbounded, |end| match end {
                    column_range::End::EndClosed(at) => Bound::Included(at),
                    column_range::End::EndOpen(at) => Bound::Excluded(at),
                });
                Filter::Columns(range.family_name.clone(), (start, end))
            }
            Wire::ValueRange(range) => Filter::Values((
                range.start.clone().map_or(Bound::Unbounded, |start| match start {
                    value_range::Start::StartClosed(at) => Bound::Included(at),
                    value_range::Start::StartOpen(at) => Bound::Excluded(at),
                }),
                range.end.clone().map_or(Bound::Unbounded, |end| match end {
                    value_range::End::EndClosed(at) => Bound::Included(at),
                    value_range::End::EndOpen(at) => Bound::Excluded(at),
                }),
            )),
            Wire::ValueBitmask(bits) => {
                require(!bits.mask.is_empty(), "a bitmask cannot be empty")?;
                Filter::Bitmask(bits.mask.clone())
            }
            Wire::TimestampRange(range) => {
                let end = Some(range.end_timestamp_micros).filter(|end| *end != 0);
                Filter::Times(range.start_timestamp_micros..end.unwrap_or(i64::MAX))
            }
            Wire::CellsPerRowOffset(cells) => Filter::Offset(count(*cells)?),
            Wire::CellsPerRowLimit(cells) => Filter::RowLimit(count(*cells)?),
            Wire::CellsPerColumnLimit(cells) => Filter::ColumnLimit(count(*cells)?),
            Wire::StripValue(true) => Filter::Strip,
            Wire::ApplyLabel(label) => {
                let is_plain = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
                require(
                    is_plain && (1..=15).contains(&label.len()),
                    "a label has 1 to 15 of a-z, 0-9 and -",
                )?;
                Filter::Label(label.clone())
            }
        })
    }

    /// Whether it or any filter within it passes the test.
    pub fn has(&self, test: fn(&Filter) -> bool) -> bool {
        let parts = match self {
            Filter::Chain(parts) | Filter::Interleave(parts) => &parts[..],
            Filter::Condition(parts) => &parts[..],
            _ => &[],
        };
        test(self) || parts.iter().any(|part| part.has(test))
    }

    /// Whether the family's cells can make a difference. If not, they need not be read.
    pub fn needs(&self, family: &str) -> bool {
        let spans_families = |part: &Filter| {
            matches!(part, Filter::Offset(_) | Filter::RowLimit(_) | Filter::Condition(_) | Filter::Sink)
        };
        match self {
            Filter::Block => false,
            Filter::Family(regex) => regex.is_match(family.as_bytes()),
            Filter::Columns(own, _) => own == family,
            Filter::Chain(parts) => {
                parts.iter().take_while(|part| !part.has(spans_families)).all(|part| part.needs(family))
            }
            Filter::Interleave(parts) => parts.iter().any(|part| part.needs(family)),
            _ => true,
        }
    }

    /// Whether it treats all versions of a column alike, whatever other cells the row has.
    fn ignores_versions(&self) -> bool {
        match self {
            Filter::Chain(parts) | Filter::Interleave(parts) => parts.iter().all(Filter::ignores_versions),
            Filter::Pass
            | Filter::Block
            | Filter::RowKey(_)
            | Filter::Sample(_)
            | Filter::Family(_)
            | Filter::Qualifier(_)
            | Filter::Columns(..)
            | Filter::Strip
            | Filter::Label(_) => true,
            Filter::Sink
            | Filter::Condition(_)
            | Filter::Value(_)
            | Filter::Times(_)
            | Filter::Values(_)
            | Filter::Bitmask(_)
            | Filter::Offset(_)
            | Filter::RowLimit(_)
            | Filter::ColumnLimit(_) => false,
        }
    }

    /// How many of a column's newest versions can make a difference, unless all can. The others need not be read.
    pub fn versions(&self) -> Option<usize> {
        let most = |parts: &[Filter]| parts.iter().try_fold(1, |most, part| Some(part.versions()?.max(most)));
        match self {
            Filter::Block => Some(1),
            Filter::RowLimit(count) | Filter::ColumnLimit(count) => Some((*count).max(1)),
            Filter::Chain(parts) => parts.iter().find(|part| !part.ignores_versions())?.versions(),
            Filter::Interleave(parts) => most(parts),
            Filter::Condition(parts) => most(&parts[..]),
            _ => None,
        }
    }

    pub fn apply(&self, row: &[u8], cells: Vec<Cell>) -> Result<Vec<Cell>> {
        let (mut sunk, most) = (Vec::new(), 2 * cells.len() + MOST_COPIES);
        let mut cells = self.pass_on(row, cells, &mut sunk, most)?;
        if !sunk.is_empty() {
            cells.append(&mut sunk);
            sort(&mut cells);
        }
        Ok(cells)
    }

    fn pass_on(
        &self,
        row: &[u8],
        mut cells: Vec<Cell>,
        sunk: &mut Vec<Cell>,
        most: usize,
    ) -> Result<Vec<Cell>> {
        match self {
            Filter::Pass => {}
            Filter::Block => cells.clear(),
            Filter::Sink => sunk.append(&mut cells),
            Filter::Chain(parts) => {
                return parts.iter().try_fold(cells, |cells, part| part.pass_on(row, cells, sunk, most));
            }
            Filter::Interleave(parts) => {
                let input = std::mem::take(&mut cells);
                for part in parts {
                    cells.extend(part.pass_on(row, input.clone(), sunk, most)?);
                    limits::check(
                        "the number of cells that the filter makes of a row",
                        cells.len() + sunk.len(),
                        most,
                    )?;
                }
                sort(&mut cells);
            }
            Filter::Condition(parts) => {
                let holds = !parts[0].pass_on(row, cells.clone(), sunk, most)?.is_empty();
                return parts[if holds { 1 } else { 2 }].pass_on(row, cells, sunk, most);
            }
            Filter::RowKey(regex) => cells.truncate(if regex.is_match(row) { usize::MAX } else { 0 }),
            Filter::Sample(chance) => cells.truncate(if rand::random_bool(*chance) { usize::MAX } else { 0 }),
            Filter::Family(regex) => cells.retain(|cell| regex.is_match(cell.family.as_bytes())),
            Filter::Qualifier(regex) => cells.retain(|cell| regex.is_match(&cell.qualifier)),
            Filter::Value(regex) => cells.retain(|cell| regex.is_match(&cell.value)),
            Filter::Columns(family, bounds) => {
                cells.retain(|cell| cell.family == *family && bounds.contains(&cell.qualifier))
            }
            Filter::Times(times) => cells.retain(|cell| times.contains(&cell.timestamp)),
            Filter::Values(bounds) => cells.retain(|cell| bounds.contains(&cell.value)),
            Filter::Bitmask(mask) => cells.retain(|cell| {
                cell.value.len() == mask.len()
                    && cell.value.iter().zip(mask).all(|(byte, bits)| byte & bits == *bits)
            }),
            Filter::Offset(count) => drop(cells.drain(..cells.len().min(*count))),
            Filter::RowLimit(count) => cells.truncate(*count),
            Filter::ColumnLimit(count) => {
                let columns = cells.chunk_by(|a, b| (&a.family, &a.qualifier) == (&b.family, &b.qualifier));
                let mut kept = columns
                    .flat_map(|column| (0..column.len()).map(|rank| rank < *count))
                    .collect::<Vec<_>>()
                    .into_iter();
                cells.retain(|_| kept.next() == Some(true));
            }
            Filter::Strip => cells.iter_mut().for_each(|cell| cell.value = Bytes::new()),
            Filter::Label(label) => cells.iter_mut().for_each(|cell| cell.label.clone_from(label)),
        }
        Ok(cells)
    }
}
