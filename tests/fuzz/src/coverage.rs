//! Reads LLVM's edge counters, in a build that has them; `guided.sh` makes one.

use std::sync::{OnceLock, atomic::AtomicU8};

static COUNTERS: OnceLock<&[AtomicU8]> = OnceLock::new();

/// Instrumented code calls this before `main`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __sanitizer_cov_8bit_counters_init(start: *const AtomicU8, end: *const AtomicU8) {
    // SAFETY: the two point to the ends of the program's one section of counters.
    COUNTERS.get_or_init(|| unsafe { std::slice::from_raw_parts(start, end.offset_from_unsigned(start)) });
}

/// For each edge, a bit for each power of two that its count has reached.
#[derive(Default)]
pub struct Coverage(Vec<u8>);

impl Coverage {
    /// Also says whether `work` went anywhere new, if this build can tell.
    pub fn watch<T>(&mut self, work: impl FnOnce() -> T) -> (T, Option<bool>) {
        let Some(counters) = COUNTERS.get() else { return (work(), None) };
        let start = counters.as_ptr().cast::<u8>().cast_mut();
        // SAFETY: atomics may be written through a shared reference, and there is only this thread.
        unsafe { start.write_bytes(0, counters.len()) };
        let outcome = work();
        // SAFETY: as above. The copy is because this loop moves counters too.
        let counts = unsafe { std::slice::from_raw_parts(start, counters.len()) }.to_vec();
        self.0.resize(counts.len(), 0);
        let mut new = false;
        for (counts, seen) in
            counts.chunks(64).zip(self.0.chunks_mut(64)).filter(|(counts, _)| *counts != [0; 64])
        {
            for (count, seen) in counts.iter().zip(seen) {
                let bit = count.checked_ilog2().map_or(0, |log| 1 << log);
                new |= *seen & bit != bit;
                *seen |= bit;
            }
        }
        (outcome, Some(new))
    }

    pub fn edges(&self) -> usize {
        self.0.iter().filter(|seen| **seen != 0).count()
    }
}
