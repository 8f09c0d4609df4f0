//! The cells in which transactions keep a row's lock and its mark. `transactions` says how they are used.

use bytes::Bytes;
use cairn_tabled_client::proto::{Lock, Read, now};
use prost::Message;

use crate::store::item::{Action, Item, damaged};

pub const LOCK: Bytes = Bytes::from_static(b"lock");
pub const MARK: Bytes = Bytes::from_static(b"mark");

/// What a row has in the family of locks.
#[derive(Default)]
pub struct Guards {
    pub lock: Option<Lock>,
    pub mark: i64,
}

impl Guards {
    pub fn of(cells: &[Item]) -> std::io::Result<Guards> {
        let mut guards = Guards::default();
        for item in cells {
            match &item.entry.action {
                Action::Put(value) if item.key.1 == Some(LOCK) => {
                    guards.lock = Some(Lock::decode(value.clone()).map_err(damaged)?)
                }
                Action::Put(_) => guards.mark = item.entry.timestamp,
                _ => {}
            }
        }
        Ok(guards)
    }

    /// Whether the row has a lock that must be cleared before it is read.
    pub fn blocks(&self, read: &Read) -> bool {
        self.lock.as_ref().is_some_and(|lock| match read.as_of {
            Some(time) => lock.start < time,
            None => lock.expires < now(),
        })
    }
}
