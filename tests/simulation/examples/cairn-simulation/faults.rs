//! What goes wrong, and when.

use crate::{cluster::Sim, run::Tally, shards};
use cairn_simulation::{
    dice::Dice,
    disk::{Mishap, Unreadable},
    world::{Machine, Outage},
};
use cairn_wire::{block, disk::Disk, ids::ChunkId};
use std::{collections::BTreeSet, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Crash,
    PowerLoss,
    /// Every chunkd loses power at once, and perhaps every master.
    Blackout,
    Pause,
    /// A machine is cut off from all others.
    Isolation,
    /// Some machines cannot reach some others, perhaps one way only.
    Partition,
    ConnectionReset,
    FailedSync,
    TornWrite,
    /// Something else fills a server's disk, or every chunkd's, or every master's. Or it makes room again.
    FullDisk,
    /// One chunkd, several or all cannot read some pages or any, for a while.
    ReadErrors,
    BitFlip,
    LostDisk,
    ClockJump,
}
use Fault::*;

const ALL: [Fault; 14] = [
    Crash,
    PowerLoss,
    Blackout,
    Pause,
    Isolation,
    Partition,
    ConnectionReset,
    FailedSync,
    TornWrite,
    FullDisk,
    ReadErrors,
    BitFlip,
    LostDisk,
    ClockJump,
];

pub struct Faults {
    dice: Dice,
    /// Each run has only some kinds, so that it has enough of each for them to meet.
    kinds: Vec<Fault>,
    flipped: BTreeSet<String>,
    lost_a_disk: bool,
}

impl Faults {
    pub fn new(mut dice: Dice) -> Faults {
        let mut kinds: Vec<Fault> = (0..dice.within(2..7)).map(|_| dice.pick(&ALL)).collect();
        // Together they can destroy every copy of synced data, which nothing promises to survive.
        if kinds.contains(&BitFlip) {
            kinds.retain(|kind| *kind != LostDisk);
        }
        Faults { dice, kinds, flipped: BTreeSet::new(), lost_a_disk: false }
    }

    pub fn may_fill_a_disk(&self) -> bool {
        self.kinds.contains(&FullDisk) || self.kinds.contains(&TornWrite)
    }

    pub fn may_lose_a_disk(&self) -> bool {
        self.kinds.contains(&LostDisk)
    }

    /// Whether a client that lives may go unheard for long enough to lose a draft.
    pub fn may_silence_a_client(&self) -> bool {
        [Pause, Isolation, Partition].iter().any(|kind| self.kinds.contains(kind))
    }

    /// Mostly short, and now and then longer than a session lasts.
    fn time_away(&mut self) -> Duration {
        if self.dice.one_in(16) { self.dice.millis(8000..16_000) } else { self.dice.millis(20..6000) }
    }

    fn server(&mut self, sim: &Sim) -> Machine {
        match self.dice.below(6) {
            0 => self.dice.pick(&sim.masters),
            1 => sim.leader().unwrap_or(sim.masters[0]),
            _ => self.dice.pick(&sim.chunkds),
        }
    }

    fn machine(&mut self, sim: &Sim) -> Machine {
        if self.dice.one_in(5) { self.dice.pick(&sim.clients) } else { self.server(sim) }
    }

    /// Has a server die while it sets up its directory, or the masters their group.
    pub fn strike_at_birth(&mut self, sim: &mut Sim) {
        let (machine, outage) = (self.server(sim), self.dice.pick(&[Outage::Crash, Outage::PowerLoss]));
        sim.world.stop_after(self.dice.scale(1..64), machine, outage, self.dice.millis(20..500));
    }

    pub fn strike(&mut self, sim: &mut Sim, tally: &mut Tally) {
        let kind = self.dice.pick(&self.kinds);
        self.strike_with(kind, sim, tally);
    }

    /// Half of the time it is a crash, whichever kinds the run has otherwise.
    pub fn strike_or_crash(&mut self, sim: &mut Sim, tally: &mut Tally) {
        let kind = if self.dice.one_in(2) { Crash } else { self.dice.pick(&self.kinds) };
        self.strike_with(kind, sim, tally);
    }

