//! The bytes of a file that one owner has locked, in whatever mode.

/// Each is its first and last byte. No two touch.
#[derive(Debug, Default)]
pub struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    pub fn everything() -> Ranges {
        Ranges(vec![(0, i64::MAX as u64)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, mut first: u64, mut last: u64) {
        self.0.retain(|&(start, end)| {
            let touches = start <= last.saturating_add(1) && first <= end.saturating_add(1);
            if touches {
                (first, last) = (first.min(start), last.max(end));
            }
            !touches
        });
        self.0.push((first, last));
    }

    /// The kernel's "to the end of the file" is `i64::MAX`, and `flock` uses more than that.
    pub fn remove(&mut self, first: u64, last: u64) {
        for (start, end) in std::mem::take(&mut self.0) {
            if start < first {
                self.0.push((start, end.min(first - 1)));
            }
            if end > last && last < i64::MAX as u64 {
                self.0.push((start.max(last + 1), end));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_held_once_every_byte_has_been_freed() {
        let mut ranges = Ranges::default();
        for (first, last) in [(0, 0), (5, 9), (1, 2), (5, 9)] {
            ranges.add(first, last);
        }
        assert_eq!(ranges.0, [(0, 2), (5, 9)]);
        ranges.remove(2, 6);
        assert_eq!(ranges.0, [(0, 1), (7, 9)]);
        ranges.remove(8, 8);
        assert_eq!(ranges.0, [(0, 1), (7, 7), (9, 9)]);
        ranges.remove(0, 9);
        assert!(ranges.is_empty());
    }
}
