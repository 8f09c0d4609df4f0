//! Whether each snapshot of a changing tree shows one instant.

use crate::history::files::{Garden, TreeState};

/// Returns how many of the snapshots the tree changed under.
pub fn check(Garden { states, sightings, .. }: &Garden) -> Result<usize, String> {
    let mut overlapped = 0;
    for TreeState { tree, begun, ended } in sightings {
        let oldest = states.iter().rposition(|state| state.ended.is_some_and(|made| made < *begun));
        let later = states[oldest.unwrap_or(0)..].iter();
        let possible: Vec<_> = later.filter(|state| ended.is_none_or(|ended| state.begun < ended)).collect();
        if !possible.iter().any(|state| state.tree == *tree) {
            let fault = match states.iter().position(|state| state.tree == *tree) {
                Some(step) => format!("is that of step {step}, while step {oldest:?} was the last before it"),
                None => format!("never existed: {:?}", tree.keys()),
            };
            return Err(format!("the tree that was seen at {:?} {fault}", begun.time));
        }
        overlapped += usize::from(possible.len() > 1);
    }
    Ok(overlapped)
}
