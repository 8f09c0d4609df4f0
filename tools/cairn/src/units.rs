//! Addresses as people type them, beside the sizes and durations that all the tools share.

pub use cairn_edge::units::{duration, period, show_duration, show_size, size};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// A host name or IP address without a port. An IPv6 address comes back in brackets.
pub fn host(text: &str) -> Result<String, String> {
    let is_name =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    match ip(text) {
        Some(IpAddr::V6(ip)) => Ok(format!("[{ip}]")),
        _ if is_name => Ok(text.to_owned()),
        _ => Err("expected a host name or IP address, without a port".into()),
    }
}

/// `HOST:PORT`.
pub fn address(text: &str) -> Result<String, String> {
    let (name, port) = text.trim().rsplit_once(':').unwrap_or_default();
    match (host(name), port.parse::<u16>()) {
        (Ok(host), Ok(port)) => Ok(format!("{host}:{port}")),
        _ => Err("expected HOST:PORT, such as 10.0.0.1:7000".into()),
    }
}

/// `IP:PORT`, or a bare port on loopback.
pub fn http_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "expected PORT or IP:PORT".into())
}

/// The host and port of an address.
pub fn split(address: &str) -> (&str, u16) {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    parts.unwrap_or((address, 0))
}

pub fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(address: &str) -> bool {
    let host = split(address).0;
    host == "localhost" || ip(host).is_some_and(|ip| ip.is_loopback())
}

/// Whether the host is 0.0.0.0 or its like, which can be listened on but not called.
pub fn is_wildcard(host: &str) -> bool {
    ip(host).is_some_and(|ip| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_need_a_host_and_a_port() {
        assert_eq!(address(" a.example:7000").unwrap(), "a.example:7000");
        assert_eq!(address("[::1]:7000").unwrap(), "[::1]:7000");
        for text in ["a", ":7000", "a:70000", "http://a:7000", "a:1,b:2"] {
            assert!(address(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_http_port_is_on_loopback() {
        assert_eq!(http_address("7080").unwrap().to_string(), "127.0.0.1:7080");
    }
}
