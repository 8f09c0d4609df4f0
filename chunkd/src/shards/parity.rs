//! The arithmetic: Reed-Solomon over GF(2^16), as `reed-solomon-simd` does it.
//!
//! That library's decoder is built for thousands of shards, and has a large fixed cost. But the code is linear: any
//! shard is a sum of multiples of any `data` others. So the library is asked once for those factors, and the bytes then
//! take one multiplication and one addition for each shard that is read.

use cairn_wire::redundancy::{Code, Redundancy};
use lru::LruCache;
use parking_lot::Mutex;
use reed_solomon_simd::engine::{DefaultEngine, Engine, GfElement, tables::get_exp_log, utils::xor};
use std::{num::NonZero, sync::Arc};

/// The library works on lanes of 32 numbers: their low bytes, and then their high bytes.
pub const LANE_BYTES: usize = 64;
const HIGH_AT: usize = LANE_BYTES / 2;
/// Worked on at a time, which stays in the processor's nearest cache.
const STEP_LANES: usize = 128;

/// Far more than the 30 that 4+2 has. Each takes about 200 bytes.
const KEPT_RECIPES: NonZero<usize> = NonZero::new(1024).unwrap();

type Lane = [u8; LANE_BYTES];

/// How to work out one shard from `data` others.
pub struct Recipe {
    /// The logarithm of each one's factor.
    logarithms: Vec<GfElement>,
    engine: DefaultEngine,
}

impl Recipe {
    /// `given` are the numbers of as many other shards as the code has data shards.
    fn new(code: Code, wanted: usize, given: &[usize]) -> Recipe {
        assert!(given.len() == code.data() && !given.contains(&wanted), "a shard is made of others");
        let tables = get_exp_log();
        // Each given shard has a one in a place of its own, so the wanted shard has its factor there.
        let probe = |(place, number): (usize, &usize)| {
            let mut lane = vec![0; LANE_BYTES];
            [lane[place], lane[HIGH_AT + place]] = tables.exp[0].to_le_bytes();
            (*number, lane)
        };
        let factors = all_shards(code, given.iter().enumerate().map(probe).collect()).swap_remove(wanted);
        let logarithm = |place: usize| {
            let factor = GfElement::from_le_bytes([factors[place], factors[HIGH_AT + place]]);
            assert!(factor != 0, "no fewer shards would do");
            tables.log[usize::from(factor)]
        };
        Recipe { logarithms: (0..given.len()).map(logarithm).collect(), engine: DefaultEngine::new() }
    }

    /// `inputs` are the same range of each given shard, in their order. One that is short counts as padded with zeros.
    pub fn apply(&self, inputs: &[&[u8]], len: usize) -> Vec<u8> {
        let mut sum: Vec<Lane> = vec![[0; LANE_BYTES]; len.div_ceil(LANE_BYTES)];
        let mut scratch: [Lane; STEP_LANES] = [[0; LANE_BYTES]; STEP_LANES];
        for (step, sum) in sum.chunks_mut(STEP_LANES).enumerate() {
            let term = &mut scratch[..sum.len()];
            for (input, logarithm) in inputs.iter().zip(&self.logarithms) {
                let rest = input.get(step * STEP_LANES * LANE_BYTES..).unwrap_or_default();
                let (filled, padding) =
                    term.as_flattened_mut().split_at_mut(rest.len().min(sum.len() * LANE_BYTES));
                filled.copy_from_slice(&rest[..filled.len()]);
                padding.fill(0);
                self.engine.mul(term, *logarithm);
                xor(sum, term);
            }
        }
        let mut bytes = sum.into_flattened();
        bytes.truncate(len);
        bytes
    }
}

/// The code, the wanted shard and the given ones.
type Task = (Redundancy, usize, Vec<usize>);

/// Those that were used last. Making one takes as long as applying it to a MiB.
pub struct Recipes(Mutex<LruCache<Task, Arc<Recipe>>>);

impl Default for Recipes {
    fn default() -> Recipes {
        Recipes(Mutex::new(LruCache::new(KEPT_RECIPES)))
    }
}

