//! Turns records into rows of a table, which is created and given families as they are needed.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use cairn_records::{Fields, Rows};

use super::load::Load;
use super::{CELL_FIELDS, KEY_SEPARATOR, key_part};
use crate::hql::{parse_time, split_column};
use crate::proto::Mutation;
use crate::schema::is_name;
use crate::{Client, Error, binary, limits};

/// A guessed key is checked after this many records, so that a bad guess fails early, and again at the end.
const FIRST_CHECK: u64 = 10_000;

/// Each field's name and value. A missing value is no cell.
pub type Record<'a> = Vec<(&'a [u8], Option<Bytes>)>;

/// Which fields make a record's key.
pub struct Key {
    /// If there are none, it is the field `row`.
    pub fields: Vec<String>,
    /// How the user names them, for messages.
    pub option: &'static str,
    /// Whether a field `row` is only a guess too, as where nobody would be told of its repeats.
    pub guesses_row: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub records: u64,
    /// Records with a key and nothing else, for which there is nothing to store.
    pub empty: u64,
    /// Records that became later versions of an earlier one's row.
    pub repeated: u64,
}

pub struct Importer {
    load: Load,
    /// For columns whose names have no family.
    family: String,
    key: Key,
    /// The name of a first field that was taken as the key for want of another.
    guessed: Option<String>,
    /// A record's timestamp is this and its line, so a later one for the same row is a later version.
    epoch: i64,
    /// Some records were single cells, which share rows by design.
    has_cells: bool,
    /// How many cells of counters were written. Those have no versions to keep repeats in.
    counters: usize,
    counts: Counts,
}

pub fn json_record(fields: &Fields) -> Record<'_> {
    let value = |at| match (fields.is_literal(at), fields.value(at)) {
        (true, b"") => None,
        (true, json) => Some(binary::from_json(json).into()),
        (false, text) => Some(Bytes::copy_from_slice(text)),
    };
    (0..fields.len()).map(|at| (fields.name(at), value(at))).collect()
}

fn place(record: &Record, wanted: &str) -> Option<usize> {
    let folded = || record.iter().position(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()));
    record.iter().position(|(name, _)| *name == wanted.as_bytes()).or_else(folded)
}

impl Importer {
    pub async fn open(client: Client, table: &str, family: &str, key: Key, epoch: i64) -> Result<Importer> {
        let (load, family) = (Load::begin(client, table).await?, family.to_owned());
        Ok(Importer {
            load,
            family,
            key,
            guessed: None,
            epoch,
            has_cells: false,
            counters: 0,
            counts: Counts::default(),
        })
    }

    /// `family:qualifier` and the name of a family that exists mean that. Any other name is a qualifier.
    async fn set(
        &mut self,
        name: &[u8],
        given: Option<i64>,
        line: u64,
        mut value: Bytes,
    ) -> Result<Mutation> {
        ensure!(!name.is_empty(), "a field has no name");
        let column = split_column(name);
        let (family, qualifier) = match column.qualifier {
            Some(qualifier) if is_name(&column.family, 64) => (column.family, qualifier),
            None if self.load.table().family(&column.family).is_ok() => (column.family, Bytes::new()),
            _ => (self.family.clone(), Bytes::copy_from_slice(name)),
        };
        if self.load.table().family(&family).is_err() {
            self.load.add_family(&family).await?;
        }
        let mut timestamp = given.unwrap_or(self.epoch + line as i64);
        if self.load.table().is_counter(&family) {
            self.counters += 1;
            let text = String::from_utf8_lossy(&value);
            let amount = text.trim().parse::<i64>();
            let amount = amount
                .with_context(|| format!("{family} is a counter, and {text:?} is not a whole number"))?;
            (value, timestamp) = (amount.to_be_bytes().to_vec().into(), given.unwrap_or(0));
        }
        Ok(Mutation {
            family,
            qualifier: Some(qualifier),
            timestamp: Some(timestamp),
            value,
            ..Mutation::default()
        })
    }

    /// A key of one field is taken out of the record. The fields of a longer one stay, since it cannot be taken apart.
    pub fn take_key(&mut self, record: &mut Record, may_guess: bool) -> Result<Bytes> {
        let missing = |name: &str| {
            format!("there is no field {name:?} to be the row's key; name one with {}", self.key.option)
        };
        let at = match &self.key.fields[..] {
            [] => match (place(record, "row"), record.first()) {
                (Some(at), _) => at,
                (None, Some((first, _))) if may_guess => {
                    self.guessed.get_or_insert_with(|| String::from_utf8_lossy(first).into_owned());
                    0
                }
                (None, _) => bail!(missing("row")),
            },
            [name] => place(record, name).with_context(|| missing(name))?,
            names => {
                let part = |name: &String| {
                    let at = place(record, name).with_context(|| missing(name))?;
                    Ok(key_part(record[at].1.as_deref().unwrap_or_default()))
                };
                return Ok(names
                    .iter()
                    .map(part)
                    .collect::<Result<Vec<_>>>()?
                    .join(KEY_SEPARATOR.as_bytes())
                    .into());
            }
        };
        Ok(record.remove(at).1.unwrap_or_default())
    }

