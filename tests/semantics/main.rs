//! What a file does, checked on real mounts. Each module covers some rows of docs/reference/semantics.md.

#[path = "../harness/mod.rs"]
mod harness;

mod appends;
mod attributes;
mod bounds;
mod caching;
mod calls;
mod copies;
mod counts;
mod drafts;
mod durability;
mod growing;
mod inner_mounts;
mod locks;
mod losses;
mod mappings;
mod memory;
mod model;
mod mounts;
mod names;
mod outages;
mod overwrites;
mod packing;
mod permissions;
mod programs;
mod reads;
mod records;
mod replacing;
mod restarts;
mod signals;
mod sizes;
mod snapshots;
mod space;
mod swaps;
mod trash;
