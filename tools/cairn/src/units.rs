//! Sizes, durations and addresses, as people type and read them.

use bytesize::ByteSize;
use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

/// Longer than anyone waits, yet safe to add to a clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A size above zero. As for `dd`, `1G` and `1GiB` are powers of 1024, and `1GB` is a power of 1000.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let binary = if text.to_lowercase().ends_with(['k', 'm', 'g', 't', 'p']) { "iB" } else { "" };
    match format!("{text}{binary}").parse() {
        Ok(ByteSize(bytes)) if (1..u64::MAX).contains(&bytes) => Ok(bytes),
        _ => Err("expected a size above zero, such as 500MiB or 2T".into()),
    }
}

/// A duration. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    // The parser takes `M` for months, which whoever types `5M` hardly means.
    let spelled = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_lowercase() };
    match humantime::parse_duration(&spelled) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the longest duration is 100 years".into()),
        Err(_) => Err("expected a duration, such as 500ms, 30s, 5m, 1h or 7d".into()),
    }
}

/// A duration above zero.
pub fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|period| !period.is_zero()).ok_or("it must be above zero".into())
}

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

pub fn show_size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

pub fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_dd_reads_them() {
        let sizes = [("4096", 4096), ("1k", 1024), ("1.5G", 3 << 29), ("2 MiB", 2 << 20), ("2mb", 2_000_000)];
        for (text, bytes) in sizes {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "1,5G", "big", "99999999999P"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_take_any_case_and_default_to_seconds() {
        for (text, millis) in [("90", 90_000), ("0.5", 500), ("5M", 300_000), ("1h 30m", 5_400_000), ("0", 0)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "soon", "inf", "101years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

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
