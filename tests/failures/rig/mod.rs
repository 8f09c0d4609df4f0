//! Clusters whose servers are started one by one, as an operator would on several machines, and the
//! programs that use them while they fail. The failover benchmark shares this with the tests.

// The tests and the benchmark each use their own part.
#![allow(dead_code, unused_imports)]

mod distance;
mod ledger;
mod network;
mod replicas;
mod site;
mod slow_calls;
mod worker;

pub use distance::delay;
pub use ledger::{Ack, Ledger, close};
pub use network::Network;
pub use replicas::{noise, spoil};
pub use site::{Machine, Plan, Site};
pub use worker::Worker;
