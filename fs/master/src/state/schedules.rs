//! The schedules on which snapshots are taken.

use super::{Result, State, names::check_not_snapshot, rows::SCHEDULES};
use cairn_wire::{ids::Inode, master_api::Changed, refusal::Refusal, status::Schedule};

impl State {
    pub(super) fn set_schedule(&mut self, directory: Inode, schedule: Option<Schedule>) -> Result<Changed> {
        check_not_snapshot(&self.directory(directory)?)?;
        let present = self.kv.get(SCHEDULES, &directory);
        match schedule {
            Some(Schedule { every_seconds: 0, .. } | Schedule { keep: 0, .. }) => {
                return Err(Refusal::Invalid("a schedule needs a period and a count of at least 1".into()));
            }
            Some(schedule) => {
                self.node(schedule.source)?;
                // The new schedule would delete the other's snapshots as its own oldest.
                if let Some(Schedule { source, .. }) = present
                    && source != schedule.source
                    && self.has_name(source)
                {
                    return Err(Refusal::Invalid(format!(
                        "that directory takes the snapshots of {}; use another, or end them with --stop",
                        String::from_utf8_lossy(&self.path(source))
                    )));
                }
                self.kv.put(SCHEDULES, &directory, &schedule);
            }
            None if present.is_none() => {
                return Err(Refusal::Invalid("it has none; cairn status lists the schedules".into()));
            }
            None => self.kv.remove(SCHEDULES, &directory),
        }
        Ok(Changed::default())
    }
}
