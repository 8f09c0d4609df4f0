//! The server and the client as libraries, on a local directory. `tests/lockd` has the processes and mounts.

mod differential;
mod files;
mod limits;
mod locks;
mod recipes;
mod recovery;
mod requests;

use std::time::Duration;

use cairn_lockd::proto::etcd::*;
use cairn_lockd::proto::lockd::QueueRequest;
use cairn_lockd::{Client, ClientConfig, Server, ServerConfig, Session};
use futures::{StreamExt, channel::mpsc};
use tonic::{Status, Streaming, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

const PATIENCE: Duration = Duration::from_secs(90);

struct Fixture {
    server: Server,
    client: Client,
    config: ServerConfig,
    _dir: tempfile::TempDir,
}

impl Fixture {
    async fn new() -> Fixture {
        Fixture::with(|_| {}).await
    }

    async fn with(change: impl FnOnce(&mut ServerConfig)) -> Fixture {
        let dir = tempfile::tempdir().unwrap();
        let mut config = ServerConfig::new(dir.path(), "127.0.0.1:0".parse().unwrap());
        change(&mut config);
        let server = Server::start(config.clone()).await.unwrap();
        Fixture { client: client(server.url()), server, config, _dir: dir }
    }

    async fn session(&self) -> Session {
        self.client.session(PATIENCE).await.unwrap()
    }

    /// Hands the journal to a new server, which must replay it.
    async fn restart(self) -> Fixture {
        self.server.stop().await.unwrap();
        let server = Server::start(self.config.clone()).await.unwrap();
        Fixture { client: client(server.url()), server, ..self }
    }

    async fn await_claims(&self, name: &'static str, count: usize) {
        let queue = || self.client.call(QueueRequest { name: name.into(), holders_only: false });
        until(async || queue().await.unwrap().claims.len() == count).await;
    }
}

fn client(url: &str) -> Client {
    Client::new(ClientConfig::new([url])).unwrap()
}

async fn until(condition: impl AsyncFn() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("waited in vain")
}

fn put(key: &str, value: impl Into<bytes::Bytes>) -> PutRequest {
    PutRequest { key: key.to_owned().into(), value: value.into(), ..Default::default() }
}

fn everything() -> RangeRequest {
    RangeRequest { key: "\0".into(), range_end: "\0".into(), ..Default::default() }
}

/// Plain gRPC, with nothing of the client's between.
#[derive(Clone)]
struct Raw(Channel);

impl Raw {
    fn new(url: &str) -> Raw {
        Raw(Channel::from_shared(url.to_owned()).unwrap().connect_lazy())
    }

    async fn call<C: cairn_lockd::proto::Call>(&self, call: C) -> Result<C::Reply, Status> {
        self.send(C::PATH, tonic::Request::new(call)).await
    }

    async fn send<C: cairn_lockd::proto::Call>(
        &self,
        path: &str,
        call: tonic::Request<C>,
    ) -> Result<C::Reply, Status> {
        let mut grpc = Grpc::new(self.0.clone());
        grpc.ready().await.unwrap();
        Ok(grpc.unary(call, path.parse().unwrap(), ProstCodec::default()).await?.into_inner())
    }

    /// Opens a stream with its first request.
    async fn stream<Q, R>(&self, path: &str, first: Q) -> (mpsc::UnboundedSender<Q>, Streaming<R>)
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        let (sender, rest) = mpsc::unbounded();
        let mut grpc = Grpc::new(self.0.clone());
        grpc.ready().await.unwrap();
        let requests = tonic::Request::new(futures::stream::iter([first]).chain(rest));
        (
            sender,
            grpc.streaming(requests, path.parse().unwrap(), ProstCodec::default())
                .await
                .unwrap()
                .into_inner(),
        )
    }
}
