//! The crawler: passes over the sites, breadth first.

mod fetch;
mod fetched;
mod files;
mod frontier;
mod options;
mod pace;
mod visit;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use cairn_tabled::{Client, Mutation};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::sync::mpsc;
use url::Url;

use crate::address::{Scope, key};
use crate::index::fresh::Changes;
use crate::log::log;
use crate::read::READING;
use crate::repository::{self, Kind, PAGES};
use crate::store::Store;
pub use fetch::Fetcher;
use frontier::{FRONTIER, Frontier};
pub use options::Options;
use visit::{Outcome, Visit, visit};

const VISITS_AT_ONCE: usize = 8;
/// Visits that come within this time are stored together, so that links to one page make one write.
const BATCH_TIME: Duration = Duration::from_millis(500);
const BATCH_VISITS: usize = 512;
const BATCH_BYTES: usize = 24 << 20;
const WRITES_AT_ONCE: usize = 512;
/// So many files that were skipped are named.
const NAMED: usize = 20;

/// How each visit of a pass ended.
#[derive(Default, Serialize)]
pub struct Tally {
    pub changed: usize,
    pub unchanged: usize,
    pub removed: usize,
    /// Missing, forbidden, or of another kind than those that are indexed.
    pub absent: usize,
    pub skipped: usize,
    /// Whether a limit on depth or pages left links unfollowed.
    pub limited: bool,
}

struct Pass<'a> {
    client: &'a Client,
    options: &'a Options,
    scope: &'a Scope,
    changes: Option<&'a Changes>,
    frontier: Frontier,
    tally: Tally,
    /// Why a URL that was given is of no use.
    failures: Vec<String>,
    progress: ProgressBar,
}

/// Visits every page once. Changes are published if there is somewhere to.
pub async fn pass(
    store: &Store,
    fetcher: &Arc<Fetcher>,
    options: &Options,
    scope: &Scope,
    changes: Option<&Changes>,
) -> Result<Tally> {
    let client = &store.client;
    let style = ProgressStyle::with_template("{human_pos} of {human_len} URLs, {per_sec}")?;
    let progress = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let frontier = Frontier::load(client, scope).await?;
    let mut pass = Pass {
        client,
        options,
        scope,
        changes,
        frontier,
        tally: Tally::default(),
        failures: Vec::new(),
        progress,
    };
    fetcher.forget_rules();
    pass.enqueue(scope.0.clone(), 0).await?;
    pass.exhaust(fetcher).await?;
    // Pages that no link leads to any more stay for as long as they are there.
    // One that is hidden was found by an earlier way of reading, or by a crawl that was given it, and only the first goes.
    let mut known = Vec::new();
    for meta in repository::all(client).await?.into_values().filter(|meta| meta.kind != Kind::Gone) {
        let url = meta.url.parse().ok();
        known.extend(url.filter(|url| scope.holds(url) || meta.reading < READING && scope.hides(url)));
    }
    pass.enqueue(known, u32::MAX).await?;
    pass.exhaust(fetcher).await?;
    client.execute("DROP TABLE frontier").await?;
    pass.progress.finish_and_clear();
    if pass.failures.len() >= scope.0.len() {
        bail!("{}", pass.failures.join("; "));
    }
    for failure in &pass.failures {
        log(failure);
    }
    Ok(pass.tally)
}

