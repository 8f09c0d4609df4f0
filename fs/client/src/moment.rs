//! When a question was asked, counted in recalls as well as in time.

use tokio::time::Instant;

/// When a question was asked. A lease counts from then, and only if no recall has come since.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Instant,
    pub recalls: u64,
}

impl Moment {
    pub fn is_after(self, asked: Moment) -> bool {
        self.recalls > asked.recalls
    }
}
