//! A world of machines, with a network, disks and clocks that a seed decides.
//!
//! It knows nothing of Cairn's protocols. The `cairn-simulation` program runs a cluster in it.

pub mod dice;
pub mod disk;
pub mod world;
