//! Whether a log that many appended to kept its promises.

use crate::world::{Absence, Outage};
use crate::{
    history::{History, Moment, Written},
    record::{self, RecordId},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// What is closed is stable on disk within this long.
const STABLE_WITHIN: Duration = Duration::from_secs(2);

/// What befell the chunkds, and how many of them hold each record at the least.
pub struct Risks {
    pub absences: Vec<Absence>,
    pub min_replicas: usize,
}

impl Risks {
    /// Whether every replica of a record may have lost power before it could sync it. Only then may the
    /// record be taken back.
    pub fn excuse(&self, begun: Duration, landed: Duration) -> bool {
        let since = || self.absences.iter().filter(|absence| absence.until >= begun);
        let hindered: BTreeSet<_> = since()
            .filter(|absence| absence.from <= landed + STABLE_WITHIN)
            .map(|absence| absence.machine)
            .collect();
        let forgetful = since().filter(|absence| match absence.outage {
            Outage::Pause | Outage::Crash => false,
            Outage::PowerLoss => absence.from >= begun && hindered.contains(&absence.machine),
            Outage::DiskLoss => absence.from >= begun,
        });
        forgetful.map(|absence| absence.machine).collect::<BTreeSet<_>>().len() >= self.min_replicas
    }
}

/// What is owed for one record.
struct Promise<'a> {
    written: &'a Written,
    /// When it was first flushed or read.
    landed: Option<Moment>,
    synced: Option<Moment>,
    at_risk: bool,
}

impl Promise<'_> {
    /// Why a read that begins at `moment` must have the record, if it must.
    fn binds(&self, moment: Moment) -> Option<&'static str> {
        let before = |then: Option<Moment>| then.is_some_and(|then| then < moment);
        match () {
            () if before(self.synced) => Some("synced"),
            () if self.at_risk => None,
            () if before(self.written.flushed) => Some("closed"),
            () => before(self.landed).then_some("read"),
        }
    }
}

/// The records in `bytes`, if each writer's are there once, in order and with none missing between.
fn records(bytes: &[u8]) -> Result<Vec<(u64, RecordId)>, String> {
    let (found, mut next) = (record::parse(bytes)?, BTreeMap::new());
    for (offset, id) in &found {
        let expected = next.insert(id.writer, id.number + 1).unwrap_or(0);
        if id.number != expected {
            let fault = if id.number < expected { "is repeated" } else { "follows a gap" };
            return Err(format!("{id:?} {fault}, at byte {offset}"));
        }
    }
    Ok(found)
}

/// Judges every reading of a log, the last of which was made after the cluster had healed. Returns how
/// many records there are, and how many of them power loss would have excused.
pub fn check(history: &History, log: usize, risks: &Risks) -> Result<(usize, usize), String> {
    let mut promises = BTreeMap::new();
    for (writer, stream) in history.writers.iter().enumerate().filter(|(_, stream)| stream.log == log) {
        promises.extend(stream.records.iter().enumerate().map(|(number, written)| {
            let promise =
                Promise { written, landed: written.flushed, synced: written.synced, at_risk: false };
            (RecordId { writer, number }, promise)
        }));
    }
    let mut readings = Vec::new();
    for reading in history.readings.iter().filter(|reading| reading.log == log) {
        let found = records(&reading.bytes)
            .map_err(|fault| format!("in the read at {:?}, {fault}", reading.begun.time))?;
        for (_, id) in &found {
            let promise =
                promises.get_mut(id).ok_or_else(|| format!("{id:?} was never written to this log"))?;
            promise.landed = promise.landed.into_iter().chain([reading.ended]).min();
            promise.synced = promise.synced.into_iter().chain(reading.synced.then_some(reading.ended)).min();
        }
        readings.push((reading, found));
    }
    for promise in promises.values_mut() {
        let begun = promise.written.begun.time;
        promise.at_risk = promise.landed.is_some_and(|landed| risks.excuse(begun, landed.time));
    }

    let last = &readings.last().ok_or("it was never read")?.1;
    for (reading, found) in readings.iter().rev() {
        let (when, present) = (reading.begun.time, found.iter().map(|(_, id)| *id).collect::<BTreeSet<_>>());
        for (id, promise) in promises.iter().filter(|(id, _)| !present.contains(id)) {
            if let Some(what) = promise.binds(reading.begun) {
                return Err(format!(
                    "{id:?} was {what}, but is lost from the read at {when:?}: {:?}",
                    promise.written
                ));
            }
        }
        let differs = found.iter().enumerate().find(|(place, record)| last.get(*place) != Some(record));
        if let Some((_, (offset, id))) =
            differs.filter(|(_, (_, id))| reading.synced || !promises[id].at_risk)
        {
            return Err(format!("the read at {when:?} had {id:?} at byte {offset}, where it did not stay"));
        }
    }
    for (offset, id) in last {
        let Promise { written, at_risk, .. } = promises[id];
        if let Some(told) = written.offset.filter(|told| told != offset && !at_risk) {
            return Err(format!("{id:?} is at byte {offset}, but its writer was told {told}"));
        }
    }
    Ok((promises.len(), promises.values().filter(|promise| promise.at_risk).count()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Reading, Writer};
    use crate::world::Machine;

    fn at(seconds: u64) -> Moment {
        Moment { time: Duration::from_secs(seconds), count: 0 }
    }

    /// One writer wrote three records at 10 s: it synced the first, closed the second, and left the third.
    fn verdict(reads: &[&[usize]], power_lost_at: &[u64]) -> String {
        let written = |flushed: bool, synced: bool| Written {
            begun: at(10),
            flushed: flushed.then_some(at(10)),
            synced: synced.then_some(at(10)),
            offset: None,
        };
        let mut history = History::default();
        history.writers.push(Writer {
            log: 0,
            records: vec![written(true, true), written(true, false), written(false, false)],
        });
        for (numbers, time) in reads.iter().zip(20..) {
            let bytes =
                numbers.iter().flat_map(|&number| record::make(RecordId { writer: 0, number }, 20)).collect();
            history.readings.push(Reading { log: 0, begun: at(time), ended: at(time), bytes, synced: false });
        }
        let absences = power_lost_at.iter().enumerate().map(|(machine, &time)| Absence {
            machine: Machine(machine),
            outage: Outage::PowerLoss,
            from: at(time).time,
            until: at(time + 1).time,
        });
        check(&history, 0, &Risks { absences: absences.collect(), min_replicas: 2 }).err().unwrap_or_default()
    }

    #[test]
    fn records_are_there_once_and_in_order() {
        assert_eq!(verdict(&[&[0, 1], &[0, 1, 2]], &[]), "");
        assert!(verdict(&[&[0, 1, 1]], &[]).contains("is repeated"));
        assert!(verdict(&[&[0, 2]], &[11, 11]).contains("follows a gap"));
    }

    #[test]
    fn reads_never_go_back() {
        assert!(verdict(&[&[0, 1, 2], &[0, 1]], &[]).contains("was read, but is lost"));
    }

    #[test]
    fn only_prompt_power_loss_on_every_replica_excuses_a_closed_record() {
        assert_eq!(verdict(&[&[0]], &[11, 11]), "");
        for power_lost_at in [&[11][..], &[11, 13], &[5, 11]] {
            assert!(verdict(&[&[0]], power_lost_at).contains("was closed, but is lost"));
        }
    }

    #[test]
    fn nothing_excuses_a_synced_record() {
        assert!(verdict(&[&[]], &[11, 11]).contains("was synced, but is lost"));
    }
}
