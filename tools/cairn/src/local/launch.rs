//! Starts whichever of a local cluster's processes are not running, and waits until they serve.

use super::{down::end_unmounted, rescue, settings::Settings, supervisor};
use crate::{
    admin::{Admin, members},
    daemon::{self, Daemon},
    failure::Kind,
    layout::{Layout, MOUNT},
    mount_table, mounting,
    output::warn,
    process::stop_requested,
    units::{self, show_duration},
};
use anyhow::{Result, anyhow, bail};
use cairn_wire::{
    master_api::{Change, Request, Role},
    os::OsHost,
    status::{MasterStatus, Status},
};
use std::{fs::File, ops::Range, path::Path, time::Duration};
use tokio::time::{Instant, sleep, timeout};

/// Covers replaying a master's log and an election, on a machine that has just booted.
const STARTING_TIME: Duration = Duration::from_secs(60);
/// How long a look at the cluster may take before the daemons are checked again. Looks start short,
/// so that a failure shows at once, and grow, because a leader with a hung peer is slow to answer.
const LOOK: Range<Duration> = Duration::from_millis(250)..Duration::from_secs(4);
/// A killed process lets go of its lock file a moment before its port.
const RELEASE_TIME: Duration = Duration::from_secs(1);

struct Server {
    name: String,
    is_chunkd: bool,
    /// Its place among those of its kind.
    index: usize,
    state: State,
}

enum State {
    /// A chunkd on a new disk, which starts once the old one has been given up.
    Replacing,
    /// Not started by this run. It is looked at again, since it may have been on its way out.
    Found,
    /// The daemon is its supervisor.
    Started(Daemon),
    Failed(anyhow::Error),
}

/// What has become of the masters' directories.
#[derive(PartialEq)]
enum Masters {
    /// Each is empty or damaged.
    AllLost,
    /// One has yet to show whether it is sound.
    Starting,
    NotAllLost,
}

pub struct Launch<'a> {
    layout: &'a Layout,
    settings: Settings,
    admin: Admin,
    is_new: bool,
    /// The servers whose disks are new.
    replace: &'a [String],
    /// How many of this machine's masters were asked to be in the group.
    masters: Option<u8>,
    mount: Option<Daemon>,
    /// Whether the servers stay after a failure, because the last mount needs them for its writes.
    keeps_servers: bool,
}

