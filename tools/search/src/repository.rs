//! The table `pages`. A row's key is its URL with the host reversed.
//!
//! | column | holds |
//! |---|---|
//! | `contents:` | the bytes as fetched, in three versions |
//! | `anchor:KEY` | the text of the links to this page on the page with that key, one on each line |
//! | `links:` | the URLs that this page leads to, one on each line |
//! | `meta:` | [`Meta`], as JSON |
//! | `text:N` | the Nth piece of its text |

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cairn_tabled::{Client, Query, Row};
use serde::{Deserialize, Serialize};

pub const PAGES: &str = "pages";
/// A chain of redirects or canonical links is followed no further.
const HOPS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Page,
    Redirect,
    /// It is there, and only its links count: a directory, or a page that asks not to be indexed.
    Unlisted,
    #[default]
    Gone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub kind: Kind,
    pub url: String,
    pub title: String,
    pub words: u32,
    /// Of its text. Pages with the same are duplicates.
    pub hash: String,
    /// Of all that was fetched.
    pub version: String,
    /// The key of a redirect's target, or of the page's canonical address.
    pub points_to: Option<String>,
    pub etag: Option<String>,
    pub last_modified: Option<String>,
    /// See `Scope::place_of`. A web page has none.
    pub place: String,
    /// The word of its text at which its menus begin.
    pub menu_at: Option<u32>,
    /// The `READING` that made the row.
    pub reading: u32,
    /// When its row last changed, in microseconds.
    pub changed: i64,
}

impl Meta {
    pub async fn get(client: &Client, key: &str) -> Result<Option<Meta>> {
        Meta::of(&client.get(PAGES, Query::row(key).family("meta")).await?.unwrap_or_default())
    }

    pub fn of(row: &Row) -> Result<Option<Meta>> {
        let meta = row.value("meta", "").map(|json| serde_json::from_slice(json)).transpose();
        meta.with_context(|| format!("the row {} of the table pages is damaged", row.key.escape_ascii()))
    }
}

pub fn piece_name(number: usize) -> String {
    format!("{number:06}")
}

/// Every row that has been fetched, by key.
pub async fn all(client: &Client) -> Result<BTreeMap<String, Meta>> {
    let (mut scan, mut all) = (client.scan(PAGES, Query::prefix("").family("meta")), BTreeMap::new());
    while let Some(row) = scan.next().await? {
        all.extend(Meta::of(&row)?.map(|meta| (String::from_utf8_lossy(&row.key).into_owned(), meta)));
    }
    Ok(all)
}

/// For each key that leads to a page, the key under which that page is shown.
///
/// Redirects and canonical links are followed as far as they lead to a page. Of pages with the same text, the one with
/// the shortest URL stands for all. Neither depends on the order in which they were fetched.
pub fn fold(all: &BTreeMap<String, Meta>) -> BTreeMap<&str, &str> {
    fn destination<'a>(all: &'a BTreeMap<String, Meta>, key: &'a str) -> Option<&'a str> {
        let mut chain: Vec<(&str, &Meta)> = Vec::new();
        let mut next = all.get_key_value(key);
        while chain.len() < HOPS
            && let Some((key, meta)) = next
        {
            if let Some(start) = chain.iter().position(|(seen, _)| seen == key) {
                // Pages that name each other as canonical.
                let least = chain[start..]
                    .iter()
                    .filter(|(_, meta)| meta.kind == Kind::Page)
                    .map(|(key, _)| *key)
                    .min();
                if least.is_some() {
                    return least;
                }
                break;
            }
            chain.push((key, meta));
            next = meta.points_to.as_ref().and_then(|target| all.get_key_value(target));
        }
        chain.iter().rfind(|(_, meta)| meta.kind == Kind::Page).map(|(key, _)| *key)
    }
    let destinations: Vec<(&str, &str)> =
        all.keys().filter_map(|key| Some((&key[..], destination(all, key)?))).collect();
    let mut by_text: BTreeMap<&str, &str> = BTreeMap::new();
    for (_, page) in &destinations {
        let best = by_text.entry(&all[*page].hash).or_insert(page);
        *best = std::cmp::min_by_key(*best, *page, |key| (key.len(), *key));
    }
    destinations.into_iter().map(|(key, page)| (key, by_text[&all[page].hash[..]])).collect()
}
