//! Loads records into a table, which is created and given families as they are needed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::value::RawValue;
use tokio::task::JoinSet;

use super::{CELL_FIELDS, Format, delimited, needs_apostrophe};
use crate::hql::{count, parse_time, split_column};
use crate::proto::{self, Alter, Family, FamilyChange, Order, Table, Write};
use crate::schema::is_name;
use crate::{Client, Error, limits};

/// Rows that may be on their way at once, and their bytes.
const IN_FLIGHT: (usize, usize) = (2048, 32 << 20);
const HEAD_BYTES: u64 = 256 << 10;

pub struct Importer {
    client: Client,
    table: Table,
    /// For columns whose names have no family.
    family: String,
    /// The name of the field that is the row's key.
    key: Option<String>,
    /// Each record gets the next, so a later one for the same row is a later version.
    timestamp: i64,
    /// Each gives its bytes.
    writes: JoinSet<Result<usize>>,
    bytes: usize,
    pub records: u64,
    /// Records with a key and nothing else, for which there is nothing to store.
    pub empty: u64,
    /// Lines above the header that were not empty.
    pub titles: usize,
}

fn bytes_of(json: &RawValue) -> Result<Option<Bytes>> {
    let from_hex = || {
        let [(name, hex)] = <[_; 1]>::try_from(Vec::from_iter(
            serde_json::from_str::<BTreeMap<&str, &str>>(json.get()).ok()?,
        ))
        .ok()?;
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
        // Export writes only what is not text in this way, so any other such object is the user's own.
        bytes.collect::<Option<Vec<u8>>>().filter(|bytes| name == "hex" && str::from_utf8(bytes).is_err())
    };
    Ok(match json.get().as_bytes().first() {
        Some(b'n') => None,
        Some(b'"') => Some(serde_json::from_str::<String>(json.get())?.into()),
        Some(b'{') => Some(from_hex().unwrap_or_else(|| json.get().into()).into()),
        _ => Some(json.get().to_owned().into()),
    })
}

fn is_of_cells<'a>(names: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> bool {
    names.len() == CELL_FIELDS.len()
        && CELL_FIELDS
            .iter()
            .all(|field| names.clone().any(|name| name.eq_ignore_ascii_case(field.as_bytes())))
}

impl Importer {
    pub async fn open(
        client: Client,
        table: &str,
        family: &str,
        key: Option<String>,
        timestamp: i64,
    ) -> Result<Importer> {
        match client.schema(table).await {
            Err(Error::NotFound(_)) => match client.create_table(table, []).await {
                Err(Error::Exists(_)) => {}
                created => created?,
            },
            known => drop(known?),
        }
        let (table, writes) = (client.schema(table).await?, JoinSet::new());
        Ok(Importer {
            client,
            table,
            family: family.to_owned(),
            key,
            timestamp,
            writes,
            bytes: 0,
            records: 0,
            empty: 0,
            titles: 0,
        })
    }

    /// `family:qualifier` and the name of a family that exists mean that. Any other name is a qualifier.
    async fn mutations(&mut self, name: &[u8], timestamp: i64, value: Bytes) -> Result<Vec<proto::Mutation>> {
        let column = split_column(name);
        let (family, qualifier) = match column.qualifier {
            Some(qualifier) if is_name(&column.family, 64) => (column.family, qualifier),
            None if self.table.family(&column.family).is_ok() => (column.family, Bytes::new()),
            _ => (self.family.clone(), Bytes::copy_from_slice(name)),
        };
        if self.table.family(&family).is_err() {
            let add = FamilyChange {
                add: Some(Family { name: family.clone(), ..Family::default() }),
                ..FamilyChange::default()
            };
            let alter =
                Order { alter: Some(Alter { changes: vec![add], retention: None }), ..Order::default() };
            match self.client.order(&self.table.name, alter).await.map_err(Error::from) {
                Ok(_) | Err(Error::Exists(_)) => self.table = self.client.schema(&self.table.name).await?,
                Err(error) => return Err(error.into()),
            }
        }
        let set = proto::Mutation {
            family,
            qualifier: Some(qualifier),
            timestamp: Some(timestamp),
            value,
            ..proto::Mutation::default()
        };
        if !self.table.is_counter(&set.family) {
            return Ok(vec![set]);
        }
        let timestamp = Some(timestamp).filter(|given| *given != self.timestamp);
        count(proto::Mutation { value: [b"=", &set.value[..]].concat().into(), timestamp, ..set })
    }

    /// One record: each field's name and value. A missing value is no cell.
    pub async fn add(
        &mut self,
        line: u64,
        fields: Vec<(&[u8], Option<Bytes>)>,
        first_is_key: bool,
    ) -> Result<()> {
        self.add_placed(line, fields, first_is_key).await.with_context(|| format!("line {line}"))?;
        while self.writes.len() > IN_FLIGHT.0 || self.bytes > IN_FLIGHT.1 {
            self.bytes -= self.writes.join_next().await.context("no write is under way")???;
        }
        Ok(())
    }

