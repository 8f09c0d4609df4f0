//! A job: its plan, its log, and the state that every process derives from them.
//!
//! There is no master. Workers append claims and results to the job's log and all replay the same order,
//! so the first claim wins and the job outlives any one process.

mod event;
mod home;
mod log;
pub mod output;
mod plan;
pub mod schedule;
mod state;
pub mod submit;

pub use event::{End, Event, Progress, Report};
pub use home::Home;
pub use log::{Log, now};
pub use plan::Plan;
pub use state::{Attempt, Outcome, PhaseState, State};
