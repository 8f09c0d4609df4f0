//! Answers a query from the index.

mod pages;
mod parse;
mod rank;
mod snippet;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use cairn_tabled::{Client, Error, Query, Row, Transaction};
use futures::future::try_join_all;
use serde_json::{Value, json};

pub use parse::Request;
pub use snippet::snippet;

use crate::index::page::name_row;
use crate::index::posting::List;
use crate::index::{FRESH_ROW, table};
use crate::repository::{Kind, Meta, PAGES, piece_name};
use crate::store::generation;
use crate::text::PIECE_WORDS;
use pages::{Built, Pages};
use rank::{Match, Ranking};

/// No result lies further down.
pub const MOST_RESULTS: usize = 1000;

pub struct Found {
    pub url: String,
    pub title: String,
    snippet: String,
    /// The bytes of the snippet that are the query's words.
    marks: Vec<Range<usize>>,
    score: f64,
    hash: String,
}

/// A stretch of a snippet.
pub enum Run<'a> {
    Plain(&'a str),
    /// One of the query's words.
    Marked(&'a str),
}

impl Found {
    /// The whole snippet, in order.
    pub fn runs(&self) -> Vec<Run<'_>> {
        let mut runs = Vec::new();
        let mut done = 0;
        for mark in &self.marks {
            runs.push(Run::Plain(&self.snippet[done..mark.start]));
            runs.push(Run::Marked(&self.snippet[mark.clone()]));
            done = mark.end;
        }
        runs.push(Run::Plain(&self.snippet[done..]));
        runs
    }

    pub fn json(&self) -> Value {
        let chars = |at: usize| self.snippet[..at].chars().count();
        let highlights: Vec<_> = self.marks.iter().map(|mark| [chars(mark.start), chars(mark.end)]).collect();
        json!({ "url": self.url, "title": self.title, "snippet": self.snippet, "highlights": highlights, "score": (self.score * 1e4).round() / 1e4 })
    }
}

pub struct Searcher {
    client: Client,
    known: tokio::sync::Mutex<Known>,
}

/// The pages as they were last read.
#[derive(Default)]
struct Known {
    generation: i64,
    /// The index's last change since it was built.
    change: Option<Bytes>,
    pages: Arc<Pages>,
}

impl Searcher {
    pub fn new(client: Client) -> Searcher {
        Searcher { client, known: Default::default() }
    }

    /// The index's table, and a view of it at one moment.
    async fn open(&self) -> Result<(String, Transaction, Arc<Pages>)> {
        let (generation, view) = tokio::join!(generation(&self.client), self.client.begin());
        let generation = generation?
            .context("there is no index yet; `search crawl` builds one at the end of its first pass")?;
        let (table, view) = (table(generation), view?);
        let change = view
            .get(&table, Query::row(FRESH_ROW).column("fresh", ""))
            .await?
            .map(|row| row.cells[0].value.clone());
        let mut known = self.known.lock().await;
        if known.generation != generation || known.change != change {
            let built = if known.generation == generation {
                known.pages.built.clone()
            } else {
                Arc::new(Built::load(&self.client, &table).await?)
            };
            let changes = view.get(&table, Query::row(FRESH_ROW).versions(1)).await?.unwrap_or_default();
            *known = Known { generation, change, pages: Arc::new(Pages::new(built, &changes)) };
        }
        Ok((table, view, known.pages.clone()))
    }

    /// Each page's URL and PageRank.
    pub async fn pages(&self) -> Result<Vec<(String, f64)>> {
        let (.., pages) = self.open().await?;
        let all = crate::repository::all(&self.client).await?;
        Ok(pages.all().filter_map(|page| Some((all.get(&page.key)?.url.clone(), page.rank))).collect())
    }

    /// The results in `places`, best first, and how many there are in all. It may stop counting at `most`.
    pub async fn search(
        &self,
        request: &Request,
        places: Range<usize>,
        most: usize,
    ) -> Result<(Vec<Found>, usize)> {
        match self.search_once(request, places.clone(), most).await {
            // The index has just been rebuilt.
            Err(error) if matches!(error.downcast_ref(), Some(Error::NotFound(_) | Error::Conflict(_))) => {
                self.search_once(request, places, most).await
            }
            found => found,
        }
    }

