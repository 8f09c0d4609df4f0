//! Reading the servers' metrics.

use super::Cluster;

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
