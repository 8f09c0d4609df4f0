//! Finds the clients of a cluster whose masters are stopped.
//!
//! A client never stops calling the masters, so listening at a master's address finds every one that runs and can
//! reach this machine, whatever its release.

use crate::{output::count, units};
use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use cairn_wire::{
    cluster::Cluster,
    ids::{ClientId, GrantId},
    limits::KEEP_ALIVE,
    master_api::{Answer, Failure, Request},
    rpc::{self, Credentials, Service},
};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all, ready},
};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};
use tokio::{net::TcpListener, time::timeout};

/// A client tries each master's address in turn, and takes 3 s to give up on a machine that is off.
const TIME_FOR_EACH_ADDRESS: Duration = Duration::from_secs(4);

/// Each client that has called, with its place if it is a mount.
type Heard = Mutex<BTreeMap<ClientId, Option<String>>>;

/// Stands in for a master that knows no leader.
struct Listener {
    /// Callers are sent back here, so that they try no other address.
    address: String,
    heard: Arc<Heard>,
}

impl Service for Listener {
    type Request = Request;
    type Reply = Answer;

    fn start(self: Arc<Self>, request: Request, _: BytesMut) -> BoxFuture<'static, (Answer, Bytes)> {
        if let Request::Mounted { client, mount, .. } = request {
            self.heard.lock().insert(client, Some(format!("the mount at {} on {}", mount.point, mount.host)));
        } else if let Request::KeepAlive { client, .. } = request {
            self.heard.lock().entry(client).or_default();
        }
        ready((Err(Failure::NotLeader(Some(self.address.clone()))), Bytes::new())).boxed()
    }

    fn start_granted(
        self: Arc<Self>,
        _: GrantId,
        request: Request,
        payload: BytesMut,
    ) -> BoxFuture<'static, (Answer, Bytes)> {
        self.start(request, payload)
    }

    fn unknown_call(&self, _: String) -> Answer {
        Err(Failure::NotLeader(None))
    }
}

/// Fails unless the address is this machine's, and free.
async fn bind(address: &str) -> Result<TcpListener> {
    let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen at {address}"))?;
    let local = socket.local_addr()?;
    if units::is_loopback(address) || !local.ip().is_loopback() {
        return Ok(socket);
    }
    // Debian resolves a machine's own name to a loopback address, which other machines cannot reach.
    drop(socket);
    let any: IpAddr =
        if local.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    TcpListener::bind((any, local.port())).await.with_context(|| format!("cannot listen at {address}"))
}

/// Describes the clients that call any of the masters' addresses on this machine.
pub async fn listen_for(cluster: &Cluster) -> Result<Vec<String>> {
    let credentials = Credentials::of_server(cluster)?;
    let heard = Arc::new(Heard::default());
    let (mut servers, mut failures) = (Vec::new(), Vec::new());
    for address in &cluster.masters {
        match bind(address).await {
            Ok(socket) => {
                let listener = Arc::new(Listener { address: address.clone(), heard: heard.clone() });
                servers.push(rpc::serve(Box::new(socket), credentials.clone(), listener));
            }
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    if servers.is_empty() {
        bail!("{}", failures.join("; "));
    }
    // A client that was answered just before the masters stopped calls again after `KEEP_ALIVE`, and then keeps calling.
    // A mount that was unmounted a moment ago calls too, but soon ends. So only the calls after this time count.
    let mut serving = join_all(servers);
    let settling_time = 2 * KEEP_ALIVE + TIME_FOR_EACH_ADDRESS * failures.len() as u32;
    drop(timeout(settling_time, &mut serving).await);
    heard.lock().clear();
    drop(timeout(KEEP_ALIVE, serving).await);

    let clients = std::mem::take(&mut *heard.lock());
    let programs = clients.values().filter(|place| place.is_none()).count();
    let mut described: Vec<String> = clients.into_values().flatten().collect();
    described.sort();
    if programs > 0 {
        described.push(format!("{} without a mount", count(programs as u64, "program")));
    }
    Ok(described)
}
