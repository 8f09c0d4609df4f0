//! Finds the chunkds while there is no master, and asks what they keep.
//!
//! The cluster file names only masters. But every chunkd goes on calling them, so listening at a master's address
//! finds the first few, and the state that one of those keeps names the rest.

use bytes::{Bytes, BytesMut};
use cairn_wire::{
    chunk_api::{self, Fault, Op},
    ids::{ChunkId, ServerId},
    kept::{Call, Shelf},
    location::Peer,
    master_api::{Answer, Failure, Request},
    rpc::{Pool, Service},
};
use futures::{FutureExt, future::BoxFuture, future::join_all};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::timeout;

/// A chunkd whose disk hangs counts as silent.
const CALL_TIME: Duration = Duration::from_secs(10);

/// The chunkds that are known of, and where.
#[derive(Default)]
pub struct Callers(Mutex<BTreeMap<ServerId, String>>);

impl Service for Callers {
    type Request = Request;
    type Reply = Answer;

    fn start(self: Arc<Self>, request: Request, _: BytesMut) -> BoxFuture<'static, (Answer, Bytes)> {
        if let Request::Heartbeat(beat) = request {
            self.0.lock().insert(beat.server, beat.address);
        }
        std::future::ready((Err(Failure::NotLeader(None)), Bytes::new())).boxed()
    }

    fn unknown_call(&self, _: String) -> Answer {
        Err(Failure::NotLeader(None))
    }
}

pub struct Census {
    pub pool: Arc<Pool>,
    pub callers: Arc<Callers>,
    /// Of those that have answered.
    pub shelves: BTreeMap<ServerId, Shelf>,
}

impl Census {
    /// A chunkd's own word on where it is counts for more.
    pub fn learn(&self, peers: &[Peer]) {
        let mut known = self.callers.0.lock();
        for peer in peers {
            known.entry(peer.server).or_insert_with(|| peer.address.clone());
        }
    }

    pub fn peer(&self, server: ServerId) -> Peer {
        Peer { server, address: self.callers.0.lock().get(&server).cloned().unwrap_or_default() }
    }

    pub async fn call(&self, server: ServerId, call: Call) -> Result<(chunk_api::Reply, Bytes), Fault> {
        let asked = chunk_api::call(&self.pool, &self.peer(server), ChunkId(0), Op::Kept(call), Bytes::new());
        timeout(CALL_TIME, asked).await.unwrap_or_else(|_| Err(Fault::Failed("it took too long".into())))
    }

    /// Asks those that have not answered yet.
    pub async fn ask(&mut self) {
        let mut servers: Vec<ServerId> = self.callers.0.lock().keys().copied().collect();
        servers.retain(|server| !self.shelves.contains_key(server));
        let answers = join_all(servers.iter().map(|server| self.call(*server, Call::List))).await;
        for (server, answer) in servers.into_iter().zip(answers) {
            match answer {
                Ok((chunk_api::Reply::Shelf(shelf), _)) => drop(self.shelves.insert(server, shelf)),
                // It is of a release that keeps nothing.
                Err(Fault::NeedsNewer(_)) => drop(self.shelves.insert(server, Shelf::default())),
                _ => {}
            }
        }
    }
}
