//! Writes rows that a table then takes all at once, or not at all. The server's part is in its `master::load`.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::task::JoinSet;

use crate::order::{self, Change, Order};
use crate::proto::filter::RowFilter;
use crate::proto::filter::row_filter::Filter;
use crate::proto::{Alter, Family, FamilyChange, Mutation, Read, Staging, Table, Write};
use crate::{Client, Error, Query, Scan};

/// Rows that may be on their way at once, and their bytes.
const IN_FLIGHT: (usize, usize) = (2048, 32 << 20);
/// A tenth of the time after which the master gives a load up.
const RENEW_EVERY: Duration = Duration::from_secs(60);

pub struct Load {
    client: Client,
    /// The staging table's name.
    name: String,
    /// The target as it was, with the families that have been added.
    table: Table,
    /// Each gives its bytes.
    writes: JoinSet<Result<usize>>,
    bytes: usize,
    /// Its one task renews the load, until this is dropped.
    _renewal: JoinSet<()>,
}

fn step(staging: &str, step: order::Load) -> Order {
    Order::Load { staging: staging.to_owned(), step }
}

/// Users do not know the staging table, so a message names the target instead.
fn reword(error: impl Into<Error>, staging: &str, target: &str) -> Error {
    let error = error.into();
    let text = error.to_string().replace(staging, target);
    error.with_text(text)
}

impl Load {
    /// The target need not exist.
    pub async fn begin(client: Client, target: &str) -> Result<Load> {
        crate::schema::check_table_name(target).map_err(Error::from)?;
        let name = format!("{}{:032x}", Staging::PREFIX, rand::random::<u128>());
        client
            .order(step(&name, order::Load::Begin { target: target.to_owned() }))
            .await
            .map_err(Error::from)?;
        let table = match client.schema(target).await {
            Err(Error::NotFound(_)) => Table { name: target.to_owned(), ..Table::default() },
            known => known?,
        };
        let (mut renewal, renewer, staging) = (JoinSet::new(), client.clone(), name.clone());
        renewal.spawn(async move {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                // If the load is lost, its next write says so.
                let _ = renewer.order(step(&staging, order::Load::Renew)).await;
            }
        });
        Ok(Load { client, name, table, writes: JoinSet::new(), bytes: 0, _renewal: renewal })
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    async fn order(&self, order: Order) -> crate::Result<()> {
        let answer = self.client.order(order).await;
        answer.map(drop).map_err(|status| reword(status, &self.name, &self.table.name))
    }

    pub async fn add_family(&mut self, name: &str) -> Result<()> {
        let family = Family { name: name.to_owned(), ..Family::default() };
        let add = FamilyChange { add: Some(family), ..FamilyChange::default() };
        let alter = Alter { changes: vec![add.clone()], ..Alter::default() };
        self.order(Order::Change { table: self.name.clone(), change: Change::Alter(alter) }).await?;
        Ok(self.table.change(add, 0).map_err(Error::from)?)
    }

    /// Sends sets for one row. A later call may report their failure, under this line.
    pub fn write(&mut self, line: u64, row: Bytes, mutations: Vec<Mutation>) {
        let (client, name, target) = (self.client.clone(), self.name.clone(), self.table.name.clone());
        let write = Write { mutations, ..Write::default() };
        let bytes = prost::Message::encoded_len(&write);
        self.bytes += bytes;
        self.writes.spawn(async move {
            let written = client.write(&name, row, write, true).await;
            written
                .map(|_| bytes)
                .map_err(|status| reword(status, &name, &target))
                .with_context(|| format!("line {line}"))
        });
    }

    /// Waits while too many writes are under way.
    pub async fn make_room(&mut self) -> Result<()> {
        while self.writes.len() > IN_FLIGHT.0 || self.bytes > IN_FLIGHT.1 {
            self.bytes -= self.writes.join_next().await.context("no write is under way")???;
        }
        Ok(())
    }

    pub async fn wait_for_writes(&mut self) -> Result<()> {
        while let Some(written) = self.writes.join_next().await {
            self.bytes -= written??;
        }
        Ok(())
    }

    /// The rows that have been written so far, without their values.
    pub async fn rows(&mut self) -> Result<Scan> {
        self.wait_for_writes().await?;
        let filter = Some(RowFilter { filter: Some(Filter::StripValue(true)) });
        Ok(self.client.scan(&self.name, Query(Read { filter, ..Query::prefix("").0 })))
    }

    /// Commits if `outcome` is a success, and otherwise leaves the target as it was.
    pub async fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        let mut commit = async |outcome: Result<T>| {
            let value = outcome?;
            self.wait_for_writes().await?;
            match self.order(step(&self.name, order::Load::Commit)).await {
                Err(error @ Error::Unknown(_)) => {
                    Err(error).context("the table has either all of it or none")
                }
                committed => Ok(committed.map(|()| value)?),
            }
        };
        let outcome = commit(outcome).await;
        self.writes.abort_all();
        if outcome.as_ref().is_err_and(|error| !matches!(error.downcast_ref(), Some(Error::Unknown(_)))) {
            // If this fails too, the master drops the load in time.
            let _ = self.order(step(&self.name, order::Load::Discard)).await;
        }
        outcome
    }
}