    fn strike_with(&mut self, kind: Fault, sim: &mut Sim, tally: &mut Tally) {
        let (machine, server, time) = (self.machine(sim), self.server(sim), self.time_away());
        if matches!(kind, Crash | PowerLoss | Blackout) {
            for stage in shards::stages(&sim.chunkd_disks()) {
                *tally.entry(format!("crashes while {stage}")).or_default() += 1;
            }
        }
        match kind {
            Crash | PowerLoss => {
                let outage = if kind == Crash { Outage::Crash } else { Outage::PowerLoss };
                match self.dice.one_in(2) {
                    true => sim.world.stop(machine, outage, time),
                    false => sim.world.stop_after(self.dice.scale(1..32) - 1, server, outage, time),
                }
            }
            Blackout => {
                let masters = if self.dice.one_in(2) { &sim.masters[..] } else { &[] };
                for machine in sim.chunkds.iter().chain(masters) {
                    sim.world.stop(*machine, Outage::PowerLoss, self.dice.millis(50..3000));
                }
            }
            Pause => sim.world.stop(machine, Outage::Pause, time),
            Isolation | Partition => {
                let both_ways = kind == Isolation || self.dice.one_in(2);
                for other in
                    sim.machines().into_iter().filter(|other| ![machine, sim.operator].contains(other))
                {
                    if kind == Isolation || self.dice.one_in(2) {
                        let (from, to) = self.dice.pick(&[(machine, other), (other, machine)]);
                        sim.world.cut(from, to, time);
                        if both_ways {
                            sim.world.cut(to, from, time);
                        }
                    }
                }
            }
            ConnectionReset => sim.world.reset_connections(machine),
            FailedSync => sim.world.disk(server).plan(Mishap::FailedSync),
            TornWrite => sim.world.disk(server).plan(Mishap::Full),
            FullDisk => self.fill_disks(sim, server),
            ReadErrors => self.fail_reads(sim),
            BitFlip if !self.dice.one_in(4) && self.flip_shard(sim).is_some() => {
                *tally.entry("bit flips in a shard".into()).or_default() += 1;
            }
            BitFlip if self.flip(sim).is_some() => {}
            // A lone master would have to be rebuilt, which `loss` does.
            LostDisk if !self.lost_a_disk && sim.masters != [server] => {
                self.lost_a_disk = true;
                sim.world.stop(server, Outage::DiskLoss, time);
            }
            ClockJump => sim.world.set_clock_error(machine, self.dice.below(7200) as i64 - 3600),
            BitFlip | LostDisk => return,
        }
        *tally.entry(format!("faults: {kind:?}")).or_default() += 1;
    }

    fn fill_disks(&mut self, sim: &Sim, server: Machine) {
        let all = [&sim.masters[..], &sim.chunkds].concat();
        let (machines, free) = match self.dice.below(8) {
            0 | 1 => (all, None),
            2 => (all, Some(0)),
            3 => (vec![server], Some(self.free_bytes())),
            4 => (sim.masters.clone(), Some(self.free_bytes())),
            _ => (sim.chunkds.clone(), Some(self.free_bytes())),
        };
        for machine in machines {
            sim.world.announce(format_args!("leaves {} {free:?} bytes free", sim.world.name(machine)));
            sim.world.disk(machine).leave_free(free);
        }
    }

    /// Next to nothing, part of a chunkd's reserve, or a little more than that reserve and its margin.
    fn free_bytes(&mut self) -> u64 {
        self.dice.pick(&[0, 0, 300 << 20, 513 << 20, 516 << 20]) + self.dice.scale(1..100_000) as u64 - 1
    }

    fn fail_reads(&mut self, sim: &Sim) {
        let (first, others_one_in) = (self.dice.pick(&sim.chunkds), self.dice.pick(&[1, 1, 2, 100]));
        for chunkd in &sim.chunkds {
            if *chunkd == first || self.dice.one_in(others_one_in) {
                let errors = Unreadable {
                    one_page_in: self.dice.pick(&[1, 1, 2, 8]),
                    salt: self.dice.roll(),
                    reads: self.dice.scale(2..4096),
                };
                sim.world.announce(format_args!("gives {} {errors:?}", sim.world.name(*chunkd)));
                sim.world.disk(*chunkd).fail_reads(errors);
            }
        }
    }

    /// Flips one bit of a stripe at most, which every code can bear.
    fn flip_shard(&mut self, sim: &Sim) -> Option<()> {
        let on = |machine: &Machine| {
            let (machine, files) = (*machine, sim.world.disk(*machine).list().unwrap_or_default());
            files.into_iter().map(move |(name, _)| (machine, name))
        };
        let files: Vec<_> =
            sim.chunkds.iter().flat_map(on).filter(|(_, name)| name.ends_with(".shard")).collect();
        let (machine, name) = (!files.is_empty()).then(|| self.dice.pick(&files))?;
        let file = sim.world.disk(machine).stable(&name)?;
        let (manifest, _) = shards::parse(&file)?;
        self.flipped.insert(shards::name(manifest.first)).then_some(())?;
        self.flip_bit(sim, machine, &name, file.len());
        Some(())
    }

    fn flip_bit(&mut self, sim: &Sim, machine: Machine, name: &str, len: usize) {
        let bit = self.dice.below(len * 8);
        sim.world.announce(format_args!("flips byte {} of {name} on {}", bit / 8, sim.world.name(machine)));
        sim.world.disk(machine).flip(name, bit);
    }

    /// Flips one bit of a chunk at most, and only where another chunkd has the same bytes stably.
    fn flip(&mut self, sim: &Sim) -> Option<()> {
        let machine = self.dice.pick(&sim.chunkds);
        let mut files = sim.world.disk(machine).list().ok()?;
        files.retain(|(name, _)| name.ends_with(".chunk") && !self.flipped.contains(name));
        let (name, len) = (!files.is_empty()).then(|| self.dice.pick(&files))?;
        let others = sim.chunkds.iter().filter(|other| **other != machine);
        let mut copies = others.filter_map(|other| sim.world.disk(*other).stable(&name));
        let own = sim.world.disk(machine).open(&name).and_then(|file| file.read_vec(0, len as usize)).ok()?;
        let chunk = ChunkId(u64::from_str_radix(name.strip_suffix(".chunk")?, 16).ok()?);
        let blocks =
            |bytes: &[u8]| Vec::from_iter(block::salvage(chunk, bytes).into_iter().map(|(_, block)| block));
        copies.find(|copy| len > 0 && copy.len() as u64 >= len && blocks(copy).starts_with(&blocks(&own)))?;
        self.flip_bit(sim, machine, &name, len as usize);
        self.flipped.insert(name).then_some(())
    }
}
