//! Estimates how many distinct values there are, by HyperLogLog with Ertl's estimator, which needs no
//! correction tables at any size.

const INDEX_BITS: u32 = 14;
const REGISTERS: f64 = (1 << INDEX_BITS) as f64;
const MAX_RANK: usize = (64 - INDEX_BITS + 1) as usize;

/// A value's register, and the rank that it offers there. A register holds the greatest.
pub fn place(value: &[u8]) -> (u16, u8) {
    let hash = xxhash_rust::xxh3::xxh3_64(value);
    (
        (hash >> (64 - INDEX_BITS)) as u16,
        ((hash << INDEX_BITS).leading_zeros() + 1).min(MAX_RANK as u32) as u8,
    )
}

/// `ranks` has one for each register that was offered any.
pub fn estimate(ranks: &[u8]) -> u64 {
    let empty = 1.0 - ranks.len() as f64 / REGISTERS;
    // The series x + x² + 2x⁴ + 4x⁸ + … stands in for the empty registers.
    let powers = std::iter::successors(Some(empty * empty), |power| Some(power * power));
    let series: f64 = powers.take(40).zip(0..).map(|(power, step)| power * 2_f64.powi(step)).sum();
    let filled: f64 = ranks.iter().map(|&rank| 0.5_f64.powi(rank.into())).sum();
    (REGISTERS * REGISTERS / (2.0 * std::f64::consts::LN_2) / (REGISTERS * (empty + series) + filled)).round()
        as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_error_is_as_documented_at_every_size() {
        let sizes = [1, 10, 100, 1000, 10_000, 30_000, 100_000, 300_000_u64];
        let mut errors = Vec::new();
        for trial in 0..10_u64 {
            let mut registers = vec![0; REGISTERS as usize];
            for count in 1..=sizes[7] {
                let (register, rank) = place(&(trial << 32 | count).to_le_bytes());
                registers[usize::from(register)] = rank.max(registers[usize::from(register)]);
                if sizes.contains(&count) {
                    let ranks: Vec<u8> = registers.iter().copied().filter(|&rank| rank > 0).collect();
                    errors.push(estimate(&ranks) as f64 / count as f64 - 1.0);
                }
            }
        }
        assert!(errors.iter().all(|error| error.abs() < 0.025), "{errors:?}");
        assert!(
            (errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64).sqrt() < 0.0082
        );
    }
}
