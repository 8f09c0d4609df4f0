//! A search engine for a team's own sites and documents, on the whole stack: pages and the index are tables, `mr` builds
//! the index, and changes travel over a topic. The command line is its only interface.

mod address;
mod cli;
mod crawl;
mod folders;
mod index;
mod log;
mod query;
mod read;
mod repository;
mod store;
mod text;
mod web;
mod words;

#[doc(hidden)]
pub use cli::{command, main};

/// What the fuzzer calls. It may change in any release.
#[doc(hidden)]
pub mod parsers {
    pub use crate::index::posting::{List, Posting};
    pub use crate::query::{Request, snippet};
    pub use crate::read::{Format, read};
    pub use crate::text::{pieces, plain};
}
