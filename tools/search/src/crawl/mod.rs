//! The crawler: passes over the sites, breadth first.

mod fetch;
mod files;
mod frontier;
mod pace;
mod visit;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cairn_tabled::{Client, Mutation};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::sync::mpsc;
use url::Url;

use crate::address::{Scope, key};
use crate::index::fresh::Changes;
use crate::read::READING;
use crate::repository::{self, Kind, PAGES};
use crate::store::Store;
pub use fetch::Fetcher;
use frontier::{FRONTIER, Frontier};
use visit::{Outcome, Visit, visit};

/// The name by which robots.txt knows the crawler.
pub const AGENT: &str = "cairn-search";
const VISITS_AT_ONCE: usize = 8;
/// Visits are stored together: those that come within this time, up to so many or so many bytes. Links to one page
/// then make one write.
const BATCH: (Duration, usize, usize) = (Duration::from_millis(500), 512, 24 << 20);
const WRITES_AT_ONCE: usize = 512;
/// So many files that were skipped are named.
const NAMED: usize = 20;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Requests a second to each host [default: 2, and no limit on loopback]
    #[arg(long, value_parser = rate)]
    pub rate: Option<f64>,
    /// Follow links no further than this from the URLs given
    #[arg(long, value_name = "LINKS", default_value_t = 1000)]
    pub max_depth: u32,
    /// Visit at most this many URLs
    #[arg(long, value_name = "COUNT", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..=500_000))]
    pub max_pages: u32,
    /// Skip a page that is larger
    #[arg(long, value_name = "MIB", default_value_t = 16, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub max_mb: u8,
}

fn rate(text: &str) -> Result<f64> {
    text.parse().ok().filter(|rate| *rate >= 0.001).context("give a number of at least 0.001")
}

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
    let (client, style) =
        (&store.client, ProgressStyle::with_template("{human_pos} of {human_len} URLs, {per_sec}")?);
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
    pass.failures.iter().for_each(|failure| crate::cli::log(failure));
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
                    let (mut batch, due): (Vec<Visit>, _) =
                        (vec![first??], tokio::time::Instant::now() + BATCH.0);
                    while batch.len() < BATCH.1
                        && batch.iter().map(|visit| visit.bytes).sum::<usize>() < BATCH.2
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
        batch
            .iter_mut()
            .flat_map(|visit| visit.anchors.drain(..))
            .for_each(|(row, mutation)| anchors.entry(row).or_default().push(mutation));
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
            self.enqueue(
                batch
                    .iter_mut()
                    .flat_map(|visit| visit.links.drain(..))
                    .filter(|url| self.scope.holds(url))
                    .collect(),
                next,
            )
            .await?;
        }
        batch.iter().for_each(|visit| self.count(visit));
        let done: Vec<_> = batch.into_iter().map(|visit| self.frontier.done(visit.key)).collect();
        self.write(FRONTIER, done.into_iter().map(|(row, mutation)| (row, vec![mutation]))).await?;
        self.progress.set_length(self.frontier.len() as u64);
        self.progress.set_position(self.frontier.visited as u64);
        Ok(())
    }

    fn count(&mut self, visit: &Visit) {
        *match visit.outcome {
            Outcome::Changed => &mut self.tally.changed,
            Outcome::Unchanged => &mut self.tally.unchanged,
            Outcome::Removed => &mut self.tally.removed,
            Outcome::Absent(_) => &mut self.tally.absent,
            Outcome::Skipped(_) => &mut self.tally.skipped,
        } += 1;
        let given = self.scope.0.iter().find(|url| key(url) == visit.key);
        match (&visit.outcome, given) {
            (Outcome::Absent(why) | Outcome::Skipped(why), Some(url)) => {
                self.failures.push(format!("cannot crawl {url}: {why}"))
            }
            (Outcome::Skipped(why), None) if self.tally.skipped <= NAMED => {
                self.progress.suspend(|| crate::cli::log(&format!("skipped {}: {why}", visit.url)));
            }
            _ => {}
        }
    }
}