impl Recipes {
    pub fn get(&self, code: Code, wanted: usize, given: &[usize]) -> Arc<Recipe> {
        let mut known = self.0.lock();
        known
            .get_or_insert((code.into(), wanted, given.to_vec()), || {
                Arc::new(Recipe::new(code, wanted, given))
            })
            .clone()
    }

    /// The parity shards of these data shards. They are as long as the longest, in whole lanes.
    pub fn parity_of(&self, code: Code, data: &[&[u8]]) -> Vec<Vec<u8>> {
        let len = data.iter().map(|shard| shard.len()).max().unwrap_or(0).next_multiple_of(LANE_BYTES);
        let given: Vec<usize> = (0..code.data()).collect();
        (code.data()..code.width()).map(|wanted| self.get(code, wanted, &given).apply(data, len)).collect()
    }
}

/// Every shard of a stripe, from as many as it has data shards, each with its number.
fn all_shards(code: Code, given: Vec<(usize, Vec<u8>)>) -> Vec<Vec<u8>> {
    const FITS: &str = "the library takes every code, and shards of whole lanes";
    let (data, parity): (Vec<_>, Vec<_>) = given.into_iter().partition(|(number, _)| *number < code.data());
    let parity = parity.into_iter().map(|(number, shard)| (number - code.data(), shard));
    let mut by_number =
        reed_solomon_simd::decode(code.data(), code.parity(), data.clone(), parity).expect(FITS);
    by_number.extend(data);
    let mut shards: Vec<Vec<u8>> = by_number.into_values().collect();
    shards.extend(reed_solomon_simd::encode(code.data(), code.parity(), &shards).expect(FITS));
    shards
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::codec::checksum;
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

    fn slices(shards: &[Vec<u8>]) -> Vec<&[u8]> {
        shards.iter().map(Vec::as_slice).collect()
    }

    #[test]
    fn under_every_code_any_shard_comes_back_from_any_others_and_parity_is_the_librarys() {
        let mut random = StdRng::seed_from_u64(1);
        for code in (2..=16).flat_map(|data| (1..=4).map(move |parity| Code::new(data, parity).unwrap())) {
            let shard = |_| (0..random.random_range(0..10_000)).map(|_| random.random()).collect();
            let mut shards: Vec<Vec<u8>> = (0..code.data()).map(shard).collect();
            let parity = Recipes::default().parity_of(code, &slices(&shards));
            let mut padded = shards.clone();
            padded.iter_mut().for_each(|shard| shard.resize(parity[0].len(), 0));
            assert_eq!(parity, reed_solomon_simd::encode(code.data(), code.parity(), &padded).unwrap());
            shards.extend(parity);
            for wanted in 0..code.width() {
                let mut given: Vec<usize> = (0..code.width()).filter(|other| *other != wanted).collect();
                given.shuffle(&mut random);
                given.truncate(code.data());
                let inputs: Vec<&[u8]> = given.iter().map(|number| &shards[*number][..]).collect();
                let rebuilt = Recipe::new(code, wanted, &given).apply(&inputs, shards[wanted].len());
                assert!(rebuilt == shards[wanted], "shard {wanted} of {code} from {given:?}");
            }
        }
    }

    /// Parity is a stored format, so a release of the library that works out other bytes cannot be used.
    #[test]
    fn parity_is_what_it_has_always_been() {
        let sum_for = |data: u8, parity: u8| {
            let shard =
                |number: u8| (0..200).map(|at: u8| at.wrapping_mul(2 * number + 3) ^ number).collect();
            let shards: Vec<Vec<u8>> = (0..data).map(shard).collect();
            checksum(
                &[],
                &Recipes::default().parity_of(Code::new(data, parity).unwrap(), &slices(&shards)).concat(),
            )
        };
        assert_eq!(
            [sum_for(2, 1), sum_for(2, 4), sum_for(4, 2), sum_for(10, 3), sum_for(16, 4)],
            [3857486756, 650822660, 3141673567, 4154467946, 2983370976]
        );
    }
}
