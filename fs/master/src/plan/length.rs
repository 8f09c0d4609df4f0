//! The length at which a chunk is sealed.

use cairn_wire::chunk_api::Holding;

/// `None` while the answers may lack bytes that a writer was told had landed: that takes one replica
/// that is not in doubt, or else `complete`, which says that no other will ever answer, and that
/// no answer lacks something only because of a read error.
pub fn decide(answers: &[&Holding], complete: bool) -> Option<u32> {
    if !complete && !answers.iter().any(|holding| holding.trusted) {
        return None;
    }
    // What was once synced is never cut off, even if nobody can read it now.
    Some(reach(answers, synced(answers)))
}

/// A presumption counts only if no replica knows better.
fn synced(answers: &[&Holding]) -> u32 {
    let knows = |holding: &&&Holding| {
        let has_start = holding.ranges.first().is_some_and(|range| range.start == 0);
        holding.presumed_synced.is_none() && (holding.synced > 0 || has_start)
    };
    let known = answers.iter().filter(knows).map(|holding| holding.synced).max();
    known.or_else(|| answers.iter().filter_map(|holding| holding.presumed_synced).max()).unwrap_or(0)
}

/// Where the first range begins that is sound on no replica.
pub fn readable(answers: &[&Holding]) -> u32 {
    reach(answers, 0)
}

/// How far the replicas together go on from `from` without a gap.
fn reach(answers: &[&Holding], from: u32) -> u32 {
    let mut ranges: Vec<_> = answers.iter().flat_map(|holding| &holding.ranges).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.iter().fold(from, |end, range| if range.start <= end { end.max(range.end) } else { end })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(ranges: &[(u32, u32)], synced: u32, trusted: bool) -> Holding {
        Holding {
            ranges: ranges.iter().map(|(start, end)| *start..*end).collect(),
            synced,
            presumed_synced: None,
            trusted,
            unbroken: trusted,
            unread: false,
        }
    }

    #[test]
    fn replicas_in_doubt_set_the_length_only_when_no_other_can() {
        let doubtful = holding(&[(0, 10)], 0, false);
        assert_eq!(decide(&[&doubtful], false), None);
        assert_eq!(decide(&[&doubtful], true), Some(10));
        assert_eq!(decide(&[&doubtful, &holding(&[(0, 5)], 0, true)], false), Some(10));
    }

    #[test]
    fn a_replica_whose_head_is_damaged_keeps_its_blocks_unless_another_knows_better() {
        let headless = Holding { presumed_synced: Some(30), ..holding(&[(20, 30)], 0, false) };
        assert_eq!(decide(&[&headless, &Holding::default()], true), Some(30));
        assert_eq!(decide(&[&headless, &holding(&[(20, 30)], 0, false)], true), Some(30));
        assert_eq!(decide(&[&headless, &holding(&[(0, 10)], 5, false)], true), Some(10));
    }

    #[test]
    fn a_torn_tail_is_cut_off_and_synced_damage_is_not() {
        let torn = holding(&[(0, 10), (20, 30)], 10, false);
        assert_eq!(decide(&[&torn], true), Some(10));
        assert_eq!(decide(&[&torn, &holding(&[(10, 20)], 0, false)], true), Some(30));
        assert_eq!(decide(&[&holding(&[(0, 10)], 25, false)], true), Some(25));
    }
}
