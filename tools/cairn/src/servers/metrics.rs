//! Metrics, in Prometheus's text format.

use crate::admin::tables;
use cairn_master::Counters;
use cairn_wire::{master_api::Load, status::Status};

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.head(name, help);
        self.0 += &format!("cairn_{name} {value}\n");
    }

    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        self.head(name, help);
        for (text, value) in samples {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            self.0 += &format!("cairn_{name}{{{label}=\"{text}\"}} {value}\n");
        }
    }

    fn head(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP cairn_{name} {help}\n# TYPE cairn_{name} {kind}\n");
    }
}

pub fn master(counters: &Counters, status: Option<&Status>) -> String {
    let mut out = Exposition::default();
    out.single("master_leader", "Whether this master leads.", counters.leader.into());
    out.single("master_requests_total", "Requests taken.", counters.requests);
    out.single("master_questions_total", "Requests that only read the state.", counters.questions);
    out.single("master_commits_total", "Log entries that this master has committed.", counters.commits);
    out.single("master_applied_index", "The last log entry applied.", counters.applied);
    out.single(
        "master_room_bytes",
        "What the state may still take on this disk.",
        counters.room.growth_bytes,
    );
    out.single("master_reserve_bytes", "What this master's reserve file holds.", counters.room.reserve_bytes);
    out.single("master_log_bytes", "The log that this master keeps in memory.", counters.log_bytes);
    let Some(status) = status else { return out.0 };
    let up = status.masters.iter().filter(|master| master.up).count() as u64;
    out.family(
        "masters",
        "Masters, by state.",
        "state",
        [("up", up), ("down", status.masters.len() as u64 - up)],
    );
    let in_state = |state| {
        (state, status.chunkds.iter().filter(|chunkd| tables::chunkd_state(chunkd) == state).count() as u64)
    };
    let states = ["up", "down", "unknown", "full", "failing", "draining", "drained", "given up"];
    out.family("chunkds", "Chunk servers, by state.", "state", states.map(in_state));
    out.single("chunks", "Chunks.", status.chunks.total);
    out.single("chunks_open", "Chunks that take appends.", status.chunks.open);
    out.single("inodes", "Files, directories and links.", status.space.inodes);
    out.single("free_inodes", "About how many more empty files fit.", status.space.free_inodes);
    out.single("trash_items", "Items in the trash.", status.trash.items);
    out.single("trash_bytes", "Space that replicas take for the trash alone.", status.trash.stored_bytes);
    out.family(
        "backup_age_seconds",
        "The age of the last good backup of a directory.",
        "source",
        status.backups.iter().map(|backup| (backup.source.as_str(), backup.age_seconds)),
    );
    out.single("unknown", "Things that a new leader has yet to find out.", status.unknown.len() as u64);
    if status.unknown.is_empty() {
        out.single(
            "chunks_under_replicated",
            "Chunks with too few sound, live copies.",
            status.chunks.under_replicated,
        );
        out.single("chunks_lost", "Chunks with no sound, live copy.", status.chunks.lost);
        out.single("used_bytes", "Space that replicas take on live chunk servers.", status.space.used_bytes);
        out.single("free_bytes", "Space left on live chunk servers.", status.space.free_bytes);
        out.single("problems", "Things that need a person.", status.problems.len() as u64);
        if let Some(kept) = &status.kept {
            let help = "Chunk servers that have the masters' state of 2 s ago or later.";
            out.single("kept_copies", help, kept.holders.len() as u64);
            out.single("kept_bytes", "Space that those copies take.", kept.bytes);
            out.single("rebuilds_total", "How often the masters have been rebuilt.", kept.rebuilds);
        }
    }
    let jobs = || status.jobs.iter();
    out.family(
        "work_done_total",
        "Background work done.",
        "work",
        jobs().map(|job| (job.name.as_str(), job.done)),
    );
    out.family(
        "work_failures_total",
        "Background work that failed.",
        "work",
        jobs().map(|job| (job.name.as_str(), job.failures)),
    );
    out.0
}

pub fn chunkd(disks: &[(&str, Load)]) -> String {
    let mut out = Exposition::default();
    let mut each = |name: &str, help: &str, value: fn(&Load) -> u64| {
        out.family(
            &format!("chunkd_{name}"),
            help,
            "dir",
            disks.iter().map(|(dir, load)| (*dir, value(load))),
        );
    };
    each("used_bytes", "Space that replicas take.", |load| load.used_bytes);
    each("free_bytes", "Space that new data may take.", |load| load.free_bytes);
    each("replicas", "Replicas held.", |load| load.replicas);
    each("failing", "Whether the disk has lately failed a write or a sync.", |load| load.failing.into());
    each("reads_total", "Reads served.", |load| load.reads);
    each("read_bytes_total", "Stored bytes sent to readers.", |load| load.read_bytes);
    each("written_bytes_total", "Stored bytes written.", |load| load.written_bytes);
    each("scrubbed_bytes_total", "Stored bytes that the scrubber has reread.", |load| load.scrubbed_bytes);
    each("disk_errors_total", "Errors from the disk.", |load| load.disk_errors);
    out.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_name_cannot_end_its_label() {
        let text = chunkd(&[("/a\"} 9\n\\b", Load { replicas: 7, ..Load::default() })]);
        assert!(text.lines().any(|line| line == r#"cairn_chunkd_replicas{dir="/a\"} 9\n\\b"} 7"#), "{text}");
    }
}
