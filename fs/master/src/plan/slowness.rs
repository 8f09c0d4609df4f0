//! Which of a group of disks, servers or clients are slow.

use super::{
    fleet::{Fleet, Member},
    verdict::Verdict,
};
use cairn_wire::{
    latency::NOTICEABLE_MICROS,
    status::{Pace, Slow},
};

/// One that takes this many times as long as the others is slow.
const SLOWER: u64 = 5;
/// A disk or a leader that takes this long is slow even if there is no faster one.
pub const ALWAYS_SLOW_MICROS: u64 = 200_000;

/// The typical times of a group.
pub struct Peers {
    sorted: Vec<u64>,
}

impl Peers {
    pub fn of(times: impl IntoIterator<Item = Option<u64>>) -> Peers {
        let mut sorted: Vec<u64> = times.into_iter().flatten().collect();
        sorted.sort_unstable();
        Peers { sorted }
    }

    /// Whether a time of the group is far above the median of the others.
    pub fn is_outlier(&self, time: Option<u64>) -> bool {
        // For a time in the upper half, this is that median. None in the lower half is an outlier.
        let usual = self.sorted.get(self.sorted.len().saturating_sub(1) / 2);
        match (time, usual) {
            (Some(time), Some(usual)) => time >= NOTICEABLE_MICROS && time >= usual.saturating_mul(SLOWER),
            _ => false,
        }
    }
}

/// The paces of a group of servers.
pub struct Group {
    syncs: Peers,
    delays: Peers,
}

impl Group {
    pub fn of(paces: &[Pace]) -> Group {
        Group {
            syncs: Peers::of(paces.iter().map(|pace| pace.sync_micros)),
            delays: Peers::of(paces.iter().map(|pace| pace.delay_micros)),
        }
    }

    /// The server comes first, since a process that gets no processor also sees its syncs end late.
    pub fn judge(&self, pace: Pace) -> Option<Slow> {
        if self.delays.is_outlier(pace.delay_micros) {
            Some(Slow::Server)
        } else if self.syncs.is_outlier(pace.sync_micros) || pace.sync_micros >= Some(ALWAYS_SLOW_MICROS) {
            Some(Slow::Disk)
        } else {
            None
        }
    }
}

/// Call it once a tick.
pub fn judge_chunkds(fleet: &mut Fleet) {
    let live = fleet.0.values().filter(|member| !member.is_dead());
    let group = Group::of(&live.map(|member: &Member| member.pace).collect::<Vec<_>>());
    for member in fleet.0.values_mut() {
        if member.is_dead() {
            member.verdict = Verdict::default();
        } else {
            member.verdict.weigh(group.judge(member.pace));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::verdict::{ONSET_TICKS, RECOVERY_TICKS};

    fn slow_disks(millis: &[u64]) -> Vec<u64> {
        let pace = |millis: &u64| Pace { sync_micros: Some(millis * 1000), delay_micros: None };
        let group = Group::of(&millis.iter().map(pace).collect::<Vec<_>>());
        millis.iter().copied().filter(|millis| group.judge(pace(millis)).is_some()).collect()
    }

    #[test]
    fn slow_is_far_behind_the_others_or_slow_by_any_measure() {
        assert_eq!(slow_disks(&[1, 1, 37]), [37]);
        assert_eq!(slow_disks(&[1, 37]), [37]);
        assert_eq!(slow_disks(&[1, 1, 1, 30, 40]), [30, 40]);
        assert_eq!(slow_disks(&[300, 400]), [300, 400]);
        for alike in [&[1, 1, 19][..], &[20, 30, 90], &[1, 30, 30], &[90]] {
            assert!(slow_disks(alike).is_empty(), "{alike:?}");
        }
    }

    #[test]
    fn a_verdict_changes_only_for_what_lasts() {
        let mut verdict = Verdict::default();
        let mut after = |ticks, seems| {
            for _ in 0..ticks {
                verdict.weigh(seems);
            }
            verdict.slow
        };
        let slow = Some(Slow::Disk);
        assert_eq!(after(ONSET_TICKS - 1, slow), None);
        assert_eq!(after(1, None), None);
        assert_eq!(after(ONSET_TICKS - 1, slow), None);
        assert_eq!(after(1, slow), slow);
        assert_eq!(after(RECOVERY_TICKS - 1, None), slow);
        assert_eq!(after(1, None), None);
    }
}
