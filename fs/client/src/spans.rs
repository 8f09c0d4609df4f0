//! Ranges of a file that do not overlap, each with what it holds. A later one cuts into those before it.

use std::{collections::BTreeMap, ops::Range};

pub trait Content: Clone {
    /// The same without its first `len` bytes.
    fn skip(&self, len: u64) -> Self;
}

/// By where they start, each with its end.
pub struct Spans<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Spans<T> {
    fn default() -> Spans<T> {
        Spans(BTreeMap::new())
    }
}

impl<T: Content> Spans<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, range: Range<u64>, content: T) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.0.insert(range.start, (range.end, content));
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        self.split_at(range.start);
        self.split_at(range.end);
        self.0.extract_if(range, |_, _| true).for_each(drop);
    }

    fn split_at(&mut self, at: u64) {
        if let Some((start, (end, content))) = self.0.range_mut(..at).next_back()
            && *end > at
        {
            let rest = (std::mem::replace(end, at), content.skip(at - start));
            self.0.insert(at, rest);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &T)> {
        self.0.iter().map(|(start, (end, content))| (*start..*end, content))
    }

    /// The parts of them that lie in a range, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, T)> {
        let first = self.0.range(..=range.start).next_back().map_or(range.start, |(start, _)| *start);
        self.0.range(first..range.end.max(first)).filter_map(move |(start, (end, content))| {
            let part = range.start.max(*start)..range.end.min(*end);
            if part.is_empty() { None } else { Some((part.clone(), content.skip(part.start - start))) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stands for bytes that count up from it.
    impl Content for u64 {
        fn skip(&self, len: u64) -> u64 {
            self + len
        }
    }

    #[test]
    fn spans_hold_what_an_array_would() {
        let (mut spans, mut array, mut seed) = (Spans::default(), [None; 64], 1u64);
        let mut range = || {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let (a, b) = ((seed >> 33) % 65, (seed >> 49) % 65);
            a.min(b)..a.max(b)
        };
        for step in 0..5000 {
            let (changed, value) = (range(), Some(step * 100).filter(|_| step % 4 > 0));
            match value {
                Some(value) => spans.insert(changed.clone(), value),
                None => spans.remove(changed.clone()),
            }
            changed.clone().for_each(|at| array[at as usize] = value.map(|value| value + at - changed.start));
            let (read, mut found) = (range(), [None; 64]);
            for (part, value) in spans.within(read.clone()) {
                part.clone().for_each(|at| found[at as usize] = Some(value + at - part.start));
            }
            let expected = (0..64).map(|at| array[at as usize].filter(|_| read.contains(&at)));
            assert_eq!(found.to_vec(), Vec::from_iter(expected), "step {step}");
        }
    }
}
