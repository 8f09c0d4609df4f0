//! The cluster's level as this master knows it. `leader/upgrade.rs` raises it.

use cairn_wire::version::Level;
use std::io;
use tokio::sync::watch;

/// Clones share it. It never falls, and it is kept apart from the state so that reading it never waits.
#[derive(Clone, Default)]
pub struct KnownLevel(watch::Sender<Level>);

impl KnownLevel {
    pub fn get(&self) -> Level {
        *self.0.borrow()
    }

    /// Takes note of a level that has been committed. Fails if this master lacks it.
    pub fn learn(&self, level: Level) -> io::Result<()> {
        if level > self.get() {
            self.0.send_modify(|known| *known = level.max(*known));
        }
        Level::OWN.check_joining(level).map_err(io::Error::other)
    }

    /// Returns once this master has learnt of a level that it lacks, with the error that it stops on.
    pub async fn outgrown(&self) -> io::Result<()> {
        let mut levels = self.0.subscribe();
        loop {
            let level = *levels.borrow_and_update();
            self.learn(level)?;
            levels.changed().await.map_err(io::Error::other)?;
        }
    }
}
