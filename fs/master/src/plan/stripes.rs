//! The next thing to do for a chunk that is kept as shards. Unlike replicas, no shard can stand in for another, and
//! none is ever surplus.

use super::{
    fleet::{Fleet, Member},
    step::Step,
};
use crate::state::rows::{Chunk, Shard, Shards};
use cairn_wire::{ids::ServerId, master_api::Role};

/// `place` finds a chunkd that has none of the shards, for one that joins those that it is given.
pub fn step(
    fleet: &Fleet,
    chunk: &Chunk,
    shards: &Shards,
    random: u64,
    place: impl Fn(&[ServerId]) -> Option<ServerId>,
) -> Option<Step> {
    let is_readable = |shard: &Shard| !shard.is_damaged && fleet.is(shard.server, Member::is_up);
    let is_kept = |shard: &Shard| !shard.is_damaged && fleet.is(shard.server, Member::keeps);
    // Damaged shards count, since their damage may lie in different pages.
    let can_rebuild =
        shards.all.iter().filter(|shard| fleet.is(shard.server, Member::is_up)).count() >= shards.code.data();
    let mut needy: Vec<(usize, &Shard)> = shards.all.iter().enumerate().collect();
    needy.retain(|(_, shard)| !is_kept(shard) && (can_rebuild || is_readable(shard)));
    // Any of them, so that one which cannot be made does not hold up the rest. Those that only have to move mostly wait.
    let first = random as usize % needy.len().max(1);
    needy.rotate_left(first);
    if random >> 62 != 3 {
        needy.sort_by_key(|(_, shard)| is_readable(shard));
    }
    // These can always be made, with gaps if need be.
    needy.sort_by_key(|(_, shard)| !fleet.is(shard.server, Member::is_gone));
    for &(number, shard) in &needy {
        let stays_if = |is_fit: fn(&Member) -> bool| fleet.is(shard.server, is_fit).then_some(shard.server);
        let staying =
            chunk.holders().filter(|server| *server != shard.server && fleet.is(*server, Member::keeps));
        // A full chunkd may yet have room in its reserve for the new file.
        let to = stays_if(Member::is_eligible)
            .or_else(|| place(&staying.collect::<Vec<_>>()))
            .or_else(|| stays_if(Member::is_willing));
        if let Some(to) = to {
            return Some(Step::Rebuild { number, to });
        }
    }
    // A drain that leaves no place for a shard could never end. A chunkd that is lost is likely to be replaced, and
    // copies of all that it had a share in might fill the cluster meanwhile.
    let is_draining = |shard: &Shard| fleet.is(shard.server, |member| member.row.role == Role::Draining);
    let must_be_copies = shards.all.iter().any(is_draining)
        && can_rebuild
        && fleet.count(Member::is_serving) < shards.code.width()
        && fleet.count(Member::is_eligible) >= chunk.copies_in_place_of(shards);
    must_be_copies.then_some(Step::Decode)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::plan::{fleet::Health, repair::next_step};
    use cairn_wire::{ids::ChunkId, redundancy::Code};

    /// Under 4+2, on these chunkds.
    pub fn coded(servers: [u64; 6], damaged: &[usize]) -> Chunk {
        let shard =
            |(number, server)| Shard { server: ServerId(server), is_damaged: damaged.contains(&number) };
        let (code, all) = (Code::new(4, 2).unwrap(), servers.into_iter().enumerate().map(shard).collect());
        let shards = Shards { code, first: ChunkId(100), ends: vec![1, 2, 3, 4], all, bytes: 6 };
        Chunk { len: 4, blocks: 4, wanted: code.into(), shards: Some(shards), ..Chunk::default() }
    }

    fn step_after(chunkds: usize, damaged: &[usize], change: impl Fn(u64, &mut Member)) -> Option<Step> {
        let mut fleet = Fleet::of(&vec![("", "", 9); chunkds]);
        fleet.0.iter_mut().for_each(|(id, member)| change(id.0, member));
        next_step(&fleet, &coded([0, 1, 2, 3, 4, 5], damaged), 0)
    }

    fn first_are(count: u64, health: Health) -> impl Fn(u64, &mut Member) {
        move |id, member| member.health = if id < count { health } else { Health::Up }
    }

    #[test]
    fn a_lost_shard_is_rebuilt_on_a_chunkd_that_has_no_other_while_enough_are_left() {
        assert_eq!(step_after(7, &[], first_are(1, Health::Down)), None);
        assert_eq!(
            step_after(7, &[], first_are(2, Health::Lost)),
            Some(Step::Rebuild { number: 0, to: ServerId(6) })
        );
        assert_eq!(step_after(7, &[], first_are(3, Health::Lost)), None);
        assert_eq!(step_after(6, &[], first_are(1, Health::Lost)), None, "it may come back");
        let give_up_first = |id, member: &mut Member| {
            if id == 0 {
                (member.health, member.row.role) = (Health::Lost, Role::GivenUp);
            }
        };
        assert_eq!(step_after(6, &[], give_up_first), None, "it may be replaced");
    }

    #[test]
    fn a_shard_that_is_gone_for_good_never_waits_for_one_that_may_be_beyond_repair() {
        let mut fleet = Fleet::of(&[("", "", 9); 7]);
        let gone = fleet.0.get_mut(&ServerId(4)).unwrap();
        (gone.health, gone.row.role) = (Health::Lost, Role::GivenUp);
        for random in [0, 1, 2, u64::MAX] {
            let step = next_step(&fleet, &coded([0, 1, 2, 3, 4, 5], &[0, 5]), random);
            assert_eq!(step, Some(Step::Rebuild { number: 4, to: ServerId(6) }));
        }
    }

    #[test]
    fn a_damaged_shard_leaves_a_full_chunkd_if_it_can() {
        let fill_first = |id, member: &mut Member| {
            member.load = member.load.map(|load| if id == 0 { Default::default() } else { load })
        };
        assert_eq!(step_after(7, &[0], fill_first), Some(Step::Rebuild { number: 0, to: ServerId(6) }));
        assert_eq!(step_after(6, &[0], fill_first), Some(Step::Rebuild { number: 0, to: ServerId(0) }));
    }

    #[test]
    fn a_damaged_shard_is_mended_where_it_is_before_a_sound_one_moves() {
        let drain_first =
            |id, member: &mut Member| member.row.role = if id == 0 { Role::Draining } else { Role::Serving };
        assert_eq!(step_after(7, &[5], drain_first), Some(Step::Rebuild { number: 5, to: ServerId(5) }));
        assert_eq!(step_after(7, &[], drain_first), Some(Step::Rebuild { number: 0, to: ServerId(6) }));
        assert_eq!(step_after(6, &[], drain_first), Some(Step::Decode));
    }
}
