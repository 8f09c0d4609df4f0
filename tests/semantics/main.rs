//! What a file does, checked on real mounts. Each module covers some rows of docs/semantics.md.

#[path = "../harness/mod.rs"]
mod harness;

mod appends;
mod attributes;
mod bounds;
mod calls;
mod durability;
mod growing;
mod inner_mounts;
mod locks;
mod losses;
mod model;
mod mounts;
mod names;
mod outages;
mod overwrites;
mod permissions;
mod programs;
mod reads;
mod records;
mod replacing;
mod restarts;
mod signals;
mod sizes;
mod space;
mod swaps;
