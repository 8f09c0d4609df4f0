//! Which master to ask when the last one did not lead.
//!
//! A master that was removed or is cut off goes on naming the last leader that it knew, so hints may lead in a circle.

use std::{collections::BTreeSet, time::Duration};
use tokio::time::Instant;

/// Longer than an election. Asking every master sooner could mean waiting for one whose machine is off.
const HINTS_FOR: Duration = Duration::from_secs(2);

pub enum Search {
    /// The last answer was the leader's.
    Idle,
    FollowingHints {
        since: Instant,
    },
    /// Each master is asked once, and a hint only sets the order.
    Sweeping {
        done: BTreeSet<usize>,
    },
}

impl Search {
    /// Masters are given by their places in a list of so many. One that names itself keeps the caller.
    pub fn next(&mut self, asked: usize, hint: Option<usize>, masters: usize, now: Instant) -> usize {
        if hint == Some(asked) {
            return asked;
        }
        match self {
            Search::Idle => *self = Search::FollowingHints { since: now },
            Search::FollowingHints { since } if now < *since + HINTS_FOR => {}
            Search::FollowingHints { .. } => *self = Search::Sweeping { done: BTreeSet::new() },
            Search::Sweeping { .. } => {}
        }
        if let Search::Sweeping { done } = self {
            done.insert(asked);
            let in_order = (1..masters).map(|step| (asked + step) % masters);
            if let Some(next) = hint.into_iter().chain(in_order).find(|master| !done.contains(master)) {
                return next;
            }
            *self = Search::FollowingHints { since: now };
        }
        hint.unwrap_or((asked + 1) % masters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTERS: usize = 5;
    const LEADER: usize = 0;
    const TRIES_ON_HINTS: u32 = 10;

    /// The masters that a search asks, if each always gives the same hint.
    fn walk(first: usize, hints: [Option<usize>; MASTERS]) -> impl Iterator<Item = usize> {
        let (mut search, mut now) = (Search::Idle, Instant::now());
        std::iter::successors(Some(first), move |asked| {
            now += HINTS_FOR / TRIES_ON_HINTS;
            Some(search.next(*asked, hints[*asked], MASTERS, now))
        })
    }

    #[test]
    fn the_leader_is_found_whatever_the_others_say() {
        for case in 0..MASTERS.pow(MASTERS as u32) {
            let hints = std::array::from_fn(|master| {
                Some(case / MASTERS.pow(master as u32) % MASTERS).filter(|hint| *hint != master)
            });
            for first in 0..MASTERS {
                let mut asked = walk(first, hints).take(TRIES_ON_HINTS as usize + MASTERS);
                assert!(asked.any(|master| master == LEADER), "from {first}, with {hints:?}");
            }
        }
    }

    #[test]
    fn the_other_masters_are_asked_only_after_an_election_and_then_again_and_again() {
        let asked: Vec<usize> = walk(1, [None, None, Some(1), None, None]).take(100).collect();
        let (early, late) = asked.split_at(TRIES_ON_HINTS as usize);
        assert!(early.iter().all(|master| [1, 2].contains(master)), "{early:?}");
        assert!(late.chunks_exact(30).all(|tries| tries.contains(&LEADER)), "{late:?}");
    }

    #[test]
    fn a_right_hint_is_followed_while_every_master_is_being_asked() {
        let hints = [None, Some(2), Some(1), Some(LEADER), None];
        let asked: Vec<usize> = walk(1, hints).skip_while(|master| *master != 3).take(2).collect();
        assert_eq!(asked, [3, LEADER]);
    }

    #[test]
    fn without_hints_the_masters_are_asked_in_order() {
        assert!(walk(0, [None; MASTERS]).take(100).eq((0..MASTERS).cycle().take(100)));
    }

    #[test]
    fn a_master_that_names_itself_keeps_the_caller() {
        assert!(walk(2, [Some(2); MASTERS]).take(100).all(|master| master == 2));
    }
}
