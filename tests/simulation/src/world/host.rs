//! What a process sees of the world: Cairn's `Host` and `Listener`, and sockets.

use super::{
    Machine, Shared,
    agenda::Event,
    network::{Phase, Segment},
};
use crate::disk::SimDisk;
use cairn_wire::{
    host::{Host, Link, Listener},
    time::Time,
};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use std::{
    future::poll_fn,
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// When the world begins, in seconds since 1970.
const BEGINNING: i128 = 1_800_000_000;

/// One run of a process.
#[derive(Clone)]
pub struct SimHost {
    pub(super) shared: Arc<Mutex<Shared>>,
    pub machine: Machine,
    pub(super) name: String,
    pub(super) boot: u64,
    pub disk: SimDisk,
}

impl SimHost {
    /// Where others reach this machine.
    pub fn address(&self) -> String {
        super::address(&self.name)
    }

    pub fn listen(&self) -> Box<dyn Listener> {
        self.shared.lock().network.listening.entry(self.machine).or_default();
        Box::new(self.clone())
    }

    /// The true time since the world began, which no real process could know.
    pub fn elapsed(&self) -> Duration {
        self.shared.lock().agenda.now
    }

    fn link(&self, end: usize) -> Link {
        Link { socket: Box::new(Socket { host: self.clone(), end }), loopback: Some((end / 2).to_string()) }
    }
}

impl Host for SimHost {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn boot(&self) -> u64 {
        self.boot
    }

    fn now(&self) -> Time {
        let shared = self.shared.lock();
        let wrong_by = shared.traits[self.machine.0].clock_error_seconds;
        Time::from_nanos(
            (BEGINNING + i128::from(wrong_by)) * 1_000_000_000 + shared.agenda.now.as_nanos() as i128,
        )
    }

    fn random(&self) -> u64 {
        self.shared.lock().dice.roll()
    }

    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Link>> {
        let (host, address) = (self.clone(), address.to_owned());
        async move {
            let end = {
                let Shared { agenda, network, traits, .. } = &mut *host.shared.lock();
                let to = traits.iter().position(|other| other.address == address);
                network.connect(agenda, host.machine, Machine(to.ok_or(ErrorKind::HostUnreachable)?))
            };
            let link = host.link(end);
            poll_fn(|context| {
                let end = &mut host.shared.lock().network.ends[end];
                end.waker.register(context.waker());
                match end.phase {
                    Phase::Connecting => Poll::Pending,
                    Phase::Open => Poll::Ready(Ok(())),
                    _ => Poll::Ready(Err(ErrorKind::ConnectionRefused)),
                }
            })
            .await?;
            Ok(link)
        }
        .boxed()
    }

    fn start_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let shared = &mut *self.shared.lock();
        let own = &mut shared.traits[self.machine.0];
        let takes = match own.slow_work_one_in {
            Some(times) if shared.dice.one_in(times) => shared.dice.millis(2..300),
            _ => Duration::from_micros(shared.dice.scale(20..2000) as u64),
        };
        own.work_started += 1;
        own.work.insert(own.work_started, work);
        shared.agenda.add(takes, Event::Work(self.machine, own.work_started));
    }
}

impl Listener for SimHost {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Link>> {
        poll_fn(|context| {
            let mut shared = self.shared.lock();
            let backlog = shared.network.listening.entry(self.machine).or_default();
            backlog.waker.register(context.waker());
            backlog.ends.pop_front().map_or(Poll::Pending, |end| Poll::Ready(Ok(self.link(end))))
        })
        .boxed()
    }
}

struct Socket {
    host: SimHost,
    end: usize,
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let end = &mut self.host.shared.lock().network.ends[self.end];
        if let Some(bytes) = end.inbox.front_mut() {
            out.put_slice(&bytes.split_to(bytes.len().min(out.remaining())));
            end.inbox.pop_front_if(|bytes| bytes.is_empty());
            return Poll::Ready(Ok(()));
        }
        match end.phase {
            Phase::Connecting | Phase::Open => {
                end.waker.register(context.waker());
                Poll::Pending
            }
            Phase::Finished => Poll::Ready(Ok(())),
            Phase::Reset | Phase::Closed => Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.host.disk.has_blown() {
            return Poll::Pending;
        }
        let Shared { agenda, network, .. } = &mut *self.host.shared.lock();
        if matches!(network.ends[self.end].phase, Phase::Reset | Phase::Closed) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let len = parts.iter().map(|part| part.len()).sum();
        let mut bytes = Vec::with_capacity(len);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        network.send(agenda, self.end, Segment::Data(bytes.into()));
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let Shared { agenda, network, .. } = &mut *self.host.shared.lock();
        network.close(agenda, self.end);
    }
}
