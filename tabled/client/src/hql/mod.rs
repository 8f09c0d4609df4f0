//! Hypertable's query language, for the shell.

mod definition;
mod select;
mod sheet;
mod statement;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

pub use definition::show_create;
pub use select::split_column;
pub use statement::{Statement, statements};
pub use tokens::{Pending, Tokens, parse_time};

use crate::order::{Change, Order};
use crate::proto::{self, Table, aggregate, kind};
use crate::{Client, Error, Mutation, Query, Transaction};
use select::Select;
use sheet::{Field, Sheet};
use statement::Show;

const ROWS_AT_ONCE: usize = 256;
const HELP: &str = "\
CREATE TABLE [IF NOT EXISTS] t (family [option...], ...) [option...] [RETENTION n DAYS] [SPLIT AT ('key', ...)]
        [GRANULARITY MILLIS | MICROS]
    option: MAX_VERSIONS n | MAX_VERSIONS ALL | TTL n DAYS | TTL NONE | COMPRESSOR zstd | COMPRESSOR none | COUNTER
        | READERS (user, ...) | WRITERS (user, ...)
ALTER TABLE t [ADD (family ...)] [MODIFY (family ...)] [DROP (family)] [RENAME COLUMN FAMILY (old, new)] [RETENTION n DAYS]
DROP TABLE [IF EXISTS] t          COMPACT TABLE t
GRANT CREATE TO user, ...          REVOKE CREATE FROM user, ...          ALTER INSTANCE 'projects/P/instances/I'
SHOW TABLES | SERVERS | GRANTS | INSTANCE | TABLETS t | CREATE TABLE t          DESCRIBE t
INSERT INTO t VALUES (['time',] 'row', 'family:qualifier', 'value'), ...
DELETE * | column, ... FROM t WHERE ROW = 'row' [TIMESTAMP 'time' | VERSION 'time']
SELECT * | column, ... FROM t [WHERE condition [AND ...]] [option...]
    column: family | family:qualifier | family:^prefix | family:/pattern/
    condition: ROW = 'key' | 'a' <= ROW < 'b' | ROW =^ 'prefix' | (ROW = 'a' OR ROW = 'b') | TIMESTAMP >= 'time'
        | ROW REGEXP 'pattern' | VALUE REGEXP 'pattern' | VALUE = 'text'
    option: REVS n | LIMIT n | OFFSET n | CELL_LIMIT n | AS OF 'time' | DISPLAY_TIMESTAMPS | KEYS_ONLY | REVERSE
BEGIN     COMMIT     ROLLBACK     QUIT
A statement ends with a semicolon.";

pub struct Session {
    client: Client,
    out: Box<dyn Write + Send>,
    json: bool,
    transaction: Option<Transaction>,
    pub has_quit: bool,
}

/// A set in a counter's family: `+5` and `-5` add, and `=5` starts again.
pub fn count(set: proto::Mutation) -> Result<Vec<proto::Mutation>> {
    let text = String::from_utf8_lossy(&set.value).trim().to_owned();
    let amount: i64 = text
        .trim_start_matches('=')
        .parse()
        .with_context(|| format!("{} is a counter, and {text:?} is not a whole number", set.family))?;
    let add = proto::Mutation { kind: kind::ADD, value: amount.to_be_bytes().to_vec().into(), ..set.clone() };
    let at = set.timestamp.unwrap_or(0);
    let reset = text.starts_with('=').then(|| proto::Mutation {
        kind: kind::DELETE,
        timestamp: Some(at),
        until: Some(at + 1),
        ..set
    });
    Ok(reset.into_iter().chain([add]).collect())
}

impl Table {
    pub fn is_counter(&self, family: &str) -> bool {
        self.family(family).is_ok_and(|family| family.aggregate != aggregate::NONE)
    }

    /// A counter's value in decimal, and any other as it is.
    pub fn readable(&self, cell: &proto::Cell) -> Bytes {
        match cell.value[..].try_into() {
            Ok(bytes) if self.is_counter(&cell.family) => i64::from_be_bytes(bytes).to_string().into(),
            _ => cell.value.clone(),
        }
    }
}