    async fn search_once(
        &self,
        request: &Request,
        places: Range<usize>,
        most: usize,
    ) -> Result<(Vec<Found>, usize)> {
        let (table, view, pages) = self.open().await?;
        let wanted: Vec<String> = request.wanted().map(|(word, _)| word.clone()).collect();
        let name = name_row(&wanted);
        let rows: HashSet<&String> =
            request.clauses.iter().flat_map(|clause| &clause.words).chain(&name).collect();
        let needs_hits = wanted.len() > 1 || request.clauses.iter().any(|clause| clause.words.len() > 1);
        let read = |word: &String| {
            let query = Query::row(word).family("postings").family("fresh").versions(1);
            view.get(&table, if needs_hits { query.family("hits") } else { query })
        };
        let read = try_join_all(rows.iter().map(|word| read(word)).collect::<Vec<_>>()).await?;
        let lists = rows
            .into_iter()
            .zip(read)
            .map(|(word, row)| Ok((word.clone(), list(&row.unwrap_or_default(), &pages)?)));
        let lists: HashMap<String, List> = lists.collect::<Result<_>>()?;
        let best =
            Ranking::new(request, &pages, &lists, name.map(|name| &lists[&name])).best(places.end.max(most));
        let shown = best
            .iter()
            .take(places.end)
            .skip(places.start)
            .map(|found| self.show(&pages.get(found.page).key, found, &wanted));
        let mut results: Vec<Found> =
            try_join_all(shown.collect::<Vec<_>>()).await?.into_iter().flatten().collect();
        let mut texts = HashSet::new();
        // Duplicates that have come since the index was built.
        results.retain(|found| texts.insert(found.hash.clone()));
        Ok((results, best.len()))
    }

    /// Nothing if the crawler has found it gone.
    async fn show(&self, key: &str, found: &Match, wanted: &[String]) -> Result<Option<Found>> {
        let read = |piece: usize| async move {
            let query = Query::row(key).column("meta", "").column("text", piece_name(piece));
            self.client.get(PAGES, query).await.map(Option::unwrap_or_default)
        };
        let likely = found.positions.first().map_or(0, |position| *position as usize / PIECE_WORDS);
        let mut row = read(likely).await?;
        let Some(meta) = Meta::of(&row)?.filter(|meta| meta.kind == Kind::Page) else { return Ok(None) };
        let own = found.positions.iter().find(|position| meta.menu_at.is_none_or(|menu| **position < menu));
        let position = own.copied().unwrap_or(0) as usize;
        let (piece, position) = (position / PIECE_WORDS, position % PIECE_WORDS);
        // The best place was in a menu.
        if piece != likely {
            row = read(piece).await?;
        }
        let text = String::from_utf8_lossy(row.value("text", piece_name(piece)).map_or(&[][..], |text| text));
        let menu_at = meta.menu_at.map(|at| at as usize - piece * PIECE_WORDS);
        let (snippet, marks) = snippet(&text, position, piece == 0, menu_at, wanted);
        let Meta { url, title, hash, .. } = meta;
        Ok(Some(Found { url, title, snippet, marks, score: found.score, hash }))
    }

    pub async fn has_page(&self, key: &str) -> Result<bool> {
        Ok(Meta::get(&self.client, key).await?.is_some_and(|meta| meta.kind == Kind::Page))
    }
}

fn list(row: &Row, pages: &Pages) -> Result<List> {
    let mut list = List::default();
    let family = |name: &'static str| row.cells.iter().filter(move |cell| cell.family == name);
    for shard in family("postings") {
        list.add_shard(
            &shard.value,
            row.value("hits", &shard.qualifier).cloned().unwrap_or_default(),
            |page| pages.is_current(page),
        )?;
    }
    for cell in family("fresh") {
        if let Some(page) = pages.fresh_number(&cell.qualifier) {
            list.add_fresh(page, &cell.value)?;
        }
    }
    Ok(list)
}
