//! The calls that wait: for a claim to be granted, and for an election's next leader.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future, stream};

use super::context::Context;
use super::watch::WatchStream;
use crate::layout::{KeyRange, claim_key};
use crate::proto::etcd::*;
use crate::proto::lockd::{AwaitGrantRequest, EnqueueRequest, Ticket};
use crate::refusal;
use crate::store::{Result, Right, Store};

/// `AwaitGrant` answers after this long at the latest, so that a client can tell a wait from a dead server.
pub const GRANT_POLL: Duration = Duration::from_secs(5);
/// As in etcd, a lock that is asked for without a lease gets one of this many seconds.
const DEFAULT_TTL: i64 = 60;

/// Takes a claim out of the queue when the call that made it is cancelled.
struct Withdrawal<'a>(&'a Context, Option<AwaitGrantRequest>);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if let Some(AwaitGrantRequest { name, lease, token }) = self.1.take() {
            drop(self.0.term.execute(|state| {
                state.store.withdraw(&name, lease, token);
                Ok(())
            }));
        }
    }
}

impl Context {
    pub async fn await_grant(self, request: AwaitGrantRequest) -> Result<Ticket> {
        let AwaitGrantRequest { name, lease, token } = &request;
        let look = |store: &Store| {
            store.authorize(&self.caller, &claim_key(name, *lease), Right::Write)?;
            store.ticket(name, *lease, *token)
        };
        let woken = {
            let mut state = self.term.state();
            let waiting =
                look(&state.store).is_ok_and(|ticket| !ticket.held) && !self.term.ended.is_cancelled();
            waiting.then(|| state.claim_waits.subscribe(claim_key(name, *lease)))
        };
        if let Some(mut woken) = woken {
            let _ = tokio::time::timeout(GRANT_POLL, woken.changed()).await;
        }
        self.execute(|state| look(&state.store)).await
    }

    pub async fn lock(self, request: LockRequest) -> Result<LockResponse> {
        let LockRequest { name, lease } = request;
        let CampaignResponse { header, leader } =
            self.campaign(CampaignRequest { name, lease, value: Bytes::new() }).await?;
        Ok(LockResponse { header, key: leader.unwrap_or_default().key })
    }

    pub async fn campaign(self, request: CampaignRequest) -> Result<CampaignResponse> {
        let CampaignRequest { name, mut lease, value } = request;
        if lease == 0 {
            let grant = LeaseGrantRequest { ttl: DEFAULT_TTL, id: 0 };
            lease = self.execute(|state| state.store.grant(&self.caller, grant)).await?.id;
        }
        let mut withdrawal = Withdrawal(&self, None);
        let claim = |token| AwaitGrantRequest { name: name.clone(), lease, token };
        let enqueue = EnqueueRequest { name: name.clone(), lease, value, ..Default::default() };
        let enqueued = self.execute(|state| {
            let ticket = state.store.enqueue(&self.caller, enqueue)?;
            withdrawal.1 = Some(claim(ticket.token));
            Ok(ticket)
        });
        let mut ticket = enqueued.await?;
        while !ticket.held {
            ticket = self.clone().await_grant(claim(ticket.token)).await?;
        }
        withdrawal.1 = None;
        let leader = LeaderKey { key: claim_key(&name, lease), name, rev: ticket.token, lease };
        Ok(CampaignResponse { header: ticket.header, leader: Some(leader) })
    }

    /// The leader and its value, now and after each change. Changes that come quickly may count as one.
    pub fn observe(self, request: LeaderRequest) -> impl Stream<Item = Result<LeaderResponse>> {
        let KeyRange { key, end: range_end } = KeyRange::prefix([&request.name[..], b"/"].concat());
        let create = Some(WatchCreateRequest { key, range_end, ..Default::default() });
        let changes = WatchStream::serve(
            self.clone(),
            stream::iter([Ok(WatchRequest { create, ..Default::default() })]),
        );
        let leaders = changes.and_then(move |change| {
            let (context, request) = (self.clone(), request.clone());
            async move {
                if change.canceled {
                    return Err(tonic::Status::aborted(change.cancel_reason));
                }
                match context.execute(|state| state.store.leader(&context.caller, request)).await {
                    Err(status) if refusal::NO_LEADER.is(&status) => Ok(LeaderResponse::default()),
                    result => result,
                }
            }
        });
        let mut last = None;
        leaders.filter(move |leader| {
            let is_news = |leader: &LeaderResponse| {
                std::mem::replace(&mut last, leader.kv.clone()) != last && last.is_some()
            };
            future::ready(leader.as_ref().map_or(true, is_news))
        })
    }
}
