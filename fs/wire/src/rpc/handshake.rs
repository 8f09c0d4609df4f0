//! What opens a connection: TLS where it is needed, then proof of the cluster's token.
//!
//! The caller sends the protocol's stamp and the hashes of its cluster's id and token. The server
//! answers with one byte. Until then, it reads nothing whose size the caller chooses.

use crate::{
    cluster::Cluster,
    codec::Format,
    host::{Link, Socket},
    tls::{self, Tls},
};
use std::{io, sync::Arc};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

const PROTOCOL: Format = Format { name: "protocol", magic: *b"CAIRNRPC", version: 1 };
const HASH_BYTES: usize = 32;
const HELLO_BYTES: usize = Format::STAMP_BYTES + 2 * HASH_BYTES;
/// Holds a few small frames. Larger reads go straight to their own buffers.
const READ_BUFFER: usize = 16 << 10;

const WELCOME: u8 = 0;
const OTHER_PROTOCOL: u8 = 1;
const OTHER_CLUSTER: u8 = 2;
const WRONG_TOKEN: u8 = 3;
const NEEDS_TLS: u8 = 4;

pub(super) type Stream = BufReader<Box<dyn Socket>>;

/// A process's means of proving, and checking, membership of a cluster.
pub struct Credentials {
    hello: Vec<u8>,
    tls: Tls,
    tls_on_loopback: bool,
}

impl Credentials {
    pub fn new(cluster: &Cluster) -> io::Result<Arc<Credentials>> {
        let mut hello = PROTOCOL.stamp();
        hello.extend(blake3::hash(cluster.id.as_bytes()).as_bytes());
        hello.extend(blake3::hash(cluster.token.as_bytes()).as_bytes());
        Ok(Arc::new(Credentials { hello, tls: Tls::new(cluster)?, tls_on_loopback: cluster.tls_on_loopback }))
    }

    /// Opens a connection as the caller. A server's refusal is `PermissionDenied`.
    pub async fn introduce(&self, link: Link) -> io::Result<Stream> {
        let socket = if link.loopback && !self.tls_on_loopback {
            link.socket
        } else {
            self.tls.connect(link.socket).await.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => denied(&format!("it belongs to another cluster ({error})")),
                _ => error,
            })?
        };
        let mut stream = BufReader::with_capacity(READ_BUFFER, socket);
        stream.write_all(&self.hello).await?;
        stream.flush().await?;
        verdict(stream.read_u8().await?).map(|()| stream)
    }

    /// Opens a connection as the server.
    pub(super) async fn admit(&self, link: Link) -> io::Result<Stream> {
        let mut stream = BufReader::with_capacity(READ_BUFFER, link.socket);
        let encrypted = stream.fill_buf().await?.first() == Some(&tls::HANDSHAKE);
        if encrypted {
            stream = BufReader::with_capacity(READ_BUFFER, self.tls.accept(Box::new(stream)).await?);
        }
        let mut hello = [0; HELLO_BYTES];
        stream.read_exact(&mut hello).await?;
        let public = HELLO_BYTES - HASH_BYTES;
        let answer = if PROTOCOL.check(&hello).is_err() {
            OTHER_PROTOCOL
        } else if !encrypted && (self.tls_on_loopback || !link.loopback) {
            NEEDS_TLS
        } else if hello[..public] != self.hello[..public] {
            OTHER_CLUSTER
        } else if !bool::from(hello[public..].ct_eq(&self.hello[public..])) {
            WRONG_TOKEN
        } else {
            WELCOME
        };
        stream.write_u8(answer).await?;
        stream.flush().await?;
        verdict(answer).map(|()| stream)
    }
}

fn verdict(answer: u8) -> io::Result<()> {
    Err(denied(match answer {
        WELCOME => return Ok(()),
        OTHER_CLUSTER => "it belongs to another cluster",
        WRONG_TOKEN => "the token in the cluster file is wrong",
        NEEDS_TLS => "the server takes only TLS; set tls_on_loopback in the cluster file",
        _ => "it speaks another protocol, or another version",
    }))
}

fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}
