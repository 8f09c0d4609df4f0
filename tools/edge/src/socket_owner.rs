//! Asks the kernel which user holds a TCP socket of this machine, as sock_diag(7) describes.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::unistd::Uid;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LOOPBACK_INTERFACE: u32 = 1;
/// The lengths of `nlmsghdr` and `inet_diag_req_v2`.
const HEADER: usize = 16;
const REQUEST: usize = 56;
/// Places in the reply, whose header is followed by `inet_diag_msg`.
const PEER_PORT: usize = HEADER + 6;
const UID: usize = HEADER + 64;
const INODE: usize = HEADER + 68;

struct Socket {
    uid: Uid,
    /// Zero for a listener.
    peer_port: u16,
    /// Whether a process has it open. One that is closed, or not yet accepted, may be reported as root's.
    is_held: bool,
}

/// The user who holds the end at `theirs` of a connection to `ours`.
pub fn of_connection(theirs: SocketAddr, ours: SocketAddr) -> io::Result<Option<Uid>> {
    // If there is no such connection, the kernel answers with any listener on that port.
    let socket = look_up(theirs, ours)?.filter(|socket| socket.is_held && socket.peer_port == ours.port());
    Ok(socket.map(|socket| socket.uid))
}

fn look_up(address: SocketAddr, peer: SocketAddr) -> io::Result<Option<Socket>> {
    let kernel = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    net::send(&kernel, &request(address, peer), SendFlags::empty())?;
    // The kernel has answered by the time that `send` returns.
    let mut reply = [0; 1024];
    net::recv(&kernel, &mut reply[..], RecvFlags::DONTWAIT)?;
    let word = |at: usize| -> [u8; 4] { std::array::from_fn(|byte| reply[at + byte]) };
    if u16::from_ne_bytes([reply[4], reply[5]]) != SOCK_DIAG_BY_FAMILY {
        return match -i32::from_ne_bytes(word(HEADER)) {
            libc::ENOENT => Ok(None),
            errno => Err(io::Error::from_raw_os_error(errno)),
        };
    }
    Ok(Some(Socket {
        uid: Uid::from_raw(u32::from_ne_bytes(word(UID))),
        peer_port: u16::from_be_bytes([reply[PEER_PORT], reply[PEER_PORT + 1]]),
        is_held: word(INODE) != [0; 4],
    }))
}

fn request(address: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    let family = if address.ip().to_canonical().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut request = Vec::with_capacity(HEADER + REQUEST);
    request.extend(((HEADER + REQUEST) as u32).to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    request.extend([0; 8]); // The sequence number and the sender.
    request.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    request.extend([0xff; 4]); // Any state.
    request.extend(address.port().to_be_bytes());
    request.extend(peer.port().to_be_bytes());
    for ip in [address.ip(), peer.ip()] {
        match ip.to_canonical() {
            IpAddr::V4(ip) => request.extend(ip.octets().into_iter().chain([0; 12])),
            IpAddr::V6(ip) => request.extend(ip.octets()),
        }
    }
    request.extend(LOOPBACK_INTERFACE.to_ne_bytes());
    request.extend([0xff; 8]); // No cookie.
    request
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_has_an_owner_only_while_it_is_held() {
        let me = Some(Uid::effective());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = TcpStream::connect(server).unwrap();
        let client = stream.local_addr().unwrap();
        assert_eq!(of_connection(client, server).unwrap(), me);
        assert_eq!(of_connection(server, client).unwrap(), None);

        let _accepted = listener.accept().unwrap();
        assert_eq!(of_connection(server, client).unwrap(), me);
        assert_eq!(of_connection(server, (client.ip(), 1).into()).unwrap(), None);
    }
}
