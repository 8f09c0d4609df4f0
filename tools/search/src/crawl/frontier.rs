//! What a pass has yet to visit. It is kept in a table as well, so a crawl that is killed goes on where it was.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use cairn_tabled::{Client, Mutation, Query};
use url::Url;

use crate::address::{Scope, key};

pub const FRONTIER: &str = "frontier";

#[derive(Default)]
pub struct Frontier {
    seen: HashSet<String>,
    /// By depth and key. One depth is finished before the next begins, so a URL's depth does not depend on timing.
    waiting: BTreeMap<u32, BTreeMap<String, Url>>,
    pub visited: usize,
}

impl Frontier {
    pub async fn load(client: &Client, scope: &Scope) -> Result<Frontier> {
        client.execute("CREATE TABLE IF NOT EXISTS frontier (url, done) MAX_VERSIONS 1 RETENTION 0").await?;
        let (mut frontier, mut scan) = (Frontier::default(), client.scan(FRONTIER, Query::prefix("")));
        while let Some(row) = scan.next().await? {
            let entry = || {
                str::from_utf8(row.value("url", "")?)
                    .ok()?
                    .split_once(' ')
                    .and_then(|(depth, url)| Some((depth.parse().ok()?, url.parse().ok()?)))
            };
            let (depth, url): (u32, Url) = entry().context("the table frontier is damaged")?;
            if scope.holds(&url) && row.value("done", "").is_some() {
                frontier.seen.insert(key(&url));
                frontier.visited += 1;
            } else if scope.holds(&url) {
                frontier.add(url, depth);
            }
        }
        Ok(frontier)
    }

    pub fn len(&self) -> usize {
        self.seen.len()
    }

    pub fn has(&self, url: &Url) -> bool {
        self.seen.contains(&key(url))
    }

    /// Returns the row to store, unless the URL has been seen.
    pub fn add(&mut self, url: Url, depth: u32) -> Option<(String, Mutation)> {
        let key = key(&url);
        if !self.seen.insert(key.clone()) {
            return None;
        }
        let row = (key.clone(), Mutation::set("url", "", format!("{depth} {url}")));
        self.waiting.entry(depth).or_default().insert(key, url);
        Some(row)
    }

    pub fn next_level(&mut self) -> Option<(u32, Vec<Url>)> {
        self.waiting.pop_first().map(|(depth, urls)| (depth, urls.into_values().collect()))
    }

    pub fn done(&mut self, key: String) -> (String, Mutation) {
        self.visited += 1;
        (key, Mutation::set("done", "", ""))
    }
}
