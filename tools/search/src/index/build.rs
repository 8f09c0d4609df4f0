//! Builds the index anew beside the one in use, and switches to it.

use std::collections::BTreeMap;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cairn_tabled::Mutation;

use super::page::listing;
use super::{PAGES_ROW, SHARD_BYTES, job, shard_name, table};
use crate::repository;
use crate::store::{Store, generation, now, set_generation};

/// Does nothing if no page has changed since the last build. Returns the number of pages.
pub async fn build(store: &Store) -> Result<usize> {
    let client = &store.client;
    let all = repository::all(client).await?;
    let last = generation(client).await?;
    let last_change = all.values().map(|meta| meta.changed).max().unwrap_or(0);
    let shown = repository::fold(&all);
    let pages: Vec<&str> = shown.iter().filter(|(key, page)| key == page).map(|(key, _)| *key).collect();
    if last.is_some_and(|last| last >= last_change) {
        return Ok(pages.len());
    }
    let new = now().max(last_change).max(last.unwrap_or(0) + 1);
    let name = table(new);
    client
        .execute(&format!(
            "CREATE TABLE {name} (postings MAX_VERSIONS 1, hits MAX_VERSIONS 1, fresh) RETENTION 10 MINUTES"
        ))
        .await?;
    let list: String = pages.iter().map(|key| format!("{} {key}\n", listing(&all[*key]))).collect();
    for (shard, bytes) in list.as_bytes().chunks(SHARD_BYTES).enumerate() {
        client
            .mutate(&name, PAGES_ROW, [Mutation::set("postings", shard_name(shard), bytes.to_vec())])
            .await?;
    }
    if !pages.is_empty() {
        let numbers: BTreeMap<_, _> = shown
            .iter()
            .map(|(key, page)| (key, (pages.partition_point(|other| other < page), key == page)))
            .collect();
        run_job(store, &name, &serde_json::to_vec(&numbers)?, pages.len()).await?;
    }
    set_generation(client, new).await?;
    for old in client.tables().await?.into_iter().filter(|old| old.starts_with("index-") && *old != name) {
        client.execute(&format!("DROP TABLE IF EXISTS {old}")).await?;
    }
    Ok(pages.len())
}

async fn run_job(store: &Store, table: &str, numbers: &[u8], pages: usize) -> Result<()> {
    let (file, tables) = (store.dir.join("numbers"), format!("table://{}", store.address));
    std::fs::write(&file, numbers).with_context(|| format!("cannot write {}", file.display()))?;
    let mut job = tokio::process::Command::new("/proc/self/exe");
    job.arg0(job::NAME).current_dir(&store.dir).stdin(Stdio::null()).kill_on_drop(true);
    job.arg(format!("{tables}/pages?family=meta&family=text&family=anchor"))
        .args(["-o", &format!("{tables}/{table}")]);
    job.args([
        "-D",
        &format!("numbers={}", file.display()),
        "-D",
        &format!("pages={pages}"),
        "--memory",
        "256M",
        "--quiet",
    ]);
    job.args(["--reducers", &(pages / 10_000 + 1).to_string()]);
    let output = job.output().await.context("cannot start the job that builds the index")?;
    ensure!(
        output.status.success(),
        "cannot build the index: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(cairn_journal::discard(&file)?)
}
