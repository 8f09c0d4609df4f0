//! Which chunkds keep the masters' state, and how far what they keep lets replicas be deleted.

use super::fleet::{Fleet, Health, Member};
use cairn_wire::{
    ids::ServerId,
    kept::{KeptCopy, Position},
    master_api::Role,
};
use std::{cmp::Reverse, collections::BTreeMap};

/// The copies on each chunkd that has reported to this leader.
pub type Shelves = BTreeMap<ServerId, Vec<KeptCopy>>;

/// How many copies there should be, and how many must have a change before it counts as kept.
#[derive(Clone, Copy)]
pub struct Counts {
    pub wanted: usize,
    pub needed: usize,
}

/// They are spread as replicas are, and among equals those that have a copy go on. One that is full, failing,
/// draining or `troubled` serves only for want of another. One that may just be restarting keeps its place.
pub fn choose(
    fleet: &Fleet,
    shelves: &Shelves,
    present: &[ServerId],
    troubled: &[ServerId],
    counts: Counts,
) -> Vec<ServerId> {
    let has_copy = |server: &ServerId| {
        present.contains(server)
            || shelves.get(server).is_some_and(|copies| copies.iter().any(KeptCopy::is_usable))
    };
    // Those that have yet to report to a new leader may be the ones with the copies.
    let knows_all = fleet.count(Member::is_unknown) == 0;
    let may_serve = |server: &ServerId, member: &Member| {
        let has_stayed = member.health != Health::Lost && member.row.role != Role::GivenUp;
        shelves.contains_key(server) && has_stayed && (has_copy(server) || knows_all && !member.is_dead())
    };
    let mut candidates: Vec<_> =
        fleet.0.iter().filter(|(server, member)| may_serve(server, member)).collect();
    let mut chosen = Vec::new();
    loop {
        if chosen.len() >= counts.wanted {
            let live = chosen.iter().filter(|server| !fleet.is(**server, Member::is_dead)).count();
            candidates.retain(|(_, member)| live < counts.needed && !member.is_dead());
        }
        let cost = |(server, member): &(&ServerId, &Member)| {
            let is_fit = Member { health: Health::Up, ..(*member).clone() }.is_eligible()
                && !troubled.contains(server);
            let free_bytes = member.load.map_or(0, |load| load.free_bytes);
            let seniority = (present.contains(server), has_copy(server));
            (!is_fit, fleet.crowding(**server, &chosen), Reverse(seniority), Reverse(free_bytes))
        };
        let Some(best) = (0..candidates.len()).min_by_key(|place| cost(&candidates[*place])) else {
            return chosen;
        };
        chosen.push(*candidates.remove(best).0);
    }
}

/// The step that a master which was rebuilt from this chunkd alone would have, if it is of this generation.
pub fn step_kept(copies: &[KeptCopy], generation: u64) -> Option<u64> {
    let positions = copies.iter().filter(|copy| copy.is_usable()).map(|copy| copy.label.position);
    positions.filter(|position| position.generation == generation).map(|position| position.step).max()
}

/// The last step that any rebuild would have. A rebuild hears from one of any `needed` chunkds, and takes the newest
/// copy. If there are not so many copies, as in a cluster that is too full for them, the oldest counts.
pub fn safe_step(fleet: &Fleet, shelves: &Shelves, now: Position, needed: usize) -> u64 {
    let members = || fleet.0.iter().filter(|(_, member)| member.row.role != Role::GivenUp);
    let shelves = || members().map(|(server, _)| shelves.get(server));
    let mut steps: Vec<u64> = shelves().filter_map(|copies| step_kept(copies?, now.generation)).collect();
    steps.sort_by_key(|step| Reverse(*step));
    let on_enough = steps.get(needed - 1).copied().unwrap_or(0);
    let step_of = |copy: &KeptCopy| {
        if copy.label.position.generation == now.generation { copy.label.position.step } else { 0 }
    };
    let oldest_of = |copies: &Vec<KeptCopy>| copies.iter().map(step_of).min().unwrap_or(now.step);
    let on_all = shelves().map(|copies| copies.map_or(0, oldest_of)).min().unwrap_or(0);
    on_enough.max(on_all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::kept::Label;

    const COUNTS: Counts = Counts { wanted: 3, needed: 2 };

    fn at(step: u64) -> Position {
        Position { step, ..Position::default() }
    }

    /// One step for each chunkd, or 0 if it has no copy.
    fn shelves(steps: &[u64]) -> Shelves {
        let copy = |step: &u64| KeptCopy {
            label: Label { position: at(*step), is_whole: true, ..Label::default() },
            ..KeptCopy::default()
        };
        let copies = |step: &u64| Vec::from_iter((*step > 0).then(|| copy(step)));
        (0..).map(ServerId).zip(steps.iter().map(copies)).collect()
    }

    fn chosen(fleet: &Fleet, steps: &[u64]) -> Vec<u64> {
        let mut chosen = choose(fleet, &shelves(steps), &[], &[], COUNTS);
        chosen.sort();
        chosen.into_iter().map(|server| server.0).collect()
    }

    #[test]
    fn copies_spread_over_hosts_and_otherwise_stay_where_they_are() {
        let fleet = Fleet::of(&[("", "a", 9), ("", "a", 8), ("", "b", 1), ("", "b", 9), ("", "c", 1)]);
        assert_eq!(chosen(&fleet, &[5, 5, 5, 0, 0]), [0, 2, 4]);
    }

    #[test]
    fn a_copy_leaves_a_chunkd_that_is_lost_full_or_draining_but_not_one_that_restarts() {
        let after = |change: fn(&mut Member)| {
            let mut fleet = Fleet::of(&[("", "a", 1), ("", "b", 1), ("", "c", 1), ("", "d", 1)]);
            change(fleet.0.get_mut(&ServerId(0)).unwrap());
            chosen(&fleet, &[5, 5, 5, 0])
        };
        assert_eq!(after(|member| member.health = Health::Down), [0, 1, 2]);
        assert_eq!(after(|member| member.health = Health::Lost), [1, 2, 3]);
        assert_eq!(after(|member| member.row.role = Role::Draining), [1, 2, 3]);
        assert_eq!(after(|member| member.load = Some(Default::default())), [1, 2, 3]);
    }

    #[test]
    fn a_step_is_safe_once_enough_copies_have_it_or_none_lacks_it() {
        let fleet = Fleet::of(&[("", "a", 1), ("", "b", 1), ("", "c", 1)]);
        let safe = |steps: &[u64]| safe_step(&fleet, &shelves(steps), at(9), 2);
        assert_eq!(safe(&[9, 7, 3]), 7);
        assert_eq!(safe(&[8, 0, 0]), 8);
        assert_eq!(safe(&[0, 0, 0]), 9);
        assert_eq!(safe(&[8, 0]), 0, "the third has not reported, and may have an old copy");
    }
}
