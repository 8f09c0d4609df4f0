//! `lockd run --every`: of the machines that start a scheduled job at about the same time, one runs it.
//!
//! Each goes by its own clock, which is the one that started it, so the clocks need not agree.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::proto::etcd::{PutRequest, RangeRequest};
use crate::{Client, layout};

/// One start of a scheduled job. Use it while its lock is held.
pub(super) struct Turn {
    client: Client,
    key: String,
    period: Duration,
    /// In milliseconds since 1970, as it is stored.
    started: u128,
}

impl Turn {
    pub fn begin(client: &Client, name: &str, period: Duration) -> Turn {
        let started = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Turn { client: client.clone(), key: format!("{}{name}", layout::RAN), period, started }
    }

    pub async fn is_done(&self) -> Result<bool> {
        let found =
            self.client.call(RangeRequest { key: self.key.clone().into(), ..Default::default() }).await?;
        let Some(last) = found.kvs.first() else { return Ok(false) };
        let last: u128 = String::from_utf8_lossy(&last.value)
            .parse()
            .with_context(|| format!("the key {} does not hold a time; delete it", self.key))?;
        Ok(last.abs_diff(self.started) < self.period.as_millis() / 2)
    }

    pub async fn mark_done(&self) -> Result<()> {
        let (key, value) = (self.key.clone().into(), self.started.to_string().into());
        let marked = self.client.call(PutRequest { key, value, ..Default::default() }).await;
        marked.map(drop).context("the command ran, but that could not be noted, so it may run again")
    }
}
