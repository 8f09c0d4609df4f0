//! The report for people: what is up, what is at risk, and what needs one of them.

use super::Leader;
use crate::{
    plan::{
        fleet::Member,
        repair::live_holders,
        survey::{Census, LISTED},
    },
    state::rows::{CHUNKS, HOLDS},
};
use cairn_wire::{
    ids::{ChunkId, ServerId},
    latency::Recent,
    master_api::{Answer, Reply, Role},
    status::{AtRisk, Blocked, ChunkdStatus, MasterStatus, Pace, Status},
};
use futures::future::join_all;
use std::time::Duration;

/// How soon a call that waits for the chunkds' reports notices the last one.
const REPORTS_LOOK_EVERY: Duration = Duration::from_millis(20);

/// Advice names this before giving up, which cannot be taken back.
const START_CHUNKD: &str = "start it with cairn up, or with its chunkd command";

fn chunks_have(count: u64) -> String {
    if count == 1 { "1 chunk has".into() } else { format!("{count} chunks have") }
}

impl Leader {
    /// Returns once every chunkd has reported to this leader or counts as dead, which takes seconds at most.
    pub(super) async fn await_reports(&self) {
        self.await_chunkds(Member::is_unknown).await;
    }

    /// Returns once no chunkd `is_awaited`.
    pub(super) async fn await_chunkds(&self, is_awaited: impl Fn(&Member) -> bool) {
        while self.fleet.lock().count(&is_awaited) > 0 {
            tokio::time::sleep(REPORTS_LOOK_EVERY).await;
        }
    }

    pub async fn status(&self) -> Answer {
        self.confirm().await?;
        let masters = self.masters().await;
        // Before the census, which takes such a chunkd's replicas to be there.
        let unheard: Vec<ServerId> = {
            let fleet = self.fleet.lock();
            fleet.0.iter().filter(|(_, member)| member.is_unknown()).map(|(id, _)| *id).collect()
        };
        let Census { counts, worst, margin, widest_code, .. } = self.census().await;
        let mut status = Status {
            masters,
            chunks: counts,
            margin,
            widest_code,
            jobs: self.jobs.list(),
            ..Status::default()
        };
        let state = self.state().await;
        (status.mounts, status.level) = (self.list_mounts(&state), self.master.machine.level.get());
        (status.chunks.total, status.space) = (state.meta.chunks, self.space(&state));
        status.df = Some(status.space.df(self.default_replicas()));
        status.latencies.leader = self.master.timings.read();
        for ((_, chunk), row) in worst {
            status.at_risk.push(AtRisk {
                chunk: chunk.to_string(),
                path: state.path_of_chunk(chunk, &row),
                copies: live_holders(&self.fleet.lock(), &row) as u8,
                wanted: (row.copies_wanted() + row.needed() - 1) as u8,
                code: row.code(),
            });
        }
        for server in unheard {
            status
                .unknown
                .push(format!("chunkd {} has not reported to the new leader yet", self.name_of(server)));
        }
        if self.has_untried_seals(&state) {
            status.unknown.push("the new leader has not found out yet whether any file is blocked".into());
        }
        self.report_schedules(&state, &mut status);
        status.trash = self.trash_status(&state);
        self.report_backups(&state, &mut status);
        let blocked = self.blocked.lock().clone();
        for (chunk, (why, awaited)) in blocked.into_iter().take(LISTED) {
            let Some(row) = state.kv.get(CHUNKS, &chunk) else { continue };
            let waiting_for = awaited.into_iter().map(|server| self.name_of(server)).collect();
            status.blocked.push(Blocked { path: state.path_of_chunk(chunk, &row), why, waiting_for });
        }
        for (id, member) in &self.fleet.lock().0 {
            if !member.is_dead() {
                status.latencies.chunkds.add(&member.latencies);
            }
            status.chunkds.push(ChunkdStatus {
                id: *id,
                address: member.row.address.clone(),
                host: member.row.host.clone(),
                rack: member.row.rack.clone(),
                dir: member.row.dir.clone(),
                pid: member.pid,
                version: member.version.clone(),
                up: member.is_up() && member.load.is_some(),
                unknown: member.is_unknown(),
                role: member.row.role,
                holds_chunks: state.kv.under(HOLDS, *id, ChunkId(0)).next().is_some(),
                load: member.load.unwrap_or_default(),
                pace: if member.is_dead() { Pace::default() } else { member.pace },
                slow: member.verdict.slow,
            });
        }
        status.chunkds.sort_by(|a, b| (&a.host, &a.dir).cmp(&(&b.host, &b.dir)));
        status.coding = state.meta.coding;
        self.judge(&mut status);
        self.report_room(&mut status);
        self.report_filling(&mut status);
        self.report_coding(&mut status);
        self.report_slowness(&mut status);
        self.report_silent_holders(&state, &mut status);
        self.report_kept(state.meta.history.position, &mut status);
        Ok(Reply::Status(Box::new(status)))
    }

    /// A chunkd's address, or its id if another has the same address.
    fn name_of(&self, server: ServerId) -> String {
        let fleet = self.fleet.lock();
        let address = fleet.peer(server).address;
        if fleet.count(|member| member.row.address == address) == 1 { address } else { server.to_string() }
    }