impl<'a> Launch<'a> {
    pub fn new(
        layout: &'a Layout,
        settings: Settings,
        is_new: bool,
        replace: &'a [String],
        masters: Option<u8>,
    ) -> Result<Launch<'a>> {
        Ok(Launch {
            admin: Admin::open(&layout.cluster_file())?,
            layout,
            settings,
            is_new,
            replace,
            masters,
            mount: None,
            keeps_servers: false,
        })
    }

    /// On failure, stops what it started.
    pub async fn run(mut self, with_mount: bool) -> Result<()> {
        let kind = |is_chunkd| move |(index, name)| Server { name, is_chunkd, index, state: State::Found };
        let masters = self.settings.master_names().enumerate().map(kind(false));
        let mut servers: Vec<Server> =
            masters.chain(self.settings.chunkd_names().enumerate().map(kind(true))).collect();
        for server in
            servers.iter_mut().filter(|server| server.is_chunkd && self.replace.contains(&server.name))
        {
            server.state = State::Replacing;
        }
        let outcome = tokio::select! {
            biased;
            () = stop_requested()? => Err(anyhow!("interrupted")),
            outcome = self.start_all(&mut servers, with_mount) => outcome,
        };
        if let (Err(_), Some(mount)) = (&outcome, &mut self.mount) {
            mount.abandon();
            if let Ok(Some(mounted)) = mount_table::at(&self.settings.mount)
                && mounted.is_cairn()
                && mounted.is_dead()
            {
                drop(mounted.detach());
            }
        }
        for server in &mut servers {
            match (&outcome, &mut server.state) {
                (Err(_), State::Started(_)) if !self.keeps_servers => {
                    drop(supervisor::stop(self.layout, &server.name).await)
                }
                (Ok(()), State::Failed(error)) => {
                    warn(format!("going on without {}: {error:#}", server.name))
                }
                _ => {}
            }
        }
        outcome
    }

    async fn start_all(&mut self, servers: &mut [Server], with_mount: bool) -> Result<()> {
        let (mut deadline, mut look) = (Instant::now() + STARTING_TIME, LOOK.start);
        let mut may_rebuild =
            !self.is_new && rescue::may_rebuild(self.layout, &self.settings, &self.admin.cluster);
        let status = loop {
            let mut masters =
                if may_rebuild { self.judge_masters(servers).await } else { Masters::NotAllLost };
            if masters == Masters::AllLost {
                self.rebuild(servers).await?;
                may_rebuild = false;
                masters = Masters::NotAllLost;
                deadline = Instant::now() + STARTING_TIME;
            }
            for server in servers.iter_mut() {
                self.tend(server).await;
            }
            let lack = match timeout(look, self.admin.status()).await {
                Ok(Ok(status)) => {
                    if self.give_up_replaced(servers, &status).await? {
                        continue;
                    }
                    match self.lack(servers, &status) {
                        Some(lack) => lack,
                        None => break status,
                    }
                }
                _ => {
                    look = (look * 2).min(LOOK.end);
                    self.admin.trouble()
                }
            };
            let failure = servers.iter().find_map(|server| match &server.state {
                State::Failed(error) => Some(format!("cannot start {}: {error:#}", server.name)),
                _ => None,
            });
            match failure {
                Some(_) if masters == Masters::Starting && Instant::now() <= deadline => {
                    sleep(daemon::POLL).await
                }
                Some(failure) if self.is_hopeless(servers) || Instant::now() > deadline => bail!(failure),
                _ if Instant::now() > deadline => {
                    let logs = self.layout.logs();
                    bail!(
                        "the cluster did not start in {}: {lack}; see {}",
                        show_duration(STARTING_TIME),
                        logs.display()
                    )
                }
                _ => sleep(daemon::POLL).await,
            }
        };
        if !self.is_new {
            self.enrol_masters(servers, &status).await?;
        }
        if with_mount {
            let (point, layout) = (&self.settings.mount, self.layout);
            self.keeps_servers = true;
            end_unmounted(layout).await?;
            self.keeps_servers = false;
            let command =
                mounting::foreground_command(point, &layout.cluster_file(), self.settings.allow_other)?;
            let mount = self.mount.insert(Daemon::start(command, &layout.log(MOUNT), &layout.lock(MOUNT))?);
            mounting::await_mount(mount, point).await?;
        }
        Ok(())
    }

    async fn judge_masters(&self, servers: &[Server]) -> Masters {
        let mut verdict = Masters::AllLost;
        for server in servers.iter().filter(|server| !server.is_chunkd) {
            match &server.state {
                _ if self.layout.is_empty(&server.name) => {}
                State::Failed(error) if Kind::of(error) == Some(Kind::Damaged) => {}
                State::Failed(_) => return Masters::NotAllLost,
                _ => match self.admin.identify(&self.settings.address(self.port(server))).await {
                    Ok(identity) if identity.joined => return Masters::NotAllLost,
                    // It was started on an empty directory.
                    Ok(_) => {}
                    Err(_) => verdict = Masters::Starting,
                },
            }
        }
        verdict
    }

    async fn rebuild(&mut self, servers: &mut [Server]) -> Result<()> {
        for server in servers.iter_mut().filter(|server| server.is_chunkd) {
            self.tend(server).await;
        }
        rescue::rebuild(self.layout, &self.settings, &self.admin.cluster).await?;
        self.admin = Admin::open(&self.layout.cluster_file())?;
        for server in servers.iter_mut().filter(|server| !server.is_chunkd) {
            server.state = State::Found;
        }
        Ok(())
    }

    async fn tend(&mut self, server: &mut Server) {
        let outcome = match &mut server.state {
            State::Replacing | State::Failed(_) => return,
            State::Started(daemon) => daemon.check(),
            State::Found => {
                if self.is_running(server) {
                    return;
                }
                match self.start(server).await {
                    Ok(daemon) => {
                        server.state = State::Started(daemon);
                        return;
                    }
                    Err(error) => Err(error),
                }
            }
        };
        if let Err(mut error) = outcome {
            if Kind::of(&error) == Some(Kind::Refused) && self.layout.is_empty(&server.name) {
                error = anyhow!("{error:#}; `cairn up --replace {}` does both", server.name);
            }
            server.state = State::Failed(error);
        }
    }

    /// Gives up the chunkds that had the directories which are being replaced. Says whether there were any such.
    async fn give_up_replaced(&self, servers: &mut [Server], status: &Status) -> Result<bool> {
        let mut any = false;
        for server in servers.iter_mut().filter(|server| matches!(server.state, State::Replacing)) {
            supervisor::stop(self.layout, &server.name).await?;
            let (dir, host) = (self.layout.root.join(&server.name), OsHost::shared(None)?.name());
            let address = self.settings.address(self.port(server));
            for old in &status.chunkds {
                if Path::new(&old.dir) == dir && (old.host == host || old.address == address) {
                    self.admin.change(Change::SetRole { server: old.id, role: Role::GivenUp }).await?;
                }
            }
            server.state = State::Found;
            any = true;
        }
        Ok(any)
    }

    /// A server that was started by hand on its directory counts too. One that has lost its supervisor does not.
    fn is_running(&self, server: &Server) -> bool {
        if self.pid(server).is_some() {
            return daemon::holder(&self.layout.supervisor_lock(&server.name))
                .is_ok_and(|holder| holder.is_some());
        }
        File::open(self.layout.root.join(&server.name)).is_ok_and(|directory| directory.try_lock().is_err())
    }

    fn pid(&self, server: &Server) -> Option<u32> {
        let holder = daemon::holder(&self.layout.lock(&server.name)).ok().flatten()?;
        Some(holder.as_raw_nonzero().get() as u32)
    }

    fn port(&self, server: &Server) -> u16 {
        self.settings.port(server.is_chunkd, server.index)
    }

    async fn start(&mut self, server: &Server) -> Result<Daemon> {
        // Its supervisor may be in a long pause, or it may be running without one.
        supervisor::stop(self.layout, &server.name).await?;
        let (port, deadline) = (self.port(server), Instant::now() + RELEASE_TIME);
        while !self.settings.is_free(port) && Instant::now() < deadline {
            sleep(daemon::POLL).await;
        }
        // A chunkd can move, since it tells the masters where it is.
        if server.is_chunkd && !self.settings.is_free(port) {
            self.settings.chunkd_ports[server.index] = self.settings.free_port()?;
            self.settings.save(self.layout)?;
        }
        supervisor::start(self.layout, &server.name)
    }

    /// What is still to be waited for.
    fn lack(&self, servers: &[Server], status: &Status) -> Option<String> {
        for server in servers {
            if !self.is_new && !matches!(server.state, State::Started(_)) {
                continue;
            }
            let Some(pid) = self.pid(server) else { return Some(format!("{} is not running", server.name)) };
            let has_reported = if server.is_chunkd {
                status
                    .chunkds
                    .iter()
                    .any(|chunkd| chunkd.pid == pid && (chunkd.up || chunkd.role == Role::GivenUp))
            } else if self.is_new {
                status.masters.iter().any(|master| master.up && master.pid == pid)
            } else {
                // It may not be a member yet, so the leader cannot speak for it.
                std::net::TcpStream::connect(self.settings.address(self.port(server))).is_ok()
            };
            if !has_reported {
                return Some(format!("{} has not reported", server.name));
            }
        }
        let up = status.chunkds.iter().filter(|chunkd| chunkd.up).count();
        let needed = self.admin.cluster.min_replicas;
        if up < needed.into() {
            return Some(format!("writes need {needed} chunkds, and {up} are up"));
        }
        // After an upgrade, the first program must already find what this release turns on.
        let masters = status.masters.iter().map(|master| master.version.as_ref());
        let chunkds = status.chunkds.iter().filter(|chunkd| chunkd.role != Role::GivenUp);
        let mut versions =
            masters.chain(chunkds.map(|chunkd| if chunkd.up { chunkd.version.as_ref() } else { None }));
        let is_due = versions.all(|version| version.is_some_and(|version| version.level > status.level));
        is_due.then(|| format!("the cluster is still at level {}", status.level))
    }

    /// Whether too many servers have failed for the rest to serve. Other machines may make up for any.
    fn is_hopeless(&self, servers: &[Server]) -> bool {
        let left = |is_chunkd| {
            servers.iter().filter(|server| server.is_chunkd == is_chunkd && !server.has_failed()).count()
        };
        let cluster = &self.admin.cluster;
        let too_few = left(false) * 2 <= cluster.masters.len() || left(true) < cluster.min_replicas.into();
        self.is_new || (too_few && self.settings.servers.advertise.is_none())
    }

    /// Brings into the group the masters that are new, are being replaced, or have moved. If a number was asked for, it
    /// takes as many from outside the group as make that up, those that were removed too.
    async fn enrol_masters(&mut self, servers: &[Server], status: &Status) -> Result<()> {
        let is_in =
            |port: &&u16| status.masters.iter().any(|member| units::split(&member.address).1 == **port);
        let present = self.settings.master_ports.iter().filter(is_in).count();
        let mut missing = self.masters.map(|asked| usize::from(asked).saturating_sub(present));
        for server in servers.iter().filter(|server| !server.is_chunkd && !server.has_failed()) {
            let (port, name) = (self.port(server), &server.name);
            let address = self.settings.address(port);
            let identity = match self.admin.identify(&address).await {
                Ok(identity) => identity,
                Err(error) => {
                    warn(format!("{name} does not answer: {error:#}"));
                    continue;
                }
            };
            let members = || status.masters.iter();
            let has_port = |member: &&MasterStatus| units::split(&member.address).1 == port;
            // Under its former address it has the same port, which masters elsewhere may use too.
            let member = members().find(|member| member.address == address);
            let member = member.or_else(|| {
                members()
                    .filter(has_port)
                    .find(|member| units::is_loopback(&member.address) || member.pid == identity.pid)
            });
            let has_lost_directory =
                !identity.joined && member.is_some_and(|member| member.voter && !member.up);
            if has_lost_directory && !self.replace.contains(name) {
                supervisor::stop(self.layout, name).await?;
                warn(format!(
                    "going on without {name}: its directory was empty; mount its disk or, if that is lost for good, \
                     run `cairn up --replace {name}`"
                ));
                continue;
            }
            let is_due = match member {
                Some(member) => !identity.joined || member.address != address || !member.voter,
                None => {
                    self.replace.contains(name) || missing.map_or(!identity.joined, |missing| missing > 0)
                }
            };
            if !is_due {
                if member.is_none() {
                    supervisor::stop(self.layout, name).await?;
                }
                continue;
            }
            match members::change(&self.admin, &Request::AddMaster { id: identity.id, address }).await {
                Ok(()) if member.is_none() => missing = missing.map(|missing| missing.saturating_sub(1)),
                Ok(()) => {}
                // The cluster has done without it since it was removed.
                Err(error) if member.is_none() && identity.joined => {
                    supervisor::stop(self.layout, name).await?;
                    warn(format!("going on without {name}: {error:#}"));
                }
                Err(error) => return Err(error.context(format!("cannot add {name}"))),
            }
        }
        members::record(&self.admin).await.map(drop)
    }
}

impl Server {
    fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed(_))
    }
}
