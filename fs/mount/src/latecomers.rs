//! Knowing when a thread has taken an answer, and dealing with one that is slow to.
//!
//! The kernel acts on an answer, and begins to count its lifetime, only when the thread that asked next runs. If that thread has
//! to wait long for a processor, the kernel would keep the answer past the lease, when no recall comes any more. So a thread that
//! does not soon make another request is looked at, and all that a late one was told is taken back.

use crate::{callers::Caller, filesystem::Filesystem, known::Known, trust::MARGIN, unconfirmed::Answers};
use cairn_client::internal::{ids::Inode, node::Place};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::time::sleep;

/// By then most threads are asleep again, or have ended.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// The rest of the margin is for the kernel's rounding.
const IN_TIME: Duration = MARGIN.saturating_sub(Duration::from_millis(20));

impl Filesystem {
    pub fn await_confirmation(&self, known: &mut Known, caller: Caller, inode: Inode, name: Option<Place>) {
        if !caller.is_visible() {
            return;
        }
        let first = Instant::now();
        let new =
            || Answers { first, nodes: Vec::new(), names: Vec::new(), sighting: None, is_overdue: false };
        let answers = known.unconfirmed.0.entry(caller).or_insert_with(new);
        answers.nodes.push(inode);
        answers.names.extend(name);
        answers.sighting = None;
        self.has_unconfirmed.notify_one();
    }

    /// For a request that its thread waits for. The thread has then taken every answer before it.
    pub fn note_request_of(self: &Arc<Self>, thread: Caller) {
        let answers = self.known.lock().unconfirmed.0.remove(&thread);
        if let Some(answers) = answers {
            self.confirm_answers(answers);
        }
    }

    fn confirm_answers(self: &Arc<Self>, answers: Answers) {
        if answers.first.elapsed() > IN_TIME {
            self.runtime.spawn(self.clone().take_back_late(answers));
        }
    }

    /// It never returns.
    pub async fn watch_for_latecomers(self: Arc<Self>) {
        loop {
            self.has_unconfirmed.notified().await;
            loop {
                sleep(LOOK_EVERY).await;
                if self.known.lock().unconfirmed.0.is_empty() {
                    break;
                }
                let filesystem = self.clone();
                drop(self.runtime.spawn_blocking(move || filesystem.look_at_threads()).await);
            }
        }
    }

    fn look_at_threads(self: Arc<Self>) {
        let state = |answers: &Answers| (answers.first, answers.nodes.len());
        let threads: Vec<_> = {
            let known = self.known.lock();
            known
                .unconfirmed
                .0
                .iter()
                .map(|(thread, answers)| (*thread, state(answers), answers.sighting))
                .collect()
        };
        for (thread, before, sighting) in threads {
            let sighting = sighting.unwrap_or_else(|| thread.sight());
            let is_held_up = sighting.is_held_up();
            let unconfirmed = &mut self.known.lock().unconfirmed.0;
            // Otherwise it has been told more meanwhile.
            let Some(answers) = unconfirmed.get_mut(&thread).filter(|answers| state(answers) == before)
            else {
                continue;
            };
            answers.sighting = Some(sighting);
            if !is_held_up {
                if let Some(answers) = unconfirmed.remove(&thread) {
                    self.confirm_answers(answers);
                }
            } else if answers.first.elapsed() > IN_TIME && !answers.is_overdue {
                answers.is_overdue = true;
                // The kernel will then ignore the answers, but for those that are the first that it hears of a node.
                let (filesystem, nodes) = (self.clone(), answers.nodes.clone());
                self.runtime.spawn(async move {
                    for inode in nodes {
                        filesystem.take_attributes_back(inode).await;
                    }
                });
            }
        }
    }

    async fn take_back_late(self: Arc<Self>, Answers { nodes, names, .. }: Answers) {
        let expired = self.notices.send(move |kernel| {
            for name in names {
                kernel.expire_name(name.parent, &name.name);
            }
        });
        for inode in nodes {
            self.take_attributes_back(inode).await;
            if self.handles.lock().opened(inode).is_none() {
                self.notices.forget_attributes(inode);
            }
        }
        expired.await;
    }
}
