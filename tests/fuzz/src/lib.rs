//! Cairn's parsers and servers as targets for a fuzzer. None may panic, hang, or allocate what the input only claims.

pub mod bench;
pub mod memory;
pub mod target;
pub mod targets;
