//! Timestamps for transactions. The master reserves them in lockd a second at a time, and they follow the wall clock.

use std::time::Instant;

use cairn_lockd::{Create, Error};
use cairn_tabled_client::limits::micros;
use cairn_tabled_client::proto::{Result, now};
use tonic::Status;

use super::Master;

const RESERVED_AHEAD: i64 = 1_000_000;

#[derive(Default)]
pub struct Oracle {
    last: i64,
    last_given: Option<Instant>,
    /// lockd has this or more, so the next master starts above it.
    reserved: i64,
}

impl Oracle {
    /// A new master starts ahead of the wall clock, and so do the tablets that its transactions read. Until the clock
    /// has caught up it goes at half speed, which keeps it after the writes that those tablets have made meanwhile.
    fn next(&self) -> i64 {
        let step = self.last_given.map_or(0, |given| micros(given.elapsed()) / 2);
        now().max(self.last + step.max(1))
    }
}

impl Master {
    pub(super) async fn timestamp(&self) -> Result<i64> {
        let mut oracle = self.oracle.lock().await;
        while oracle.next() >= oracle.reserved {
            match self.reserve(&mut oracle).await {
                Ok(()) | Err(Error::Conflict(_)) => {}
                Err(error) => {
                    return Err(Status::unavailable(format!("cannot get timestamps from lockd: {error}")));
                }
            }
            if oracle.reserved > oracle.last + 1 {
                break;
            }
        }
        oracle.last = oracle.next().min(oracle.reserved).max(oracle.last + 1);
        oracle.last_given = Some(Instant::now());
        Ok(oracle.last)
    }

    async fn reserve(&self, oracle: &mut Oracle) -> cairn_lockd::Result<()> {
        let file = self
            .node
            .lockd
            .create(&format!("{}/timestamps", self.node.layout.names), Create::file("0"))
            .await?;
        let (contents, stat) = file.contents_and_stat().await?;
        let known: i64 = String::from_utf8_lossy(&contents)
            .parse()
            .map_err(|_| Error::Invalid("the file of timestamps is not a number".into()))?;
        if known > oracle.reserved {
            (oracle.last, oracle.reserved) = (known, known);
        }
        let until = oracle.next() + RESERVED_AHEAD;
        file.set_contents(until.to_string(), Some(stat.generation)).await?;
        oracle.reserved = until;
        Ok(())
    }
}
