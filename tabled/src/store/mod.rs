//! Cells in memory and in files. Nothing here knows of a socket, a log or a clock.
//!
//! Every change is an [`item::Item`] that carries the time at which it was written. A read gathers a row's items
//! from all layers and replays them in that order ([`history`]), so the layers themselves need no order.

mod block;
pub mod files;
pub mod history;
mod index;
pub mod item;
pub mod layers;
pub mod memtable;
mod newest;
pub mod sstable;
mod stamp;
