//! Turns one page into its postings.

use std::collections::HashMap;

use super::posting::Hits;
use crate::address::decoded;
use crate::repository::Meta;
use crate::text::{self, Prominence};
use crate::words::{capitalisation, fold, folded, parts, spans};

/// A name has at most so many words.
const NAME_WORDS: usize = 8;

/// The row of the pages that are called by just these words.
pub fn name_row(words: &[String]) -> Option<String> {
    (1..=NAME_WORDS).contains(&words.len()).then(|| format!("={}", words.join(" ")))
}

pub fn words_of(text: &str) -> Vec<String> {
    spans(text).map(|span| folded(&text[span])).collect()
}

/// By row.
#[derive(Default)]
pub struct Postings(pub HashMap<String, Hits>);

impl Postings {
    fn of(&mut self, row: &str) -> &mut Hits {
        if !self.0.contains_key(row) {
            self.0.insert(row.to_owned(), Hits::default());
        }
        self.0.get_mut(row).expect("it was just put there")
    }

    /// The pieces of the page's text, in order.
    pub fn add_text<'a>(&mut self, meta: &Meta, pieces: impl Iterator<Item = &'a str>) {
        let (mut word, mut position) = (String::new(), 0);
        for piece in pieces {
            for (span, prominence) in text::words(piece) {
                fold(&piece[span.clone()], &mut word);
                let (hits, case) = (self.of(&word), capitalisation(&piece[span]));
                hits.add(position, case, prominence);
                let posting = &mut hits.posting;
                posting.count += 1;
                posting.bold += u32::from(prominence == Prominence::Bold);
                posting.headings += u32::from(prominence == Prominence::Heading);
                posting.title += u32::from(prominence == Prominence::Title);
                posting.cases |=
                    (if matches!(prominence, Prominence::Heading | Prominence::Title) { 0x11 } else { 0x10 })
                        << case;
                if posting.first == 0 && prominence != Prominence::Title {
                    posting.first = position;
                }
                position += 1;
            }
        }
        // A title often goes on with what the page is about, or the name of its site.
        let name = [" - ", " — ", " – ", " | ", " · ", ": "]
            .iter()
            .fold(&meta.title[..], |title, dash| title.split(dash).next().unwrap_or(title));
        if let Some(row) = name_row(&words_of(name)) {
            self.of(&row).posting.title = 1;
        }
        // A word in a web page's address alone does not make a page a match.
        let path = decoded(meta.url.splitn(4, '/').nth(3).unwrap_or_default());
        for word in words_of(&path) {
            if let Some(hits) = self.0.get_mut(&word) {
                hits.posting.url += 1;
            }
        }
    }

    /// The words of a file's path find it, and those of its name count as its title's do.
    pub fn add_place(&mut self, meta: &Meta) {
        let name_at = meta.place.rfind('/').unwrap_or(0);
        for span in spans(&meta.place) {
            for part in parts(&meta.place[span.clone()]) {
                let posting = &mut self.of(&folded(part)).posting;
                posting.url = posting.url.max(1);
                posting.title = posting.title.max(u32::from(span.start >= name_at));
            }
        }
    }

    /// For each page that links here, the texts of its links, one on each line.
    pub fn add_anchors<'a>(&mut self, anchors: impl Iterator<Item = &'a str>) {
        let mut distinct: HashMap<&str, u32> = HashMap::new();
        for texts in anchors {
            *distinct.entry(texts).or_default() += 1;
        }
        for (texts, pages) in distinct {
            let lines = texts.lines().map(words_of);
            let mut rows: Vec<String> =
                lines.flat_map(|words| name_row(&words).into_iter().chain(words)).collect();
            rows.sort();
            rows.dedup();
            for row in &rows {
                self.of(row).posting.links += pages;
            }
        }
    }
}

/// A page's line in the list of pages.
pub fn listing(meta: &Meta) -> String {
    format!("{} {}", meta.words, spans(&meta.title).count())
}
