//! Calls to whichever master leads.

use crate::{
    codec,
    leader_search::Search,
    master_api::{Answer, Failure, Reply, Request},
    refusal::Refusal,
    rpc::{Pool, RpcError},
};
use bytes::Bytes;
use parking_lot::Mutex;
use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// Pauses between tries grow to this, which is short beside an election.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Why a call to the masters ended without a reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Every master turned the connection away, and none has ever answered.
    #[error("{0}")]
    Denied(String),
}

struct Known {
    addresses: Vec<String>,
    leader: usize,
    search: Search,
    trouble: String,
}

impl Known {
    fn learn(&mut self, address: &str) -> usize {
        self.addresses.iter().position(|known| known == address).unwrap_or_else(|| {
            self.addresses.push(address.to_owned());
            self.addresses.len() - 1
        })
    }
}

pub struct Masters {
    pool: Arc<Pool>,
    known: Mutex<Known>,
    /// How often the masters had been rebuilt when one last answered.
    generation: Mutex<Option<u64>>,
    has_warned_of_keys: AtomicBool,
    on_rebuild: OnceLock<Box<dyn Fn() + Send + Sync>>,
    on_generation: OnceLock<Box<dyn Fn(u64) + Send + Sync>>,
}

impl Masters {
    pub fn new(pool: Arc<Pool>, addresses: Vec<String>) -> Masters {
        let known =
            Mutex::new(Known { addresses, leader: 0, search: Search::Idle, trouble: "no answer yet".into() });
        Masters {
            pool,
            known,
            generation: Mutex::default(),
            has_warned_of_keys: AtomicBool::new(false),
            on_rebuild: OnceLock::new(),
            on_generation: OnceLock::new(),
        }
    }

    /// `forget` is called when the masters turn out to have been rebuilt, before they take any call from here.
    pub fn on_rebuild(&self, forget: impl Fn() + Send + Sync + 'static) {
        self.on_rebuild.get_or_init(|| Box::new(forget));
    }

    /// For a process that has taken up the work of one that knew the generation `earlier`. `record` is told of each
    /// generation, so that the next process can do the same.
    pub fn inherit_generation(&self, earlier: Option<u64>, record: impl Fn(u64) + Send + Sync + 'static) {
        let mut generation = self.generation.lock();
        self.on_generation.get_or_init(|| Box::new(record));
        if let Some(told) = std::mem::replace(&mut *generation, earlier) {
            self.advance_generation(&mut generation, told);
        }
    }

    /// Masters that were never rebuilt send no payload.
    fn learn_generation(&self, payload: &[u8]) -> Option<u64> {
        let told = if payload.is_empty() { 0 } else { codec::decode(payload).unwrap_or(0) };
        let mut generation = self.generation.lock();
        self.advance_generation(&mut generation, told);
        *generation
    }

    fn advance_generation(&self, generation: &mut Option<u64>, told: u64) {
        if *generation >= Some(told) {
            return;
        }
        if let Some(record) = self.on_generation.get() {
            record(told);
        }
        if generation.replace(told).is_some()
            && let Some(forget) = self.on_rebuild.get()
        {
            forget();
        }
    }

    /// Adds to the addresses that are tried.
    pub fn learn(&self, addresses: &[String]) {
        let mut known = self.known.lock();
        for address in addresses {
            known.learn(address);
        }
    }

    pub fn addresses(&self) -> Vec<String> {
        self.known.lock().addresses.clone()
    }

    /// What last made a call try again, for the message of a caller that gives up.
    pub fn trouble(&self) -> String {
        self.known.lock().trouble.clone()
    }

    /// Sends the request until a leader answers it with anything but `Refusal::Later`. Every
    /// request is safe to repeat. The caller sets the time limit, by dropping the future.
    ///
    /// The payload is the generation that the caller knew when the call began. Masters that have been rebuilt since
    /// refuse it, because a write may rest on earlier ones that they lack.
    pub async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let (mut tries, mut denials) = (0u32, 0);
        let mut generation = *self.generation.lock();
        loop {
            let (asked, address) = {
                let known = self.known.lock();
                (known.leader, known.addresses[known.leader].clone())
            };
            let payload = generation.map_or(Bytes::new(), |known| codec::encode(&known).into());
            let answer = self.pool.call::<Answer, _>(&address, 0, request, payload).await;
            if let Ok((Ok(_) | Err(Failure::Refused(_)), payload)) = &answer {
                self.known.lock().search = Search::Idle;
                let present = self.learn_generation(payload);
                if !matches!(
                    request,
                    Request::Change { .. } | Request::NextChunk { .. } | Request::Seal { .. }
                ) {
                    let was_outdated = generation.is_some() && generation < present;
                    generation = present;
                    if was_outdated {
                        continue;
                    }
                }
            }
            denials = if matches!(answer, Err(RpcError::Denied(_))) { denials + 1 } else { 0 };
            let (trouble, hint) = match answer.map(|(answer, _)| answer) {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(Failure::Refused(Refusal::Later(why)))) => (why, Some(address)),
                Ok(Err(Failure::Refused(refusal))) => return Err(refusal.into()),
                Ok(Err(Failure::NotLeader(hint))) => ("the masters have no leader".into(), hint),
                Err(error @ RpcError::UnknownAnswer(_)) => {
                    return Err(Refusal::NeedsNewer(error.to_string()).into());
                }
                Err(error) => (error.to_string(), None),
            };
            let was_let_in = self.generation.lock().is_some();
            let masters = {
                let mut known = self.known.lock();
                if denials >= known.addresses.len() {
                    if !was_let_in {
                        return Err(CallError::Denied(trouble));
                    }
                    // The keys have been replaced under a client that may hold writes. It waits, as in an outage.
                    if !self.has_warned_of_keys.swap(true, Relaxed) {
                        tracing::warn!(
                            "calls and writes wait until the masters take these keys again: {trouble}"
                        );
                    }
                }
                // Another call may have found the leader meanwhile.
                if known.leader == asked {
                    let hint = hint.map(|address| known.learn(&address));
                    let masters = known.addresses.len();
                    known.leader = known.search.next(asked, hint, masters, Instant::now());
                }
                known.trouble = trouble;
                known.addresses.len() as u32
            };
            tries = tries.saturating_add(1);
            if tries >= masters {
                sleep((Duration::from_millis(10) * tries).min(LONGEST_PAUSE)).await;
            }
        }
    }
}
