//! How long this chunkd's calls and syncs take. The leader compares that with the other chunkds.

use crate::Chunkd;
use cairn_wire::{
    disk::{self, PAGE_BYTES},
    host::offload,
    latency::{NOTICEABLE_MICROS, Recent, Recorder},
    status::ChunkdLatencies,
};
use parking_lot::Mutex;
use std::{ops::RangeInclusive, time::Duration};
use tokio::time::{Instant, sleep};

/// A longer sync is judged by the time that it took for each part of this size, so that work is not taken for slowness.
const SYNC_UNIT_BYTES: u32 = 1 << 20;
/// It is never given its final name, so one that a crash leaves behind goes at the next start.
const PROBE_FILE: &str = "probe";
/// Between probes. It is a tenth of the time for which the disk has had no other sync.
const PROBE_PAUSE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);

#[derive(Default)]
pub struct Timings {
    pub appends: Recorder,
    pub forwards: Recorder,
    pub reads: Recorder,
    syncs: Recorder,
    recent_syncs: Mutex<Recent>,
}

impl Timings {
    pub fn record_sync(&self, time: Duration, bytes: u32) {
        self.syncs.record(time);
        self.recent_syncs.lock().record(time / (bytes / SYNC_UNIT_BYTES).max(1));
    }

    pub fn typical_sync_micros(&self) -> Option<u64> {
        self.recent_syncs.lock().typical_micros()
    }
}

impl Chunkd {
    /// Since it started.
    pub fn latencies(&self) -> ChunkdLatencies {
        let Timings { appends, forwards, reads, syncs, .. } = &self.store.timings;
        ChunkdLatencies {
            appends: appends.read(),
            forwards: forwards.read(),
            reads: reads.read(),
            syncs: syncs.read(),
        }
    }

    /// A slow disk gets no new chunks, and so no syncs that would show it to have recovered. This gives it some.
    pub(crate) async fn probe_while_slow(&self) {
        let timings = &self.store.timings;
        let (mut syncs, mut idle_since) = (0, Instant::now());
        let (mut pause, mut probed) = (Duration::ZERO, Instant::now());
        loop {
            sleep(*PROBE_PAUSE.start()).await;
            let syncs_now = timings.syncs.read().total();
            if syncs_now != syncs {
                (syncs, idle_since, pause) = (syncs_now, Instant::now(), Duration::ZERO);
                continue;
            }
            if timings.typical_sync_micros() < Some(NOTICEABLE_MICROS) || probed.elapsed() < pause {
                continue;
            }
            let (disk, began) = (self.store.disk.clone(), Instant::now());
            let probe =
                move || disk.remove(&disk::write_unfinished(&*disk, PROBE_FILE, &[&[0; PAGE_BYTES]])?);
            // A disk that is full or failing is reported as that.
            if offload(&self.host, probe).await.is_ok() {
                timings.recent_syncs.lock().record(began.elapsed());
            }
            (pause, probed) = ((idle_since.elapsed() / 10).min(*PROBE_PAUSE.end()), Instant::now());
        }
    }
}
