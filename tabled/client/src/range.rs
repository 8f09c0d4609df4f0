//! Ranges of row keys. A range holds its start and not its end, and an empty end is no bound.

use bytes::Bytes;

use crate::proto::Range;

/// The least key after `key`.
pub fn after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

impl Range {
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Range {
        Range { start: start.into(), end: end.into() }
    }

    pub fn single(row: &[u8]) -> Range {
        let end = after(row);
        Range { start: end.slice(..row.len()), end }
    }

    pub fn prefix(prefix: &[u8]) -> Range {
        let mut end = prefix[..prefix.iter().rposition(|byte| *byte != 0xff).map_or(0, |at| at + 1)].to_vec();
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Range::new(prefix.to_vec(), end)
    }

    pub fn is_single(&self) -> bool {
        self.end.strip_suffix(&[0]) == Some(&self.start)
    }

    pub fn ends_after(&self, row: &[u8]) -> bool {
        self.end.is_empty() || row < &self.end[..]
    }

    pub fn contains(&self, row: &[u8]) -> bool {
        &self.start[..] <= row && self.ends_after(row)
    }

    pub fn intersect(&self, other: &Range) -> Option<Range> {
        let end = if !self.end.is_empty() && other.ends_after(&self.end) { &self.end } else { &other.end };
        let both = Range { start: (&self.start).max(&other.start).clone(), end: end.clone() };
        both.ends_after(&both.start).then_some(both)
    }

    /// What lies before `hole`, and what lies after it.
    pub fn without(&self, hole: &Range) -> [Option<Range>; 2] {
        let before = (!hole.start.is_empty()).then(|| Range::new("", hole.start.clone()));
        let beyond = (!hole.end.is_empty()).then(|| Range::new(hole.end.clone(), ""));
        [before, beyond].map(|side| self.intersect(&side?))
    }
}

/// The same rows, in ranges that are in order and apart.
pub fn normalise(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.retain(|range| range.ends_after(&range.start));
    ranges.sort_by(|a, b| a.start.cmp(&b.start));
    ranges.dedup_by(|next, kept| {
        let overlaps = kept.ends_after(&next.start);
        if overlaps && !kept.end.is_empty() && next.ends_after(&kept.end) {
            kept.end = next.end.clone();
        }
        overlaps
    });
    ranges
}

/// Which of some ranges that cover all rows holds `row` or, with `from_below`, the rows just before it.
pub fn position<T>(
    sorted: &[T],
    start: impl Fn(&T) -> &[u8],
    (row, from_below): (&[u8], bool),
) -> Option<usize> {
    let begun = |item: &T| if from_below { row.is_empty() || start(item) < row } else { start(item) <= row };
    sorted.partition_point(begun).checked_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_end_is_no_bound() {
        let ranges = [("k", ""), ("a", "c"), ("z", "zz"), ("b", "d"), ("f", "e"), ("b", "c")];
        let found = normalise(ranges.map(|(start, end)| Range::new(start, end)).into());
        assert_eq!(found, [Range::new("a", "d"), Range::new("k", "")]);
        assert_eq!(Range::prefix(b"a\xff").end, "b");
        assert_eq!(Range::prefix(b"\xff").end, "");
        assert_eq!(Range::new("", "").without(&Range::new("", "c")), [None, Some(Range::new("c", ""))]);
        assert_eq!(Range::new("a", "b").intersect(&Range::new("b", "")), None);
    }
}
