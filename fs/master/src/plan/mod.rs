//! Decisions about replicas and shards. Nothing here waits, reads a clock or calls a server.

pub mod balance;
pub mod fleet;
pub mod holders;
pub mod length;
pub mod margin;
pub mod orphans;
pub mod placement;
pub mod repack;
pub mod repair;
pub mod room;
pub mod slowness;
pub mod step;
pub mod stripes;
pub mod survey;
pub mod verdict;
