//! What a query needs to know of every page. It is read once for each index.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use cairn_tabled::{Client, Query, Row};

use crate::index::{PAGES_ROW, RANKS_ROW};

pub struct Page {
    pub key: String,
    pub words: u32,
    pub title_words: u32,
    pub rank: f64,
}

/// The pages as the index was built, in the order of their keys and numbers.
#[derive(Default)]
pub struct Built {
    pub pages: Vec<Page>,
    pub usual_words: f64,
}

/// Those, and the pages that have changed since, which are numbered after them.
#[derive(Default)]
pub struct Pages {
    pub built: Arc<Built>,
    fresh: Vec<Page>,
    numbers: HashMap<String, u32>,
    outdated: HashSet<u32>,
}

fn page(listing: &str, key: &str, rank: f64) -> Option<Page> {
    let (words, title_words) = listing.split_once(' ')?;
    Some(Page {
        key: key.to_owned(),
        words: words.parse().ok()?,
        title_words: title_words.parse().ok()?,
        rank,
    })
}

impl Built {
    pub async fn load(client: &Client, table: &str) -> Result<Built> {
        let whole = async |row| {
            let row = client.get(table, Query::row(row)).await?.unwrap_or_default();
            anyhow::Ok(row.cells.iter().map(|cell| &cell.value[..]).collect::<Vec<_>>().concat())
        };
        let (list, ranks) = (String::from_utf8(whole(PAGES_ROW).await?)?, whole(RANKS_ROW).await?);
        let pages = list.lines().zip(ranks.as_chunks().0).map(|(line, rank)| {
            let (listing, key) = line.split_at(line.match_indices(' ').nth(1)?.0);
            page(listing, &key[1..], f64::from_le_bytes(*rank))
        });
        let pages: Vec<Page> =
            pages.collect::<Option<_>>().context("the index's list of pages is damaged")?;
        let usual_words =
            pages.iter().map(|page| f64::from(page.words)).sum::<f64>() / pages.len().max(1) as f64;
        Ok(Built { pages, usual_words })
    }
}

impl Pages {
    /// A page that is new has the least rank there can be, until the index is next built.
    pub fn new(built: Arc<Built>, changes: &Row) -> Pages {
        let mut pages = Pages { built: built.clone(), ..Pages::default() };
        for cell in changes.cells.iter().filter(|cell| !cell.qualifier.is_empty()) {
            let key = String::from_utf8_lossy(&cell.qualifier);
            let old = built.pages.binary_search_by(|page| page.key[..].cmp(&key)).ok();
            pages.outdated.extend(old.map(|old| old as u32));
            let rank = old.map_or(0.15 / built.pages.len().max(1) as f64, |old| built.pages[old].rank);
            if let Some(page) = page(&String::from_utf8_lossy(&cell.value), &key, rank) {
                pages.numbers.insert(key.into_owned(), (built.pages.len() + pages.fresh.len()) as u32);
                pages.fresh.push(page);
            }
        }
        pages
    }

    pub fn count(&self) -> usize {
        self.built.pages.len() - self.outdated.len() + self.fresh.len()
    }

    /// Whether the postings that were built for this number still hold.
    pub fn is_current(&self, number: u32) -> bool {
        (number as usize) < self.built.pages.len() && !self.outdated.contains(&number)
    }

    pub fn fresh_number(&self, key: &[u8]) -> Option<u32> {
        self.numbers.get(str::from_utf8(key).ok()?).copied()
    }

    pub fn get(&self, number: u32) -> &Page {
        self.built
            .pages
            .get(number as usize)
            .unwrap_or_else(|| &self.fresh[number as usize - self.built.pages.len()])
    }

    pub fn all(&self) -> impl Iterator<Item = &Page> {
        (0..)
            .zip(&self.built.pages)
            .filter(|(number, _)| self.is_current(*number))
            .map(|(_, page)| page)
            .chain(&self.fresh)
    }
}
