//! Reads rows a page at a time, from one tablet after another.

use std::collections::VecDeque;

use tonic::Status;

use super::overlay::Overlay;
use super::{Client, Result};
use crate::proto::{self, Op, Range, Read, Row};
use crate::range::normalise;

/// A call names no more ranges, so that a long list is not sent again with every page.
const RANGES_AT_ONCE: usize = 1000;

/// The rows of a query, in order.
pub struct Scan {
    client: Client,
    table: String,
    /// What is left to read, the next first.
    ranges: VecDeque<Range>,
    read: Read,
    /// How many more rows may be returned.
    room: u64,
    ready: VecDeque<Row>,
    pub(super) overlay: Option<Overlay>,
    /// The rows and cells that servers have looked at.
    #[doc(hidden)]
    pub seen: (u64, u64),
}

impl Scan {
    #[doc(hidden)]
    pub fn new(client: Client, table: &str, mut read: Read) -> Scan {
        let mut ranges = normalise(std::mem::take(&mut read.ranges));
        if read.reverse {
            ranges.reverse();
        }
        let (room, ready) = (if read.limit == 0 { u64::MAX } else { read.limit }, VecDeque::new());
        Scan {
            client,
            table: table.to_owned(),
            ranges: ranges.into(),
            read,
            room,
            ready,
            overlay: None,
            seen: (0, 0),
        }
    }

    /// The next row.
    pub async fn next(&mut self) -> Result<Option<Row>> {
        while self.ready.is_empty() {
            let Some(rows) = self.page().await? else { break };
            self.ready = rows.into();
        }
        Ok(self.ready.pop_front())
    }

    /// All the rows that are left.
    pub async fn all(mut self) -> Result<Vec<Row>> {
        let mut all = Vec::from(std::mem::take(&mut self.ready));
        while let Some(rows) = self.page().await? {
            all.extend(rows);
        }
        Ok(all)
    }

    /// It may be empty before the end.
    #[doc(hidden)]
    pub async fn page(&mut self) -> proto::Result<Option<Vec<Row>>> {
        if self.ranges.is_empty() || self.room == 0 {
            return Ok(None);
        }
        let ranges: Vec<Range> = self.ranges.iter().take(RANGES_AT_ONCE).cloned().collect();
        let read = Read { ranges, limit: self.room, ..self.read.clone() };
        let op = Op { user: self.client.user.encode(), read: Some(read), ..Op::default() };
        let mut outcome = self.client.router.run(&self.table, &op, true).await?;
        let covered = outcome.covered.ok_or_else(|| Status::internal("the server read nothing"))?;
        while let Some(range) = self.ranges.pop_front() {
            if let Some(rest) = range.without(&covered).into_iter().flatten().next() {
                self.ranges.push_front(rest);
                break;
            }
        }
        if let Some(obstacle) = outcome.obstacle {
            Box::pin(self.client.wait_out(&self.table, obstacle.row)).await?;
        }
        if let Some(overlay) = &mut self.overlay {
            outcome.rows = overlay.apply(outcome.rows, &covered)?;
        }
        outcome.rows.truncate(self.room.try_into().unwrap_or(usize::MAX));
        self.room -= outcome.rows.len() as u64;
        self.seen = (self.seen.0 + outcome.rows_seen, self.seen.1 + outcome.cells_seen);
        Ok(Some(outcome.rows))
    }
}
