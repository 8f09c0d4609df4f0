//! The process that starts one server of `cairn up` again whenever it crashes.
//!
//! Each server has a supervisor of its own as its parent, which is how a crash is told from an orderly stop.
//! It sleeps until the server ends, so it costs no processor time.

use super::settings::Settings;
use crate::{
    daemon::{self, Daemon},
    failure,
    layout::Layout,
    process,
    units::show_duration,
};
use anyhow::{Context, Result};
use std::{
    ops::RangeInclusive,
    os::unix::process::{ExitStatusExt, parent_id},
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// The pause before a restart. It doubles while the server keeps failing, so that one which cannot start does not spin.
const PAUSE: RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(30);
/// A server that has run for this long did start, and its next pause is the shortest again.
const STEADY_AFTER: Duration = Duration::from_secs(10);

/// Run one server of `cairn up`, and start it again when it crashes
#[derive(clap::Args)]
pub struct Args {
    /// Such as chunkd-1
    name: String,
    #[arg(long, value_name = "DATA")]
    dir: PathBuf,
    /// The `cairn up` that waits for the server, and reports it if it refuses to start
    #[arg(long, value_name = "PID")]
    starter: u32,
}

/// Starts a server under a new supervisor, which ends with the server's own message if that refuses to start.
pub fn start(layout: &Layout, name: &str) -> Result<Daemon> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["supervise", name, "--dir"]).arg(&layout.root);
    command.arg(format!("--starter={}", std::process::id()));
    command.env(failure::TELL_KIND, "1");
    Daemon::start(command, &layout.log(name), &layout.supervisor_lock(name))
}

/// Stops a server for good, and says whether it or its supervisor was running.
pub async fn stop(layout: &Layout, name: &str) -> Result<bool> {
    let was_supervised = daemon::stop(&layout.supervisor_lock(name)).await?;
    Ok(daemon::stop(&layout.lock(name)).await? || was_supervised)
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let stop = process::stop_requested()?;
        process::become_server(None);
        tokio::select! {
            biased;
            // The server goes on: whoever stops both stops this first, and then knows that none will follow.
            () = stop => Ok(()),
            ended = self.supervise() => ended,
        }
    }

    async fn supervise(&self) -> Result<()> {
        let (layout, name) = (Layout::new(Some(&self.dir))?, &self.name);
        let settings = Settings::load(&layout)?.context("`cairn up` has made no cluster there")?;
        // Looked up once: after an upgrade, the kernel names this process's executable as deleted.
        let cairn = std::env::current_exe()?;
        let (mut pause, mut is_first) = (*PAUSE.start(), true);
        // Once DATA has been removed, there is nothing to start.
        while layout.settings().exists() {
            let began = Instant::now();
            let (status, cause) = match self.run_once(&layout, &settings, &cairn).await {
                Ok((status, _)) if was_stopped(status) => break,
                Ok((status, cause)) => (Some(status), cause),
                Err(cause) => (None, cause),
            };
            let has_refused = status.is_none_or(|status| status.signal().is_none());
            if is_first && has_refused && parent_id() == self.starter {
                return Err(cause);
            }
            if began.elapsed() >= STEADY_AFTER {
                pause = *PAUSE.start();
            }
            tracing::error!("{name} has failed, and is started again in {}: {cause:#}", show_duration(pause));
            sleep(pause).await;
            pause = (pause * 2).min(*PAUSE.end());
            is_first = false;
        }
        Ok(())
    }

    /// How the server ended, and its last words.
    async fn run_once(
        &self,
        layout: &Layout,
        settings: &Settings,
        cairn: &Path,
    ) -> Result<(ExitStatus, anyhow::Error)> {
        let command = server_command(layout, settings, cairn, &self.name)?;
        let mut server = Daemon::start(command, &layout.log(&self.name), &layout.lock(&self.name))?;
        let status = server.wait().await?;
        Ok((status, server.last_words(status)))
    }
}

/// A server exits 0 on SIGTERM or SIGINT, unless the signal comes before it has begun to catch them.
fn was_stopped(status: ExitStatus) -> bool {
    status.success() || matches!(status.signal(), Some(libc::SIGTERM | libc::SIGINT))
}

fn server_command(layout: &Layout, settings: &Settings, cairn: &Path, name: &str) -> Result<Command> {
    let (is_chunkd, index) = match settings.chunkd_names().position(|chunkd| chunkd == name) {
        Some(index) => (true, index),
        None => {
            let index = settings.master_names().position(|master| master == name);
            (false, index.with_context(|| format!("this cluster has no {name}"))?)
        }
    };
    let port = settings.port(is_chunkd, index);
    let mut command = Command::new(if is_chunkd { cairn.with_file_name("chunkd") } else { cairn.to_owned() });
    if is_chunkd {
        command.args(["--advertise", settings.host()]);
        command.args(settings.servers.capacity.map(|bytes| format!("--capacity={bytes}")));
    } else {
        command.args(["master", "--advertise", &settings.address(port)]);
        command.args(settings.servers.grace.as_ref().map(|grace| format!("--grace={grace}")));
    }
    command.arg("--cluster").arg(layout.cluster_file()).arg("--dir").arg(layout.root.join(name));
    command.args(["--listen", &settings.listen(port)]);
    command.args(settings.http_port(is_chunkd, index).map(|port| format!("--http={port}")));
    Ok(command)
}
