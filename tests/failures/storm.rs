//! Random kills, freezes and partitions, several at a time, while programs use three mounts.

use crate::{
    harness::Sandbox,
    rig::{Ack, Ledger, Machine, Plan, Site, Worker},
    witnesses::{self, Tickets},
};
use rand::{
    RngExt, SeedableRng,
    rngs::SmallRng,
    seq::{IndexedRandom, SliceRandom},
};
use std::{
    fs::File,
    rc::Rc,
    thread::sleep,
    time::{Duration, Instant},
};

const REST: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    KillSome,
    KillAllServers,
    KillMount,
    FreezeLeader,
    FreezeSome,
    IsolateLeader,
    /// The machines fall into two groups.
    Split,
    /// Each machine stops hearing a few others, which still hear it.
    OneWayCuts,
}

/// Each group is gone through in turn, so that even a short run has kills, freezes and partitions.
const FAULTS: [&[Fault]; 3] = [
    &[Fault::KillLeader, Fault::KillSome, Fault::KillAllServers, Fault::KillMount],
    &[Fault::IsolateLeader, Fault::Split, Fault::OneWayCuts],
    &[Fault::FreezeLeader, Fault::FreezeSome],
];

pub fn a_short_storm_loses_nothing() {
    storm(1, Duration::from_secs(40), Duration::from_secs(6));
}

/// Its longest faults outlast a lock's session and the grace for a dead chunkd.
pub fn ten_minutes_of_storm_lose_nothing() {
    storm(rand::random(), Duration::from_secs(600), Duration::from_secs(14));
}

struct Storm {
    site: Site,
    random: SmallRng,
    /// The last is the one that gets killed, so only its writers may get errors.
    mounts: [Rc<Machine>; 3],
    frozen: Vec<Rc<Machine>>,
    cut: bool,
}

fn storm(seed: u64, length: Duration, longest_fault: Duration) {
    println!("seed {seed}");
    let plan = Plan { masters: 3, chunkds: 5, master_flags: "--grace 3s", network: true, ..Plan::SMALL };
    let site = Site::in_sandbox(Sandbox::lasting(length + Duration::from_secs(300)), plan);
    let mounts = ["a", "b", "c"].map(|name| site.mount(name));
    let [a, b, c] = mounts.clone().map(|mount| mount.dir.clone());
    let mut storm = Storm { site, random: SmallRng::seed_from_u64(seed), mounts, frozen: vec![], cut: false };

    let (ledger, tickets) = (Ledger::default(), Tickets::default());
    File::create(a.join("log")).unwrap();
    let writers = |mount: &std::path::Path| {
        Vec::from([Ack::Close, Ack::Sync].map(|ack| ledger.writer(&mount.join("log"), ack, 3, REST)))
    };
    let mut workers = witnesses::register(&[&a, &b], REST);
    for mount in [&a, &b] {
        workers.extend(writers(mount));
        workers.push(ledger.follower(&mount.join("log"), REST));
        workers.push(tickets.taker(mount, REST));
        workers.push(witnesses::counter(mount, REST));
    }
    let mut doomed = writers(&c);

    let (began, mut faults) = (Instant::now(), 0);
    while began.elapsed() < length || faults < FAULTS.len() {
        Worker::wait_for_progress(&mut workers, 2);
        Worker::wait_for_progress(&mut doomed, 2);
        let leader = storm.site.leader();
        for _ in 0..storm.random.random_range(1..=2) {
            let fault = *FAULTS[faults % FAULTS.len()].choose(&mut storm.random).unwrap();
            let victims = storm.inflict(fault, &leader);
            println!("{:6.1} s: {fault:?} {victims}", began.elapsed().as_secs_f64());
            faults += 1;
            sleep(longest_fault.mul_f64(storm.random.random::<f64>().powi(2)));
        }
        storm.heal();
        println!("{:6.1} s: healed", began.elapsed().as_secs_f64());
        if !storm.mounts[2].is_on() {
            doomed.drain(..).for_each(|writer| drop(writer.stop()));
            storm.site.start_mount(&storm.mounts[2]);
            doomed = writers(&c);
        }
    }

    Worker::wait_for_progress(&mut workers, 2);
    workers.into_iter().chain(doomed).for_each(Worker::finish);
    storm.site.wait_until_healed();
    let fresh = storm.site.mount("d").dir.clone();
    let records = [&a, &b, &c, &fresh].map(|mount| ledger.check(&mount.join("log")))[3];
    let locks = witnesses::read_counter(&mut File::open(fresh.join("counter")).unwrap()).unwrap();
    assert!(locks > 0, "nobody ever held the lock");
    println!("{faults} faults, {records} records, {} tickets, {locks} locks", tickets.check(&fresh));
    storm.site.admin("fsck");
    storm.machines().iter().for_each(|machine| machine.assert_running());
}

impl Storm {
    fn servers(&self) -> Vec<Rc<Machine>> {
        [&self.site.masters[..], &self.site.chunkds].concat()
    }

    fn machines(&self) -> Vec<Rc<Machine>> {
        [&self.servers()[..], &self.mounts].concat()
    }

    fn some_of(&mut self, mut machines: Vec<Rc<Machine>>, most: usize) -> Vec<Rc<Machine>> {
        machines.shuffle(&mut self.random);
        machines.truncate(self.random.random_range(1..=most));
        machines
    }

    /// Gives the names of the victims.
    fn inflict(&mut self, fault: Fault, leader: &Rc<Machine>) -> String {
        let victims = match fault {
            Fault::KillLeader | Fault::FreezeLeader | Fault::IsolateLeader => vec![leader.clone()],
            Fault::KillSome => self.some_of(self.servers(), 3),
            Fault::KillAllServers => self.servers(),
            Fault::KillMount => vec![self.mounts[2].clone()],
            Fault::FreezeSome => self.some_of(self.machines(), 3),
            Fault::Split | Fault::OneWayCuts => self.some_of(self.machines(), 5),
        };
        let running = victims.iter().filter(|victim| victim.is_on());
        match fault {
            Fault::KillLeader | Fault::KillSome | Fault::KillAllServers | Fault::KillMount => {
                running.for_each(|victim| victim.kill());
            }
            Fault::FreezeLeader | Fault::FreezeSome => {
                running.clone().for_each(|victim| victim.signal(libc::SIGSTOP));
                self.frozen.extend(running.cloned());
            }
            Fault::IsolateLeader | Fault::Split => {
                let side = |machine: &Rc<Machine>| victims.iter().any(|victim| Rc::ptr_eq(victim, machine));
                for machine in self.machines() {
                    let mut others = self.machines();
                    others.retain(|other| side(other) != side(&machine));
                    self.deafen(&machine, &others);
                }
            }
            Fault::OneWayCuts => {
                for victim in &victims {
                    let others = self.some_of(self.machines(), 3);
                    self.deafen(victim, &others);
                }
            }
        }
        victims.iter().map(|victim| victim.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn deafen(&mut self, machine: &Machine, to: &[Rc<Machine>]) {
        let addresses: Vec<&str> = to.iter().map(|other| other.ip.as_str()).collect();
        self.site.network().deafen(&self.site, &machine.name, &addresses);
        self.cut = true;
    }

    fn heal(&mut self) {
        self.frozen
            .drain(..)
            .filter(|machine| machine.is_on())
            .for_each(|machine| machine.signal(libc::SIGCONT));
        if self.cut {
            self.machines().iter().for_each(|machine| self.deafen(machine, &[]));
            self.cut = false;
        }
        self.servers().iter().filter(|server| !server.is_on()).for_each(|server| self.site.start(server));
    }
}
