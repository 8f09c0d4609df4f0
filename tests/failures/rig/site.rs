//! A cluster with one machine for each master, chunkd and mount.

use super::Network;
use crate::harness::{Pid, Sandbox, succeed, wait_for};
use serde_json::Value;
use std::{
    cell::{Cell, RefCell},
    fs,
    fs::File,
    ops::Deref,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output},
    rc::Rc,
};

/// What to start. Flags are separated by spaces.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub masters: usize,
    pub chunkds: usize,
    pub master_flags: &'a str,
    pub chunkd_flags: &'a str,
    /// Whether each machine gets a network namespace. Otherwise they share a loopback address.
    pub network: bool,
}

impl Plan<'_> {
    pub const SMALL: Plan<'static> =
        Plan { masters: 1, chunkds: 3, master_flags: "--grace 1s", chunkd_flags: "", network: false };
}

/// One process, and all that it takes to start it again.
#[derive(Debug)]
pub struct Machine {
    /// Also its host name, unless a flag gives another.
    pub name: String,
    pub ip: String,
    pub address: String,
    /// A server's data directory, or a mount point.
    pub dir: PathBuf,
    /// Where others call it.
    advertised: RefCell<String>,
    words: RefCell<Vec<String>>,
    process: RefCell<Option<Child>>,
}

impl Machine {
    #[track_caller]
    pub fn pid(&self) -> Pid {
        Pid(self.process.borrow().as_ref().expect("a machine that is on").id())
    }

    pub fn is_on(&self) -> bool {
        self.process.borrow().is_some()
    }

    /// The files of a master's log.
    pub fn segments(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(&self.dir).unwrap().map(Result::unwrap);
        let segments = files.filter(|file| file.file_name().to_string_lossy().starts_with("log-"));
        segments.map(|file| file.path()).collect()
    }

    /// How often a word is in a master's log files, such as the name of a kind of entry.
    pub fn logged(&self, word: &str) -> usize {
        let mut count = 0;
        for segment in self.segments() {
            let bytes = fs::read(segment).unwrap_or_default();
            count += bytes.windows(word.len()).filter(|found| *found == word.as_bytes()).count();
        }
        count
    }

    /// `kill -9`. Fails if the process had already ended by itself.
    #[track_caller]
    pub fn kill(&self) {
        self.assert_running();
        self.pid().kill_family();
        self.process.take().unwrap().wait().unwrap();
    }

    /// How the process ended, once it has done so by itself. The machine is then off.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let status = self.process.borrow_mut().as_mut().expect("a machine that is on").try_wait().unwrap()?;
        self.process.take();
        Some(status)
    }

    /// Signals the machine's process, and for a mount the one that serves it too.
    pub fn signal(&self, signal: i32) {
        self.pid().family().iter().for_each(|pid| pid.signal(signal));
    }

    #[track_caller]
    pub fn assert_running(&self) {
        assert!(self.pid().is_running(), "{} has ended by itself", self.name);
    }

    /// From its next start on, others call it at this address.
    pub fn advertise(&self, address: &str) {
        self.words.borrow_mut().extend(["--advertise".into(), address.into()]);
        self.advertised.replace(address.into());
    }

    /// Its entry in a status, or null.
    pub fn status_in<'a>(&self, status: &'a Value) -> &'a Value {
        let servers = ["masters", "chunkds"].into_iter().filter_map(|kind| status[kind].as_array()).flatten();
        let here = servers.filter(|server| server["address"] == self.advertised.borrow().as_str());
        here.max_by_key(|server| server["up"] == true).unwrap_or(&Value::Null)
    }
}

