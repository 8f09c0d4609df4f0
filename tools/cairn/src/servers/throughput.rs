//! The chunkds' recent reads and writes, and their plot.

use crate::units::show_size;
use cairn_wire::{ids::ServerId, status::ChunkdStatus};
use maud::{Markup, html};
use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};
use tokio::time::Instant;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const MINUTES: u32 = 10;
const SPAN: Duration = Duration::from_secs(MINUTES as u64 * 60);
const SERIES: [&str; 2] = ["written", "read"];
/// The top of the scale when little is happening, in bytes a second.
const LEAST_SCALE: u64 = 1 << 20;
/// The plotted area, in the picture's units. It is stretched to fit, so its labels are outside it.
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;

#[derive(Default)]
pub struct History {
    /// Each chunkd's process and counts when last seen.
    counts: BTreeMap<ServerId, (u32, [u64; 2])>,
    /// Bytes a second, in the order of `SERIES`.
    rates: VecDeque<(Instant, [u64; 2])>,
}

impl History {
    pub fn record(&mut self, now: Instant, chunkds: &[ChunkdStatus]) {
        let mut moved = [0u64; 2];
        for chunkd in chunkds.iter().filter(|chunkd| chunkd.up) {
            let counts = [chunkd.load.written_bytes, chunkd.load.read_bytes];
            let Some((pid, before)) = self.counts.insert(chunkd.id, (chunkd.pid, counts)) else { continue };
            for (series, sum) in moved.iter_mut().enumerate() {
                // A chunkd that has restarted counts from zero again.
                *sum += counts[series].saturating_sub(if pid == chunkd.pid { before[series] } else { 0 });
            }
        }
        let seconds = self.rates.back().map_or(SAMPLE_EVERY, |(then, _)| now - *then).as_secs_f64();
        self.rates.push_back((now, moved.map(|bytes| (bytes as f64 / seconds) as u64)));
        self.rates.retain(|(then, _)| now - *then <= SPAN);
    }

    pub fn plot(&self, now: Instant) -> Markup {
        let shown = || self.rates.iter().filter(|(then, _)| now - *then <= SPAN);
        let peak = |series: usize| shown().map(|(_, rates)| rates[series]).max().unwrap_or(0);
        let scale = peak(0).max(peak(1)).max(LEAST_SCALE).checked_next_power_of_two().unwrap_or(u64::MAX);
        let x = |age: Duration| WIDTH * (1.0 - age.div_duration_f64(SPAN));
        let y = |rate: u64| HEIGHT * (1.0 - rate as f64 / scale as f64);
        let latest = |series: usize| shown().next_back().map_or(0, |(_, rates)| rates[series]);
        let points = |series: usize| -> String {
            shown().map(|(then, rates)| format!("{:.1},{:.1} ", x(now - *then), y(rates[series]))).collect()
        };
        let grid = format!("M0 0h{WIDTH}M0 {}h{WIDTH}M0 {HEIGHT}h{WIDTH}", HEIGHT / 2.0);
        html! {
            figure.plot {
                figcaption {
                    @for (series, name) in SERIES.into_iter().enumerate() {
                        span class=(name) {
                            b { (name) " " (show_size(latest(series))) "/s" }
                            ", peak " (show_size(peak(series))) "/s"
                        }
                    }
                }
                div.rates { span { (show_size(scale)) "/s" } span { (show_size(scale / 2)) "/s" } span { "0" } }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) preserveAspectRatio="none"
                    role="img" aria-label=(format!("Throughput over {MINUTES} minutes"))
                {
                    path.grid d=(grid) {}
                    @for (series, name) in SERIES.into_iter().enumerate() {
                        polyline class=(name) points=(points(series)) {}
                    }
                }
                div.axis { span { (MINUTES) " min ago" } span { (MINUTES / 2) " min ago" } span { "now" } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::master_api::Load;

    #[test]
    fn a_first_sighting_and_a_restart_make_no_spike() {
        let (mut history, start) = (History::default(), Instant::now());
        for (step, (pid, written_bytes)) in (0..).zip([(1, 9000), (1, 9400), (2, 100)]) {
            let load = Load { written_bytes, ..Load::default() };
            history.record(
                start + SAMPLE_EVERY * step,
                &[ChunkdStatus { pid, up: true, load, ..Default::default() }],
            );
        }
        assert_eq!(history.rates.iter().map(|(_, rates)| rates[0]).collect::<Vec<_>>(), [0, 200, 50]);
    }
}
