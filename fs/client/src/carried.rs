//! Attributes that travel with a new, small file's bytes.
//!
//! `tar` and `cp -p` write a file and then set its times, owner and mode, one call after another. While those
//! bytes are still waiting to be sent, the calls only add to what goes with them, so all reach the master in one step.

use crate::error::Fate;
use cairn_wire::{
    node::{Attr, AttrChange},
    time::Time,
};

#[derive(Clone)]
pub struct Carried {
    /// The batch that they go with. No later write joins it.
    pub batch: u64,
    pub change: AttrChange,
    /// Where the file ends with that batch.
    pub size: u64,
    /// Those that wrote the batch. Their `close` is the first call that can report a failure.
    pub handles: Vec<Fate>,
}

impl Carried {
    /// Makes the master's attributes what they will be once it has the batch.
    pub fn apply_to(&self, attr: &mut Attr, now: Time) {
        (attr.size, attr.mtime, attr.ctime) = (attr.size.max(self.size), now, now);
        self.change.apply_to(attr);
    }
}
