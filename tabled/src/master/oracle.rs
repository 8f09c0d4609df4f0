//! Timestamps for transactions. The master reserves them in lockd a second at a time, and they follow the wall clock.

use cairn_lockd::{Create, Error};
use tonic::Status;

use super::Master;
use crate::proto::{Result, now};

const RESERVED_AHEAD: i64 = 1_000_000;

#[derive(Default)]
pub struct Oracle {
    last: i64,
    /// lockd has this or more, so the next master starts above it.
    reserved: i64,
}

impl Master {
    pub(super) async fn timestamp(&self) -> Result<i64> {
        let mut oracle = self.oracle.lock().await;
        while now().max(oracle.last + 1) >= oracle.reserved {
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
        oracle.last = now().min(oracle.reserved).max(oracle.last + 1);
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
        let until = now().max(oracle.last) + RESERVED_AHEAD;
        file.set_contents(until.to_string(), Some(stat.generation)).await?;
        oracle.reserved = until;
        Ok(())
    }
}
