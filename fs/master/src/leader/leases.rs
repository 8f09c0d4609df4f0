//! Leases: a client may answer from what it was told for a second, since it hears of a change first.
//!
//! A change bars new leases on what it touches, recalls those that are out, and waits until each is
//! given up or has run out. A new leader cannot know what is out, so it waits for all to run out.

use super::Leader;
use cairn_wire::{
    ids::{ClientId, Era, Inode},
    limits::LEASE,
    master_api::{Answer, Directories, Recall, Reply},
    node::{Attr, Kind, Mutability, Place},
};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};

/// Allows for a client's clock running slow.
const TERM: Duration = LEASE.saturating_add(Duration::from_millis(20));
const POLL_TIME: Duration = Duration::from_secs(30);
/// About 64 MiB of them. A client that is granted none asks the master each time.
const MOST_LEASES: usize = 1 << 18;
/// Forgetting this many takes a few milliseconds. Each grant forgets a few more.
const FORGOTTEN_AT_ONCE: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Node(Inode),
    /// That a name leads to the node that it did.
    Name(Inode, bytes::Bytes),
    /// All the names in a directory, and its parent.
    Entries(Inode),
    /// Whoever has a lease on any directory's entries has one on this too.
    AnyEntries,
}

impl Subject {
    pub fn entries_of(directories: Directories) -> Vec<Subject> {
        match directories {
            Directories::These(these) => these.into_iter().map(Subject::Entries).collect(),
            Directories::Any => vec![Subject::AnyEntries],
        }
    }
}

impl From<Place> for Subject {
    fn from(place: Place) -> Subject {
        Subject::Name(place.parent, place.name)
    }
}

#[derive(Clone, Copy)]
struct Lease {
    /// Tells it from a later lease on the same subject.
    number: u64,
    until: Instant,
    inode: Inode,
    directory: bool,
}

/// The recalls that a client has not acknowledged: each one's number, subject and lease.
type Mailbox = watch::Sender<Vec<(u64, Subject, Lease)>>;

#[derive(Default)]
struct Book {
    out: BTreeMap<(Subject, ClientId), Lease>,
    by_age: VecDeque<(Instant, (Subject, ClientId))>,
    /// How many changes are under way on each.
    barred: BTreeMap<Subject, usize>,
    mailboxes: BTreeMap<ClientId, Arc<Mailbox>>,
    grants: u64,
    recalls: u64,
}

impl Book {
    /// Forgets up to so many of the leases that have run out.
    fn forget_ended(&mut self, now: Instant, most: usize) {
        for _ in 0..most {
            let Some((_, key)) = self.by_age.pop_front_if(|(until, _)| *until <= now) else { return };
            if self.out.get(&key).is_some_and(|lease| lease.until <= now) {
                self.out.remove(&key);
            }
        }
    }
}

pub struct Leases {
    era: Era,
    earlier_ones_end: Instant,
    book: Mutex<Book>,
}

/// Bars leases until it is dropped.
pub struct Bar<'a> {
    leases: &'a Leases,
    subjects: Vec<Subject>,
}

impl Drop for Bar<'_> {
    fn drop(&mut self) {
        let mut book = self.leases.book.lock();
        for subject in self.subjects.drain(..) {
            let others = book.barred.remove(&subject).unwrap_or(1) - 1;
            if others > 0 {
                book.barred.insert(subject, others);
            }
        }
    }
}

impl Leases {
    pub fn new(era: Era, began: Instant, first_era: bool) -> Leases {
        Leases { era, earlier_ones_end: if first_era { began } else { began + TERM }, book: Mutex::default() }
    }

    /// Leases a node and the name that it was found by, or neither. Call it while holding the state from which the client is answered.
    pub fn grant(&self, client: ClientId, attr: &Attr, place: Option<Place>) -> bool {
        let (inode, directory) =
            (attr.inode, attr.kind == Kind::Directory || attr.mutability != Mutability::Open);
        let subjects = place.map(Subject::from).into_iter().chain([Subject::Node(inode)]).collect();
        self.grant_all(client, subjects, inode, directory)
    }

    /// As `grant`, for a directory's entries.
    pub fn grant_entries(&self, client: ClientId, directory: Inode) -> bool {
        self.grant_all(client, vec![Subject::Entries(directory), Subject::AnyEntries], directory, false)
    }

    /// The same, but only for a client that has that lease already.
    pub fn renew_entries(&self, client: ClientId, directory: Inode) -> bool {
        let lease = self.book.lock().out.get(&(Subject::Entries(directory), client)).copied();
        lease.is_some_and(|lease| Instant::now() < lease.until) && self.grant_entries(client, directory)
    }

    fn grant_all(&self, client: ClientId, subjects: Vec<Subject>, inode: Inode, directory: bool) -> bool {
        let (mut book, now) = (self.book.lock(), Instant::now());
        book.forget_ended(now, 2 * subjects.len());
        if book.by_age.len() >= MOST_LEASES
            || subjects.iter().any(|subject| book.barred.contains_key(subject))
        {
            return false;
        }
        book.grants += 1;
        let lease = Lease { number: book.grants, until: now + TERM, inode, directory };
        for subject in subjects {
            book.out.insert((subject.clone(), client), lease);
            book.by_age.push_back((now + TERM, (subject, client)));
        }
        true
    }

