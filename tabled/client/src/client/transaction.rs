//! Transactions across rows and tables, by Percolator's two-phase commit. The server's part is in its `server::transactions`.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Code, Status};

use super::overlay::Overlay;
use super::{Client, Error, Mutation, Query, Result, Scan};
use crate::access::User;
use crate::filter::Filter;
use crate::limits;
use crate::order::Order;
use crate::proto::filter::{RowFilter, row_filter};
use crate::proto::{self, Lock, Op, Outcome, Row, Step};
use crate::range::normalise;

/// Others undo a transaction that has not committed within the first of these, and the second for each row.
const LOCK_TIME: (Duration, Duration) = (Duration::from_secs(3), Duration::from_millis(5));
const LOOK_AGAIN: Duration = Duration::from_millis(5);
const ROWS_AT_ONCE: usize = 256;

/// Reads of one moment, and changes that take effect together or not at all: snapshot isolation.
///
/// Nothing is sent before [`Transaction::commit`], so dropping it undoes it. Of two transactions that overlap in time
/// and change the same row, one fails with [`Error::Conflict`]. So does one that changes a row to which a plain write
/// has come since it began, or that reads a cell which is no longer kept.
pub struct Transaction {
    client: Client,
    start: i64,
    changes: BTreeMap<(String, Bytes), Vec<proto::Mutation>>,
}

impl Client {
    /// Begins a transaction, which sees all that committed before.
    pub async fn begin(&self) -> Result<Transaction> {
        Ok(Transaction { client: self.clone(), start: self.timestamp().await?, changes: BTreeMap::new() })
    }

    async fn timestamp(&self) -> proto::Result<i64> {
        Ok(self.order(Order::Timestamp).await?.timestamp)
    }

    async fn step(&self, table: &str, row: &Bytes, step: Step) -> proto::Result<Outcome> {
        let op = Op { row: row.clone(), user: self.user.encode(), step: Some(step), ..Op::default() };
        self.router.run(table, &op, true).await
    }

    /// Finishes or undoes the transaction that has locked a row, as its primary says. Returns false if it is still at
    /// work. A server does this, since the user who met the lock may have no rights in the primary's table.
    #[doc(hidden)]
    pub async fn settle(&self, table: &str, row: &Bytes) -> proto::Result<bool> {
        if self.user != User::Root {
            self.locate(table).await?;
        }
        let root = self.router.acting_for(User::Root);
        let found = root.step(table, row, Step { inspect: true, ..Step::default() }).await?;
        let Some(lock) = found.lock else { return Ok(true) };
        let start = lock.start;
        let primary_table = if lock.primary_table.is_empty() { table } else { &lock.primary_table };
        let decide = Step { start, decide: true, ..Step::default() };
        let commit = match root.step(primary_table, &lock.primary_row, decide).await {
            Err(status) if status.code() == Code::NotFound => Some(0),
            decided => decided?.committed,
        };
        let Some(commit) = commit else { return Ok(false) };
        root.step(table, row, Step { start, commit, ..Step::default() }).await.map(|_| true)
    }

    /// Has a server [`Client::settle`] the row.
    async fn clear(&self, table: &str, row: Bytes) -> proto::Result<bool> {
        Ok(self.order(Order::ClearRow { table: table.to_owned(), row }).await?.cleared)
    }

    pub(super) async fn wait_out(&self, table: &str, row: Bytes) -> proto::Result<()> {
        if !self.clear(table, row).await? {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }
}

impl Transaction {
    /// As [`Client::get`], with this transaction's own changes.
    pub async fn get(&self, table: &str, query: Query) -> Result<Option<Row>> {
        self.scan(table, query.limit(1))?.next().await
    }

