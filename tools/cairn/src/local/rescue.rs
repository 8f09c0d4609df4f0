//! Rebuilding the masters of a cluster that `cairn up` made.

use super::{settings::Settings, supervisor};
use crate::{
    daemon,
    layout::Layout,
    output::say,
    servers::{
        founded::Note,
        recovery::{PATIENCE, Recovery, recover_command, set_aside},
    },
};
use anyhow::{Context, Result};
use cairn_wire::cluster::Cluster;
use std::path::Path;

/// Whether the cluster has had masters, and all of them are this machine's. Others may be alive, or only a person can
/// tell.
pub fn may_rebuild(layout: &Layout, settings: &Settings, cluster: &Cluster) -> bool {
    let is_local =
        |address: &String| settings.master_ports.iter().any(|port| settings.address(*port) == *address);
    cluster.masters.iter().all(is_local) && Note::beside(&layout.cluster_file(), cluster).exists()
}

/// Rebuilds the first master, and leaves the others with empty directories. The chunkds must be running or starting.
pub async fn rebuild(layout: &Layout, settings: &Settings, cluster: &Cluster) -> Result<()> {
    for name in settings.master_names() {
        supervisor::stop(layout, &name).await?;
    }
    let masters = || settings.master_names().zip(settings.master_ports.iter().copied());
    let first = masters().find(|(_, port)| cluster.masters.contains(&settings.address(*port)));
    let (name, port) = first.context("the cluster file lists none of this machine's masters")?;
    if layout.is_empty(&name) {
        say!("{} was missing or empty.", layout.root.join(&name).display());
    }
    let recovery = Recovery {
        address: &settings.address(port),
        listen: &settings.listen(port),
        cluster_file: &layout.cluster_file(),
        dir: &layout.root.join(&name),
        patience: PATIENCE,
        accept_older: false,
    };
    let by_hand = recover_command(recovery.address, recovery.cluster_file, recovery.dir);
    recovery.run().await.with_context(|| format!("cannot rebuild {name} as `{by_hand}` would"))?;
    for other in settings.master_names().filter(|other| *other != name && !layout.is_empty(other)) {
        if let Some(aside) = set_aside(&layout.root.join(&other))? {
            say!("{other} starts anew. What it held is in {}, which can be deleted.", aside.display());
        }
    }
    Ok(())
}

/// If `cairn up` made the cluster, has its chunkds running during the work.
pub async fn with_local_chunkds(cluster_file: &Path, work: impl Future<Output = Result<()>>) -> Result<()> {
    let Some(layout) = Layout::around(cluster_file) else { return work.await };
    let Some(settings) = Settings::load(&layout)? else { return work.await };
    let _turn = layout.take_turn()?;
    let mut started = Vec::new();
    for name in settings.chunkd_names() {
        let locks = [layout.lock(&name), layout.supervisor_lock(&name)];
        if locks.iter().all(|lock| matches!(daemon::holder(lock), Ok(None))) {
            // One that cannot start is silent, and the work says if that matters.
            started.extend(supervisor::start(&layout, &name).ok().map(|daemon| (name, daemon)));
        }
    }
    let outcome = work.await;
    for (name, _daemon) in started {
        supervisor::stop(&layout, &name).await?;
    }
    outcome
}
