//! Turns calls into work.

use crate::{Master, leader::Leader};
use bytes::{Bytes, BytesMut};
use cairn_wire::{
    codec,
    ids::GrantId,
    master_api::{Answer, Failure, Reply, Request},
    refusal::Refusal,
    rpc::Service,
};
use futures::{FutureExt, future::BoxFuture};
use std::sync::{Arc, atomic::Ordering::Relaxed};

impl Service for Master {
    type Request = Request;
    type Reply = Answer;

    fn start(self: Arc<Self>, request: Request, payload: BytesMut) -> BoxFuture<'static, (Answer, Bytes)> {
        self.answer(None, request, payload).boxed()
    }

    fn start_granted(
        self: Arc<Self>,
        grant: GrantId,
        request: Request,
        payload: BytesMut,
    ) -> BoxFuture<'static, (Answer, Bytes)> {
        self.answer(Some(grant), request, payload).boxed()
    }

    /// The leader may be newer than this master, so only its word counts.
    fn unknown_call(&self, why: String) -> Answer {
        if self.leader.borrow().is_none() {
            return Err(Failure::NotLeader(self.leader_hint()));
        }
        Err(Refusal::NeedsNewer(why).into())
    }
}

impl Master {
    async fn answer(
        self: Arc<Self>,
        grant: Option<GrantId>,
        request: Request,
        payload: BytesMut,
    ) -> (Answer, Bytes) {
        self.requests.fetch_add(1, Relaxed);
        if let Request::Ask(_) = request {
            self.questions.fetch_add(1, Relaxed);
        }
        let _timer = self.timings.start_call(&request);
        let refused = |refusal: Refusal| (Err(refusal.into()), Bytes::new());
        match request {
            Request::Identify => (Ok(Reply::Identity(self.identity())), Bytes::new()),
            Request::Raft { .. } | Request::Heartbeat(_) if grant.is_some() => refused(Refusal::NotGranted),
            Request::Raft { to } if to != self.id => {
                refused(Refusal::Invalid("this is now another master".into()))
            }
            Request::Raft { .. } => match self.inbox.take(&payload).await {
                Ok(reply) => (Ok(Reply::Done), reply.into()),
                Err(error) => refused(Refusal::Invalid(error.to_string())),
            },
            request => self.answer_client(grant, request, &payload).await,
        }
    }

    /// Both payloads are a generation: see `Masters::call`.
    async fn answer_client(&self, grant: Option<GrantId>, request: Request, known: &[u8]) -> (Answer, Bytes) {
        let generation = self.machine.position().generation;
        if let Request::Heartbeat(beat) = &request
            && beat.kept.seen.generation > generation
            && self.machine.state.read().await.meta.applied.is_some()
            && beat.kept.seen.generation > self.machine.position().generation
        {
            // Leader or not. A member of the rebuilt group begins with a checkpoint of that generation.
            self.note_old_copy();
            return (Err(Failure::NotLeader(None)), Bytes::new());
        }
        let answer = match codec::decode::<u64>(known) {
            Ok(known) if known < generation => Err(Refusal::Rebuilt.into()),
            // The caller has met the masters that replaced this one.
            Ok(known) if known > generation => Err(Failure::NotLeader(None)),
            _ => self.as_leader(grant, request).await,
        };
        (answer, if generation == 0 { Bytes::new() } else { codec::encode(&generation).into() })
    }

    /// The work ends with the era in which it began.
    async fn as_leader(&self, grant: Option<GrantId>, request: Request) -> Answer {
        let mut eras = self.leader.subscribe();
        let Some(leader) = eras.borrow_and_update().clone() else {
            return Err(Failure::NotLeader(self.leader_hint()));
        };
        let answer = tokio::select! {
            biased;
            _ = eras.changed() => Err(Failure::NotLeader(None)),
            answer = answer_as(&leader, grant, request) => answer,
        };
        match answer {
            Err(Failure::NotLeader(_)) => Err(Failure::NotLeader(self.leader_hint())),
            _ if self.machine.state.read().await.kv.check().is_err() => Err(Failure::NotLeader(None)),
            answer => answer,
        }
    }
}

async fn answer_as(leader: &Leader, grant: Option<GrantId>, mut request: Request) -> Answer {
    let mut admitted = match grant {
        Some(grant) => Some(leader.admit_granted(grant, &mut request).boxed().await?),
        None => None,
    };
    let mut reply = match admitted.as_mut().and_then(|admitted| admitted.earlier.take()) {
        Some(earlier) => earlier,
        None => dispatch(leader, request).await?,
    };
    leader.add_scope(&mut reply).await;
    match admitted {
        Some(admitted) => leader.fit_for_grant(admitted, reply).boxed().await,
        None => Ok(reply),
    }
}

/// Boxed one by one, so that a small call does not carry the state of the largest.
fn dispatch(leader: &Leader, request: Request) -> BoxFuture<'_, Answer> {
    match request {
        Request::Ask(question) => leader.answer(question).boxed(),
        Request::Change { id, guard, change, unsynced } => {
            leader.change(Some(id), guard, change, unsynced).boxed()
        }
        Request::NextChunk { inode, after, writer, host, guard } => {
            leader.next_chunk(inode, after, writer, host, guard).boxed()
        }
        Request::Seal { inode, chunk, writer } => leader.seal_for(inode, chunk, writer).boxed(),
        Request::AwaitRecall { client, done } => leader.await_recall(client, done).boxed(),
        Request::KeepAlive { client, session, open, as_of } => {
            leader.keep_alive(client, session, open, as_of).boxed()
        }
        Request::DraftAnswer { number, is_mapped } => {
            async move { leader.take_draft_answer(number, is_mapped) }.boxed()
        }
        Request::AwaitDraft { inode } => leader.await_draft(inode).boxed(),
        Request::Promise(wish) => leader.promise(wish).boxed(),
        Request::Allow(claim) => leader.allow(claim).boxed(),
        Request::Landed { client, epoch } => async move { leader.note_landed(client, epoch) }.boxed(),
        Request::Closing { inode } => async move { leader.note_closing(inode) }.boxed(),
        Request::Suspect { chunk, server, shard, .. } => {
            leader.suspect_for_reader(server, chunk, shard).boxed()
        }
        Request::Heartbeat(beat) => leader.heartbeat_with_grants(*beat).boxed(),
        Request::Admit { address, host, dir } => leader.admit(address, host, dir).boxed(),
        Request::Status => leader.status().boxed(),
        Request::Mounted { client, mount, birth } => leader.note_mount(client, mount, birth).boxed(),
        Request::MountsDied { clients } => leader.forget_mounts(clients).boxed(),
        Request::AddMaster { id, address } => leader.add_master(id, address).boxed(),
        Request::RemoveMaster { address } => leader.remove_master(address).boxed(),
        Request::Identify | Request::Raft { .. } => async { Ok(Reply::Done) }.boxed(),
    }
}
