//! The next thing to do for a sealed chunk.

use super::{
    fleet::{Fleet, Member},
    placement,
    step::Step,
    stripes,
};
use crate::state::rows::Chunk;
use cairn_wire::ids::ServerId;

/// The sound replicas or shards that can be read now.
pub fn live_holders(fleet: &Fleet, chunk: &Chunk) -> usize {
    chunk.sound().filter(|server| fleet.is(*server, |member| !member.is_dead())).count()
}

/// One more than the losses that the chunk can still bear, or 0 if it has had too many.
pub fn live_copies(fleet: &Fleet, chunk: &Chunk) -> usize {
    (live_holders(fleet, chunk) + 1).saturating_sub(chunk.needed())
}

pub fn next_step(fleet: &Fleet, chunk: &Chunk, random: u64) -> Option<Step> {
    let holders: Vec<ServerId> = chunk.holders().collect();
    step(fleet, chunk, random, |beside| {
        placement::choose_under(chunk.code(), fleet, beside, &holders, None, random)
    })
}

/// Whether there is a next step. It does not weigh every chunkd, as choosing one does.
pub fn has_step(fleet: &Fleet, chunk: &Chunk) -> bool {
    let holders: Vec<ServerId> = chunk.holders().collect();
    step(fleet, chunk, 0, |_| placement::candidates(fleet, &holders).next().map(|(id, _)| id)).is_some()
}

/// `place` finds a chunkd that lacks the chunk, for a replica that joins those that it is given.
fn step(
    fleet: &Fleet,
    chunk: &Chunk,
    random: u64,
    place: impl Fn(&[ServerId]) -> Option<ServerId>,
) -> Option<Step> {
    if let Some(shards) = &chunk.shards {
        return stripes::step(fleet, chunk, shards, random, place);
    }
    if chunk.is_open() || !chunk.replicas.iter().any(|server| fleet.is(*server, Member::is_up)) {
        return None;
    }
    let mut kept: Vec<ServerId> = chunk.sound().filter(|server| fleet.is(*server, Member::keeps)).collect();
    if !chunk.sound().any(|server| fleet.is(server, Member::is_up)) {
        // One lost block must not cost the rest of the chunk its copies.
        let mut staying = chunk.replicas.clone();
        staying.retain(|server| fleet.is(*server, Member::keeps));
        if staying.len() < chunk.copies_wanted()
            && let Some(to) = place(&staying)
        {
            return Some(Step::Salvage(to));
        }
    }
    if kept.len() < chunk.target() {
        let mut mendable = chunk.damaged.clone();
        mendable.retain(|server| fleet.is(*server, Member::is_eligible));
        if !mendable.is_empty() {
            // With no sound replica, what is lacking may be in a file that only one of the chunkds has set aside. And if
            // a block is lost everywhere none becomes whole, yet each can have the others back.
            if chunk.sound().next().is_none() {
                return Some(Step::Mend(mendable));
            }
            return Some(Step::Mend(vec![mendable[random as usize % mendable.len()]]));
        }
        if let Some(to) = place(&kept) {
            return Some(Step::Copy { to, instead_of: None });
        }
    }
    while kept.len() > chunk.target() {
        let fullness = |server: &ServerId| {
            fleet.0.get(server).and_then(|member| member.load).map(|load| !load.free_bytes)
        };
        let worst = |server: &ServerId| {
            (!fleet.is(*server, Member::is_up), fleet.crowding(*server, &kept), fullness(server))
        };
        let worst: ServerId = *kept.iter().max_by_key(|server| worst(server))?;
        kept.retain(|server| *server != worst);
    }
    // Nothing goes while any replica that is to stay is out of reach.
    let safe =
        kept.iter().filter(|server| fleet.is(**server, Member::is_up)).count() >= chunk.copies_wanted();
    let surplus: Vec<ServerId> =
        chunk.replicas.iter().copied().filter(|server| !kept.contains(server)).collect();
    (safe && !surplus.is_empty()).then_some(Step::Drop(surplus))
}

#[cfg(test)]
mod tests {
    use super::{super::fleet::Health, *};

    fn chunk(replicas: &[u64], damaged: &[u64]) -> Chunk {
        let ids = |numbers: &[u64]| numbers.iter().copied().map(ServerId).collect();
        Chunk {
            len: 1,
            wanted: "2".parse().unwrap(),
            replicas: ids(replicas),
            damaged: ids(damaged),
            ..Chunk::default()
        }
    }

    fn fleet(first: Health) -> Fleet {
        let mut fleet = Fleet::of(&[("", "a", 9), ("", "b", 9), ("", "b", 1)]);
        fleet.0.get_mut(&ServerId(0)).unwrap().health = first;
        fleet
    }

    #[test]
    fn a_dead_chunkds_replica_is_replaced_after_the_grace_period_and_only_then_dropped() {
        assert_eq!(next_step(&fleet(Health::Down), &chunk(&[0, 1], &[]), 0), None);
        let copy = Step::Copy { to: ServerId(2), instead_of: None };
        assert_eq!(next_step(&fleet(Health::Lost), &chunk(&[0, 1], &[]), 0), Some(copy));
        assert_eq!(
            next_step(&fleet(Health::Lost), &chunk(&[0, 1, 2], &[]), 0),
            Some(Step::Drop(vec![ServerId(0)]))
        );
    }

    #[test]
    fn the_surplus_replica_is_the_fuller_of_two_on_one_host() {
        assert_eq!(
            next_step(&fleet(Health::Up), &chunk(&[0, 1, 2], &[]), 0),
            Some(Step::Drop(vec![ServerId(2)]))
        );
    }

    #[test]
    fn what_is_left_of_a_chunk_keeps_its_number_of_copies() {
        let salvage = Some(Step::Salvage(ServerId(2)));
        assert_eq!(next_step(&fleet(Health::Lost), &chunk(&[0, 1], &[0, 1]), 0), salvage);
        let mend_either = Some(Step::Mend(vec![ServerId(0), ServerId(1)]));
        assert_eq!(next_step(&fleet(Health::Up), &chunk(&[0, 1], &[0, 1]), 0), mend_either);
    }

    #[test]
    fn a_damaged_replica_is_mended_and_never_dropped_while_it_may_be_needed() {
        assert_eq!(
            next_step(&fleet(Health::Up), &chunk(&[0, 1], &[1]), 0),
            Some(Step::Mend(vec![ServerId(1)]))
        );
        assert_eq!(next_step(&fleet(Health::Down), &chunk(&[0, 1, 2], &[2]), 0), None);
    }
}
