//! Threads that were slow to take an answer.
//!
//! The kernel counts an answer's lifetime from when the thread that asked next runs. If that thread has to wait long for a
//! processor, the kernel would keep the answer past the lease, when no recall comes any more. So each thread is looked at
//! soon after its answers, and all that a late one was told is taken back.

use crate::{Filesystem, callers::Caller, known::Known, trust::MARGIN};
use cairn_client::internal::{ids::Inode, node::Place};
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{task::spawn_blocking, time::sleep};

/// By then most threads are asleep again, or have ended.
const LOOK_AFTER: Duration = Duration::from_millis(20);
/// The rest of the margin is for the kernel's rounding.
const IN_TIME: Duration = MARGIN.saturating_sub(Duration::from_millis(20));
/// A thread that has had no processor for this long is given up on.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What one thread has been told that the kernel may keep.
struct Answers {
    first: Instant,
    nodes: Vec<Inode>,
    names: Vec<Place>,
}

#[derive(Default)]
pub struct Unconfirmed(HashMap<Caller, Answers>);

impl Filesystem {
    pub fn await_confirmation(&self, known: &mut Known, caller: Caller, inode: Inode, name: Option<Place>) {
        if !caller.is_visible() {
            return;
        }
        if known.unconfirmed.0.is_empty() {
            self.has_unconfirmed.notify_one();
        }
        let new = || Answers { first: Instant::now(), nodes: Vec::new(), names: Vec::new() };
        let answers = known.unconfirmed.0.entry(caller).or_insert_with(new);
        answers.nodes.push(inode);
        answers.names.extend(name);
    }

    /// It never returns.
    pub async fn watch_for_latecomers(self: Arc<Self>) {
        loop {
            self.has_unconfirmed.notified().await;
            sleep(LOOK_AFTER).await;
            let (told, filesystem) = (std::mem::take(&mut self.known.lock().unconfirmed), self.clone());
            spawn_blocking(move || filesystem.confirm_answers(told));
        }
    }

    fn confirm_answers(self: Arc<Self>, Unconfirmed(told): Unconfirmed) {
        let sightings: Vec<_> = told.into_iter().map(|(thread, answers)| (thread.sight(), answers)).collect();
        for (sighting, answers) in sightings {
            let limit = answers.first + IN_TIME;
            if !sighting.await_moving_on(limit) || sighting.time > limit {
                let filesystem = self.clone();
                self.runtime.spawn_blocking(move || filesystem.take_back_late(sighting.thread, answers));
            }
        }
    }

    fn take_back_late(&self, thread: Caller, Answers { nodes, names, .. }: Answers) {
        // After this the kernel ignores the answer, unless that is the first that it hears of the node.
        for inode in &nodes {
            self.runtime.block_on(self.take_attributes_back(*inode));
        }
        thread.sight().await_moving_on(Instant::now() + LONGEST_WAIT);
        self.runtime.block_on(self.notices.send(move |kernel| {
            for name in names {
                kernel.expire_name(name.parent, &name.name);
            }
        }));
        for inode in nodes {
            if self.handles.lock().opened(inode).is_none() {
                self.notices.forget_attributes(inode);
            }
        }
    }
}
