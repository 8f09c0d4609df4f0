//! One seed: bursts of work with faults aimed into them, then healing, then the checks.

use crate::{
    actors::{Cue, LOCKED, trash::LET_GO},
    check::{self, logs::Risks},
    cluster::Sim,
    entropy,
    faults::Faults,
    history::History,
    loss, members,
    operator::Operator,
    record, transcript,
};
use cairn_client::{Error, Refusal};
use cairn_simulation::{dice::Dice, disk::Deed, world::Outage};
use cairn_wire::{disk::Disk, status::Status};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// A disk that gave an error takes no new replica for 60 s, and a repair that failed waits up to 128 s.
pub const HEALING_TIME: Duration = Duration::from_secs(300);

/// A dead client's pack is kept for 10 minutes, and its chunk is compacted after that.
const TIDYING_TIME: Duration = Duration::from_secs(900);
/// By then deleted files have been freed, and the packs that they were in have been sealed and compacted.
const LULL: Duration = Duration::from_secs(60);

/// How often each thing of note happened.
pub type Tally = BTreeMap<String, u64>;

/// Returns the run's fingerprint and tally, or the promise that was broken.
pub fn run(seed: u64, print: bool) -> Result<(u64, Tally), String> {
    let (mut dice, mut tally) = (Dice::new(seed), Tally::new());
    entropy::seed(dice.split());
    let mut sim = Sim::start(&mut dice).map_err(|error| error.to_string())?;
    let mut faults = Faults::new(dice.split());
    if print {
        transcript::print_logs();
        transcript::print_messages(&mut sim);
    }
    if dice.one_in(8) {
        faults.strike_at_birth(&mut sim);
    }
    while sim.leader().is_none() {
        if sim.world.now() > HEALING_TIME {
            return Err(format!("the masters never form a group: {:?}", sim.world.unprovoked_exits));
        }
        sim.world.run_for(Duration::from_millis(100));
    }
    sim.world.set_slowness(dice.pick(&[None, Some(200), Some(20)]));
    for _ in 0..dice.within(6..14) {
        give(&mut sim, Cue::Act);
        // Counted in events and not in time, so that faults fall where much is going on.
        for _ in 0..dice.pick(&[0, 1, 1, 1, 2, 3]) {
            let events = dice.scale(4..200);
            sim.world.run_while(Duration::from_secs(1), |count| count < events);
            faults.strike(&mut sim, &mut tally);
        }
        sim.world.run_for(dice.millis(10..3000));
    }
    if sim.stage.packing && dice.one_in(4) {
        strike_background_work(&mut sim, &mut faults, &mut dice, &mut tally);
    }
    if sim.cluster.replicas.code().is_some() && !dice.one_in(4) {
        strike_conversions(&mut sim, &mut faults, &mut dice, &mut tally);
    }
    // A group of one or two cannot bear the loss of a disk.
    if sim.masters.len() > 1 && !faults.may_lose_a_disk() && dice.one_in(2) {
        members::strike_changes(&mut sim, &mut faults, &mut dice, &mut tally);
    }
    let awaits_tidiness = dice.one_in(16);
    let status = heal(&mut sim, &mut dice, awaits_tidiness)?;
    tally.insert("runs that ended with no space wasted".into(), awaits_tidiness.into());
    judge(&sim, &faults, &mut tally)?;
    for job in status.jobs.iter().filter(|job| job.done > 0) {
        tally.insert(format!("last leader's work: {}", job.name), job.done);
    }
    if dice.one_in(4) {
        loss::lose_every_master(&mut sim, &mut dice, &mut tally)?;
        heal(&mut sim, &mut dice, awaits_tidiness)?;
    }
    tally.insert("simulated seconds".into(), sim.world.now().as_secs());
    let fingerprint = sim.world.fingerprint;
    // The process is about to end, so taking the world apart would be time wasted.
    std::mem::forget(sim);
    Ok((fingerprint, tally))
}

