//! The Rust client.

mod error;
mod lane;
mod links;
mod overlay;
mod requests;
mod router;
mod scan;
mod transaction;

use std::sync::Arc;

use bytes::Bytes;
use cairn_edge::grpc::ClientConfig;

pub use error::{Error, Result};
pub use links::Home;
pub use requests::{Family, Mutation, Query};
pub use router::Router;
pub use scan::Scan;
pub use transaction::Transaction;

use crate::access::User;
use crate::order::{Change, Envelope, Order};
use crate::proto::{self, Answer, Create, Op, Outcome, Row, Table, Write, kind};

/// Where a server listens, and a client looks for one, unless they are told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8086";

/// A connection to a store's servers. Clones share it, and calls that they make at once are sent in batches.
#[derive(Clone)]
pub struct Client {
    router: Arc<Router>,
    /// For whom the calls are made. A server heeds it only if the caller has logged in as root.
    user: User,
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
        Ok(Router::for_client(config)?.acting_for(User::Root))
    }

    #[doc(hidden)]
    pub async fn order(&self, order: Order) -> proto::Result<Answer> {
        self.router.order(Envelope::new(self.user.clone(), order)).await
    }

    #[doc(hidden)]
    pub async fn locate(&self, table: &str) -> proto::Result<Answer> {
        self.order(Order::Locate { table: table.to_owned() }).await
    }

    pub(crate) async fn schema(&self, table: &str) -> Result<Table> {
        Ok(self.locate(table).await?.tables.pop().unwrap_or_default())
    }

    /// Returns the table as it is afterwards.
    #[doc(hidden)]
    pub async fn change(&self, table: &str, change: Change) -> proto::Result<Table> {
        let mut answer = self.order(Order::Change { table: table.to_owned(), change }).await?;
        Ok(answer.tables.pop().unwrap_or_default())
    }

    /// The token that it shows, after logging in if need be.
    #[doc(hidden)]
    pub async fn token(&self) -> Result<Option<String>> {
        Ok(self.router.token().await?)
    }

    /// Creates a table that keeps deleted cells for a week. [`Client::execute`] has more options.
    pub async fn create_table(&self, name: &str, families: impl IntoIterator<Item = Family>) -> Result<()> {
        let create =
            Create { families: families.into_iter().map(|family| family.0).collect(), ..Create::default() };
        self.change(name, Change::Create(create)).await?;
        Ok(())
    }

    /// Makes the table `to` with all that `from` holds now, and copies no data.
    pub async fn snapshot(&self, from: &str, to: &str) -> Result<()> {
        crate::schema::check_table_name(to)?;
        self.change(from, Change::SnapshotTo(to.to_owned())).await?;
        Ok(())
    }

    /// The names of all tables, in order.
    pub async fn tables(&self) -> Result<Vec<String>> {
        let answer = self.order(Order::List).await?;
        Ok(answer.tables.into_iter().map(|table| table.name).collect())
    }

    /// A table's tablets, in order.
    pub async fn tablets(&self, table: &str) -> Result<Vec<Tablet>> {
        let locations = self.locate(table).await?.locations;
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

    #[doc(hidden)]
    pub async fn write(
        &self,
        table: &str,
        row: Bytes,
        write: Write,
        repeatable: bool,
    ) -> proto::Result<Outcome> {
        crate::limits::check_row_key(&row)?;
        let op = Op { row, user: self.user.encode(), write: Some(write), ..Op::default() };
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
