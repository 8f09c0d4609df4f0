//! Which pages match, and in what order.
//!
//! Every page that has the words is scored from its postings. Hits are read only for the best of them, to check
//! phrases and to reward words that stand close together.

use std::collections::HashMap;

use super::pages::Pages;
use super::parse::{Clause, Request};
use crate::index::posting::List;

/// So many of the best matches are ordered again by proximity. It is the same for every page of results.
const RERANKED: usize = 100;
/// BM25's k1: how soon more of a word stops counting.
const SATURATION: f64 = 1.2;
/// BM25's b: how much a page's length counts.
const LENGTH_WEIGHT: f64 = 0.5;

/// What each sign is worth. Those of a word are from 0 to 1, and rare words count for more.
mod weight {
    pub const TEXT: f64 = 2.5;
    pub const TITLE: f64 = 3.0;
    pub const HEADING: f64 = 0.7;
    pub const URL: f64 = 1.0;
    pub const CASE: f64 = 0.6;
    pub const PROXIMITY: f64 = 1.5;
    /// For the logarithm of the number of pages whose links use the word, or use just the query.
    pub const LINKS: f64 = 0.25;
    pub const NAMED_BY_LINKS: f64 = 0.5;
    pub const NAMED_BY_TITLE: f64 = 1.5;
    /// For the logarithm of PageRank.
    pub const RANK: f64 = 0.15;
}

pub struct Match {
    pub page: u32,
    pub score: f64,
    /// Of the words in its text at which to show it, the best first.
    pub positions: Vec<u32>,
}

struct Word<'a> {
    list: &'a List,
    /// Its part of the query's weight.
    share: f64,
    times: u32,
    capitalisation: u8,
}

pub struct Ranking<'a> {
    request: &'a Request,
    pages: &'a Pages,
    lists: &'a HashMap<String, List>,
    words: Vec<Word<'a>>,
    name: Option<&'a List>,
}

