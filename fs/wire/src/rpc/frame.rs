//! Frames on a connection.
//!
//! ```text
//! | call number: u64 | message length: u32 | payload length: u32 | message | payload |
//! ```

use crate::codec::{self, invalid};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use std::io;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::mpsc,
};

const HEAD_BYTES: usize = 16;
/// Above any page of results, and any batch of Raft entries.
pub const MAX_MESSAGE: usize = 16 << 20;
/// Above any batch of blocks.
pub const MAX_PAYLOAD: usize = 8 << 20;
/// What is set aside for a part of a frame on its sender's word alone.
const ON_TRUST: usize = 256 << 10;
/// Past that, room is a multiple of what has come. A large one means that little is ever copied.
const GROWTH: usize = 32;
const GATHER_BYTES: usize = 16 << 10;
/// The call number of a frame that only says that the server is alive.
pub const BEAT: u64 = 0;
/// The call number of a frame whose message says why the server is closing the connection.
pub const FAREWELL: u64 = u64::MAX;

pub struct Incoming {
    pub call: u64,
    pub message: BytesMut,
    pub payload: BytesMut,
}

pub struct Outgoing {
    head: Vec<u8>,
    payload: Bytes,
}

impl Outgoing {
    pub fn new(call: u64, message: &impl Serialize, payload: Bytes) -> Outgoing {
        let mut head = Vec::with_capacity(256);
        head.resize(HEAD_BYTES, 0);
        codec::encode_message_into(&mut head, message);
        let message_len = head.len() - HEAD_BYTES;
        let mut fields = &mut head[..];
        fields.put_u64_le(call);
        fields.put_u32_le(message_len as u32);
        fields.put_u32_le(payload.len() as u32);
        Outgoing { head, payload }
    }

    pub async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        to.write_all_buf(&mut Buf::chain(&self.head[..], &self.payload[..])).await?;
        to.flush().await
    }
}

/// With this, a small frame takes one system call to read. Large parts go round the buffer.
pub fn buffered<R: AsyncRead>(reader: R) -> BufReader<R> {
    BufReader::with_capacity(GATHER_BYTES, reader)
}

/// Reads one frame, and calls `progress` whenever more of it has come.
pub async fn read(from: &mut (impl AsyncRead + Unpin), progress: impl Fn() + Sync) -> io::Result<Incoming> {
    let mut head = [0; HEAD_BYTES];
    from.read_exact(&mut head).await?;
    let mut fields = &head[..];
    let (call, message_len, payload_len) =
        (fields.get_u64_le(), fields.get_u32_le() as usize, fields.get_u32_le() as usize);
    if message_len > MAX_MESSAGE || payload_len > MAX_PAYLOAD {
        return Err(invalid(format!(
            "a frame of {message_len} + {payload_len} bytes is over the limit of {MAX_MESSAGE} + {MAX_PAYLOAD}"
        )));
    }
    let message = read_part(from, message_len, &progress).await?;
    let payload = read_part(from, payload_len, &progress).await?;
    progress();
    Ok(Incoming { call, message, payload })
}

async fn read_part(
    from: &mut (impl AsyncRead + Unpin),
    len: usize,
    progress: &impl Fn(),
) -> io::Result<BytesMut> {
    let mut part = BytesMut::with_capacity(len.min(ON_TRUST));
    while part.len() < len {
        let missing = len - part.len();
        if part.len() == part.capacity() {
            part.reserve(missing.min(part.len() * GROWTH));
        }
        if from.read_buf(&mut (&mut part).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        progress();
    }
    Ok(part)
}

/// Writes frames until their senders are gone. What comes with each is dropped once it is written.
pub async fn write_all<T>(
    to: &mut (impl AsyncWrite + Unpin),
    frames: &mut mpsc::UnboundedReceiver<(Outgoing, T)>,
) -> io::Result<()> {
    while let Some((mut frame, mut _held)) = frames.recv().await {
        // Small frames that wait together share one system call.
        while frame.payload.is_empty()
            && frame.head.len() < GATHER_BYTES
            && let Ok((next, with_next)) = frames.try_recv()
        {
            frame.head.extend(next.head);
            (frame.payload, _held) = (next.payload, with_next);
        }
        frame.write(to).await?;
    }
    Ok(())
}
