//! `cairn down`.

use super::{settings::Settings, supervisor};
use crate::{
    daemon,
    layout::{Layout, MOUNT},
    mount_table,
    mounting::keeper,
    output::say,
};
use anyhow::{Context, Result, bail};
use futures::future::join_all;
use rustix::process::Signal;
use std::{path::PathBuf, time::Duration};
use tokio::time::{Instant, sleep};

/// The kernel can count a file as open for a moment after its program has ended.
const BUSY_TIME: Duration = Duration::from_millis(500);
/// An unmounted mount ends by itself, unless its writes are waiting or another mount namespace has a copy of it.
const LEAVING_TIME: Duration = Duration::from_secs(3);

/// Unmount and stop what `cairn up` started; the data stays
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn down --dir /srv/cairn")]
pub struct Args {
    /// The directory that `cairn up` was given [default: ~/.local/share/cairn]
    #[arg(long, value_name = "DATA")]
    dir: Option<PathBuf>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let layout = Layout::new(self.dir.as_deref())?;
        let _turn = if layout.root.is_dir() { Some(layout.take_turn()?) } else { None };
        let settings = Settings::load(&layout)?.with_context(|| {
            format!("`cairn up` has made no cluster in {}; check --dir", layout.root.display())
        })?;
        let had_mount = stop_mount(&layout, &settings).await?;
        if stop_servers(&layout, &settings).await? || had_mount {
            say!("Cairn has stopped. The data is in {}.", layout.root.display());
        } else {
            say!("Cairn was not running. The data is in {}.", layout.root.display());
        }
        Ok(())
    }
}

async fn stop_mount(layout: &Layout, settings: &Settings) -> Result<bool> {
    let lock = layout.lock(MOUNT);
    let is_running = daemon::holder(&lock)?.is_some();
    match mount_table::at(&settings.mount)?.filter(mount_table::Mounted::is_cairn) {
        // Not probed first: without its servers it would leave the probe waiting, which makes it busy.
        Some(mounted) if is_running => {
            let deadline = Instant::now() + BUSY_TIME;
            while let Err(busy) = mounted.unmount() {
                if Instant::now() > deadline {
                    if !mounted.is_dead() {
                        return Err(busy);
                    }
                    mounted.detach()?;
                    break;
                }
                sleep(BUSY_TIME / 5).await;
            }
        }
        Some(mounted) if mounted.is_dead() => mounted.detach()?,
        // Whatever is mounted there now is someone else's.
        _ => {}
    }
    end_unmounted(layout).await.context("the servers were not stopped")?;
    Ok(is_running)
}

/// Sees the processes of a mount out once it has been unmounted here, unless that would drop writes.
pub async fn end_unmounted(layout: &Layout) -> Result<()> {
    let lock = layout.lock(MOUNT);
    daemon::ends_within(&lock, LEAVING_TIME).await?;
    let Some(pid) = daemon::holder(&lock)? else { return Ok(()) };
    daemon::send(pid, &[keeper::STOP_UNLESS_SENDING, Signal::CONT])?;
    if !daemon::ends_within(&lock, keeper::STOPPING_TIME + LEAVING_TIME).await? {
        bail!(
            "the last mount still holds writes that the cluster cannot take; \
             mend what `cairn status` names and run `cairn up`, or `kill {}` to drop them",
            pid.as_raw_nonzero()
        );
    }
    Ok(())
}

/// Says whether any was running. Masters go first, so that none starts to repair a stopping cluster.
pub async fn stop_servers(layout: &Layout, settings: &Settings) -> Result<bool> {
    let mut any = false;
    for names in [settings.master_names().collect::<Vec<_>>(), settings.chunkd_names().collect()] {
        for stopped in join_all(names.iter().map(|name| supervisor::stop(layout, name))).await {
            any |= stopped?;
        }
    }
    Ok(any)
}
