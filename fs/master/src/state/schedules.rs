//! The schedules on which snapshots are taken.

use super::{Result, Rights, State, names::check_not_snapshot, rows::SCHEDULES};
use cairn_wire::{
    ids::{ClientId, Inode},
    master_api::{Change, Changed},
    refusal::Refusal,
    status::Schedule,
};

impl State {
    pub(super) fn set_schedule(
        &mut self,
        setter: Option<ClientId>,
        directory: Inode,
        schedule: Option<Schedule>,
    ) -> Result<Changed> {
        check_not_snapshot(&self.directory(directory)?)?;
        let (present, grant) = (self.kv.get(SCHEDULES, &directory), self.grant_of(setter));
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
                    let top = grant.map_or(Inode::ROOT, |grant| grant.root);
                    return Err(Refusal::Invalid(format!(
                        "that directory takes the snapshots of {}; use another, or end them with --stop",
                        String::from_utf8_lossy(&self.path_from(top, source))
                    )));
                }
                self.kv.put(SCHEDULES, &directory, &schedule);
                if self.has_counted_all()
                    && let Some(account) = self.account_to_change(directory)
                {
                    account.maker = grant.map(|grant| grant.id);
                }
            }
            None if present.is_none() => {
                return Err(Refusal::Invalid("it has none; cairn status lists the schedules".into()));
            }
            None => self.kv.remove(SCHEDULES, &directory),
        }
        Ok(Changed::default())
    }

    /// A schedule that was set under a grant does only what that grant still allows.
    pub fn check_scheduled(&self, directory: Inode, change: &Change) -> Result<()> {
        let Some(id) = self.account(directory).and_then(|account| account.maker) else { return Ok(()) };
        let grant = self.grant(id).ok_or(Refusal::Revoked)?;
        Rights { state: self, grant: &grant }.confine_change(&mut change.clone())
    }
}
