//! Mutates inputs, and keeps those that get further as the stock for more.

use crate::{coverage::Coverage, memory, mutate::mutate};
use cairn_simulation::dice::Dice;
use std::{cell::Cell, fmt, panic, sync::Once};

/// What any input may make its decoder allocate at once. Serde reserves up to 1 MiB for a list.
pub const ALLOWANCE: usize = (1 << 20) + (64 << 10);
/// And for each byte that is really there. An empty string is 1 byte encoded and 24 in memory.
const ALLOWANCE_PER_BYTE: usize = 64;
/// Without coverage to go by, this many accepted inputs are kept.
const BLIND_STOCK: usize = 256;

pub struct Target {
    pub name: &'static str,
    /// Sound inputs.
    pub examples: fn() -> Vec<Vec<u8>>,
    /// Makes a mutated input's checksums right again, so that it reaches the code behind them.
    pub mend: fn(&mut Vec<u8>),
    /// Panics on a fault. Returns whether the input was accepted, in whole or in part.
    pub run: fn(&[u8]) -> bool,
    /// The largest allocation that a short input may cause.
    pub allowance: usize,
}

thread_local! {
    /// The target that is running, and its input.
    static RUNNING: Cell<Option<(&'static str, Vec<u8>)>> = const { Cell::new(None) };
    static FAILURE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Saves the input that is running, and says how to repeat it.
fn fail(fault: &str) {
    let Some((target, input)) = RUNNING.take() else { return };
    let path = std::env::temp_dir().join(format!("cairn-fuzz-{target}-{:08x}", crc32fast::hash(&input)));
    let failure = match std::fs::write(&path, input) {
        Ok(()) => {
            format!("{target}: {fault}; repeat it with: cairn-fuzz {target} --replay {}", path.display())
        }
        Err(error) => format!("{target}: {fault}, and the input cannot be saved: {error}"),
    };
    FAILURE.set(Some(failure));
}

/// Runs one input, and says whether it was accepted.
pub fn attempt(target: &Target, input: &[u8]) -> Result<bool, String> {
    // Unwinding alone would not do: Tokio catches a task's panic.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            report(info);
            fail("it panicked");
        }));
    });
    RUNNING.set(Some((target.name, input.to_vec())));
    memory::take_largest();
    let (accepted, largest) = (panic::catch_unwind(|| (target.run)(input)), memory::take_largest());
    if largest > target.allowance + ALLOWANCE_PER_BYTE * input.len() {
        fail(&format!("{} bytes of input made it allocate {largest}", input.len()));
    }
    RUNNING.take();
    FAILURE.take().map_or(Ok(accepted.unwrap_or_default()), Err)
}

pub struct Campaign<'a> {
    target: &'a Target,
    dice: Dice,
    stock: Vec<Vec<u8>>,
    coverage: Coverage,
    pub runs: usize,
    pub accepted: usize,
}

impl Campaign<'_> {
    pub fn start(target: &Target, seed: u64) -> Result<Campaign<'_>, String> {
        let (stock, mut coverage) = ((target.examples)(), Coverage::default());
        for (number, example) in stock.iter().enumerate() {
            if !coverage.watch(|| attempt(target, example)).0? {
                return Err(format!(
                    "{}: example {number} is refused, so mutating it proves little",
                    target.name
                ));
            }
        }
        Ok(Campaign { target, dice: Dice::new(seed), stock, coverage, runs: 0, accepted: 0 })
    }

    pub fn step(&mut self) -> Result<(), String> {
        let mut input = self.dice.pick(&self.stock);
        for _ in 0..self.dice.pick(&[1, 1, 1, 2, 2, 4, 8]) {
            let other = &self.stock[self.dice.below(self.stock.len())];
            mutate(&mut input, other, &mut self.dice);
        }
        if !self.dice.one_in(4) {
            (self.target.mend)(&mut input);
        }
        let (accepted, new) = self.coverage.watch(|| attempt(self.target, &input));
        let accepted = accepted?;
        self.runs += 1;
        self.accepted += usize::from(accepted);
        if new.unwrap_or(accepted && self.stock.len() < BLIND_STOCK && self.dice.one_in(8)) {
            self.stock.push(input);
        }
        Ok(())
    }
}

impl fmt::Display for Campaign<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Campaign { target, runs, accepted, stock, coverage, .. } = self;
        let (name, kept, edges) = (target.name, stock.len(), coverage.edges());
        write!(f, "{name:16} {runs:9} inputs {accepted:9} accepted {kept:6} kept {edges:6} edges")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(run: fn(&[u8]) -> bool) -> String {
        let target = Target {
            name: "planted",
            examples: || vec![vec![0; 8]],
            mend: |_| {},
            run,
            allowance: ALLOWANCE,
        };
        let mut campaign = Campaign::start(&target, 0).unwrap();
        let failure = (0..1000).find_map(|_| campaign.step().err()).expect("the fault is found");
        std::fs::remove_file(failure.rsplit_once("--replay ").unwrap().1).unwrap();
        failure
    }

    #[test]
    fn a_planted_panic_is_found() {
        assert!(finding(|input| input[7] == 0).contains("panicked"));
    }

    #[test]
    fn a_planted_allocation_by_claimed_length_is_found() {
        let run = |input: &[u8]| {
            let claimed = input.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) >> 4);
            std::hint::black_box(Vec::<u8>::with_capacity(claimed as usize)).is_empty()
        };
        assert!(finding(run).contains("made it allocate"));
    }
}
