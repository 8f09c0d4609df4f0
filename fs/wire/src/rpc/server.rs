//! The serving end of connections.

use super::{
    Credentials,
    frame::{self, Outgoing},
    handshake::Stream,
};
use crate::{
    codec,
    host::{Link, Listener},
    ids::GrantId,
    version::RELEASE,
};
use bytes::{Bytes, BytesMut};
use futures::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use std::{io, sync::Arc, time::Duration};
use tokio::{
    io::ReadHalf,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};

/// While it owes answers, a server says this often that it is alive.
const BEAT_EVERY: Duration = Duration::from_secs(1);
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// Callers that have not yet shown the token get this many descriptors, and no more.
const STRANGERS: usize = 128;
/// What one connection may have in progress, in KiB. Past it, the server stops reading from it.
const BUDGET_KIB: usize = 64 << 10;
/// What a call is charged beyond its own size, which bounds their number.
const CALL_KIB: usize = 16;

pub trait Service: Send + Sync + 'static {
    type Request: DeserializeOwned + Send;
    type Reply: Serialize + Send;

    /// Called in the order that a connection's calls were made. The futures then run side by side,
    /// and to their end even if the caller has gone.
    fn start(
        self: Arc<Self>,
        request: Self::Request,
        payload: BytesMut,
    ) -> BoxFuture<'static, (Self::Reply, Bytes)>;

    /// As `start`, for a caller that has a grant and not the token.
    fn start_granted(
        self: Arc<Self>,
        _grant: GrantId,
        _request: Self::Request,
        _payload: BytesMut,
    ) -> BoxFuture<'static, (Self::Reply, Bytes)> {
        async move { (self.unknown_call("this server takes no grants".into()), Bytes::new()) }.boxed()
    }

    /// Holds up a granted caller's next call, while the server finds out about its grant.
    fn learn_of(&self, _grant: GrantId) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }

    /// The answer to a call that cannot be decoded, as one from a later release may not be.
    fn unknown_call(&self, why: String) -> Self::Reply;

    /// How large the answer's payload may be, so that it is counted before it exists.
    fn reply_bytes(_request: &Self::Request) -> usize {
        0
    }
}

type Replies = mpsc::UnboundedSender<(Outgoing, Option<OwnedSemaphorePermit>)>;

/// Serves connections until the future is dropped.
pub async fn serve<S: Service>(
    mut listener: Box<dyn Listener>,
    credentials: Arc<Credentials>,
    service: Arc<S>,
) {
    let strangers = Arc::new(Semaphore::new(STRANGERS));
    let mut connections = JoinSet::new();
    while let Ok(stranger) = strangers.clone().acquire_owned().await {
        match listener.accept().await {
            Ok(link) => {
                drop(connections.spawn(converse(link, stranger, credentials.clone(), service.clone())))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn converse<S: Service>(
    link: Link,
    stranger: OwnedSemaphorePermit,
    credentials: Arc<Credentials>,
    service: Arc<S>,
) {
    let (stream, grant) = match timeout(HANDSHAKE_TIME, credentials.admit(link)).await {
        Ok(Ok(admitted)) => admitted,
        Ok(Err(error)) => return tracing::debug!("refused a connection: {error}"),
        Err(_) => return,
    };
    drop(stranger);
    let (reader, mut writer) = tokio::io::split(stream);
    let (replies, mut frames) = mpsc::unbounded_channel();
    let budget = Arc::new(Semaphore::new(BUDGET_KIB));
    let beat = async {
        loop {
            sleep(BEAT_EVERY).await;
            if budget.available_permits() < BUDGET_KIB {
                drop(replies.send((Outgoing::new(frame::BEAT, &(), Bytes::new()), None)));
            }
        }
    };
    let listen = async {
        if let Err(error) = take_calls(reader, grant, service, &budget, &replies).await
            && error.kind() == io::ErrorKind::InvalidData
        {
            tracing::warn!("closing a connection: {error}");
            drop(replies.send((Outgoing::new(frame::FAREWELL, &error.to_string(), Bytes::new()), None)));
            sleep(BEAT_EVERY).await;
        }
    };
    tokio::select! {
        biased;
        () = listen => {}
        _ = frame::write_all(&mut writer, &mut frames) => {}
        () = beat => {}
    }
}

async fn take_calls<S: Service>(
    reader: ReadHalf<Stream>,
    grant: Option<GrantId>,
    service: Arc<S>,
    budget: &Arc<Semaphore>,
    replies: &Replies,
) -> io::Result<()> {
    let mut reader = frame::buffered(reader);
    loop {
        let incoming = frame::read(&mut reader, || {}).await?;
        let request = codec::decode(&incoming.message);
        let bytes =
            incoming.message.len() + incoming.payload.len() + request.as_ref().map_or(0, S::reply_bytes);
        let cost = (CALL_KIB + bytes / 1024).min(BUDGET_KIB);
        let permit = budget.clone().acquire_many_owned(cost as u32).await.map_err(io::Error::other)?;
        let request = match request {
            Ok(request) => request,
            Err(error) => {
                let reply = service
                    .unknown_call(format!("a server with Cairn {RELEASE} does not know this call: {error}"));
                drop(replies.send((Outgoing::new(incoming.call, &reply, Bytes::new()), Some(permit))));
                continue;
            }
        };
        let answer = match grant {
            Some(grant) => {
                service.learn_of(grant).await;
                service.clone().start_granted(grant, request, incoming.payload)
            }
            None => service.clone().start(request, incoming.payload),
        };
        let replies = replies.clone();
        tokio::spawn(async move {
            let (reply, payload) = answer.await;
            drop(replies.send((Outgoing::new(incoming.call, &reply, payload), Some(permit))));
        });
    }
}