    async fn mutations(&mut self, line: u64, record: Record<'_>) -> Result<Vec<Mutation>> {
        let is_cell =
            self.key.fields.is_empty() && self.guessed.is_none() && record.len() == CELL_FIELDS.len() - 1;
        if is_cell
            && let [_, Some(column), Some(time), Some(value)] = CELL_FIELDS.map(|name| place(&record, name))
        {
            self.has_cells = true;
            let parse = |time: &Bytes| str::from_utf8(time).ok().and_then(parse_time);
            let time = record[time].1.as_ref().map(|time| parse(time).context("the timestamp is not a time"));
            let column = record[column].1.as_ref().context("the column is empty")?;
            let value = record[value].1.clone().unwrap_or_default();
            return Ok(vec![self.set(column, time.transpose()?, line, value).await?]);
        }
        let mut sets = Vec::with_capacity(record.len());
        for (name, value) in record {
            if let Some(value) = value {
                sets.push(self.set(name, None, line, value).await?);
            }
        }
        sets.sort_by(|a, b| (&a.family, &a.qualifier).cmp(&(&b.family, &b.qualifier)));
        for pair in sets.windows(2) {
            if (&pair[0].family, &pair[0].qualifier) == (&pair[1].family, &pair[1].qualifier) {
                let qualifier = String::from_utf8_lossy(pair[0].qualifier.as_deref().unwrap_or_default());
                bail!("two fields are for the column {}:{qualifier}", pair[0].family);
            }
        }
        Ok(sets)
    }

    /// One record, less its key.
    pub async fn add(&mut self, line: u64, row: Bytes, record: Record<'_>) -> Result<()> {
        let option = self.key.option;
        ensure!(
            !row.is_empty(),
            "line {line}: the row's key is empty; leave such records out, or name other fields with {option}"
        );
        limits::check_row_key(&row).map_err(Error::from).with_context(|| format!("line {line}"))?;
        let mutations = self.mutations(line, record).await.with_context(|| format!("line {line}"))?;
        if mutations.is_empty() {
            self.counts.empty += 1;
            return Ok(());
        }
        self.load.write(line, row, mutations);
        self.counts.records += 1;
        if self.counts.records == FIRST_CHECK && self.guessed.is_some() {
            self.count_repeats().await?;
        }
        self.load.make_room().await
    }

    /// Reads the staged keys back, which takes no memory however many they are. A guessed key must not repeat.
    async fn count_repeats(&mut self) -> Result<()> {
        let (mut scan, mut rows, mut example) = (self.load.rows().await?, 0, None);
        let mut counters = 0;
        while let Some(row) = scan.next().await? {
            rows += 1;
            counters += row.cells.iter().filter(|cell| self.load.table().is_counter(&cell.family)).count();
            let lines = || row.cells.iter().map(|cell| cell.timestamp - self.epoch).filter(|&line| line > 0);
            if let (None, Some(first), Some(last)) = (&example, lines().min(), lines().max())
                && first != last
            {
                example =
                    Some(format!(", as {:?} on lines {first} and {last}", String::from_utf8_lossy(&row.key)));
            }
        }
        self.counts.repeated = self.counts.records.saturating_sub(rows);
        if self.counts.repeated == 0 {
            return Ok(());
        }
        ensure!(
            counters >= self.counters,
            "a key repeats, and a counter takes one value for each row; add them up first"
        );
        let row = self.key.guesses_row.then(|| "the column row".to_owned());
        if let Some(column) = self.guessed.as_ref().map(|name| format!("the first column, {name},")).or(row) {
            bail!(
                "{column} cannot be the rows' key, because it repeats{}; name one or more others with {1}, \
                 or name this one to keep the repeats as versions",
                example.unwrap_or_default(),
                self.key.option
            );
        }
        Ok(())
    }

    /// Takes all the records of a file.
    pub async fn read(&mut self, rows: &mut Rows) -> Result<()> {
        let header = rows.dialect().and_then(|dialect| dialect.header.as_ref());
        let mut names: Vec<Vec<u8>> = header
            .iter()
            .flat_map(|header| &header.names)
            .map(|name| binary::from_field(name.as_bytes()))
            .collect();
        while rows.advance().with_context(|| format!("line {}", rows.line()))? {
            let (line, fields) = (rows.line(), rows.fields());
            let mut record = match rows.dialect() {
                None => json_record(fields),
                Some(dialect) => {
                    ensure!(
                        dialect.width > 1,
                        "it has only one column; if it has more, name the --delimiter"
                    );
                    names.extend((names.len()..fields.len()).map(|at| (at + 1).to_string().into_bytes()));
                    let field =
                        |at| (at < fields.len()).then(|| fields.value(at)).filter(|it| !it.is_empty());
                    let value = |at| field(at).map(|field| binary::from_field(field).into());
                    names.iter().enumerate().map(|(at, name)| (&name[..], value(at))).collect()
                }
            };
            let row = self
                .take_key(&mut record, rows.dialect().is_some())
                .with_context(|| format!("line {line}"))?;
            self.add(line, row, record).await?;
        }
        if self.guessed.is_none() && !self.has_cells {
            self.count_repeats().await?;
        }
        Ok(())
    }

    /// Stores all the records if `outcome` is a success, and otherwise none.
    pub async fn end(mut self, mut outcome: Result<()>) -> Result<Counts> {
        let must_differ =
            self.guessed.is_some() || !self.has_cells && (self.key.guesses_row || self.counters > 0);
        if outcome.is_ok() && must_differ {
            outcome = self.count_repeats().await;
        }
        self.load.end(outcome.map(|()| self.counts)).await
    }
}
