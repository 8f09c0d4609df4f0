//! Writes a table as records: one for each row with its newest values, or one for each cell.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use cairn_records::Format;
use serde_json::json;

use super::{CELL_FIELDS, DEFAULT_FAMILY};
use crate::binary::{json_bytes, to_field};
use crate::proto::filter::RowFilter;
use crate::proto::filter::row_filter::Filter;
use crate::proto::{Cell, Read, Row, Table};
use crate::{Client, Query};

/// As many as a spreadsheet has.
const MOST_COLUMNS: usize = 16_384;

/// A column's name, such that an import puts it back where it was.
fn name(table: &Table, cell: &Cell) -> Vec<u8> {
    let is_special = |name: &str| {
        table.family(name).is_ok() || CELL_FIELDS[..2].iter().any(|field| name.eq_ignore_ascii_case(field))
    };
    let is_plain =
        |name: &str| !name.is_empty() && !name.contains(':') && name.trim() == name && !is_special(name);
    match cell.family == DEFAULT_FAMILY && str::from_utf8(&cell.qualifier).is_ok_and(is_plain) {
        true => cell.qualifier.to_vec(),
        false => [cell.family.as_bytes(), b":", &cell.qualifier].concat(),
    }
}

/// Adds a row's line. It has one version of each column.
pub fn json_line(table: &Table, row: &Row, out: &mut impl Write) -> Result<()> {
    write!(out, "{{\"row\":{}", json_bytes(&row.key))?;
    for cell in &row.cells {
        let name = String::from_utf8(name(table, cell))
            .ok()
            .context("a qualifier is not UTF-8, so it cannot name a field; export with --cells")?;
        write!(out, ",{}:{}", json!(name), json_bytes(&table.readable(cell)))?;
    }
    Ok(out.write_all(b"}\n")?)
}

fn record<'a>(
    out: &mut impl Write,
    format: Format,
    fields: impl IntoIterator<Item = &'a [u8]>,
) -> Result<()> {
    let (style, mut line) = (format.style(), Vec::new());
    for field in fields {
        style.put(&mut line, b"", &to_field(field), false);
    }
    style.close(&mut line, 0);
    line.push(b'\n');
    Ok(out.write_all(&line)?)
}

/// Each column's place, by its name.
async fn columns(client: &Client, table: &Table, query: &Query) -> Result<BTreeMap<Vec<u8>, usize>> {
    let filter = Some(RowFilter { filter: Some(Filter::StripValue(true)) });
    let (mut scan, mut columns) =
        (client.scan(&table.name, Query(Read { filter, ..query.0.clone() })), BTreeMap::new());
    while let Some(row) = scan.next().await? {
        columns.extend(row.cells.iter().map(|cell| (name(table, cell), 0)));
        ensure!(
            columns.len() < MOST_COLUMNS,
            "the table has over {MOST_COLUMNS} columns; export it with --cells, or as JSON Lines"
        );
    }
    Ok(columns.into_keys().zip(1..).collect())
}

/// Calls `progress` for each row. Returns how many cells have older versions that were left out.
pub async fn export(
    client: &Client,
    table: &str,
    query: Query,
    (format, cells): (Format, bool),
    out: &mut impl Write,
    progress: impl Fn(),
) -> Result<u64> {
    let table = client.schema(table).await?;
    let places = if cells || format == Format::Jsonl {
        BTreeMap::new()
    } else {
        columns(client, &table, &query).await?
    };
    if format != Format::Jsonl {
        let fixed = CELL_FIELDS[..if cells { 4 } else { 1 }].iter().map(|name| name.as_bytes());
        record(out, format, fixed.chain(places.keys().map(Vec::as_slice)))?;
    }
    let mut scan = client.scan(&table.name, if cells { query } else { query.versions(2) });
    let mut with_older = 0;
    while let Some(mut row) = scan.next().await? {
        if !cells {
            let versions = row.cells.len();
            row.cells.dedup_by(|older, newer| {
                (&older.family, &older.qualifier) == (&newer.family, &newer.qualifier)
            });
            with_older += (versions - row.cells.len()) as u64;
        }
        if cells {
            for cell in &row.cells {
                let (column, value) = (name(&table, cell), table.readable(cell));
                if format == Format::Jsonl {
                    let [row, column, value] = [&row.key[..], &column, &value].map(json_bytes);
                    writeln!(
                        out,
                        r#"{{"row":{row},"column":{column},"timestamp":{},"value":{value}}}"#,
                        cell.timestamp
                    )?;
                } else {
                    record(
                        out,
                        format,
                        [&row.key[..], &column, cell.timestamp.to_string().as_bytes(), &value],
                    )?;
                }
            }
        } else if format == Format::Jsonl {
            json_line(&table, &row, out)?;
        } else {
            let mut fields = vec![bytes::Bytes::new(); places.len() + 1];
            fields[0] = row.key.clone();
            for cell in &row.cells {
                let place = places
                    .get(&name(&table, cell))
                    .context("the table gained a column during the export; export a snapshot of it")?;
                fields[*place] = table.readable(cell);
            }
            record(out, format, fields.iter().map(|field| &field[..]))?;
        }
        progress();
    }
    out.flush()?;
    Ok(with_older)
}
