//! What is slow and what is nearly full: nothing has failed yet, but a person should know.

use super::Leader;
use crate::plan::{
    fleet::Member,
    slowness::{ALWAYS_SLOW_MICROS, Group, Peers},
};
use cairn_wire::{
    latency::{median, show_micros},
    status::{MountStatus, NEARLY_FULL_PERCENT, Pace, Slow, Status},
};

/// A master with less room is nearly full however small its state is: another program is filling its disk.
const LITTLE_ROOM_BYTES: u64 = 128 << 20;
/// Further mounts with the same trouble are only counted.
pub const MOUNTS_NAMED: usize = 10;

/// What is wrong with a slow server, and where to look.
fn describe(server: &str, slow: Slow, pace: Pace) -> String {
    match slow {
        Slow::Disk => {
            let time = show_micros(pace.sync_micros.unwrap_or(0));
            format!("the disk of {server} is slow: a sync takes {time}; see what else uses that disk")
        }
        Slow::Server => {
            let time = show_micros(pace.delay_micros.unwrap_or(0));
            format!("{server} is slow: a call takes {time}; look at its network and its machine's load")
        }
    }
}

fn warn_of_mounts(status: &mut Status, trouble: &str, detail: fn(&MountStatus) -> Option<String>) {
    let mut troubled = status.mounts.iter().filter_map(|mount| Some((mount, detail(mount)?)));
    for (mount, detail) in troubled.by_ref().take(MOUNTS_NAMED) {
        status
            .warnings
            .push(format!("the mount at {} on {} is {trouble}: {detail}", mount.point, mount.host));
    }
    let others = troubled.count();
    if others > 0 {
        status.warnings.push(format!("{} mounts in all are {trouble}", MOUNTS_NAMED + others));
    }
}

fn judge_masters(status: &mut Status) {
    // A call to the leader takes as long as it does for most chunkds.
    let chunkds = status.chunkds.iter().filter_map(|chunkd| chunkd.pace.delay_micros);
    if let Some(leader) = status.masters.iter_mut().find(|master| master.leader) {
        leader.pace.delay_micros = median(chunkds.collect());
    }
    let group = Group::of(&status.masters.iter().map(|master| master.pace).collect::<Vec<_>>());
    for master in &mut status.masters {
        let holds_all_up = master.leader && master.pace.delay_micros >= Some(ALWAYS_SLOW_MICROS);
        master.slow = if holds_all_up { Some(Slow::Server) } else { group.judge(master.pace) };
        if let Some(slow) = master.slow {
            status.warnings.push(describe(&format!("master {}", master.address), slow, master.pace));
        }
    }
}

/// They are measured against the chunkds too, since a cluster may have only one.
fn judge_mounts(status: &mut Status) {
    let chunkds = status.chunkds.iter().map(|chunkd| chunkd.pace.delay_micros);
    let peers = Peers::of(status.mounts.iter().map(MountStatus::delay_micros).chain(chunkds));
    for mount in &mut status.mounts {
        mount.slow = peers.is_outlier(mount.delay_micros());
    }
    warn_of_mounts(status, "slow", |mount| {
        if !mount.slow {
            return None;
        }
        let time = show_micros(mount.delay_micros()?);
        Some(format!("a call takes {time}; look at its network and its machine's load"))
    });
    warn_of_mounts(status, "silent", |mount| {
        let seconds = mount.last_contact_seconds;
        mount.silent.then(|| format!("it was last heard {seconds} s ago; see whether it still runs"))
    });
}

impl Leader {
    pub(super) fn report_slowness(&self, status: &mut Status) {
        let replicas = usize::from(self.default_replicas().copies());
        let is_avoided =
            self.fleet.lock().count(|member| member.is_eligible() && !member.is_slow()) >= replicas;
        let outlook = if is_avoided { "New chunks avoid it" } else { "Too few others are left to avoid it" };
        for chunkd in &status.chunkds {
            if let Some(slow) = chunkd.slow {
                let trouble = describe(&format!("chunkd {}", chunkd.address), slow, chunkd.pace);
                status.warnings.push(format!("{trouble}. {outlook}"));
            }
        }
        judge_masters(status);
        judge_mounts(status);
    }

    /// What is full already is a problem, and is reported as one.
    pub(super) fn report_filling(&self, status: &mut Status) {
        let database_bytes = self.master.machine.database_bytes();
        let mut is_full = self.fleet.lock().is_full(self.master.cluster.min_replicas.into());
        for master in &status.masters {
            let Some(room) = master.room else { continue };
            is_full |= room.is_full();
            let percent = database_bytes * 100 / database_bytes.saturating_add(room.growth_bytes).max(1);
            let is_short = room.growth_bytes < LITTLE_ROOM_BYTES || percent >= u64::from(NEARLY_FULL_PERCENT);
            if is_short && !room.is_full() {
                status.warnings.push(format!(
                    "the disk of master {} is nearly full, with {} MiB of room; make room on it, or delete files",
                    master.address,
                    room.growth_bytes >> 20
                ));
            }
        }
        let is_known = self.fleet.lock().count(Member::is_unknown) == 0;
        if let Some(df) = status.df
            && df.is_nearly_full()
            && is_known
            && !is_full
        {
            status
                .warnings
                .push(format!("the cluster is {}% full; add a chunkd, or delete files", df.used_percent));
        }
    }
}
