//! The Rust client.

mod error;
mod lane;
mod requests;
pub(crate) mod router;
mod scan;
mod transaction;

use std::sync::Arc;

use bytes::Bytes;
use cairn_lockd::ClientConfig;

pub use error::{Error, Result};
pub use requests::{Family, Mutation, Query};
pub use scan::Scan;
pub use transaction::Transaction;

use crate::proto::{self, Answer, Create, Op, Order, Outcome, Row, Write, kind};
use router::Router;

/// A connection to a store's servers. Clones share it, and calls that they make at once are sent in batches.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    /// For whom a server makes the calls. It is empty in any other client.
    pub(crate) user: String,
}

/// A range of a table's rows, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tablet {
    /// Its first row. It is empty for the table's first tablet.
    pub start: Bytes,
    /// The row after its last. It is empty for the table's last tablet.
    pub end: Bytes,
    /// The URL of its server. It is empty while the tablet moves.
    pub server: String,
    /// About how much it holds, before compression.
    pub bytes: u64,
}

impl Client {
    /// Checks the settings. It connects with the first call, and must be made within a Tokio runtime.
    pub fn new(config: ClientConfig) -> Result<Client> {
        Ok(Router::for_client(config)?.acting_for(String::new()))
    }

    pub(crate) async fn order(&self, table: &str, order: Order) -> proto::Result<Answer> {
        self.router.order(Order { table: table.to_owned(), user: self.user.clone(), ..order }).await
    }

    /// Creates a table that keeps deleted cells for a week. [`Client::execute`] has more options.
    pub async fn create_table(&self, name: &str, families: impl IntoIterator<Item = Family>) -> Result<()> {
        let create =
            Create { families: families.into_iter().map(|family| family.0).collect(), ..Create::default() };
        Ok(self.order(name, Order { create: Some(create), ..Order::default() }).await.map(drop)?)
    }

    /// Runs statements of the shell's language, such as `ALTER TABLE` and `DROP TABLE`, and drops what they print.
    pub async fn execute(&self, statements: &str) -> Result<()> {
        crate::hql::run_quietly(self, statements).await
    }

    /// Makes the table `to` with all that `from` holds now, and copies no data.
    pub async fn snapshot(&self, from: &str, to: &str) -> Result<()> {
        crate::schema::check_table_name(to)?;
        Ok(self.order(from, Order { snapshot_to: to.to_owned(), ..Order::default() }).await.map(drop)?)
    }

    /// The names of all tables, in order.
    pub async fn tables(&self) -> Result<Vec<String>> {
        let answer = self.order("", Order { list: true, ..Order::default() }).await?;
        Ok(answer.tables.into_iter().map(|table| table.name).collect())
    }

    /// A table's tablets, in order.
    pub async fn tablets(&self, table: &str) -> Result<Vec<Tablet>> {
        let locations = self.order(table, Order { locate: true, ..Order::default() }).await?.locations;
        Ok(locations
            .into_iter()
            .map(|at| Tablet { start: at.start, end: at.end, server: at.url, bytes: at.bytes })
            .collect())
    }

    /// The first row that the query finds.
    pub async fn get(&self, table: &str, query: Query) -> Result<Option<Row>> {
        self.scan(table, query.limit(1)).next().await
    }

    /// The rows that the query finds. Each is read whole at one moment, but not all at the same.
    pub fn scan(&self, table: &str, query: Query) -> Scan {
        Scan::new(self.clone(), table, query.0)
    }

    /// Changes a row atomically, and returns once that is stable. The result has the new cells of appends and increments.
    /// It waits for a transaction that is committing a change to the row.
    ///
    /// If a server dies meanwhile, sets and deletes are sent again. Anything else gives [`Error::Unknown`].
    pub async fn mutate(
        &self,
        table: &str,
        row: impl Into<Bytes>,
        mutations: impl IntoIterator<Item = Mutation>,
    ) -> Result<Option<Row>> {
        let mutations: Vec<_> = mutations.into_iter().map(|mutation| mutation.0).collect();
        let repeatable =
            mutations.iter().all(|mutation| matches!(mutation.kind, kind::SET | kind::DELETE | kind::ERASE));
        Ok(self
            .write(table, row.into(), Write { mutations, ..Write::default() }, repeatable)
            .await?
            .rows
            .pop())
    }

    pub(crate) async fn write(
        &self,
        table: &str,
        row: Bytes,
        write: Write,
        repeatable: bool,
    ) -> proto::Result<Outcome> {
        crate::limits::check_row_key(&row)?;
        let op = Op { row, user: self.user.clone(), write: Some(write), ..Op::default() };
        crate::limits::check(
            "the size of a change to one row",
            prost::Message::encoded_len(&op),
            crate::limits::CHANGE,
        )?;
        loop {
            match self.router.run(table, &op, repeatable).await? {
                Outcome { obstacle: Some(obstacle), .. } => {
                    Box::pin(self.wait_out(table, obstacle.row)).await?
                }
                outcome => return Ok(outcome),
            }
        }
    }
}
