//! What each record does to the state.

use crate::record::Record;
use crate::state::State;

/// Every segment starts with the view, and every process looks at each member once a second.
const MAX_MEMBERS: usize = 1000;

impl State {
    /// Returns the member's name if the record changed the view.
    pub fn apply(&mut self, record: &Record) -> Option<String> {
        let members = &mut self.view.members;
        let changed = match record {
            Record::Messages { time, count, .. } => {
                self.position.message = self.position.message.saturating_add(*count);
                self.time = self.time.max(*time);
                return None;
            }
            Record::Settings(settings) => {
                self.settings = *settings;
                return None;
            }
            Record::Seal { time, .. } => {
                self.begun = *time;
                return None;
            }
            Record::Join { id, name } if !members.contains_key(name) && members.len() < MAX_MEMBERS => {
                members.insert(name.clone(), *id);
                name.clone()
            }
            Record::Leave { id } => members.extract_if(.., |_, member| member == id).next()?.0,
            Record::Join { .. } | Record::Begin(_) => return None,
        };
        self.view.number = self.view.number.saturating_add(1);
        self.position.view = self.view.number;
        Some(changed)
    }
}
