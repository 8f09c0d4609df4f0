//! Finds the separator and the header of a table as people save it.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many records are looked at.
const SAMPLE: usize = 100;

pub fn reader<R: Read>(text: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(512 << 10)
        .from_reader(text)
}

pub fn filled(record: &ByteRecord) -> usize {
    record.iter().filter(|field| !field.trim_ascii().is_empty()).count()
}

/// Drops the space after each separator, in a file whose header has one.
pub fn unspace(record: &ByteRecord) -> Result<ByteRecord> {
    let (first, rest) = (record.iter().take(1), || record.iter().skip(1));
    ensure!(
        !rest().any(|field| field.starts_with(b" \"")),
        "a space comes before a quote, which may or may not be part of the value; remove the space"
    );
    Ok(first.chain(rest().map(|field| field.strip_prefix(b" ").unwrap_or(field))).collect())
}

/// The separator, and how many records come before the header: empty ones, titles, and Excel's `sep=` line.
///
/// The separator is the one that gives the most records the same number of fields. The header is the first record
/// that has that many, and something in two of them.
pub fn layout(head: &[u8], preferred: u8) -> Result<(u8, usize)> {
    let declared = head.strip_prefix(b"sep=").and_then(|rest| rest.first().copied());
    let judge = |separator: u8| {
        let records: Vec<ByteRecord> =
            reader(head, separator).into_byte_records().map_while(Result::ok).take(SAMPLE).collect();
        let mut widths = BTreeMap::<usize, usize>::new();
        records
            .iter()
            .filter(|record| filled(record) > 1)
            .for_each(|record| *widths.entry(record.len()).or_default() += 1);
        let (width, count) = widths.into_iter().max_by_key(|(width, count)| (*count, *width))?;
        let header = records.iter().position(|record| record.len() >= width && filled(record) > 1)?;
        Some(((count, separator == preferred, width), (separator, header)))
    };
    let candidates = declared.map_or(SEPARATORS.to_vec(), |declared| vec![declared]);
    let best = candidates.into_iter().filter_map(judge).max().map(|(_, layout)| layout);
    best.context("it has no header of two or more columns, between commas, semicolons, tabs or bars")
}
