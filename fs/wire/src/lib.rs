//! What all of Cairn's processes share: ids, the block format, messages, the cluster file, and the
//! interfaces through which they reach the network and the disk.
//!
//! This crate is internal. Programs use `cairn-client`, which re-exports what they need.

pub mod backup;
pub mod block;
pub mod chunk_api;
pub mod cluster;
pub mod codec;
pub mod control;
pub mod disk;
pub mod draft;
pub mod grant;
mod heartbeat;
pub mod host;
pub mod ids;
pub mod index;
pub mod kept;
pub mod latency;
mod leader_search;
mod lenient;
pub mod limits;
pub mod location;
pub mod master_api;
pub mod masters;
pub mod mount_record;
pub mod node;
pub mod os;
pub mod pass;
pub mod quota;
pub mod redundancy;
pub mod refusal;
pub mod rotation;
pub mod rpc;
pub mod status;
pub mod stripe;
pub mod time;
mod tls;
pub mod trash;
pub mod turns;
pub mod version;
