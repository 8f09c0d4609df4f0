//! Numbered views of a group's members, and barriers.

use std::collections::BTreeSet;

use tonic::Status;

use super::names::validate_name;
use super::{Caller, Result, Store};
use crate::layout::{self, claim_key};
use crate::proto::lockd::{ArriveRequest, ArriveResponse};

impl Store {
    /// Touches the view key of each group whose members this operation changed. Its version numbers the views.
    pub(super) fn number_views(&mut self) {
        let members =
            self.entry.changes.iter().filter_map(|kv| kv.key.strip_prefix(layout::MEMBERS.as_bytes()));
        let views = members.filter_map(layout::parent).map(|group| [layout::VIEW.as_bytes(), group].concat());
        for view in views.collect::<BTreeSet<_>>() {
            self.set(&view, b"", 0);
        }
    }

    /// The last party to arrive removes the others' keys, which leaves the barrier ready for another round.
    pub fn arrive(&mut self, caller: &Caller, request: ArriveRequest) -> Result<ArriveResponse> {
        let ArriveRequest { name, lease, parties } = request;
        validate_name(name.as_bytes())?;
        let barrier = [layout::BARRIER, &name].concat().into_bytes();
        let (key, value) = (claim_key(&barrier, lease), parties.to_string());
        self.require_lease(caller, lease)?;
        self.check_write(caller, &key, value.as_bytes(), lease)?;
        let others = || self.queues.claims(&barrier).filter(|claim| claim.lease != lease);
        if let Some(other) = others().next().filter(|other| other.value != value) {
            let expected = String::from_utf8_lossy(&other.value);
            return Err(Status::failed_precondition(format!(
                "{name} waits for {expected} parties, not {parties}"
            )));
        }
        let open = others().count() as u64 + 1 >= parties;
        if open {
            for claim in self.queues.claims(&barrier).cloned().collect::<Vec<_>>() {
                self.remove(&claim.key);
            }
        } else {
            self.set(&key, value.as_bytes(), lease);
        }
        Ok(ArriveResponse { header: None, key, open })
    }
}
