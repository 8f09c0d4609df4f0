//! A table as the input or output of a batch job, for callers that are not asynchronous.

use std::io::{self, BufRead, Cursor, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use cairn_edge::grpc::Connect;
use cairn_records::{Decoder, Fields, Reader};
use tokio::runtime::Runtime;

use super::DEFAULT_FAMILY;
use super::export::json_line;
use super::import::{Importer, Key, Record, json_record};
use crate::proto::Table;
use crate::{Client, Error, Query, Scan, Tablet, limits};

pub const SCHEME: &str = "table://";
/// The key of a result that has no groups, such as a count of all records.
const ONLY_ROW: &[u8] = b"all";

/// What a job has written, which says where its rows' keys are if the address does not.
#[derive(Clone, Copy, PartialEq)]
pub enum Output<'a> {
    /// The lines of a user's program. A JSON object has its key in the field `row`.
    Lines,
    /// The rows of a pattern. The key is the field `row`, or else the first, if that does not repeat.
    Rows,
    /// One row for each value of these fields.
    Groups(&'a [String]),
}

/// `table://HOST:PORT[,HOST:PORT…]/TABLE[?OPTION=VALUE[&…]]`
pub struct Address {
    runtime: Runtime,
    client: Client,
    table: String,
    /// The only families to read.
    families: Vec<String>,
    /// Where the value goes, of a row that has only one.
    column: Option<String>,
    /// The fields that make a row's key.
    key: Vec<String>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Address> {
        let parts = url.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/'));
        let (servers, rest) =
            parts.with_context(|| format!("{url} is not of the form {SCHEME}HOST:PORT/TABLE"))?;
        let (table, options) = rest.split_once('?').unwrap_or((rest, ""));
        crate::schema::check_table_name(table).map_err(Error::from)?;
        let endpoints = if servers.is_empty() { crate::DEFAULT_ADDRESS } else { servers }
            .split(',')
            .map(str::to_owned)
            .collect();
        let mut connect = Connect {
            endpoints,
            ca: None,
            user: None,
            password_file: None,
            patience: Duration::from_secs(60),
            json: false,
        };
        let (mut families, mut column, mut key) = (Vec::new(), None, Vec::new());
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("family", name)) => families.push(name.to_owned()),
                Some(("column", name)) => column = Some(name.to_owned()),
                Some(("key", names)) => key.extend(names.split(',').map(str::to_owned)),
                Some(("ca", file)) => connect.ca = Some(PathBuf::from(file)),
                Some(("user", name)) => connect.user = Some(name.to_owned()),
                Some(("password-file", file)) => connect.password_file = Some(PathBuf::from(file)),
                _ => bail!(
                    "{url} has the option {option:?}; the options are family, column, key, ca, user and password-file"
                ),
            }
        }
        // The thread keeps the connection alive while the caller works.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(async { anyhow::Ok(Client::new(connect.config()?)?) })?;
        Ok(Address { runtime, client, table: table.to_owned(), families, column, key })
    }

    /// Whether its servers can be reached from this machine alone.
    pub fn is_local(url: &str) -> bool {
        ["/", "127.", "localhost:", "[::1]"]
            .iter()
            .any(|host| url.trim_start_matches(SCHEME).starts_with(host))
    }

    /// Fails unless a server answers.
    pub fn check(&self) -> crate::Result<()> {
        self.runtime.block_on(self.client.execute("show tables"))
    }

    /// The table's id, and its tablets.
    pub fn tablets(&self) -> crate::Result<(u64, Vec<Tablet>)> {
        self.runtime.block_on(async {
            Ok((self.client.schema(&self.table).await?.id, self.client.tablets(&self.table).await?))
        })
    }

    /// The rows from `start` up to `end`, as JSON Lines. It fails unless the table keeps the `id` that it had.
    pub fn read(self, id: Option<u64>, start: Vec<u8>, end: Vec<u8>) -> Result<impl Read + Send> {
        let query = self
            .families
            .iter()
            .fold(Query::range(start, end).versions(1), |query, family| query.family(family));
        let mut table = self.runtime.block_on(self.client.schema(&self.table))?;
        table.id = id.unwrap_or(table.id);
        let scan = self.client.scan(&self.table, query);
        Ok(Lines { scan, table, text: Cursor::default(), client: self.client, runtime: self.runtime })
    }

    /// Stores all the lines or none: JSON objects, or else a key, a tab and a value. Their timestamps follow `after`, so
    /// storing the same lines again changes nothing. `progress` is called for each.
    pub fn write(
        &self,
        text: impl Read + Send + 'static,
        output: Output,
        after: i64,
        progress: impl Fn(),
    ) -> Result<()> {
        let fields = match output {
            Output::Groups(groups) if self.key.is_empty() => groups.to_vec(),
            _ => self.key.clone(),
        };
        let text: Box<dyn Read + Send> = Box::new(text);
        let mut lines = Reader::new(text, 0..u64::MAX, None, Decoder::default(), limits::REQUEST);
        self.runtime.block_on(async {
            let key =
                Key { fields, option: "?key=", guesses_row: output == Output::Rows && self.key.is_empty() };
            let mut importer =
                Importer::open(self.client.clone(), &self.table, DEFAULT_FAMILY, key, after).await?;
            let (mut fields, mut number) = (Fields::default(), 0);
            let outcome = async {
                while let Some(line) = lines.record().map_err(unwrap_io)? {
                    progress();
                    number += 1;
                    if !line.trim_ascii().is_empty() {
                        let parsed = self.split(line, output, &mut fields, &mut importer);
                        let (row, record) = parsed.with_context(|| format!("line {number}"))?;
                        importer.add(number, row, record).await?;
                    }
                }
                Ok(())
            };
            let outcome = outcome.await;
            importer.end(outcome).await.map(drop)
        })
    }

    /// A line's key, and its other fields. There is at least one, since a row without a cell does not exist.
    fn split<'a>(
        &'a self,
        line: &[u8],
        output: Output,
        fields: &'a mut Fields,
        importer: &mut Importer,
    ) -> Result<(Bytes, Record<'a>)> {
        let column = self.column.as_deref().unwrap_or("value").as_bytes();
        let is_object =
            line.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
                && line.trim_ascii_end().ends_with(b"}");
        if !is_object {
            let mut parts = line.splitn(2, |byte| *byte == b'\t').map(Bytes::copy_from_slice);
            return Ok((
                parts.next().unwrap_or_default(),
                vec![(column, Some(parts.next().unwrap_or_default()))],
            ));
        }
        fields.split_json(line)?;
        let mut record = json_record(fields);
        let row = match output {
            Output::Groups([]) if self.key.is_empty() => Bytes::from_static(ONLY_ROW),
            _ => importer.take_key(&mut record, output != Output::Lines)?,
        };
        if record.iter().all(|(_, value)| value.is_none()) {
            record = vec![(column, Some(Bytes::new()))];
        } else if let [(name, _)] = &mut record[..]
            && self.column.is_some()
            && output != Output::Lines
        {
            *name = column;
        }
        Ok((row, record))
    }
}

/// A job tries again after an error of the system, which it must be able to tell.
fn unwrap_io(error: cairn_records::Error) -> anyhow::Error {
    match error {
        cairn_records::Error::Io(error) => error.into(),
        other => other.into(),
    }
}

struct Lines {
    scan: Scan,
    table: Table,
    text: Cursor<Vec<u8>>,
    client: Client,
    runtime: Runtime,
}

impl Read for Lines {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty()
            && let Some(rows) = self
                .runtime
                .block_on(self.scan.page())
                .map_err(|status| io::Error::other(Error::from(status)))?
        {
            let mut text = Vec::new();
            rows.iter()
                .try_for_each(|row| json_line(&self.table, row, &mut text))
                .map_err(io::Error::other)?;
            self.text = Cursor::new(text);
        }
        let read = self.text.read(out)?;
        if read == 0 {
            let table =
                self.runtime.block_on(self.client.schema(&self.table.name)).map_err(io::Error::other)?;
            if table.id != self.table.id {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    "the table has been replaced since the job began",
                ));
            }
        }
        Ok(read)
    }
}
