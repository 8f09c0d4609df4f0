//! Which chunkd should give replicas to which, so that all fill alike and no rack or host has more
//! of a chunk than it must.

use super::{
    fleet::{Crowding, Fleet, Member},
    placement,
    step::Step,
};
use crate::state::rows::Chunk;
use cairn_wire::{ids::ServerId, redundancy::Code};

/// Two chunkds are even when the emptier is at least this share as full as the other.
const EVEN: f64 = 0.75;
/// Less than this is not worth moving.
const LEAST_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: ServerId,
    pub to: ServerId,
    /// What would make them equally full. Moving no more than this cannot swing back.
    pub bytes: u64,
}

/// Transfers to one chunkd that lags, from the fullest first. `turn` takes those that lag in turn,
/// since the emptiest may be one that no chunk can move to.
pub fn transfers(fleet: &Fleet, turn: usize) -> Vec<Transfer> {
    let sizes = fleet.0.iter().filter(|(_, member)| member.is_willing()).filter_map(|(server, member)| {
        let load = member.load?;
        let size = (load.used_bytes + load.free_bytes).max(1) as f64;
        Some((load.used_bytes as f64 / size, size, *server))
    });
    let mut sizes: Vec<(f64, f64, ServerId)> = sizes.collect();
    sizes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let fullest = sizes.first().map_or(0.0, |first| first.0);
    let lagging: Vec<_> = sizes
        .iter()
        .filter(|(share, _, to)| {
            *share < fullest * EVEN && fleet.is(*to, |to| to.is_eligible() && !to.is_slow())
        })
        .collect();
    let Some(&&(low, to_size, to)) = lagging.get(turn % lagging.len().max(1)) else { return Vec::new() };
    let givers = sizes.iter().take_while(|(share, ..)| low < share * EVEN);
    let even_out = |&(share, size, from): &(f64, f64, ServerId)| Transfer {
        from,
        to,
        bytes: ((share - low) * size * to_size / (size + to_size)) as u64,
    };
    givers.map(even_out).filter(|transfer| transfer.bytes >= LEAST_BYTES).collect()
}

/// Only a chunk that needs nothing else moves.
fn is_settled(fleet: &Fleet, chunk: &Chunk) -> bool {
    let wanted = chunk.code().map_or(chunk.target(), Code::width);
    !chunk.is_open()
        && chunk.sound().count() == wanted
        && chunk.holders().count() == wanted
        && chunk.holders().all(|server| fleet.is(server, Member::is_up))
}

/// A move that spreads a chunk which was placed while a rack or host was down, or not there yet.
pub fn spread(fleet: &Fleet, chunk: &Chunk, random: u64) -> Option<Step> {
    let holders: Vec<ServerId> = chunk.holders().collect();
    let crowding = |server: &ServerId| fleet.crowding_under(chunk.code(), *server, &holders);
    let from = holders.iter().copied().max_by_key(crowding)?;
    if crowding(&from) == Crowding::default() || !is_settled(fleet, chunk) {
        return None;
    }
    let staying: Vec<ServerId> = chunk.holders().filter(|server| *server != from).collect();
    let to = placement::choose_under(chunk.code(), fleet, &staying, &holders, None, random)?;
    (fleet.crowding_under(chunk.code(), to, &staying) < crowding(&from))
        .then(|| Step::moving(chunk, from, to))
}

/// A chunk never moves to where it would be less spread out.
pub fn can_move(fleet: &Fleet, chunk: &Chunk, Transfer { from, to, bytes }: Transfer) -> bool {
    let staying: Vec<ServerId> = chunk.holders().filter(|server| *server != from).collect();
    is_settled(fleet, chunk)
        && u64::from(chunk.share()) <= bytes
        && !staying.contains(&to)
        && fleet.crowding_under(chunk.code(), to, &staying)
            <= fleet.crowding_under(chunk.code(), from, &staying)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_moves_only_if_that_spreads_it_further() {
        let fleet = Fleet::of(&[("a", "1", 9), ("a", "2", 9), ("a", "3", 9), ("b", "4", 9)]);
        let on = |servers: [u64; 3]| Chunk {
            len: 1,
            wanted: "3".parse().unwrap(),
            replicas: servers.map(ServerId).into(),
            ..Chunk::default()
        };
        let step = Step::Copy { to: ServerId(3), instead_of: Some(ServerId(2)) };
        assert_eq!(spread(&fleet, &on([0, 1, 2]), 0), Some(step));
        assert_eq!(spread(&fleet, &on([0, 1, 3]), 0), None);
    }

    #[test]
    fn a_shard_leaves_a_host_that_has_two_for_one_that_has_none() {
        let fleet = Fleet::of(&["1", "2", "2", "3", "4", "5", "6"].map(|host| ("", host, 9)));
        let stripe = crate::plan::stripes::tests::coded([0, 1, 2, 3, 4, 5], &[]);
        assert_eq!(spread(&fleet, &stripe, 0), Some(Step::Rebuild { number: 2, to: ServerId(6) }));
    }
}
