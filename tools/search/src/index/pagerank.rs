//! PageRank, by power iteration.

const DAMPING: f64 = 0.85;
/// It ends when all ranks together move by less than this, so each is within a few times that of its limit.
const TOLERANCE: f64 = 1e-10;

/// `sources` has, for each page, the other pages that link to it, each once. A page with no links leads everywhere.
pub fn ranks(sources: &[Vec<u32>], mut progress: impl FnMut()) -> Vec<f64> {
    let pages = sources.len() as f64;
    let mut links = vec![0u32; sources.len()];
    for source in sources.iter().flatten() {
        links[*source as usize] += 1;
    }
    let mut ranks = vec![1.0 / pages; sources.len()];
    loop {
        let stranded: f64 =
            ranks.iter().zip(&links).filter(|(_, links)| **links == 0).map(|(rank, _)| rank).sum();
        let shares: Vec<f64> =
            ranks.iter().zip(&links).map(|(rank, links)| rank / f64::from(*links.max(&1))).collect();
        let mut moved = 0.0;
        for (rank, sources) in ranks.iter_mut().zip(sources) {
            let given: f64 = sources.iter().map(|source| shares[*source as usize]).sum();
            let new = (1.0 - DAMPING) / pages + DAMPING * (given + stranded / pages);
            moved += (*rank - new).abs();
            *rank = new;
        }
        progress();
        if moved < TOLERANCE {
            return ranks;
        }
    }
}
