//! Files that leave a grant. A pass for an open chunk would go on reaching what is appended, so that chunk is sealed.

use super::{Leader, changes::SEALS_AT_ONCE, usage::open_chunks_in};
use crate::state::State;
use cairn_wire::{ids::Inode, master_api::Change};
use futures::{FutureExt, StreamExt, stream};
use std::{collections::BTreeSet, time::Duration};
use tokio::time::sleep;

/// For the writes that a holder has accepted. A mount sends each within 10 ms.
const LANDING_TIME: Duration = Duration::from_millis(250);

/// A node that is about to lose a name, and the directories above it that may have a grant.
pub struct Departure {
    inode: Inode,
    fences: BTreeSet<Inode>,
}

fn fences_above(state: &State, inode: Inode) -> BTreeSet<Inode> {
    let above = state.lines_above(inode).flat_map(|(line, _)| line);
    above.filter(|above| above.is_fence).map(|above| above.gate.inode).collect()
}

pub fn departures(state: &State, change: &Change) -> Vec<Departure> {
    if state.meta.sharing.grants == 0 {
        return Vec::new();
    }
    let nodes = change.places_left().into_iter().filter_map(|place| state.find(place));
    nodes.map(|inode| Departure { inode, fences: fences_above(state, inode) }).collect()
}

impl Leader {
    /// Call it after the change, when the holders can get no new pass. A chunk that cannot be sealed yet is frozen.
    pub(super) async fn seal_departed(&self, departures: Vec<Departure>) {
        let mut open = Vec::new();
        for Departure { inode, fences } in departures {
            let state = self.state().await;
            if !fences.is_subset(&fences_above(&state, inode)) {
                // So a holder asks before it accepts another write, and `write` is the call that fails.
                self.note_quotas_changed();
                open.extend(
                    open_chunks_in(&state, inode).into_iter().map(|(chunk, row, _)| (row.inode, chunk)),
                );
            }
        }
        if open.is_empty() {
            return;
        }
        sleep(LANDING_TIME).await;
        let seals = stream::iter(open).for_each_concurrent(SEALS_AT_ONCE, |(file, chunk)| async move {
            let _turn = self.files.take(file).await;
            drop(self.seal(file, Some(chunk)).await);
        });
        seals.boxed().await;
    }
}
