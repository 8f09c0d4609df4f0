//! A world of machines, with a network, disks and clocks that a seed decides.
//!
//! The world knows nothing of Cairn's protocols. The `cairn-simulation` program runs a cluster in it, and
//! `check` judges the history. The program is an example, since `cargo install --git` wants all of a
//! repository's executables in one package.

pub mod check;
pub mod dice;
pub mod disk;
pub mod history;
pub mod record;
pub mod world;