impl Client {
    /// Runs statements of the shell's language, such as `ALTER TABLE` and `DROP TABLE`, and drops what they print.
    pub async fn execute(&self, statements: &str) -> crate::Result<()> {
        let mut session = Session::new(self.clone(), Box::new(std::io::sink()), false);
        let outcome = Box::pin(session.run(statements, 1)).await.and_then(|()| session.finish());
        outcome.map_err(|error| error.downcast().unwrap_or_else(|other| Error::Invalid(format!("{other:#}"))))
    }
}

impl Session {
    pub fn new(client: Client, out: Box<dyn Write + Send>, json: bool) -> Session {
        Session { client, out, json, transaction: None, has_quit: false }
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn finish(&self) -> Result<()> {
        ensure!(!self.in_transaction(), "the transaction was not committed, so none of it has taken effect");
        Ok(())
    }

    /// Runs statements up to the first that fails. If any cannot be read, none is run.
    pub async fn run(&mut self, source: &str, first_line: usize) -> Result<()> {
        let mut tokens = Tokens::new(source, first_line);
        for (offset, statement) in statements(&mut tokens)? {
            if self.has_quit {
                break;
            }
            match self.perform(statement).await {
                Err(error) if !error.is::<std::io::Error>() => {
                    let placed = tokens.point(offset, &error.to_string());
                    return Err(error.downcast::<Error>().map_or_else(
                        |_| anyhow!("{placed}"),
                        |error| error.with_text(placed.clone()).into(),
                    ));
                }
                outcome => outcome?,
            }
        }
        Ok(self.out.flush()?)
    }

    async fn perform(&mut self, statement: Statement) -> Result<()> {
        match statement {
            Statement::Order(..) if self.in_transaction() => {
                bail!("tables cannot be changed in a transaction")
            }
            Statement::Order(order, is_lenient) => self.order(*order, is_lenient).await?,
            Statement::Show(what) => self.show(what).await?,
            Statement::Change(table, mutations) => self.change(&table, mutations).await?,
            Statement::Select(select) => self.select(*select).await?,
            Statement::Begin if self.in_transaction() => bail!("a transaction has already begun"),
            Statement::Begin => self.transaction = Some(self.client.begin().await?),
            Statement::Commit => {
                self.transaction.take().context("no transaction has begun")?.commit().await?
            }
            Statement::Rollback => drop(self.transaction.take().context("no transaction has begun")?),
            Statement::Help => writeln!(self.out, "{HELP}")?,
            Statement::Quit => self.has_quit = true,
        }
        Ok(())
    }

    async fn order(&self, order: Order, is_lenient: bool) -> crate::Result<()> {
        let Err(error) = self.client.order(order.clone()).await.map_err(Error::from) else { return Ok(()) };
        let is_excused = is_lenient
            && match (&order, &error) {
                (Order::Change { change: Change::Drop, .. }, Error::NotFound(_)) => true,
                (Order::Change { table, change: Change::Create(create) }, Error::Exists(_)) => {
                    // A family that is named twice gives the same kind of error as a table that is there.
                    let names: BTreeSet<&str> =
                        create.families.iter().map(|family| family.name.as_str()).collect();
                    names.len() == create.families.len()
                        || matches!(self.client.schema(table).await, Ok(_) | Err(Error::Denied(_)))
                }
                _ => false,
            };
        if is_excused { Ok(()) } else { Err(error) }
    }

    async fn change(&mut self, table: &str, mutations: Vec<(Bytes, proto::Mutation)>) -> Result<()> {
        let (schema, mut rows) = (self.client.schema(table).await?, BTreeMap::<Bytes, Vec<Mutation>>::new());
        for (row, mutation) in mutations {
            crate::limits::check_row_key(&row).map_err(Error::from)?;
            if mutation.kind == kind::SET || !mutation.family.is_empty() {
                schema.family(&mutation.family).map_err(Error::from)?;
            }
            let counts = mutation.kind == kind::SET && schema.is_counter(&mutation.family);
            rows.entry(row)
                .or_default()
                .extend(if counts { count(mutation)? } else { vec![mutation] }.into_iter().map(Mutation));
        }
        if let Some(transaction) = &mut self.transaction {
            rows.into_iter().for_each(|(row, mutations)| transaction.mutate(table, row, mutations));
            return Ok(());
        }
        let writes: Vec<_> =
            rows.into_iter().map(|(row, mutations)| self.client.mutate(table, row, mutations)).collect();
        stream::iter(writes).buffer_unordered(ROWS_AT_ONCE).try_collect::<Vec<_>>().await?;
        Ok(())
    }

    async fn select(&mut self, Select { table, read, offset, cell_limit, keys_only }: Select) -> Result<()> {
        let (schema, all) =
            (self.client.schema(&table).await?, ["timestamp", "row", "column", "value", "deleted"]);
        let shown = if keys_only {
            1..2
        } else if read.deleted {
            0..5
        } else {
            1..4
        };
        let mut scan = match &self.transaction {
            Some(transaction) => transaction.scan(&table, Query(read))?,
            None => self.client.scan(&table, Query(read)),
        };
        let mut sheet = Sheet::new(&mut *self.out, self.json, &all[shown.clone()]);
        let (mut to_skip, mut room) = (offset, cell_limit.unwrap_or(u64::MAX));
        while room > 0
            && let Some(row) = scan.next().await?
        {
            if to_skip > 0 {
                to_skip -= 1;
                continue;
            }
            for cell in row.cells.iter().take(room.try_into().unwrap_or(usize::MAX)) {
                let colon: &[u8] = if cell.qualifier.is_empty() { b"" } else { b":" };
                let (column, value) =
                    ([cell.family.as_bytes(), colon, &cell.qualifier].concat(), schema.readable(cell));
                let (time, deleted) =
                    (Field::Time("", Some(cell.timestamp)), Field::Time("deleted ", cell.deleted));
                sheet.add(
                    &[time, Field::Bytes(&row.key), Field::Bytes(&column), Field::Bytes(&value), deleted]
                        [shown.clone()],
                )?;
                room -= 1;
            }
        }
        Ok(sheet.flush()?)
    }

    async fn show(&mut self, what: Show) -> Result<()> {
        let locate = |table: &str| Order::Locate { table: table.to_owned() };
        let (order, names): (Order, &[&str]) = match &what {
            Show::Tables => (Order::List, &["table"]),
            Show::Servers => (Order::List, &["server", "role"]),
            Show::Instance => (Order::List, &["instance"]),
            Show::Grants => (Order::List, &["user", "right"]),
            Show::Create(table) => (locate(table), &["statement"]),
            Show::Families(table) => (locate(table), &["family", "options"]),
            Show::Tablets(table) => (locate(table), &["start", "end", "server", "bytes", "files"]),
        };
        let answer = self.client.order(order).await.map_err(Error::from)?;
        if let (Show::Create(_), false) = (&what, self.json) {
            return Ok(answer
                .tables
                .iter()
                .try_for_each(|table| writeln!(self.out, "{}", show_create(table)))?);
        }
        let mut sheet = Sheet::new(&mut *self.out, self.json, names);
        let mut texts = |fields: &[&str]| {
            sheet.add(&fields.iter().map(|field| Field::Bytes(field.as_bytes())).collect::<Vec<_>>())
        };
        match what {
            Show::Tables => answer.tables.iter().try_for_each(|table| texts(&[&table.name]))?,
            Show::Servers => answer
                .servers
                .iter()
                .try_for_each(|url| texts(&[url, if *url == answer.master { "master" } else { "server" }]))?,
            Show::Instance => {
                let name = answer.settings.unwrap_or_default().instance;
                if !name.is_empty() {
                    texts(&[&name])?;
                }
            }
            Show::Grants => answer
                .settings
                .unwrap_or_default()
                .creators
                .iter()
                .try_for_each(|user| texts(&[user, "create"]))?,
            Show::Create(_) => answer.tables.iter().try_for_each(|table| texts(&[&show_create(table)]))?,
            Show::Families(_) => {
                let mut families = answer.tables.iter().flat_map(|table| &table.families);
                families.try_for_each(|family| texts(&[&family.name, &definition::show_options(family)]))?;
            }
            Show::Tablets(_) => {
                for at in &answer.locations {
                    let [bytes, files] = [at.bytes, at.files].map(|number| Field::Number(number as i64));
                    sheet.add(&[
                        Field::Bytes(&at.start),
                        Field::Bytes(&at.end),
                        Field::Bytes(at.url.as_bytes()),
                        bytes,
                        files,
                    ])?;
                }
            }
        }
        Ok(sheet.flush()?)
    }
}
