//! Ports that no other test takes, whichever suites run at once.

use super::wait_for;
use std::{
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
};

/// Browsers refuse to open these, which belong to other protocols.
const BANNED_PORTS: [u16; 16] =
    [2049, 3659, 4045, 4190, 5060, 5061, 6000, 6566, 6665, 6666, 6667, 6668, 6669, 6679, 6697, 10080];

/// The first of this process's own ports, with the claim that keeps other suites from the thousand that follow.
static OWN: LazyLock<(u16, UnixDatagram)> = LazyLock::new(|| {
    let mut firsts = (2000..12000).step_by(1000).cycle();
    wait_for("ports that no other suite has", || firsts.next().and_then(|first| Some((first, claim(first)?))))
});

/// `cairn up` does not choose a port while it is claimed in this way. `None` if somebody has the claim already.
pub fn claim(port: u16) -> Option<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("cairn-port-{port}")).unwrap()).ok()
}

/// The first of `count` free ports in a row, below those that Cairn and the kernel pick from.
pub fn free_ports(count: u16) -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let is_free = |port| !BANNED_PORTS.contains(&port) && TcpListener::bind(("127.0.0.1", port)).is_ok();
    wait_for("free ports", || {
        let first = OWN.0 + NEXT.fetch_add(count, Relaxed);
        (first..first + count).all(is_free).then_some(first)
    })
}
