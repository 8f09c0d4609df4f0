//! Particular bad inputs, and what Cairn must do with each.

mod findings;
mod later;
mod migration;
mod refusals;
