//! `mr`, a MapReduce engine that keeps its jobs on a shared mount, and its API for jobs written in Rust.
//!
//! ```no_run
//! use cairn_mr::{Context, Job, Mapper, Reducer, Result, Values};
//!
//! struct Lengths;
//!
//! impl Mapper for Lengths {
//!     fn map(&mut self, line: &[u8], context: &mut Context) -> Result {
//!         context.emit(line.len().to_string(), "");
//!         Ok(())
//!     }
//! }
//!
//! impl Reducer for Lengths {
//!     fn reduce(&mut self, length: &[u8], lines: &mut Values, context: &mut Context) -> Result {
//!         let count = std::iter::from_fn(|| lines.next_value().map(drop)).count();
//!         context.emit(length, count.to_string());
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Job::new("lengths", Lengths).reducer(Lengths).main()
//! }
//! ```

mod api;
mod cli;
mod draft;
mod failure;
mod input;
mod job;
mod meter;
mod options;
mod parts;
mod patterns;
mod place;
mod program;
mod runner;
mod script;
mod shuffle;
mod streaming;
mod table;
mod task;
mod work;
mod worker;
mod xattr;

pub use api::{Combiner, Comparator, Context, Job, Mapper, Partitioner, Reducer, Result, Values};
#[doc(hidden)]
pub use cli::{command, main};

/// What the fuzzer calls. It may change in any release.
#[doc(hidden)]
pub mod parsers {
    pub use crate::input::list;
    pub use crate::job::schedule::{Chooser, abandoned};
    pub use crate::job::{Plan, State};
    pub use crate::meter::Meter;
    pub use crate::shuffle::run::{Cursor, RunWriter, spans};
    pub use crate::streaming::{Aggregate, Config, KeyFields, Selection, split_command};
    pub use crate::table::{Clock, Decimal, Number, Period, ReadOptions, Table, View};
}