/// Lets the clients rest, and aims faults at the making of replicas, which is then compaction or repair.
fn strike_background_work(sim: &mut Sim, faults: &mut Faults, dice: &mut Dice, tally: &mut Tally) {
    let end = sim.world.now() + LULL;
    for _ in 0..4 {
        let disks: Vec<_> = sim.chunkds.iter().map(|chunkd| sim.world.disk(*chunkd).clone()).collect();
        let files = || disks.iter().map(|disk| disk.list().map_or(0, |files| files.len())).sum::<usize>();
        let (mut before, mut has_grown, stride) = (files(), false, dice.within(8..24));
        sim.world.run_while(end.saturating_sub(sim.world.now()), |count| {
            if count % stride == 0 {
                let now = files();
                has_grown = now > std::mem::replace(&mut before, now);
            }
            !has_grown
        });
        if !has_grown {
            return;
        }
        faults.strike(sim, tally);
        sim.world.run_for(dice.millis(500..8000));
    }
}

/// Has the clients work, and aims a fault at some step of each of the next few conversions.
fn strike_conversions(sim: &mut Sim, faults: &mut Faults, dice: &mut Dice, tally: &mut Tally) {
    for _ in 0..3 {
        give(sim, Cue::Act);
        let chronicle = sim.world.chronicle.clone();
        let shards = || chronicle.lock().iter().filter(|deed| matches!(deed, Deed::Stored(..))).count();
        let before = shards();
        sim.world.run_while(Duration::from_secs(4), |_| shards() == before);
        if shards() > before {
            let events = dice.scale(1..256) - 1;
            sim.world.run_while(Duration::from_secs(2), |count| count < events);
            faults.strike_or_crash(sim, tally);
            sim.world.run_for(dice.millis(100..3000));
        }
    }
}

pub fn give(sim: &mut Sim, cue: Cue) {
    sim.world.announce(format_args!("cue: {cue:?}"));
    sim.stage.cue.send_replace(cue);
    sim.clients.iter().for_each(|client| sim.world.wake(*client));
}

fn heal(sim: &mut Sim, dice: &mut Dice, awaits_tidiness: bool) -> Result<Status, String> {
    sim.world.set_slowness(None);
    for machine in sim.machines() {
        sim.world.disk(machine).spare();
        sim.world.disk(machine).leave_free(None);
    }
    // A restart spares most runs the idle minute for which a disk that gave an error is left out.
    for chunkd in &sim.chunkds {
        if sim.world.disk(*chunkd).mishaps() > 0 && !dice.one_in(4) {
            sim.world.stop(*chunkd, Outage::Crash, Duration::from_millis(50));
        }
    }
    while !sim.world.is_calm() {
        if let Some(exit) = sim.world.unprovoked_exits.first() {
            return Err(exit.clone());
        }
        sim.world.run_for(Duration::from_millis(100));
    }
    give(sim, Cue::Finish);
    let awaiting = Arc::new(Mutex::new("the masters give no status".to_owned()));
    let operator = Operator {
        host: sim.world.host(sim.operator).clone(),
        cluster: sim.cluster.clone(),
        stage: sim.stage.clone(),
        disks: sim.chunkd_disks(),
        chronicle: sim.world.chronicle.clone(),
        awaits_tidiness,
        awaiting: awaiting.clone(),
    };
    let (report, mut outcome) = tokio::sync::oneshot::channel();
    sim.world.spawn(sim.operator, async { drop(report.send(operator.see_it_through().await)) });
    let limit = if awaits_tidiness { HEALING_TIME + TIDYING_TIME } else { HEALING_TIME };
    sim.world.run_while(limit, |_| outcome.is_empty());
    match (sim.world.unprovoked_exits.first(), outcome.try_recv()) {
        (Some(exit), _) => Err(exit.clone()),
        (None, Ok(outcome)) => {
            outcome.map_err(|error| format!("after the faults: {error}; {}", awaiting.lock()))
        }
        (None, Err(_)) => Err(format!("the cluster does not heal: {}", awaiting.lock())),
    }
}

