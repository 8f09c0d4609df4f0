//! The inverted index: one table for each time that it is built, `index-N`.
//!
//! | row | columns |
//! |---|---|
//! | a word | `postings:S` and `hits:S` in shards, and `fresh:KEY` for each page that has it and has changed since |
//! | `=` and some words | the same, for pages that are called just that, by their title or by links |
//! | `#pages` | `postings:S`: each page's length and key, in the order of their numbers |
//! | `#ranks` | `postings:S`: their PageRanks |
//! | `#fresh` | `fresh:KEY`: the length of each page that has changed since |
//! | `#words KEY` | `fresh:`: that page's rows |

pub mod build;
pub mod fresh;
pub mod job;
pub mod page;
mod pagerank;
pub mod posting;

pub const PAGES_ROW: &str = "#pages";
pub const RANKS_ROW: &str = "#ranks";
pub const FRESH_ROW: &str = "#fresh";
/// A long list is cut into cells of about this size.
pub const SHARD_BYTES: usize = 2 << 20;

pub fn table(generation: i64) -> String {
    format!("index-{generation}")
}

pub fn shard_name(number: usize) -> String {
    format!("{number:04}")
}
