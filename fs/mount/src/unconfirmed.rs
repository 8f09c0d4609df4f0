//! The answers that threads are not known to have taken. `latecomers` looks into them.

use crate::callers::{Caller, Sighting};
use cairn_client::internal::{ids::Inode, node::Place};
use std::{collections::HashMap, time::Instant};

/// What one thread has been told that the kernel may keep.
pub struct Answers {
    pub first: Instant,
    pub nodes: Vec<Inode>,
    pub names: Vec<Place>,
    /// The thread as it was first seen after them.
    pub sighting: Option<Sighting>,
    /// Whether it has been found to be late, and the attributes have been taken back.
    pub is_overdue: bool,
}

/// The threads that are not known to have taken their last answers.
#[derive(Default)]
pub struct Unconfirmed(pub HashMap<Caller, Answers>);

impl Unconfirmed {
    pub fn has(&self, thread: Caller) -> bool {
        self.0.contains_key(&thread)
    }
}