    /// As [`Client::scan`], with the changes that this transaction has made so far.
    pub fn scan(&self, table: &str, Query(mut read): Query) -> Result<Scan> {
        if read.as_of.replace(self.start).is_some() {
            return Err(Error::Invalid("a transaction reads as of its own start".into()));
        }
        read.in_transaction = true;
        let mut rows = BTreeMap::new();
        for range in normalise(read.ranges.clone()) {
            let changes = self.changes.range((table.to_owned(), range.start.clone())..);
            let within = changes.take_while(|((name, row), _)| name == table && range.contains(row));
            rows.extend(within.map(|((_, row), mutations)| (row.clone(), mutations.clone())));
        }
        let mut overlay = None;
        if !rows.is_empty() {
            let filter = Filter::compile(read.filter.take().as_ref())?;
            // A delete of some versions can bring any older one to the top.
            let deletes_some = rows.values().flatten().any(|change| change.until.is_some());
            if !deletes_some && let Some(versions) = filter.versions() {
                let newest = row_filter::Filter::CellsPerColumnLimit(versions.try_into().unwrap_or(i32::MAX));
                read.filter = Some(RowFilter { filter: Some(newest) });
            }
            overlay = Some(Overlay { rows, filter, read: read.clone(), start: self.start });
        }
        let mut scan = self.client.scan(table, Query(read));
        scan.overlay = overlay;
        Ok(scan)
    }

    /// Adds sets and deletes. The cells get the commit's timestamp, and the commit finds any mistake in them.
    pub fn mutate(
        &mut self,
        table: &str,
        row: impl Into<Bytes>,
        mutations: impl IntoIterator<Item = Mutation>,
    ) {
        let changes = self.changes.entry((table.to_owned(), row.into())).or_default();
        changes.extend(mutations.into_iter().map(|mutation| mutation.0));
    }

    /// Makes all the changes, or none.
    pub async fn commit(self) -> Result<()> {
        Ok(Box::pin(self.two_phases()).await?)
    }

    async fn two_phases(&self) -> proto::Result<()> {
        let rows: Vec<&(String, Bytes)> = self.changes.keys().collect();
        let Some((primary, others)) = rows.split_first() else { return Ok(()) };
        let (client, start) = (&self.client, self.start);
        let finish = async |rows: &[&(String, Bytes)], commit: i64| {
            let steps: Vec<_> = rows
                .iter()
                .map(|(table, row)| client.step(table, row, Step { start, commit, ..Step::default() }))
                .collect();
            stream::iter(steps)
                .buffer_unordered(ROWS_AT_ONCE)
                .fold(true, |all, done| std::future::ready(all && done.is_ok()))
                .await
        };
        // The primary is locked first, so whoever finds it unlocked and without a receipt knows that it never will commit.
        let prepared = async {
            self.lock(primary, primary).await?;
            let locks: Vec<_> = others.iter().map(|row| self.lock(row, primary)).collect();
            stream::iter(locks).buffer_unordered(ROWS_AT_ONCE).try_collect::<()>().await?;
            client.timestamp().await
        };
        let refusal = match prepared.await {
            Ok(commit) => match client
                .step(&primary.0, &primary.1, Step { start, commit, ..Step::default() })
                .await?
                .committed
            {
                Some(1..) => {
                    if finish(others, commit).await {
                        drop(
                            client
                                .step(&primary.0, &primary.1, Step { start, forget: true, ..Step::default() })
                                .await,
                        );
                    }
                    return Ok(());
                }
                _ => Status::aborted("the commit took too long, and another transaction has undone it"),
            },
            Err(status) if status.code() == Code::Unavailable => {
                return Err(Status::aborted(status.message()));
            }
            Err(status) => status,
        };
        finish(&rows, 0).await;
        Err(refusal)
    }

    async fn lock(
        &self,
        key: &(String, Bytes),
        (primary_table, primary_row): &(String, Bytes),
    ) -> proto::Result<()> {
        let (table, row) = key;
        limits::check_row_key(row)?;
        let lock = Lock {
            start: self.start,
            // Unnamed, so that a snapshot of the table settles its locks by its own rows.
            primary_table: if primary_table == table { String::new() } else { primary_table.clone() },
            primary_row: primary_row.clone(),
            expires: limits::micros(LOCK_TIME.0 + LOCK_TIME.1 * self.changes.len() as u32),
            mutations: self.changes[key].clone(),
        };
        limits::check(
            "the size of a transaction's change to one row",
            prost::Message::encoded_len(&lock),
            limits::CELL,
        )?;
        let op = Op { row: row.clone(), user: self.client.user.encode(), lock: Some(lock), ..Op::default() };
        while let Some(obstacle) = self.client.router.run(table, &op, true).await?.obstacle {
            if !self.client.clear(table, obstacle.row).await? {
                return Err(Status::aborted("another transaction is changing the row"));
            }
        }
        Ok(())
    }
}
