//! `cairn status`.

use super::{Admin, Target, leaderless, tables};
use crate::{
    moment,
    output::{count, printable, say},
    units::{self, show_duration},
};
use anyhow::{Result, bail};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{self, Op},
    ids::ChunkId,
    latency::BOUNDS_MICROS,
    location::Peer,
    master_api::Role,
    status::Status,
};
use futures::future::join_all;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Show servers, space and chunks; exit 1 if something needs a person
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn status --cluster cluster.toml --wait 5m")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// First wait up to this long for every server to be up and every chunk to have its replicas
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    wait: Option<Duration>,
    /// How long to look for a leading master, and to wait for a new one to hear from the chunkds
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = units::period)]
    timeout: Duration,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let admin = self.target.connect()?;
        admin.cluster.check_is_operators()?;
        let deadline = Instant::now() + self.wait.unwrap_or_default();
        let (answer, is_overdue) = loop {
            let answer = admin.await_known_status(self.timeout).await;
            let must_wait = match &answer {
                _ if self.wait.is_none() => false,
                Ok(status) => !(is_settled(status) && all_answer(&admin, status).await),
                Err(_) => true,
            };
            if !must_wait || Instant::now() >= deadline {
                break (answer, must_wait);
            }
            sleep(LOOK_EVERY).await;
        };
        let status = match answer {
            Ok(status) => status,
            Err(error) => return self.report_leaderless(&admin, error).await,
        };
        if self.json {
            say!("{:#}", to_json(&status));
        } else {
            print(&status);
        }
        match (&status.problems[..], self.wait) {
            ([only], _) => bail!("{only}"),
            ([first, rest @ ..], _) => bail!("{first} (and {})", count(rest.len() as u64, "more problem")),
            ([], _) if !status.unknown.is_empty() => bail!("not all is known: {}", status.unknown[0]),
            ([], Some(wait)) if is_overdue => {
                bail!("a server is still down, or a chunk short of replicas, after {}", show_duration(wait))
            }
            ([], _) => Ok(()),
        }
    }

    async fn report_leaderless(&self, admin: &Admin, error: anyhow::Error) -> Result<()> {
        let status = leaderless::status(admin, &admin.cluster.masters, &error).await;
        if self.json {
            let mut report = to_json(&status);
            (report["chunks"], report["space"]) = (Value::Null, Value::Null);
            (report["level"], report["trash"]) = (Value::Null, Value::Null);
            (report["backups"], report["latencies"]) = (Value::Null, Value::Null);
            report["coding"] = Value::Null;
            say!("{report:#}");
        } else if status.masters.iter().any(|master| master.up) {
            print_tables(&status);
            say!("Problem: {}", printable(&status.problems[0]));
        }
        Err(error)
    }
}

/// Whether it is safe to stop the next server.
fn is_settled(status: &Status) -> bool {
    status.masters.iter().all(|master| master.up && master.voter)
        && status.chunkds.iter().all(|chunkd| tables::chunkd_state(chunkd) != "down")
        && status.chunks.under_replicated + status.chunks.lost == 0
        && !status.chunks.is_partial
        && status.kept.as_ref().is_none_or(|kept| kept.holders.len() >= kept.wanted.into())
        && status.problems.is_empty()
        && status.unknown.is_empty()
}

/// The leader takes a moment to notice that a server has stopped, so this asks each for itself.
async fn all_answer(admin: &Admin, status: &Status) -> bool {
    let masters = status.masters.iter().map(async |master| admin.identify(&master.address).await.is_ok());
    let chunkds = status.chunkds.iter().filter(|chunkd| chunkd.up && chunkd.role == Role::Serving).map(
        async |chunkd| {
            let peer = Peer { server: chunkd.id, address: chunkd.address.clone() };
            let nothing = Op::FindMissing { chunks: Vec::new() };
            chunk_api::call(&admin.pool, &peer, ChunkId::default(), nothing, Bytes::new()).await.is_ok()
        },
    );
    join_all(masters).await.into_iter().chain(join_all(chunkds).await).all(|answers| answers)
}

fn print_tables(status: &Status) {
    for listing in tables::listings(status) {
        listing.table.print();
        say!("");
    }
}

fn print(status: &Status) {
    print_tables(status);
    say!("Space:  {}", tables::space(status));
    say!("Stored: {}", tables::stored(status));
    say!("Trash:  {}", tables::trash(status));
    say!("Backup: {}", tables::backup(status));
    say!("Chunks: {}", tables::chunks(status));
    say!("Margin: {}", tables::margin(status));
    if let Some(coding) = tables::coding(status) {
        say!("Coding: {coding}");
    }
    say!("Names:  {}", tables::names(status));
    say!("Level:  {}", tables::level(status));
    for (name, histogram) in tables::latencies(status) {
        if let Some(times) = tables::times(&histogram) {
            say!("Time:   {}: {times}", name.to_lowercase());
        }
    }
    for note in &status.notes {
        say!("Note: {}", printable(note));
    }
    for unknown in &status.unknown {
        say!("Unknown: {}", printable(unknown));
    }
    for warning in &status.warnings {
        say!("Warning: {}", printable(warning));
    }
    for problem in &status.problems {
        say!("Problem: {}", printable(problem));
    }
}

fn to_json(status: &Status) -> Value {
    let mut report = json!(status);
    report["trash"]["oldest"] = json!(status.trash.oldest.map(|time| moment::show_exactly(time.into())));
    report["latencies"]["bounds_micros"] = json!(BOUNDS_MICROS);
    for (index, schedule) in status.schedules.iter().enumerate() {
        report["schedules"][index]["newest"] =
            json!(schedule.newest.map(|time| moment::show_exactly(time.into())));
    }
    if !status.unknown.is_empty() {
        (report["df"], report["margin"]) = (Value::Null, Value::Null);
        (report["chunks"]["under_replicated"], report["chunks"]["lost"]) = (Value::Null, Value::Null);
        (report["space"]["used_bytes"], report["space"]["free_bytes"]) = (Value::Null, Value::Null);
    }
    for (index, chunkd) in status.chunkds.iter().enumerate() {
        let entry = &mut report["chunkds"][index];
        // As text, because many JSON readers round a 64-bit number.
        entry["id"] = json!(chunkd.id.to_string());
        entry["state"] = json!(tables::chunkd_state(chunkd));
        let Some(fields) = entry.as_object_mut() else { continue };
        fields.remove("unknown");
        if let Some(Value::Object(load)) = fields.remove("load") {
            fields.extend(load.into_iter().filter(|(name, _)| name != "disk"));
        }
    }
    report
}
