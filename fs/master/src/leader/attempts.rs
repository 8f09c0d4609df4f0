//! Making a refusal final that does not go through the log.
//!
//! A client that hears nothing sends its request again, so several attempts at one request may be here at once, or
//! arrive in any order. If one is refused for the moment's sake, such as a full disk, no other may then take effect.

use cairn_wire::{ids::ClientId, master_api::RequestId, refusal::Refusal};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};

/// A late attempt is only as late as a connection's buffer makes it, so the last few refusals are enough.
const REFUSALS_KEPT: usize = 4096;

type Key = (ClientId, u32, u64);

#[derive(Default)]
pub struct Attempts(Mutex<Book>);

#[derive(Default)]
struct Book {
    running: BTreeMap<Key, usize>,
    refused: BTreeMap<Key, Refusal>,
    refused_by_age: VecDeque<Key>,
}

/// It counts as running until it is dropped.
pub struct Attempt<'a> {
    attempts: &'a Attempts,
    key: Key,
}

impl Attempts {
    /// Fails as an earlier attempt did, if one was refused for good.
    pub fn begin(&self, id: RequestId) -> Result<Attempt<'_>, Refusal> {
        let (key, mut book) = ((id.client, id.slot, id.seq), self.0.lock());
        if let Some(refusal) = book.refused.get(&key) {
            return Err(refusal.clone());
        }
        *book.running.entry(key).or_default() += 1;
        Ok(Attempt { attempts: self, key })
    }
}

impl Attempt<'_> {
    /// Makes the refusal final, unless another attempt is running. Says whether it did.
    pub fn refuse(&self, refusal: &Refusal) -> bool {
        let mut book = self.attempts.0.lock();
        if book.running[&self.key] > 1 {
            return false;
        }
        book.refused.insert(self.key, refusal.clone());
        book.refused_by_age.push_back(self.key);
        if book.refused_by_age.len() > REFUSALS_KEPT
            && let Some(oldest) = book.refused_by_age.pop_front()
        {
            book.refused.remove(&oldest);
        }
        true
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let mut book = self.attempts.0.lock();
        let others = book.running.remove(&self.key).unwrap_or(1) - 1;
        if others > 0 {
            book.running.insert(self.key, others);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_attempt_refuses_and_none_follows_it() {
        let (attempts, id) =
            (Attempts::default(), RequestId { client: ClientId(1), slot: 0, seq: 1, program: 0 });
        let (first, second) = (attempts.begin(id).unwrap(), attempts.begin(id).unwrap());
        assert!(!second.refuse(&Refusal::NoSpace));
        drop(second);
        assert!(first.refuse(&Refusal::NoSpace));
        drop(first);
        assert_eq!(attempts.begin(id).err(), Some(Refusal::NoSpace));
        assert!(attempts.begin(RequestId { seq: 2, ..id }).is_ok());
    }
}
