//! Measures what keeping the masters' state on the chunkds costs a commit.
//!
//! `cargo bench --bench commits` times `mkdir` on a default cluster. Rounds in which the chunkds take the state
//! alternate with rounds in which they are stopped, so that nothing is sent.

#[path = "../../tests/harness/mod.rs"]
mod harness;

use harness::{Cluster, Sandbox, wait_until};
use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

const ROUNDS: u32 = 5;
/// Long enough for several sendings, and for checkpoints.
const ROUND: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(600);

fn main() {
    println!(
        "| programs | the state is | commits a second | median | 99th percentile |\n|---|---|---|---|---|"
    );
    for programs in [1, 8] {
        let cluster = Cluster::start_in(Sandbox::lasting(LIFETIME), &[]);
        let (mut kept, mut not_kept) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            cluster.up();
            cluster.wait_for_status("the chunkds to catch up", |status| {
                status["kept"]["holders"].as_array().is_some_and(|holders| holders.len() == 3)
                    && status["kept"]["pending_changes"] == 0
            });
            kept.extend(time_round(&cluster.mnt.join(format!("kept-{round}")), programs));
            for chunkd in cluster.chunkds() {
                chunkd.signal(libc::SIGTERM);
                wait_until("the chunkd to stop", || !chunkd.is_running());
            }
            not_kept.extend(time_round(&cluster.mnt.join(format!("not-kept-{round}")), programs));
        }
        for (what, mut times) in [("kept", kept), ("not kept", not_kept)] {
            times.sort();
            let rate = times.len() as f64 / (ROUND * ROUNDS).as_secs_f64();
            let (median, slow) = (times[times.len() / 2], times[times.len() * 99 / 100]);
            println!("| {programs} | {what} | {rate:.0} | {median:.2?} | {slow:.2?} |");
        }
    }
}

/// Each program has a directory of its own, since the kernel lets only one change a directory at a time.
fn time_round(dir: &Path, programs: usize) -> Vec<Duration> {
    let run = |program: usize| {
        let dir = dir.join(program.to_string());
        fs::create_dir_all(&dir).unwrap();
        let (end, mut times) = (Instant::now() + ROUND, Vec::new());
        while Instant::now() < end {
            let began = Instant::now();
            fs::create_dir(dir.join(times.len().to_string())).unwrap();
            times.push(began.elapsed());
        }
        times
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..programs).map(|program| scope.spawn(move || run(program))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}
