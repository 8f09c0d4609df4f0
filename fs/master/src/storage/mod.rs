//! What a master keeps on its disk: the Raft log, and a checkpoint of the state that it builds.

pub mod backend;
pub mod database;
pub mod kept;
pub mod kv;
pub mod log;
pub mod pages;
pub mod reserve;
