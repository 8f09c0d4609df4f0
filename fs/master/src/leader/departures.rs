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

pub fn departures(state: &State, change: &Change) -> Vec<Departure> {
    if state.meta.sharing.grants == 0 {
        return Vec::new();
    }
    // A node that loses its only name stays within the grants that it was in.
    let is_a_move = matches!(change, Change::Rename { from, to, .. } if from.parent != to.parent);
    let is_named_elsewhere = |inode| state.account(inode).is_some_and(|account| account.parents.len() > 1);
    let nodes = change.places_left().into_iter().filter_map(|place| state.find(place));
    let may_leave = nodes.filter(|inode| is_a_move || is_named_elsewhere(*inode));
    may_leave.map(|inode| Departure { inode, fences: state.fences_above(inode) }).collect()
}

impl Leader {
    /// Call it after the change, when the holders can get no new pass. A chunk that cannot be sealed yet is frozen.
    pub(super) async fn seal_departed(&self, departures: Vec<Departure>) {
        let mut open = Vec::new();
        for Departure { inode, fences } in departures {
            let state = self.state().await;
            if !fences.is_subset(&state.fences_above(inode)) {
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
