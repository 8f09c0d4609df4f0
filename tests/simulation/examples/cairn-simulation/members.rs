//! Removes masters and adds them back, with a fault aimed at some step of each change.

use crate::{
    actors::Cue,
    cluster::Sim,
    faults::Faults,
    operator::{Result, add_master},
    run::{Tally, give},
};
use cairn_simulation::{
    dice::Dice,
    world::{self, Machine, Outage, SimHost},
};
use cairn_wire::{
    cluster::Cluster,
    master_api::Request,
    masters::Masters,
    rpc::{Credentials, Pool},
};
use std::{sync::Arc, time::Duration};
use tokio::{sync::oneshot, time::timeout};

/// The operator gives a command up after this long. It may still take effect.
const PATIENCE: Duration = Duration::from_secs(8);

/// An entry of the log that changes the members holds this.
const MEMBERS: &[u8] = b"Members";

#[derive(Clone, Copy, Debug)]
enum Step {
    Remove,
    Add,
}

/// Takes a group of three down to one, as far as the faults let it, and then changes it at random.
pub fn strike_changes(sim: &mut Sim, faults: &mut Faults, dice: &mut Dice, tally: &mut Tally) {
    let mut out: Vec<Machine> = Vec::new();
    for turn in 0..dice.within(2..6) {
        let members: Vec<Machine> = sim.masters.iter().copied().filter(|one| !out.contains(one)).collect();
        let adds = members.len() == 1 || turn >= 2 && !out.is_empty() && dice.one_in(2);
        let (step, master) = match sim.leader() {
            _ if adds => (Step::Add, dice.pick(&out)),
            Some(leader) if !dice.one_in(3) => (Step::Remove, leader),
            _ => (Step::Remove, dice.pick(&members)),
        };
        if dice.one_in(3) {
            give(sim, Cue::Act);
        }
        let mut outcome = begin(sim, step, master);
        strike(sim, faults, dice, tally);
        sim.world.run_while(PATIENCE, |_| outcome.is_empty());
        if outcome.try_recv() == Ok(true) {
            let what = format!("changes of the masters: {step:?}, from {}", members.len());
            *tally.entry(what).or_default() += 1;
            out.retain(|one| *one != master);
            if let Step::Remove = step {
                out.push(master);
            }
        }
        sim.world.run_for(dice.millis(10..3000));
    }
}

/// Waits for the change's first entry. Mostly it then stops the leader within its next few writes.
fn strike(sim: &mut Sim, faults: &mut Faults, dice: &mut Dice, tally: &mut Tally) {
    if let Some(leader) = sim.leader() {
        let disk = sim.world.disk(leader).clone();
        disk.await_word(MEMBERS);
        sim.world.run_while(PATIENCE, |_| disk.is_awaiting());
    }
    match (dice.below(6), sim.leader()) {
        (0, _) => {}
        // The leader is then alone in having the next entry.
        (1 | 2, Some(leader)) => sim.world.stop_after(1, leader, Outage::Crash, dice.millis(20..3000)),
        (3 | 4, Some(leader)) => {
            let outage = dice.pick(&[Outage::Crash, Outage::PowerLoss]);
            sim.world.stop_after(dice.below(8), leader, outage, dice.millis(20..3000));
        }
        _ => {
            let events = dice.scale(1..128);
            sim.world.run_while(Duration::from_secs(1), |count| count < events);
            faults.strike(sim, tally);
        }
    }
}

/// Has the operator give the command. The answer says whether it succeeded.
fn begin(sim: &mut Sim, step: Step, master: Machine) -> oneshot::Receiver<bool> {
    let address = world::address(sim.world.name(master));
    sim.world.announce(format_args!("changes the masters: {step:?} {address}"));
    let (host, cluster) = (sim.world.host(sim.operator).clone(), sim.cluster.clone());
    let (report, outcome) = oneshot::channel();
    sim.world.spawn(sim.operator, async move {
        let done = timeout(PATIENCE, command(host, &cluster, step, address)).await;
        let _run_may_have_gone_on = report.send(matches!(done, Ok(Ok(()))));
    });
    outcome
}

async fn command(host: SimHost, cluster: &Cluster, step: Step, address: String) -> Result<()> {
    let pool = Pool::new(Arc::new(host), Credentials::new(cluster)?);
    let masters = Masters::new(pool.clone(), cluster.masters.clone());
    match step {
        Step::Remove => Ok(masters.call(&Request::RemoveMaster { address }).await.map(drop)?),
        Step::Add => add_master(&pool, &masters, address).await,
    }
}
