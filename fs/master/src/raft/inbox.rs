//! Takes Raft's messages from other masters.

use super::{
    Raft,
    election::Elections,
    intake,
    machine::{Checkpoint, Machine},
    message::{Appended, Envelope, Message},
};
use crate::{room::Gauge, storage::log::Ballot};
use cairn_wire::codec::{self, encode_message};
use openraft::Snapshot;
use serde::de::IgnoredAny;
use std::{io, sync::Arc};
use tokio::sync::Mutex;

pub struct Inbox {
    pub gauge: Gauge,
    pub raft: Raft,
    pub machine: Machine,
    pub elections: Arc<Elections>,
    /// The transfer whose pages have been set aside.
    pub transfer: Mutex<Option<u64>>,
}

impl Inbox {
    pub async fn take(&self, payload: &[u8]) -> io::Result<Vec<u8>> {
        // The level comes first: nothing of a later one may reach this master's disk.
        self.machine.level.learn(codec::decode::<Envelope<IgnoredAny>>(payload)?.level)?;
        let overtaken = || io::Error::other("another checkpoint has overtaken this one");
        Ok(match codec::decode::<Envelope<Message>>(payload)?.message {
            Message::Append(append) => {
                let response = intake::append(&self.raft, &self.gauge, append.into()).await?;
                encode_message(&Appended::from(response))
            }
            Message::Vote(candidacy) => encode_message(&self.elections.vote(candidacy).await?),
            Message::Pulse { ballot } => encode_message(&self.elections.feel(ballot).await?),
            Message::Page { transfer, first, rows } => {
                let mut present = self.transfer.lock().await;
                if !first && *present != Some(transfer) {
                    return Err(overtaken());
                }
                *present = None;
                self.machine.receive(first, rows).await?;
                *present = Some(transfer);
                encode_message(&())
            }
            Message::Install { transfer, ballot, covers } => {
                let mut present = self.transfer.lock().await;
                present.take_if(|present| *present == transfer).ok_or_else(overtaken)?;
                let snapshot = Snapshot { meta: covers.into(), snapshot: Box::new(Checkpoint(None)) };
                let response = self.raft.install_full_snapshot(ballot.into(), snapshot).await;
                encode_message(&Ballot::from(&response.map_err(io::Error::other)?.vote))
            }
        })
    }
}