fn judge(sim: &Sim, faults: &Faults, tally: &mut Tally) -> Result<(), String> {
    if let Some(master) = sim.masters.iter().find(|master| !sim.world.disk(**master).is_set_up()) {
        return Err(format!("{} would have no reserve after a power cut", sim.world.name(*master)));
    }
    let history = sim.stage.history.lock();
    let absences = sim.world.absences.iter().filter(|absence| sim.chunkds.contains(&absence.machine));
    let risks =
        Risks { absences: absences.copied().collect(), min_replicas: sim.cluster.min_replicas.into() };
    let mut count = |what: &str, count: usize| *tally.entry(what.to_owned()).or_default() += count as u64;
    for log in history.logs() {
        let (records, at_risk) =
            check::logs::check(&history, log, &risks).map_err(|fault| format!("log {log}: {fault}"))?;
        count("records", records);
        count("records that power loss might have taken back", at_risk);
    }
    if !risks.excuse(Duration::ZERO, sim.world.now()) {
        count("writes that returned and had to land", check_accepted(sim, &history)?);
    }
    check::names::check(&history.operations)?;
    for story in &history.stories {
        check::files::check(story, &risks).map_err(|fault| format!("{}: {fault}", story.name))?;
        count("drafts", 1);
        count("edits of drafts", story.versions.len() - 1);
        count("readings of drafts", story.sightings.len());
    }
    for sieve in &history.sieves {
        let refused = check::holes::check(sieve).map_err(|fault| format!("{}: {fault}", sieve.name))?;
        count("fills of a hole", sieve.fills.len());
        count("fills that came second", refused);
    }
    count("snapshots of a tree that was changing", check::trees::check(&history.garden)?);
    if history.counts.contains_key(LET_GO) && sim.stage.trash_seconds.is_none() && !faults.may_fill_a_disk() {
        return Err("the trash has lost a file, though there was room for it".into());
    }
    count("files restored from the trash", history.restored.len());
    history.counts.iter().for_each(|(what, times)| count(what, *times));
    count("readings", history.readings.len());
    count("calls on names", history.operations.len());
    for error in &history.errors {
        let what = match error {
            Error::WritesLost if risks.excuse(Duration::ZERO, sim.world.now()) => "writes lost",
            Error::Refused(Refusal::LostWrite) if risks.excuse(Duration::ZERO, sim.world.now()) => {
                "marked as lost"
            }
            Error::Refused(Refusal::DraftLost) if faults.may_silence_a_client() => "drafts lost",
            Error::Refused(Refusal::NoSpace) if faults.may_fill_a_disk() => "no space",
            Error::Refused(Refusal::Unreadable) => "every replica down",
            Error::Refused(Refusal::SessionExpired) => "locks lost",
            Error::TimedOut(_) => "timed out",
            _ => return Err(format!("a client got an error that nothing excuses: {error}")),
        };
        count(&format!("errors: {what}"), 1);
    }
    Ok(())
}

/// Short of power loss, a write that returned lands unless its client dies or loses its lock. In particular,
/// a full disk is no excuse. Returns how many such writes there were.
fn check_accepted(sim: &Sim, history: &History) -> Result<usize, String> {
    let mut stored = BTreeSet::new();
    for log in history.logs() {
        let last =
            history.readings.iter().rfind(|reading| reading.log == log).ok_or("a log was never read")?;
        stored.extend(record::parse(&last.bytes)?.into_iter().map(|(_, id)| id));
    }
    let deaths = sim.world.absences.iter().filter(|absence| absence.outage != Outage::Pause);
    let died: BTreeSet<_> = deaths.map(|absence| absence.machine).collect();
    let mut owed = history.accepted.clone();
    owed.retain(|(machine, id)| !died.contains(machine) && history.writers[id.writer].log != LOCKED);
    match owed.iter().find(|(_, id)| !stored.contains(id)) {
        Some((_, id)) => Err(format!("the write of {id:?} returned, but it never landed")),
        None => Ok(owed.len()),
    }
}
