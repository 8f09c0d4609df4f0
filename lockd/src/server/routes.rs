//! The table of calls.

use std::sync::Arc;

use cairn_edge::grpc::{self, Request, Response};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use tonic::Status;

use super::Node;
use super::context::Context;
use super::forward::{self, Route};
use super::watch::WatchStream;
use crate::layout::from_hex;
use crate::proto::Call;
use crate::proto::etcd::*;
use crate::proto::lockd::*;
use crate::refusal;
use crate::store::{Attempt, Caller, Result, Store};

/// The keep-alives of one stream that may wait for the journal together.
const KEEP_ALIVES_AT_ONCE: usize = 4096;

pub(super) async fn answer(node: Arc<Node>, request: Request) -> Result<Response> {
    if request.uri().path() == AuthenticateRequest::PATH {
        let users = node.users.as_ref().ok_or(refusal::AUTH_OFF)?;
        let AuthenticateRequest { name, password } = grpc::read_one(request).await?;
        let token = users.log_in(name, password).await?;
        return Ok(grpc::reply_one(AuthenticateResponse { header: Some(ResponseHeader::default()), token }));
    }
    let caller = node
        .users
        .as_ref()
        .map_or(Ok(Caller::Root), |users| users.caller(request.headers()).map(Caller::named))?;
    let end = ending_of(&request);
    let (context, request) = match forward::route(&node, request).await.map_err(end)? {
        Route::Here { term, member, request } => (Context { term, caller, member }, request),
        Route::Forwarded(response) => return Ok(response),
    };
    let handler = match request.uri().path() {
        RangeRequest::PATH => context.plain(request, Store::range).boxed(),
        PutRequest::PATH => context.plain(request, Store::put).boxed(),
        DeleteRangeRequest::PATH => context.plain(request, Store::delete_range).boxed(),
        TxnRequest::PATH => context.plain(request, Store::txn).boxed(),
        CompactionRequest::PATH => context.plain(request, Store::compact).boxed(),
        LeaseGrantRequest::PATH => context.plain(request, Store::grant).boxed(),
        LeaseRevokeRequest::PATH => context.plain(request, Store::revoke).boxed(),
        LeaseTimeToLiveRequest::PATH => context.plain(request, Store::time_to_live).boxed(),
        LeaseLeasesRequest::PATH => context.plain(request, Store::list_leases).boxed(),
        UnlockRequest::PATH => context.plain(request, Store::unlock).boxed(),
        ProclaimRequest::PATH => context.plain(request, Store::proclaim).boxed(),
        LeaderRequest::PATH => context.plain(request, Store::leader).boxed(),
        ResignRequest::PATH => context.plain(request, Store::resign).boxed(),
        OpenRequest::PATH => context.plain(request, Store::open).boxed(),
        GetRequest::PATH => context.plain(request, Store::get).boxed(),
        ReadDirRequest::PATH => context.plain(request, Store::read_dir).boxed(),
        SetContentsRequest::PATH => context.plain(request, Store::set_contents).boxed(),
        DeleteRequest::PATH => context.plain(request, Store::delete).boxed(),
        SetAclRequest::PATH => context.plain(request, Store::set_acl).boxed(),
        AddRequest::PATH => context.plain(request, Store::add).boxed(),
        OpenSessionRequest::PATH => context.plain(request, Store::open_session).boxed(),
        EnqueueRequest::PATH => context.plain(request, Store::enqueue).boxed(),
        ReleaseRequest::PATH => context.plain(request, Store::release).boxed(),
        QueueRequest::PATH => context.plain(request, Store::queue).boxed(),
        ArriveRequest::PATH => context.plain(request, Store::arrive).boxed(),
        LockRequest::PATH => unary(request, |call| context.lock(call)).boxed(),
        CampaignRequest::PATH => unary(request, |call| context.campaign(call)).boxed(),
        AwaitGrantRequest::PATH => unary(request, |call| context.await_grant(call)).boxed(),
        MemberListRequest::PATH => unary(request, |_: MemberListRequest| context.members(&node)).boxed(),
        StatusRequest::PATH => unary(request, |_: StatusRequest| context.status(&node)).boxed(),
        AlarmRequest::PATH => unary(request, |call| context.alarms(&node, call)).boxed(),
        KEEP_ALIVE => return Ok(grpc::reply_stream(context.keep_alive(request)?.map_err(end))),
        WATCH => {
            let replies = WatchStream::serve(context, grpc::read_stream(request)?);
            return Ok(grpc::reply_stream(replies.map_err(end)));
        }
        OBSERVE => {
            return Ok(grpc::reply_stream(context.observe(grpc::read_one(request).await?).map_err(end)));
        }
        path => return Err(Status::unimplemented(format!("lockd does not serve {path}"))),
    };
    handler.await
}

/// How an error is to end a call. etcd's clients give a watch up for good at "no leader", so a stream gets that only
/// if it asked for a leader. Any other is told to connect again.
fn ending_of(request: &Request) -> impl Fn(Status) -> Status + Copy + use<> {
    let is_stream = [KEEP_ALIVE, WATCH, OBSERVE].contains(&request.uri().path());
    let is_patient = is_stream && request.headers().get("hasleader").is_none_or(|asks| asks != "true");
    move |status| {
        if is_patient && refusal::NO_OWNER.is(&status) { refusal::OWNER_CHANGED.into() } else { status }
    }
}

async fn unary<C: Call, F: Future<Output = Result<C::Reply>>>(
    request: Request,
    handler: impl FnOnce(C) -> F,
) -> Result<Response> {
    handler(grpc::read_one(request).await?).await.map(grpc::reply_one)
}

fn attempt(request: &Request) -> Option<Attempt> {
    let text = |name| request.headers().get(name)?.to_str().ok();
    let id = from_hex(text(REQUEST_ID).filter(|id| id.len() == 32)?)?;
    Some(Attempt {
        request: id.into(),
        age: text(AGE).and_then(|age| age.parse::<u32>().ok()).map_or(0, u64::from),
    })
}

impl Context {
    /// A call that is one operation on the store.
    async fn plain<C: Call>(
        self,
        request: Request,
        operation: fn(&mut Store, &Caller, C) -> Result<C::Reply>,
    ) -> Result<Response> {
        let attempt = if C::WRITES { attempt(&request) } else { None };
        let call = grpc::read_one(request).await?;
        let reply = self.execute(|state| match attempt {
            Some(attempt) => state.store.once(attempt, |store| operation(store, &self.caller, call)),
            None => operation(&mut state.store, &self.caller, call),
        });
        reply.await.map(grpc::reply_one)
    }

    fn keep_alive(
        self,
        request: Request,
    ) -> Result<impl Stream<Item = Result<LeaseKeepAliveResponse>> + use<>> {
        let ended = self.term.ended.clone();
        let calls = grpc::read_stream(request)?.take_until(ended.clone().cancelled_owned());
        let replies = calls.map(move |call| {
            let context = self.clone();
            async move { context.execute(|state| state.store.keep_alive(&context.caller, call?)).await }
        });
        let last = futures::stream::iter([()]).filter_map(move |()| {
            std::future::ready(ended.is_cancelled().then(|| Err(refusal::OWNER_CHANGED.into())))
        });
        Ok(replies.buffered(KEEP_ALIVES_AT_ONCE).chain(last))
    }
}
