//! A table as the input or output of a batch job, for callers that are not asynchronous.

use std::io::{self, BufRead, Cursor, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use cairn_edge::grpc::Connect;
use tokio::runtime::Runtime;

use super::DEFAULT_FAMILY;
use super::export::json_line;
use super::import::Importer;
use crate::proto::Table;
use crate::{Client, Error, Query, Scan, Tablet};

pub const SCHEME: &str = "table://";

/// `table://HOST:PORT[,HOST:PORT…]/TABLE[?OPTION=VALUE[&…]]`
pub struct Address {
    runtime: Runtime,
    client: Client,
    table: String,
    /// The only families to read.
    families: Vec<String>,
    /// Where the value of a line goes that is a key, a tab and a value.
    column: String,
    /// The field of a JSON object that is the row's key.
    key: Option<String>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Address> {
        let parts = url.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/'));
        let (servers, rest) =
            parts.with_context(|| format!("{url} is not of the form {SCHEME}HOST:PORT/TABLE"))?;
        let (table, options) = rest.split_once('?').unwrap_or((rest, ""));
        crate::schema::check_table_name(table).map_err(Error::from)?;
        let endpoints = if servers.is_empty() { crate::cli::ADDRESS } else { servers }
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
        let (mut families, mut column, mut key) = (Vec::new(), "value".to_owned(), None);
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("family", name)) => families.push(name.to_owned()),
                Some(("column", name)) => column = name.to_owned(),
                Some(("key", name)) => key = Some(name.to_owned()),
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

    pub fn tablets(&self) -> crate::Result<Vec<Tablet>> {
        self.runtime.block_on(self.client.tablets(&self.table))
    }

    /// The rows from `start` up to `end`, as JSON Lines.
    pub fn read(self, start: Vec<u8>, end: Vec<u8>) -> Result<impl Read + Send> {
        let query = self
            .families
            .iter()
            .fold(Query::range(start, end).versions(1), |query, family| query.family(family));
        let (table, scan) =
            (self.runtime.block_on(self.client.schema(&self.table))?, self.client.scan(&self.table, query));
        Ok(Lines { scan, table, text: Cursor::default(), runtime: self.runtime })
    }

    /// Stores lines: JSON objects with a field `row`, or else a key, a tab and a value. Their timestamps follow
    /// `after`, so storing the same lines again changes nothing. `progress` is called for each.
    pub fn write(&self, text: impl Read, after: i64, progress: impl Fn()) -> Result<()> {
        self.runtime.block_on(async {
            let mut importer =
                Importer::open(self.client.clone(), &self.table, DEFAULT_FAMILY, self.key.clone(), after)
                    .await?;
            let take = async |importer: &mut Importer, number, line: &[u8]| {
                progress();
                if line.starts_with(b"{\"") && line.trim_ascii_end().ends_with(b"}") {
                    return importer.add_json(number, line).await;
                }
                let mut fields = line.splitn(2, |byte| *byte == b'\t').map(Bytes::copy_from_slice);
                let (key, value) = (fields.next(), Some(fields.next().unwrap_or_default()));
                importer
                    .add(
                        number,
                        vec![
                            (self.key.as_deref().unwrap_or("row").as_bytes(), key),
                            (self.column.as_bytes(), value),
                        ],
                        true,
                    )
                    .await
            };
            importer.read_lines(text, take).await?;
            importer.finish().await
        })
    }
}

struct Lines {
    scan: Scan,
    table: Table,
    text: Cursor<Vec<u8>>,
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
        self.text.read(out)
    }
}