impl Pass<'_> {
    async fn write(
        &self,
        table: &str,
        rows: impl IntoIterator<Item = (String, Vec<Mutation>)>,
    ) -> Result<()> {
        let writes = stream::iter(rows).map(|(row, mutations)| {
            tokio::spawn({
                let (client, table) = (self.client.clone(), table.to_owned());
                async move { client.mutate(&table, row, mutations).await }
            })
        });
        writes.buffer_unordered(WRITES_AT_ONCE).map(|written| Ok(written?.map(drop)?)).try_collect().await
    }

    async fn enqueue(&mut self, urls: Vec<Url>, depth: u32) -> Result<()> {
        let mut rows = Vec::new();
        for url in urls {
            let is_within = depth == u32::MAX
                || depth <= self.options.max_depth && self.frontier.len() < self.options.max_pages as usize;
            if is_within {
                rows.extend(self.frontier.add(url, depth).map(|(row, mutation)| (row, vec![mutation])));
            } else {
                self.tally.limited |= !self.frontier.has(&url);
            }
        }
        self.write(FRONTIER, rows).await
    }

    async fn exhaust(&mut self, fetcher: &Arc<Fetcher>) -> Result<()> {
        while let Some((depth, urls)) = self.frontier.next_level() {
            let (sender, mut batches) = mpsc::channel(1);
            let (client, fetcher, scope) = (self.client.clone(), fetcher.clone(), self.scope.clone());
            let visit = move |url| {
                let (client, fetcher, scope) = (client.clone(), fetcher.clone(), scope.clone());
                tokio::spawn(async move { visit(&client, &fetcher, &scope, url).await })
            };
            let gather = async move {
                let mut visits = stream::iter(urls).map(visit).buffer_unordered(VISITS_AT_ONCE);
                while let Some(first) = visits.next().await {
                    let mut batch: Vec<Visit> = vec![first??];
                    let due = tokio::time::Instant::now() + BATCH_TIME;
                    while batch.len() < BATCH_VISITS
                        && batch.iter().map(|visit| visit.bytes).sum::<usize>() < BATCH_BYTES
                        && let Ok(Some(next)) = tokio::time::timeout_at(due, visits.next()).await
                    {
                        batch.push(next??);
                    }
                    drop(sender.send(batch).await);
                }
                anyhow::Ok(())
            };
            let store = async {
                while let Some(batch) = batches.recv().await {
                    self.store(batch, depth).await?;
                }
                Ok(())
            };
            tokio::try_join!(gather, store)?;
        }
        Ok(())
    }

    /// A page's own row is written after what it gives to others, and it is marked as done last. So whatever a death
    /// leaves undone is done by the next visit.
    async fn store(&mut self, mut batch: Vec<Visit>, depth: u32) -> Result<()> {
        let mut anchors: BTreeMap<String, Vec<Mutation>> = BTreeMap::new();
        for (row, mutation) in batch.iter_mut().flat_map(|visit| visit.anchors.drain(..)) {
            anchors.entry(row).or_default().push(mutation);
        }
        self.write(PAGES, anchors).await?;
        let own = batch.iter_mut().filter(|visit| !visit.mutations.is_empty());
        self.write(
            PAGES,
            own.map(|visit| (visit.key.clone(), std::mem::take(&mut visit.mutations))).collect::<Vec<_>>(),
        )
        .await?;
        if let Some(changes) = self.changes {
            let changed =
                batch.iter().filter(|visit| matches!(visit.outcome, Outcome::Changed | Outcome::Removed));
            changes.publish(changed.map(|visit| visit.key.clone()).collect()).await?;
        }
        if let Some(next) = depth.checked_add(1) {
            let links = batch.iter_mut().flat_map(|visit| visit.links.drain(..));
            self.enqueue(links.filter(|url| self.scope.holds(url)).collect(), next).await?;
        }
        for visit in &batch {
            self.count(visit);
        }
        let done: Vec<_> = batch.into_iter().map(|visit| self.frontier.done(visit.key)).collect();
        self.write(FRONTIER, done.into_iter().map(|(row, mutation)| (row, vec![mutation]))).await?;
        self.progress.set_length(self.frontier.len() as u64);
        self.progress.set_position(self.frontier.visited as u64);
        Ok(())
    }

    fn count(&mut self, visit: &Visit) {
        match visit.outcome {
            Outcome::Changed => self.tally.changed += 1,
            Outcome::Unchanged => self.tally.unchanged += 1,
            Outcome::Removed => self.tally.removed += 1,
            Outcome::Absent(_) => self.tally.absent += 1,
            Outcome::Skipped(_) => self.tally.skipped += 1,
        }
        let given = self.scope.0.iter().find(|url| key(url) == visit.key);
        match (&visit.outcome, given) {
            (Outcome::Absent(why) | Outcome::Skipped(why), Some(url)) => {
                self.failures.push(format!("cannot crawl {url}: {why}"))
            }
            (Outcome::Skipped(why), None) if self.tally.skipped <= NAMED => {
                self.progress.suspend(|| log(&format!("skipped {}: {why}", visit.url)));
            }
            _ => {}
        }
    }
}