    async fn masters(&self) -> Vec<MasterStatus> {
        let members = self.members().await;
        let voters = members.voters();
        let ask = |(id, address): (u64, String)| {
            let voter = voters.contains(&id);
            async move {
                let leader = id == self.master.id;
                let found =
                    if leader { Some(self.master.identity()) } else { self.master.identify(&address).await };
                let found = found.filter(|found| found.id == id);
                let version = found.as_ref().map(|found| found.version.clone());
                let pace = found.as_ref().map_or(Pace::default(), |found| Pace {
                    sync_micros: found.sync_micros,
                    delay_micros: self.other_delays.lock().get(&id).and_then(Recent::typical_micros),
                });
                let (pid, room) = found.map(|found| (found.pid, found.room)).unzip();
                MasterStatus {
                    address,
                    pid: pid.unwrap_or(0),
                    version,
                    up: pid.is_some(),
                    leader,
                    voter,
                    room,
                    pace,
                    slow: None,
                }
            }
        };
        let mut masters = join_all(members.addresses.into_iter().map(ask)).await;
        masters.sort_by(|a, b| a.address.cmp(&b.address));
        masters
    }

    /// Sorts what is wrong into what will pass and what needs a person.
    fn judge(&self, status: &mut Status) {
        let Status { notes, problems, chunks, .. } = status;
        for master in status.masters.iter().filter(|master| !master.up) {
            problems.push(format!(
                "master {} is down; start it with cairn up, or with its cairn master command. If it runs, \
                 check that it has the present cluster file. Only if it is gone for good, replace it \
                 with cairn add-master",
                master.address
            ));
        }
        for Blocked { path, why, waiting_for } in &status.blocked {
            let commands: Vec<String> =
                waiting_for.iter().map(|chunkd| format!("cairn give-up {chunkd}")).collect();
            let way_out =
                format!("; {START_CHUNKD}. Only if it is gone for good, run: {}", commands.join(" && "));
            problems
                .push(format!("{path} is blocked: {why}{}", if commands.is_empty() { "" } else { &way_out }));
        }
        for mount in status.mounts.iter().filter(|mount| !mount.silent && mount.version.level < status.level)
        {
            problems.push(format!(
                "the mount at {} on {} is too old to read every file; run its cairn mount command again with this release",
                mount.point, mount.host
            ));
        }
        let mut members = self.fleet.lock().0.clone();
        members.retain(|_, member| !member.is_eligible());
        for ((id, member), name) in members.iter().map(|entry| (entry, self.name_of(*entry.0))) {
            let holds = status.chunkds.iter().any(|chunkd| chunkd.id == *id && chunkd.holds_chunks);
            match member.row.role {
                // One that this leader has never heard from may have been down for any length of time.
                Role::Serving if !member.keeps() || member.is_dead() && member.load.is_none() => problems.push(format!(
                    "chunkd {name} is down; {START_CHUNKD}. Only if it is gone for good, run: cairn give-up {name}"
                )),
                Role::Serving if member.is_dead() => notes.push(format!(
                    "chunkd {name} is down; its replicas are copied again unless it is soon back"
                )),
                Role::Serving if member.load.is_some_and(|load| load.failing) => {
                    problems.push(format!(
                        "the disk of chunkd {name} is failing; run cairn drain {name}, then replace it"
                    ));
                }
                Role::Serving if !member.is_up() => notes.push(format!("chunkd {name} has failed a call")),
                Role::Serving if member.is_willing() && !member.is_eligible() => {
                    notes.push(format!("chunkd {name} is full"))
                }
                Role::Draining if holds => notes.push(format!("chunkd {name} is draining")),
                Role::Draining => notes.push(format!("chunkd {name} is drained, and can be stopped")),
                _ => {}
            }
        }
        let (fleet, cluster) = (self.fleet.lock(), &self.master.cluster);
        let (able, needed) = (fleet.count(Member::is_eligible), usize::from(cluster.min_replicas));
        if fleet.is_full(needed) {
            problems.push("the cluster is full; add a chunkd, or delete files".into());
        } else if able < needed {
            problems.push(format!("writes wait: they need {needed} chunkds, but only {able} can take data"));
        } else if able < cluster.replicas.copies().into() {
            notes.push(format!(
                "new data gets {able} copies of {}, and is topped up once more chunkds can take it",
                cluster.replicas.copies()
            ));
        }
        let (copy, copies) = match status.coding.chunks {
            0 => ("no sound copy on a live chunkd", "copies"),
            _ => ("no sound copy, or too few sound shards, on live chunkds", "copies or shards"),
        };
        if chunks.is_partial {
            notes
                .push("the chunks at risk are still being counted, so there are more than this shows".into());
        }
        if chunks.lost > 0 {
            problems.push(format!("{} {copy}; cairn fsck names the files", chunks_have(chunks.lost)));
        }
        if chunks.under_replicated > 0 {
            notes.push(format!("{} too few {copies}", chunks_have(chunks.under_replicated)));
        }
    }
}