impl<'a> Ranking<'a> {
    /// `lists` has every word of the request.
    pub fn new(
        request: &'a Request,
        pages: &'a Pages,
        lists: &'a HashMap<String, List>,
        name: Option<&'a List>,
    ) -> Ranking<'a> {
        let mut words: Vec<Word> = Vec::new();
        for (word, capitalisation) in request.wanted() {
            let list = &lists[word];
            match words.iter_mut().find(|known| std::ptr::eq(known.list, list)) {
                Some(known) => (known.times, known.capitalisation) = (known.times + 1, capitalisation),
                None => words.push(Word {
                    list,
                    share: (1.0 + pages.count() as f64 / (list.len() as f64 + 0.5)).ln(),
                    times: 1,
                    capitalisation,
                }),
            }
        }
        let total: f64 = words.iter().map(|word| word.share).sum();
        for word in &mut words {
            word.share /= total;
        }
        Ranking { request, pages, lists, words, name }
    }

    fn score(&self, number: u32) -> Option<f64> {
        let page = self.pages.get(number);
        let length = 1.0 - LENGTH_WEIGHT
            + LENGTH_WEIGHT * f64::from(page.words) / self.pages.built.usual_words.max(1.0);
        let (mut score, mut title, mut title_words) = (0.0, 0.0, 0);
        for word in &self.words {
            let posting = word.list.get(number)?;
            let count = f64::from(posting.count + posting.bold + 2 * posting.headings);
            let part = |found: u32| f64::from(found.min(word.times)) / f64::from(word.times);
            // A word in lower case may be the start of a sentence, so only a title or heading speaks for that.
            let same_case =
                posting.cases >> word.capitalisation & if word.capitalisation == 0 { 0x01 } else { 0x11 };
            score += word.share
                * (weight::TEXT * count / (count + SATURATION * length)
                    + weight::HEADING * part(posting.headings)
                    + weight::URL * part(posting.url)
                    + weight::CASE * f64::from(same_case.count_ones()) / 2.0
                    + weight::LINKS * f64::from(posting.links).ln_1p());
            title += word.share * part(posting.title);
            title_words += posting.title.min(word.times);
        }
        score += weight::TITLE
            * title
            * title
            * (1.0 + f64::from(title_words) / f64::from(page.title_words.max(1)))
            / 2.0;
        if let Some(posting) = self.name.and_then(|name| name.get(number)) {
            score += weight::NAMED_BY_LINKS * f64::from(posting.links).ln_1p()
                + weight::NAMED_BY_TITLE * f64::from(posting.title);
        }
        Some(score + weight::RANK * (page.rank * self.pages.count() as f64).ln())
    }

    fn has(&self, number: u32, clause: &Clause) -> bool {
        let Some(postings) =
            clause.words.iter().map(|word| self.lists[word].get(number)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        let is_file = self.pages.get(number).key.starts_with("file/");
        let is_named = postings.iter().all(|posting| posting.title > 0 || is_file && posting.url > 0);
        if postings.len() == 1 || clause.is_name && is_named {
            return true;
        }
        let mut starts = self.lists[&clause.words[0]].positions(number);
        for (word, distance) in clause.words[1..].iter().zip(1..) {
            let positions = if starts.is_empty() { Vec::new() } else { self.lists[word].positions(number) };
            starts.retain(|start| positions.binary_search(&(start + distance)).is_ok());
        }
        !starts.is_empty()
    }

    /// How close together the words come, from 0 to 1, and where in the text after the title they first come that close.
    fn proximity(&self, number: u32) -> (f64, Option<u32>) {
        let each = self.words.iter().enumerate().flat_map(|(word, it)| {
            it.list.positions(number).into_iter().map(move |position| (position, word))
        });
        let mut hits: Vec<(u32, usize)> = each.collect();
        hits.sort();
        let (mut latest, mut closest, mut shown) = (vec![None; self.words.len()], u32::MAX, None);
        for (position, word) in hits {
            latest[word] = Some(position);
            if let Some(&Some(start)) = latest.iter().min() {
                closest = closest.min(position - start);
                if start >= self.pages.get(number).title_words
                    && shown.is_none_or(|(width, _)| position - start < width)
                {
                    shown = Some((position - start, start));
                }
            }
        }
        ((self.words.len() - 1) as f64 / f64::from(closest.max(1)), shown.map(|(_, start)| start))
    }

    /// At least the best `count`, if there are so many.
    pub fn best(&self, count: usize) -> Vec<Match> {
        let Some(rarest) = self.words.iter().min_by_key(|word| word.list.len()) else { return Vec::new() };
        let first = |page| {
            self.words
                .iter()
                .filter_map(|word| Some((word.list.get(page)?.first, word.list.len())))
                .filter(|(first, _)| *first > 0)
                .min_by_key(|(_, pages)| *pages)
        };
        let allowed = rarest.list.pages().filter(|page| self.request.allows(&self.pages.get(*page).key));
        let mut all: Vec<Match> = allowed
            .filter_map(|page| Some(Match { page, score: self.score(page)?, positions: Vec::new() }))
            .collect();
        let order = |a: &Match, b: &Match| b.score.total_cmp(&a.score).then(a.page.cmp(&b.page));
        all.sort_unstable_by(order);
        let holds = |found: &Match| {
            self.request.clauses.iter().all(|clause| self.has(found.page, clause) != clause.is_excluded)
        };
        let mut best: Vec<Match> = all.into_iter().filter(holds).take(count.max(RERANKED)).collect();
        for (place, found) in best.iter_mut().enumerate() {
            let (closeness, position) = if self.words.len() > 1 && place < RERANKED {
                self.proximity(found.page)
            } else {
                (0.0, None)
            };
            found.score += weight::PROXIMITY * closeness;
            found.positions = position.into_iter().chain(first(found.page).map(|(first, _)| first)).collect();
        }
        best.sort_by(order);
        best
    }
}
