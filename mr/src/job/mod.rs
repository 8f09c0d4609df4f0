//! A job: its plan, its log, and the state that every process derives from them.
//!
//! There is no master. Workers append claims and results to the job's log and all replay the same order,
//! so the first claim wins and the job outlives any one process.

pub mod commit;
mod home;
mod log;
pub mod output;
mod plan;
pub mod schedule;
mod state;
pub mod submit;
pub mod xattr;

pub use home::Home;
pub use log::{AttemptId, Counters, End, Event, Log, Phase, Progress, Report, TaskId, now};
pub use plan::{Place, Plan, Program, Settings};
pub use state::{Attempt, Outcome, PhaseState, State};
