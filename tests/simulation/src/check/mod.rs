//! The promises that a run must have kept.

pub mod logs;
pub mod names;
