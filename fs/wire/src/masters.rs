//! Calls to whichever master leads.

use crate::{
    master_api::{Answer, Failure, Reply, Request},
    refusal::Refusal,
    rpc::{Pool, RpcError},
};
use bytes::Bytes;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

/// Pauses between tries grow to this, which is short beside an election.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Why a call to the masters ended without a reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Every master turned the connection away.
    #[error("{0}")]
    Denied(String),
}

struct Known {
    addresses: Vec<String>,
    leader: usize,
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
}

impl Masters {
    pub fn new(pool: Arc<Pool>, addresses: Vec<String>) -> Masters {
        Masters { pool, known: Mutex::new(Known { addresses, leader: 0, trouble: "no answer yet".into() }) }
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
    pub async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let (mut tries, mut denials) = (0u32, 0);
        loop {
            let (asked, address) = {
                let known = self.known.lock();
                (known.leader, known.addresses[known.leader].clone())
            };
            let answer = self.pool.call::<Answer, _>(&address, 0, request, Bytes::new()).await;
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
            let masters = {
                let mut known = self.known.lock();
                if denials >= known.addresses.len() {
                    return Err(CallError::Denied(trouble));
                }
                // Another call may have found the leader meanwhile.
                if known.leader == asked {
                    let next = (asked + 1) % known.addresses.len();
                    known.leader = hint.map_or(next, |address| known.learn(&address));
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