    async fn add_placed(
        &mut self,
        line: u64,
        mut fields: Vec<(&[u8], Option<Bytes>)>,
        first_is_key: bool,
    ) -> Result<()> {
        let is_cell = is_of_cells(fields.iter().map(|(name, _)| *name));
        let wanted = self.key.as_deref().unwrap_or("row");
        let place = |fields: &[(&[u8], _)], wanted: &str| {
            fields.iter().position(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))
        };
        let key = place(&fields, wanted).or((first_is_key && self.key.is_none()).then_some(0));
        let key = key.with_context(|| {
            format!("there is no field {wanted:?} to be the row's key; name one with --key")
        })?;
        let (row, mut mutations) = (fields.remove(key).1.unwrap_or_default(), Vec::new());
        limits::check_row_key(&row).map_err(Error::from)?;
        self.timestamp += 1;
        if is_cell && self.key.is_none() {
            let [column, time, value] = ["column", "timestamp", "value"]
                .map(|name| place(&fields, name).and_then(|at| fields[at].1.clone()));
            let time = time
                .map(|time| {
                    str::from_utf8(&time).ok().and_then(parse_time).context("the timestamp is not a time")
                })
                .transpose()?;
            mutations = self
                .mutations(
                    &column.context("the column is empty")?,
                    time.unwrap_or(self.timestamp),
                    value.unwrap_or_default(),
                )
                .await?;
        } else {
            for (name, value) in fields {
                let Some(value) = value else { continue };
                ensure!(!name.is_empty(), "a value stands in a column that has no name");
                mutations.extend(self.mutations(name, self.timestamp, value).await?);
            }
        }
        if mutations.is_empty() {
            self.empty += 1;
            return Ok(());
        }
        let (client, table, write) =
            (self.client.clone(), self.table.name.clone(), Write { mutations, ..Write::default() });
        let bytes = prost::Message::encoded_len(&write);
        (self.bytes, self.records) = (self.bytes + bytes, self.records + 1);
        self.writes.spawn(async move {
            let written = client.write(&table, row, write, true).await.map_err(Error::from);
            written.map(|_| bytes).with_context(|| format!("line {line}"))
        });
        Ok(())
    }

    pub async fn add_json(&mut self, number: u64, line: &[u8]) -> Result<()> {
        let object: BTreeMap<String, &RawValue> =
            serde_json::from_slice(line).with_context(|| format!("line {number} is not a JSON object"))?;
        let fields =
            object.iter().map(|(name, value)| Ok((name.as_bytes(), bytes_of(value)?))).collect::<Result<_>>();
        self.add(number, fields.with_context(|| format!("line {number}"))?, false).await
    }

    /// Waits for the writes that are under way.
    pub async fn finish(&mut self) -> Result<()> {
        while let Some(written) = self.writes.join_next().await {
            self.bytes -= written??;
        }
        Ok(())
    }

    /// With no format, a text that starts with a brace is JSON.
    pub async fn read(&mut self, source: impl Read, format: Option<Format>) -> Result<()> {
        let mut text =
            encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let start = head.trim_ascii_start();
        if start.is_empty() {
            return Ok(());
        }
        ensure!(
            !start.starts_with(b"PK\x03\x04") && !start.starts_with(b"\x1f\x8b"),
            "it is a workbook or is compressed; save it as CSV, or unpack it"
        );
        if format.map_or(start.starts_with(b"{"), |format| format == Format::Jsonl) {
            ensure!(
                !start.starts_with(b"["),
                "it is one JSON array; give an object on each line, as `jq -c '.[]'` does"
            );
            return self
                .read_lines(head.chain(text), async |importer, number, line| {
                    importer.add_json(number, line).await
                })
                .await;
        }
        let (separator, above) =
            delimited::layout(&head, if format == Some(Format::Tsv) { b'\t' } else { b',' })?;
        let mut records = delimited::reader(head.chain(text), separator).into_byte_records();
        let titles = records.by_ref().take(above).flatten();
        self.titles = titles
            .filter(|title| delimited::filled(title) > 0 && !title.as_slice().starts_with(b"sep="))
            .count();
        let header = records.next().context("it has no header")??;
        let plain = |field: &[u8]| {
            Bytes::copy_from_slice(
                field.strip_prefix(b"'").filter(|_| needs_apostrophe(field)).unwrap_or(field),
            )
        };
        let (names, mut seen): (Vec<Bytes>, _) =
            (header.iter().map(|name| plain(name.trim_ascii())).collect(), BTreeSet::new());
        if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            bail!("the header has two columns named {:?}", String::from_utf8_lossy(twice));
        }
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let is_spaced = named > 1 && header.iter().take(named).skip(1).all(|name| name.starts_with(b" "));
        for record in records {
            let mut record = record?;
            let line = record.position().map_or(0, csv::Position::line);
            if is_spaced {
                record = delimited::unspace(&record).with_context(|| format!("line {line}"))?;
            }
            ensure!(
                record.iter().skip(named).all(|field| field.trim_ascii().is_empty()),
                "line {line} has more fields than the header's {named}"
            );
            if delimited::filled(&record) > 0 {
                let value = |at: usize| record.get(at).filter(|field| !field.is_empty()).map(plain);
                self.add(
                    line,
                    names[..named].iter().enumerate().map(|(at, name)| (&name[..], value(at))).collect(),
                    true,
                )
                .await?;
            }
        }
        Ok(())
    }

    /// Gives `take` each line that is not empty, with its number.
    pub async fn read_lines(
        &mut self,
        text: impl Read,
        mut take: impl AsyncFnMut(&mut Importer, u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut text, mut line) = (BufReader::with_capacity(512 << 10, text), Vec::new());
        for number in 1.. {
            line.clear();
            if text.by_ref().take(limits::REQUEST as u64).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            ensure!(line.len() < limits::REQUEST, "line {number} is over the limit of 256 MiB");
            if !line.trim_ascii().is_empty() {
                take(self, number, line.strip_suffix(b"\n").unwrap_or(&line)).await?;
            }
        }
        Ok(())
    }
}