    /// Returns when nobody but `except` has a lease on these.
    pub async fn recall(&self, subjects: Vec<Subject>, except: Option<ClientId>) -> Bar<'_> {
        let mut awaited = Vec::new();
        let number = {
            let (book, now) = (&mut *self.book.lock(), Instant::now());
            book.recalls += 1;
            for subject in &subjects {
                *book.barred.entry(subject.clone()).or_default() += 1;
                let holders =
                    book.out.range((subject.clone(), ClientId(0))..=(subject.clone(), ClientId(u64::MAX)));
                for ((_, client), lease) in
                    holders.filter(|((_, client), lease)| Some(*client) != except && lease.until > now)
                {
                    let mailbox = book.mailboxes.entry(*client).or_default();
                    mailbox.send_modify(|recalls| recalls.push((book.recalls, subject.clone(), *lease)));
                    awaited.push((mailbox.subscribe(), lease.until));
                }
            }
            book.recalls
        };
        let bar = Bar { leases: self, subjects };
        for (mut mailbox, until) in awaited {
            let given_up = mailbox.wait_for(|recalls| recalls.iter().all(|(pending, ..)| *pending != number));
            drop(timeout_at(until, given_up).await);
        }
        if !bar.subjects.is_empty() && Instant::now() < self.earlier_ones_end {
            sleep_until(self.earlier_ones_end).await;
        }
        bar
    }

    /// Takes a client's acknowledgement, and returns its mailbox.
    fn acknowledge(&self, client: ClientId, (era, done): (Era, u64)) -> Arc<Mailbox> {
        let book = &mut *self.book.lock();
        let mailbox = book.mailboxes.entry(client).or_default().clone();
        mailbox.send_modify(|recalls| {
            for (_, subject, recalled) in
                recalls.extract_if(.., |(number, ..)| era == self.era && *number <= done)
            {
                let key = (subject, client);
                if book.out.get(&key).is_some_and(|lease| lease.number == recalled.number) {
                    book.out.remove(&key);
                }
            }
        });
        mailbox
    }

    /// Forgets the leases that have run out, with their recalls, which a client may never acknowledge. It also forgets
    /// the clients that have gone.
    pub fn tidy(&self) {
        let (mut book, now) = (self.book.lock(), Instant::now());
        book.forget_ended(now, FORGOTTEN_AT_ONCE);
        book.mailboxes.retain(|_, mailbox| {
            mailbox.send_if_modified(|recalls| {
                recalls.extract_if(.., |(_, _, lease)| lease.until <= now).count() > 0
            });
            Arc::strong_count(mailbox) > 1 || !mailbox.borrow().is_empty()
        });
    }
}

impl Leader {
    /// The answer also names the masters, so it comes at once from a new leader or when they change:
    /// an idle client could otherwise be left knowing only masters that have since been replaced.
    pub async fn await_recall(&self, client: ClientId, done: (Era, u64)) -> Answer {
        let mailbox = self.leases.acknowledge(client, done);
        self.draft_calls.note_received(client);
        let (mut recalls, is_new) = (mailbox.subscribe(), done.0 != self.era);
        if !is_new {
            tokio::select! {
                biased;
                _ = timeout(POLL_TIME, recalls.wait_for(|recalls| !recalls.is_empty())) => {}
                () = self.members_changed.notified() => {}
                () = self.draft_calls.await_call(client) => {}
            }
        }
        let number = if is_new { (self.era, 0) } else { done };
        let mut recall = Recall { number, masters: self.master_addresses().await, ..Recall::default() };
        recall.quota_epoch = self.quota_epoch(&*self.state().await);
        recall.drafts = self.draft_calls.take(client);
        for (number, subject, lease) in mailbox.borrow().iter() {
            recall.number = (self.era, *number);
            recall.directories |= lease.directory;
            match subject {
                Subject::Node(_) | Subject::Name(..) => recall.inodes.push(lease.inode),
                Subject::Entries(directory) => recall.listings.push(*directory),
                Subject::AnyEntries => recall.all_listings = true,
            }
        }
        Ok(Reply::Recall(recall))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[tokio::test(start_paused = true)]
    async fn leases_that_have_run_out_go_a_few_with_each_grant_and_the_rest_when_tidied() {
        let (leases, attr) = (Leases::new(Era(1), Instant::now(), true), Attr::default());
        for client in 0..100 {
            assert!(leases.grant(ClientId(client), &attr, None));
        }
        tokio::time::advance(TERM).await;
        assert!(leases.grant(ClientId(100), &attr, None));
        assert_eq!(leases.book.lock().out.len(), 99);
        leases.tidy();
        assert_eq!(leases.book.lock().out.len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn recalls_do_not_pile_up_for_a_client_that_never_answers() {
        let (leases, client) = (Leases::new(Era(1), Instant::now(), true), ClientId(1));
        let attr = Attr::default();
        for _ in 0..100 {
            tokio::time::advance(TERM).await;
            assert!(leases.grant(client, &attr, None));
            assert!(leases.recall(vec![Subject::Node(attr.inode)], None).now_or_never().is_none());
            leases.tidy();
        }
        assert_eq!(leases.book.lock().mailboxes[&client].borrow().len(), 1);
    }
}
