//! What opens a connection: TLS where it is needed, and then each end proves that it has the token.
//!
//! ```text
//! caller: | stamp | hash of the cluster's id | challenge |
//! server: | verdict |, and if that is a welcome: | challenge | proof |
//! caller: | proof |, and its first frames
//! ```
//!
//! A proof is a keyed hash of who makes it, both challenges and the channel. The challenges make it
//! useless later, and the channel makes it useless on any other connection. So a stranger who listens
//! on a server's port gains nothing by replaying what it hears, or by relaying it to a real server.
//! Until it has the caller's proof, a server reads nothing whose size the caller chooses.
//!
//! A granted caller always begins with TLS, in which its certificate says who it is:
//!
//! ```text
//! caller: | stamp | hash of the cluster's id | hash of the loopback connection's name, or zeros |
//! server: | verdict |
//! ```
//!
//! If both ends have the same name for the connection, nobody is between them, and they go on without TLS.

use crate::{
    cluster::Cluster,
    codec::Format,
    host::{Host, Link, Socket},
    ids::GrantId,
    pass::PassKey,
    tls::{self, Accepted, Tls},
};
use std::{io, sync::Arc};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

/// Messages gain fields and calls under this one version, so that releases can run side by side.
const PROTOCOL: Format = Format { name: "protocol", magic: *b"CAIRNRPC", version: 2 };
const KEY_CONTEXT: &str = "Cairn protocol 2: proof of the cluster's token";
const CHALLENGE_BYTES: usize = 32;
const GREETING_BYTES: usize = Format::STAMP_BYTES + blake3::OUT_LEN;
/// Holds a few small frames. Larger reads go straight to their own buffers.
const READ_BUFFER: usize = 16 << 10;

const WELCOME: u8 = 0;
const OTHER_PROTOCOL: u8 = 1;
const OTHER_CLUSTER: u8 = 2;
const NEEDS_TLS: u8 = 4;
const GRANTED: u8 = 5;
const GRANTED_WITHOUT_TLS: u8 = 6;
const NO_NAME: [u8; blake3::OUT_LEN] = [0; blake3::OUT_LEN];

pub(super) type Stream = BufReader<Box<dyn Socket>>;
type Challenge = [u8; CHALLENGE_BYTES];

#[derive(Clone, Copy)]
enum Prover {
    Caller,
    Server,
}

#[derive(Clone, Copy)]
enum Channel<'a> {
    /// Only a server of the cluster can be at the other end, and nobody between can add to it.
    Tls,
    /// See `Link::loopback`.
    Loopback(&'a str),
}

/// A process's means of proving, and checking, membership of a cluster.
pub struct Credentials {
    greeting: Vec<u8>,
    key: [u8; blake3::KEY_LEN],
    pub passes: PassKey,
    is_granted: bool,
    tls: Tls,
    tls_on_loopback: bool,
}

impl Credentials {
    pub fn new(cluster: &Cluster) -> io::Result<Arc<Credentials>> {
        let mut greeting = PROTOCOL.stamp();
        greeting.extend(blake3::hash(cluster.id.as_bytes()).as_bytes());
        Ok(Arc::new(Credentials {
            greeting,
            key: blake3::derive_key(KEY_CONTEXT, cluster.token.as_bytes()),
            passes: PassKey::new(&cluster.token),
            is_granted: cluster.grant.is_some(),
            tls: cluster.tls()?,
            tls_on_loopback: cluster.tls_on_loopback,
        }))
    }

    /// The same, for a master or a chunkd.
    pub fn of_server(cluster: &Cluster) -> io::Result<Arc<Credentials>> {
        cluster.check_is_operators()?;
        Credentials::new(cluster)
    }

    /// Opens a connection as the caller. A refusal, by either end, is `PermissionDenied`.
    pub async fn dial(&self, host: &dyn Host, address: &str) -> io::Result<Stream> {
        let mut link = host.connect(address).await?;
        if self.is_granted {
            return self.dial_as_granted(link).await;
        }
        if let Some(name) = link.loopback.as_deref().filter(|_| !self.tls_on_loopback) {
            if let Some(stream) = self.introduce(link.socket, Channel::Loopback(name)).await? {
                return Ok(stream);
            }
            // Something may be forwarding the port, as `ssh -L` does. TLS is safe through that.
            link = host.connect(address).await?;
        }
        let socket = self
            .tls
            .connect(link.socket)
            .await
            .map_err(|error| explain_tls(error, "use its present cluster file"))?;
        let stream = self.introduce(Box::new(socket), Channel::Tls).await?;
        stream.ok_or_else(|| denied("the token in the cluster file is wrong"))
    }

    async fn dial_as_granted(&self, link: Link) -> io::Result<Stream> {
        let name = self.hash_of_name(link.loopback.as_deref());
        let explain = |error| explain_tls(error, "ask for a new grant");
        let mut tunnel = self.tls.connect(link.socket).await.map_err(explain)?;
        send(&mut tunnel, &[&self.greeting, &name]).await?;
        let socket: Box<dyn Socket> = match tunnel.read_u8().await.map_err(explain)? {
            GRANTED => Box::new(tunnel),
            GRANTED_WITHOUT_TLS => tunnel.into_inner().0,
            WELCOME => return Err(denied("its Cairn is too old for grants")),
            verdict => return Err(refusal(verdict)),
        };
        Ok(BufReader::with_capacity(READ_BUFFER, socket))
    }

