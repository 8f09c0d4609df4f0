//! Which chunkd should give replicas to which, so that all fill alike.

use super::fleet::{Fleet, Member};
use crate::state::rows::Chunk;
use cairn_wire::ids::ServerId;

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
        .filter(|(share, _, to)| *share < fullest * EVEN && fleet.is(*to, Member::is_eligible))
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

/// Only a chunk that needs nothing else moves, and never to where it would be less spread out.
pub fn can_move(fleet: &Fleet, chunk: &Chunk, Transfer { from, to, bytes }: Transfer) -> bool {
    let staying: Vec<ServerId> = chunk.replicas.iter().copied().filter(|server| *server != from).collect();
    let settled = !chunk.is_open() && chunk.damaged.is_empty() && chunk.replicas.len() == chunk.target();
    settled
        && u64::from(chunk.len) <= bytes
        && staying.iter().all(|server| *server != to && fleet.is(*server, Member::is_up))
        && fleet.crowding(to, &staying) <= fleet.crowding(from, &staying)
}
