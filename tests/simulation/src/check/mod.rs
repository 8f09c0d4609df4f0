//! The promises that a run must have kept.

pub mod files;
pub mod holes;
pub mod logs;
pub mod names;
pub mod trees;