    /// Neither end sends more until the caller has the verdict, so nothing is left in the tunnel.
    async fn admit_granted(&self, mut tunnel: Accepted, loopback: Option<&str>) -> io::Result<Stream> {
        let greeting: [u8; GREETING_BYTES] = receive(&mut tunnel).await?;
        let name = receive(&mut tunnel).await?;
        if greeting[..] != self.greeting {
            return turn_away(tunnel, OTHER_CLUSTER).await;
        }
        let socket: Box<dyn Socket> = if name != NO_NAME && name == self.hash_of_name(loopback) {
            send(&mut tunnel, &[&[GRANTED_WITHOUT_TLS]]).await?;
            tunnel.into_inner().0
        } else {
            send(&mut tunnel, &[&[GRANTED]]).await?;
            Box::new(tunnel)
        };
        Ok(BufReader::with_capacity(READ_BUFFER, socket))
    }

    fn hash_of_name(&self, loopback: Option<&str>) -> [u8; blake3::OUT_LEN] {
        match loopback {
            Some(name) if !self.tls_on_loopback => blake3::hash(name.as_bytes()).into(),
            _ => NO_NAME,
        }
    }

    /// Gives `None` if the server does not prove itself on this channel. It has then been told nothing.
    async fn introduce(&self, socket: Box<dyn Socket>, channel: Channel<'_>) -> io::Result<Option<Stream>> {
        let mut stream = BufReader::with_capacity(READ_BUFFER, socket);
        let ours: Challenge = rand::random();
        send(&mut stream, &[&self.greeting, &ours]).await?;
        match stream.read_u8().await? {
            WELCOME => {}
            NEEDS_TLS => return Ok(None),
            verdict => return Err(refusal(verdict)),
        }
        let challenges = [ours, receive(&mut stream).await?];
        if self.proof(Prover::Server, &challenges, channel) != receive(&mut stream).await? {
            return Ok(None);
        }
        send(&mut stream, &[self.proof(Prover::Caller, &challenges, channel).as_bytes()]).await?;
        Ok(Some(stream))
    }

    /// Opens a connection as the server, and says which grant the caller has, unless it has the token.
    pub(super) async fn admit(&self, link: Link) -> io::Result<(Stream, Option<GrantId>)> {
        if self.is_granted {
            return Err(denied("a grant's holder is no server"));
        }
        let mut stream = BufReader::with_capacity(READ_BUFFER, link.socket);
        let channel = if stream.fill_buf().await?.first() == Some(&tls::HANDSHAKE) {
            let tunnel = self.tls.accept(Box::new(stream)).await?;
            if let Some(grant) = tls::grant_of(&tunnel) {
                return Ok((self.admit_granted(tunnel, link.loopback.as_deref()).await?, Some(grant)));
            }
            stream = BufReader::with_capacity(READ_BUFFER, Box::new(tunnel));
            Some(Channel::Tls)
        } else {
            link.loopback.as_deref().filter(|_| !self.tls_on_loopback).map(Channel::Loopback)
        };
        let greeting: [u8; GREETING_BYTES] = receive(&mut stream).await?;
        let challenges: [Challenge; 2] = [receive(&mut stream).await?, rand::random()];
        if !greeting.starts_with(&PROTOCOL.stamp()) {
            return turn_away(stream, OTHER_PROTOCOL).await;
        }
        if greeting[..] != self.greeting {
            return turn_away(stream, OTHER_CLUSTER).await;
        }
        let Some(channel) = channel else { return turn_away(stream, NEEDS_TLS).await };
        let proof = self.proof(Prover::Server, &challenges, channel);
        send(&mut stream, &[&[WELCOME], &challenges[1], proof.as_bytes()]).await?;
        if self.proof(Prover::Caller, &challenges, channel) != receive(&mut stream).await? {
            return Err(denied("the caller has not proved that it has the token"));
        }
        Ok((stream, None))
    }

    /// The caller's challenge comes first. Comparing a `Hash` takes the same time wherever it differs.
    fn proof(&self, prover: Prover, challenges: &[Challenge; 2], channel: Channel<'_>) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        hasher.update(&[prover as u8]).update(challenges.as_flattened());
        match channel {
            Channel::Tls => hasher.update(b"tls"),
            Channel::Loopback(name) => hasher.update(b"loopback ").update(name.as_bytes()),
        };
        hasher.finalize()
    }
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), parts: &[&[u8]]) -> io::Result<()> {
    stream.write_all(&parts.concat()).await?;
    stream.flush().await
}

async fn receive<const BYTES: usize>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn turn_away<T>(mut stream: impl AsyncWrite + Unpin, verdict: u8) -> io::Result<T> {
    send(&mut stream, &[&[verdict]]).await?;
    Err(refusal(verdict))
}

fn explain_tls(error: io::Error, remedy: &str) -> io::Error {
    match error.kind() {
        io::ErrorKind::InvalidData => denied(&format!(
            "it belongs to another cluster, or its keys have been replaced ({error}); {remedy}"
        )),
        _ => error,
    }
}

fn refusal(verdict: u8) -> io::Error {
    denied(match verdict {
        OTHER_CLUSTER => "it belongs to another cluster",
        NEEDS_TLS => "only TLS is taken here",
        _ => "it speaks another protocol; if it is Cairn 0.1.0, stop all of that cluster's processes first",
    })
}

fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}