pub struct Site {
    sandbox: Sandbox,
    network: Option<Network>,
    machines: Cell<usize>,
    pub masters: Vec<Rc<Machine>>,
    pub chunkds: Vec<Rc<Machine>>,
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Site {
    pub fn new(plan: Plan) -> Site {
        Site::in_sandbox(Sandbox::new(), plan)
    }

    /// Only the masters' machines, with no cluster file and nothing running.
    pub fn unstarted(sandbox: Sandbox, plan: Plan) -> Site {
        let network = plan.network.then(|| Network::new(&sandbox));
        let mut site = Site { sandbox, network, machines: Cell::new(0), masters: vec![], chunkds: vec![] };
        for _ in 0..plan.masters {
            site.prepare_master(plan.master_flags);
        }
        site
    }

    pub fn in_sandbox(sandbox: Sandbox, plan: Plan) -> Site {
        let mut site = Site::unstarted(sandbox, plan);
        let addresses: Vec<&str> = site.masters.iter().map(|master| master.address.as_str()).collect();
        succeed(&mut site.cairn(&["init", "cluster.toml", "--masters", &addresses.join(",")]));
        site.masters.iter().for_each(|master| site.start(master));
        for _ in 0..plan.chunkds {
            site.add_chunkd(plan.chunkd_flags);
        }
        site.wait_until_all_are_up();
        site
    }

    /// Makes a machine for one more master, without starting it.
    pub fn prepare_master(&mut self, flags: &str) -> Rc<Machine> {
        let name = format!("master-{}", self.masters.len() + 1);
        let master = self.machine(&name, |address| {
            format!("cairn master --cluster cluster.toml --dir {name} --listen {address} {flags}")
        });
        self.masters.push(master.clone());
        master
    }

    pub fn add_chunkd(&mut self, flags: &str) -> Rc<Machine> {
        let name = format!("chunkd-{}", self.chunkds.len() + 1);
        let host = if flags.contains("--host") { String::new() } else { format!("--host {name}") };
        let chunkd = self.machine(&name, |address| {
            format!("chunkd --cluster cluster.toml --dir {name} --listen {address} {host} {flags}")
        });
        self.start(&chunkd);
        self.chunkds.push(chunkd.clone());
        chunkd
    }

    /// Mounts the cluster at `name` in the sandbox, on the host given.
    pub fn mount_on(&self, name: &str, host: &str) -> Rc<Machine> {
        let mount = self.machine(name, |_| {
            format!("cairn mount {name} --cluster cluster.toml --foreground --host {host}")
        });
        self.start_mount(&mount);
        mount
    }

    pub fn mount(&self, name: &str) -> Rc<Machine> {
        self.mount_on(name, name)
    }

    /// Starts a mount, in place of a dead one if there is one.
    pub fn start_mount(&self, mount: &Machine) {
        let listed = format!(" {} ", mount.dir.display());
        let is_mounted = || std::fs::read_to_string("/proc/self/mounts").unwrap().contains(&listed);
        if is_mounted() {
            succeed(self.command("fusermount3").arg("-uz").arg(&mount.dir));
        }
        self.start(mount);
        wait_for("a mount to appear", || {
            mount.assert_running();
            is_mounted().then_some(())
        });
    }

    pub fn start(&self, machine: &Machine) {
        let log = self.path(format!("{}.log", machine.name));
        let log = File::options().create(true).append(true).open(log).unwrap();
        let words = machine.words.borrow();
        let mut command = self.command(&words[0]);
        command.args(&words[1..]).stdout(log.try_clone().unwrap()).stderr(log);
        let before = machine.process.replace(Some(command.spawn().unwrap()));
        assert!(before.is_none(), "{} is on already", machine.name);
    }

    /// Starts a machine with `prefix` before its command, this once.
    pub fn start_under(&self, machine: &Machine, prefix: &str) {
        let usual = machine.words.borrow().clone();
        machine.words.borrow_mut().splice(..0, prefix.split_whitespace().map(String::from));
        self.start(machine);
        machine.words.replace(usual);
    }

    fn machine(&self, name: &str, line: impl FnOnce(&str) -> String) -> Rc<Machine> {
        self.machines.update(|count| count + 1);
        let number = self.machines.get();
        let (ip, mut words) = match &self.network {
            Some(network) => (network.plug_in(self, name, number), network.enter(name)),
            None => (own_loopback_address(), vec![]),
        };
        let address = format!("{ip}:{}", 7400 + number);
        words.extend(line(&address).split_whitespace().map(String::from));
        let (words, process) = (RefCell::new(words), RefCell::default());
        let advertised = RefCell::new(address.clone());
        Rc::new(Machine { name: name.into(), ip, address, advertised, dir: self.path(name), words, process })
    }

    #[track_caller]
    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("a plan with a network")
    }

    fn admin_command(&self, line: &str) -> Command {
        let mut command = self.cairn(&line.split_whitespace().collect::<Vec<_>>());
        command.args(["--cluster", "cluster.toml"]);
        command
    }

    /// Runs a `cairn` command that takes `--cluster` and must succeed.
    #[track_caller]
    pub fn admin(&self, line: &str) -> String {
        succeed(&mut self.admin_command(line))
    }

    /// Runs such a command, and gives whether it succeeded and all that it printed.
    pub fn try_admin(&self, line: &str) -> (bool, String) {
        let Output { status, stdout, stderr } = self.admin_command(line).output().unwrap();
        (status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
    }

    /// The first status from a leader for which `condition` holds.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, mut condition: impl FnMut(&Value) -> bool) -> Value {
        wait_for(what, || {
            let printed = self.admin_command("status --json").output().unwrap().stdout;
            std::fs::write(self.path("last-status.log"), compact(&printed)).unwrap();
            let status: Value = serde_json::from_slice(&printed).ok()?;
            (self.leader_in(&status).is_some() && condition(&status)).then_some(status)
        })
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.wait_for_status("a leader", |_| true)
    }

    #[track_caller]
    pub fn leader(&self) -> Rc<Machine> {
        self.leader_in(&self.status()).unwrap()
    }

    pub fn masters_besides(&self, one: &Machine) -> Vec<&Machine> {
        self.masters.iter().map(Rc::as_ref).filter(|master| master.name != one.name).collect()
    }

    fn leader_in(&self, status: &Value) -> Option<Rc<Machine>> {
        self.masters.iter().find(|master| master.status_in(status)["leader"] == true).cloned()
    }

    /// Waits until the leader knows, of every server, whether it is on.
    #[track_caller]
    pub fn wait_until_all_are_up(&self) {
        self.wait_for_status("the leader to know which servers are up", |status| self.is_known(status));
    }

    /// Waits until every chunk has all its copies on chunkds that are on.
    #[track_caller]
    pub fn wait_until_healed(&self) {
        self.wait_for_status("every chunk to have all its copies", |status| {
            self.is_known(status)
                && status["chunks"]["under_replicated"] == 0
                && status["chunks"]["lost"] == 0
        });
    }

    /// Just after a restart, the leader may still count the process before as up.
    fn is_known(&self, status: &Value) -> bool {
        self.masters.iter().chain(&self.chunkds).all(|server| {
            let said = server.status_in(status);
            if server.is_on() {
                said["up"] == true && said["pid"] == server.pid().0
            } else {
                said["up"] != true
            }
        })
    }
}

/// An address that no other running test has, so that a server finds its port free when it restarts.
fn own_loopback_address() -> String {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}", 100 + high)
}

/// JSON on one line, so that all of it is shown with the logs when a test fails.
fn compact(json: &[u8]) -> String {
    serde_json::from_slice::<Value>(json).unwrap_or_default().to_string()
}
