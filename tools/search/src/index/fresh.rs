//! Keeps the index up with a following crawl, with no rebuild. The crawler publishes the key of each page that has
//! changed, and a subscriber puts the page's postings in place of its old ones, in one transaction.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cairn_tabled::{Client, Error, Mutation, Query, Transaction};
use cairn_topic::{Event, Publisher, Settings, Start, Subscriber, Topic};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::page::{Postings, listing};
use super::{FRESH_ROW, table};
use crate::repository::{Kind, Meta, PAGES};
use crate::store::{generation, now};

/// Pages that change together share a transaction, and so the rows of their common words.
const PAGES_AT_ONCE: usize = 64;
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub struct Changes(Arc<Mutex<Publisher>>);

impl Changes {
    /// What was published before is of no use: a crawl that starts builds the index if it is out of date.
    pub fn open(dir: &Path) -> Result<(Changes, Subscriber)> {
        let topic = Topic::open(dir.join("changes"))?;
        let (mut publisher, mut settings) = (topic.publisher()?, Settings::default());
        settings.keep_age = Some(Duration::from_secs(24 * 3600));
        publisher.configure(settings)?;
        Ok((Changes(Arc::new(Mutex::new(publisher))), topic.subscribe(Start::End)?))
    }

    pub async fn publish(&self, keys: Vec<String>) -> Result<()> {
        let publisher = self.0.clone();
        if !keys.is_empty() {
            spawn_blocking(move || publisher.lock().publish_all(keys)).await??;
        }
        Ok(())
    }
}

/// Returns only with an error.
pub async fn follow(client: &Client, mut subscriber: Subscriber) -> Result<()> {
    loop {
        let gather = move || {
            let mut keys = BTreeSet::new();
            while keys.len() < PAGES_AT_ONCE
                && let Some(event) =
                    subscriber.wait(if keys.is_empty() { LOOK_EVERY } else { Duration::ZERO })?
            {
                if let Event::Message(message) = event {
                    keys.insert(String::from_utf8_lossy(&message.data).into_owned());
                }
            }
            anyhow::Ok((subscriber, keys))
        };
        let keys;
        (subscriber, keys) = spawn_blocking(gather).await??;
        while let Err(error) = apply(client, &keys).await {
            // A reader has undone a slow commit, the index has been rebuilt, or a server has died.
            match error.downcast_ref() {
                Some(Error::Conflict(_) | Error::NotFound(_) | Error::Unknown(_)) => {
                    tokio::time::sleep(LOOK_EVERY).await
                }
                _ => return Err(error.context("cannot update the index")),
            }
        }
    }
}

async fn apply(client: &Client, keys: &BTreeSet<String>) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let table = table(generation(client).await?.context("there is no index")?);
    let mut transaction = client.begin().await?;
    for key in keys {
        replace(client, &mut transaction, &table, key).await?;
    }
    transaction.mutate(
        &table,
        FRESH_ROW,
        [Mutation::delete("fresh", ""), Mutation::set("fresh", "", now().to_string())],
    );
    Ok(transaction.commit().await?)
}

async fn replace(client: &Client, transaction: &mut Transaction, table: &str, key: &str) -> Result<()> {
    let row = client
        .get(PAGES, Query::row(key).family("meta").family("text").family("anchor"))
        .await?
        .unwrap_or_default();
    let mut meta = Meta::of(&row)?.filter(|meta| meta.kind == Kind::Page);
    if let Some(canonical) = meta.as_ref().and_then(|meta| meta.points_to.as_ref()) {
        let other = Meta::get(client, canonical).await?;
        if other.is_some_and(|other| other.kind == Kind::Page && other.points_to.is_none()) {
            meta = None;
        }
    }
    let mut postings = Postings::default();
    if let Some(meta) = &meta {
        let family = |name: &'static str| {
            row.cells
                .iter()
                .filter(move |cell| cell.family == name)
                .flat_map(|cell| str::from_utf8(&cell.value))
        };
        postings.add_text(meta, family("text"));
        postings.add_place(meta);
        postings.add_anchors(family("anchor"));
    }
    let (own, column) = (format!("#words {key}"), bytes::Bytes::from(key.to_owned()));
    let before = transaction.get(table, Query::row(&own).versions(1)).await?.unwrap_or_default();
    for word in before
        .cells
        .iter()
        .flat_map(|cell| cell.value.split(|byte| *byte == b'\n'))
        .filter(|word| !word.is_empty())
    {
        transaction.mutate(table, word.to_vec(), [Mutation::delete("fresh", column.clone())]);
    }
    let words = postings.0.keys().map(String::as_str).collect::<Vec<_>>().join("\n");
    transaction.mutate(table, own, [Mutation::delete_row(), Mutation::set("fresh", "", words)]);
    for (word, hits) in postings.0 {
        let mut posting = Vec::new();
        hits.encode(0, &mut posting);
        transaction.mutate(table, word, [Mutation::set("fresh", column.clone(), posting)]);
    }
    let listed = meta.as_ref().map(listing).unwrap_or_default();
    transaction.mutate(
        table,
        FRESH_ROW,
        [Mutation::delete("fresh", column.clone()), Mutation::set("fresh", column, listed)],
    );
    Ok(())
}

/// How many pages have changed since the index was built.
pub async fn count(client: &Client) -> Result<usize> {
    let Some(generation) = generation(client).await? else { return Ok(0) };
    Ok(client
        .get(&table(generation), Query::row(FRESH_ROW).versions(1))
        .await?
        .map_or(0, |row| row.cells.len() - 1))
}
