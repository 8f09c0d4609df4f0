//! Reading the servers' metrics.

use super::{Cluster, wait_for};

/// Browsers refuse to open these, which belong to other protocols.
const BANNED_PORTS: [u16; 16] =
    [2049, 3659, 4045, 4190, 5060, 5061, 6000, 6566, 6665, 6666, 6667, 6668, 6669, 6679, 6697, 10080];

/// The first of `count` free ports in a row, below those that Cairn and the kernel pick from.
pub fn free_ports(count: u16) -> u16 {
    let is_free =
        |port| !BANNED_PORTS.contains(&port) && std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let base = 2000 + (std::process::id() % 40) as u16 * 200;
    wait_for("free ports", || {
        let first = base + NEXT.fetch_add(count, std::sync::atomic::Ordering::Relaxed);
        (first..first + count).all(is_free).then_some(first)
    })
}

pub fn metrics(cluster: &Cluster, port: u16) -> String {
    cluster.sh(&format!("curl -fsS --noproxy '*' http://127.0.0.1:{port}/metrics"))
}

/// The sum of a metric's samples.
pub fn sum_of(metrics: &str, name: &str) -> u64 {
    let samples = metrics
        .lines()
        .filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{'])));
    samples.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}
