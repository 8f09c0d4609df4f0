//! Goes through the rows of a job's input.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use cairn_records::Totals;

use super::fields::Splitter;
use super::filter::Filter;
use super::shape::{Kind, Layout};
use super::{Bad, Clock, Row, Shape, Table};
use crate::failure::fatal;
use crate::input::{Piece, Records};
use crate::meter::Meter;

/// How much of the input is read for the names of fields before a job starts.
const SURVEY_BYTES: usize = 32 << 20;
/// As many columns as a spreadsheet has.
const MOST_NAMES: usize = 16_384;

/// What a scan keeps from piece to piece.
struct Scan<'a> {
    table: &'a Table,
    meter: &'a Meter,
    filter: Option<Filter>,
    clock: Clock,
    splitter: Splitter,
    /// Which of a row's fields have a column.
    placed: Vec<bool>,
}

impl Table {
    /// Hands `each` the rows that pass the filter.
    pub fn scan(
        &self,
        pieces: &[Piece],
        meter: &Meter,
        mut each: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let (filter, clock) = (self.clone().filter()?, self.clock()?);
        let mut scan =
            Scan { table: self, meter, filter, clock, splitter: Splitter::default(), placed: Vec::new() };
        for piece in pieces {
            if let Some(layout) = Layout::probe(self, piece)? {
                scan.piece(piece, &layout, &mut each)?;
            }
        }
        Ok(())
    }

    /// Adds the names that the first file's first records lack, for an output that needs all its columns at the start.
    pub fn survey(&self, files: &[Piece], shape: &mut Shape) {
        if !shape.kind.names_fields() {
            return;
        }
        let mut table = self.lenient();
        table.options.filter = None;
        let mut known: HashSet<Vec<u8>> = shape.names.iter().map(|name| name.clone().into_bytes()).collect();
        let mut bytes = 0;
        // The maps will meet any error that matters, and report it with its place.
        let _ = table.scan(files, &Meter::default(), |row| {
            for cell in row.cells() {
                if !known.contains(&*cell.name) {
                    ensure!(known.len() < MOST_NAMES, "enough");
                    shape.names.push(String::from_utf8_lossy(&cell.name).into_owned());
                    known.insert(cell.name.into_owned());
                }
            }
            bytes += row.record.len();
            ensure!(bytes < SURVEY_BYTES, "enough");
            Ok(())
        });
    }
}

impl Scan<'_> {
    fn piece(
        &mut self,
        piece: &Piece,
        layout: &Layout,
        each: &mut impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let (table, kind) = (self.table, layout.shape.kind);
        let splits_fields = table.splits_fields();
        let keeps_blanks = kind == Kind::Lines && !splits_fields;
        let checks_json = kind == Kind::Json && !table.searches;
        let totals = table.options.delimited.totals;
        let looks_for_totals = match totals {
            Some(action) => action == Totals::Skip,
            None => !table.searches && piece.end == piece.length,
        };
        let totals_by = if looks_for_totals { layout.totals_delimiter() } else { None };
        let mut records = Records::open(piece, kind.quoting(), self.meter)?;
        let (mut count, mut skipped, mut last_totals) = (0, 0, None);
        let mut needs_check = table.is_complete;
        loop {
            let offset = records.offset();
            let Some(record) = records.next()? else { break };
            if offset < layout.data_start || !(keeps_blanks || layout.holds_data(record)) {
                continue;
            }
            if let Some(by) = totals_by {
                let is_totals = Totals::labels(record, by);
                if is_totals && totals.is_some() {
                    continue;
                }
                if last_totals.is_none() || !Totals::is_note(record, by) {
                    last_totals = is_totals.then_some(offset);
                }
            }
            count += 1;
            let mut take = || {
                if splits_fields || (checks_json && !(record.starts_with(b"{") && record.ends_with(b"}"))) {
                    self.splitter.split(record, layout)?;
                }
                let row =
                    Row { record, piece, offset, table, layout, fields: &self.splitter, clock: &self.clock };
                if let Some(filter) = &self.filter
                    && filter.test(&row)? != Some(true)
                {
                    return Ok(());
                }
                if needs_check {
                    check_complete(&row, &mut self.placed)?;
                    // The rows under a header all have the same fields.
                    needs_check = row.fields.len() < layout.shape.width || layout.shape.header.is_none();
                }
                each(&row)
            };
            if let Err(error) = take() {
                let bad = error.downcast::<Bad>()?;
                if !table.options.skip_bad {
                    let hint = if last_totals.is_some() {
                        Totals::QUESTION
                    } else {
                        "--skip-bad skips such records"
                    };
                    return Err(fatal(format!("{}{bad} ({hint})", piece.locate(offset))));
                }
                (skipped, last_totals) = (skipped + 1, None);
            }
        }
        if let Some(offset) = last_totals {
            return Err(fatal(format!("{}: {}", piece.locate(offset), Totals::QUESTION)));
        }
        self.meter.count("input records", count);
        if table.options.skip_bad {
            self.meter.count("bad records", skipped);
        }
        Ok(())
    }
}

/// Fails if the row has a field that the output has no column for.
fn check_complete(row: &Row, placed: &mut Vec<bool>) -> Result<()> {
    placed.clear();
    placed.resize(row.fields.len(), false);
    for slot in &row.layout.slots {
        if let Some(is_placed) = row.fields.position(slot).and_then(|at| placed.get_mut(at)) {
            *is_placed = true;
        }
    }
    let Some((cell, _)) = row.cells().zip(placed).find(|(_, is_placed)| !**is_placed) else { return Ok(()) };
    Err(fatal(format!(
        "{}: the field `{}` is new or repeated, and has no column in the output; write --to jsonl, or list the --columns",
        row.piece.locate(row.offset),
        String::from_utf8_lossy(&cell.name)
    )))
}
