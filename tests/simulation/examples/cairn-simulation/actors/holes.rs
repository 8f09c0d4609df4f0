//! Clients that race to fill the holes of one file, each through a handle of its own as downloaders do.

use super::Actor;
use crate::history::files::{Fill, HOLE_BYTES, HOLES, Sieve, noise};
use cairn_client::{Error, Refusal, Result};

impl Actor {
    /// The latest file, and a hole in it. A client tries each only once, as its draft could overwrite its own bytes.
    fn untried_hole(&mut self) -> Option<(usize, usize)> {
        let sieves = &self.stage.history.lock().sieves;
        let fills = &sieves.last()?.fills;
        let is_untried =
            |hole: &usize| !fills.iter().any(|fill| (fill.machine, fill.hole) == (self.host.machine, *hole));
        // Mostly in the same order, so that they meet.
        let untried: Vec<usize> = (0..HOLES).filter(is_untried).take(2).collect();
        (!untried.is_empty()).then(|| (sieves.len() - 1, self.dice.pick(&untried)))
    }

    pub(super) async fn fill_hole(&mut self) -> Result<()> {
        let Some((sieve, hole)) = self.untried_hole() else {
            let name = format!("sieve-{}", self.now().count);
            self.client.create(&name).await?.truncate((HOLES * HOLE_BYTES) as u64).await?;
            self.stage.history.lock().sieves.push(Sieve { name, ..Sieve::default() });
            return Ok(());
        };
        let bytes = noise(&mut self.dice, HOLE_BYTES);
        let (name, number) = {
            let Sieve { name, fills, .. } = &mut self.stage.history.lock().sieves[sieve];
            fills.push(Fill { machine: self.host.machine, hole, bytes: bytes.clone(), has_won: None });
            (name.clone(), fills.len() - 1)
        };
        let file = self.client.open(&name).await?;
        file.join_draft(self.dice.one_in(4)).await?;
        tracing::info!("fills hole {hole} of {name}, inode {}", file.inode());
        let fill = async {
            file.write_from(Some((hole * HOLE_BYTES) as u64), &bytes).await?;
            file.sync().await
        };
        let has_won = match fill.await {
            Ok(()) => true,
            Err(Error::Refused(Refusal::AppendOnly)) => false,
            Err(error) => return Err(error),
        };
        tracing::info!("has {} hole {hole} of {name}", if has_won { "won" } else { "lost" });
        self.stage.history.lock().sieves[sieve].fills[number].has_won = Some(has_won);
        Ok(())
    }
}
