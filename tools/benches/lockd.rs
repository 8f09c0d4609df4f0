//! lockd on a three-replica mount, beside a three-member etcd on the same disk. Both sync every write.
//!
//! `cargo bench --bench lockd -- [one] [many] [check-perf] [leases] [failover]`. It needs `etcd` and `etcdctl`.

#[path = "../../tests/harness/mod.rs"]
mod harness;
#[allow(dead_code)]
#[path = "../../tests/lockd/servers.rs"]
mod servers;

use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;
use std::time::{Duration, Instant};

use cairn_lockd::proto::etcd::*;
use cairn_lockd::{Client, ClientConfig};
use rand::RngExt;
use tokio::task::JoinSet;

use harness::{Cluster, Sandbox, Service};
use servers::owner;

/// The sizes that `etcdctl check perf` uses. The bytes are random, so the mount cannot compress them.
const KEY: usize = 256;
const VALUE: usize = 1024;
const ROUND: Duration = Duration::from_secs(2);
const ROUNDS: usize = 5;
const FAILOVERS: usize = 3;
const LEASES: usize = 10_000;
const TTL: Duration = Duration::from_secs(15);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |part| asked.is_empty() || asked.iter().any(|asked| asked == part);
    if wanted("one") {
        writes(&[("1 client", 1, 1)]).await;
    }
    if wanted("many") {
        writes(&[("500 clients, leader", 500, 1), ("500 clients, all three", 500, 3)]).await;
    }
    if wanted("check-perf") {
        check_perf().await;
    }
    if wanted("leases") {
        leases().await;
    }
    if wanted("failover") {
        failover().await;
    }
}

fn client(urls: &[String]) -> Client {
    Client::new(ClientConfig::new(urls)).unwrap()
}

fn start_lockd() -> (Cluster, [Service; 3]) {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    let servers = ["a/locks", "b/locks", "b/locks"].map(|dir| Service::start(&cluster, "lockd", dir, &[]));
    (cluster, servers)
}

/// The servers' URLs, the owner's first.
fn urls(cluster: &Cluster, servers: &[Service]) -> Vec<String> {
    servers
        .iter()
        .cycle()
        .skip(owner(cluster, servers))
        .take(servers.len())
        .map(|server| server.url.clone())
        .collect()
}

/// Returns the members' URLs, the leader's first.
async fn start_etcd(sandbox: &Sandbox) -> Vec<String> {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let listeners = [(); 6].map(|()| TcpListener::bind((Ipv4Addr::new(127, 200, high, low), 0)).unwrap());
    let mut urls = listeners.map(|listener| format!("http://{}", listener.local_addr().unwrap())).to_vec();
    let peers = urls.split_off(3);
    let members: Vec<_> = peers.iter().enumerate().map(|(at, peer)| format!("m{at}={peer}")).collect();
    for (at, (url, peer)) in urls.iter().zip(&peers).enumerate() {
        let mut etcd = sandbox.command("etcd");
        etcd.args(["--name", &format!("m{at}"), "--initial-cluster", &members.join(",")]);
        etcd.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
        etcd.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
        etcd.args(["--grpc-keepalive-min-time", "100ms"]).stderr(Stdio::null());
        tokio::process::Command::from(etcd)
            .spawn()
            .expect("cannot start etcd; install the etcd-server package");
    }
    loop {
        if let Ok(status) = client(&urls[..1]).call_once(StatusRequest {}).await
            && status.leader == status.header.unwrap().member_id
        {
            return urls;
        }
        urls.rotate_left(1);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn random_put() -> PutRequest {
    let mut key = vec![0; KEY + VALUE];
    rand::rng().fill(&mut key[..]);
    PutRequest { value: key.split_off(KEY).into(), key: key.into(), ..Default::default() }
}

/// Writes a second, from clients that each wait for one reply before the next request.
async fn rate(urls: &[String], clients: usize) -> f64 {
    let connections: Vec<_> = urls.chunks(1).cycle().take(clients.min(12)).map(client).collect();
    let began = Instant::now();
    let write = |client: Client| async move {
        let mut count = 0u32;
        while began.elapsed() < ROUND {
            client.call_once(random_put()).await.unwrap();
            count += 1;
        }
        count
    };
    let counts =
        connections.into_iter().cycle().take(clients).map(write).collect::<JoinSet<_>>().join_all().await;
    f64::from(counts.iter().sum::<u32>()) / began.elapsed().as_secs_f64()
}

/// Each case has a name, a number of clients, and the number of servers that they spread over.
async fn writes(cases: &[(&str, usize, usize)]) {
    let (cluster, servers) = start_lockd();
    let systems = [urls(&cluster, &servers), start_etcd(&cluster).await];
    for &(what, clients, servers) in cases {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (urls, rates) in systems.iter().zip(&mut rates) {
                rates.push(rate(&urls[..servers], clients).await);
                let all = DeleteRangeRequest { key: "\0".into(), range_end: "\0".into(), prev_kv: false };
                client(urls).call_once(all).await.unwrap();
                // What one left to do in the background must not count against the other.
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        let [lockd, etcd] = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            (
                rates[ROUNDS / 2],
                format!("{:.0} ({:.0} to {:.0})", rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1]),
            )
        });
        println!("{what:24} writes/s: lockd {}, etcd {}, ratio {:.2}", lockd.1, etcd.1, lockd.0 / etcd.0);
    }
}

async fn check_perf() {
    let (cluster, servers) = start_lockd();
    for (name, urls) in [("lockd", urls(&cluster, &servers)), ("etcd", start_etcd(&cluster).await)] {
        let mut check = cluster.command("etcdctl");
        let output =
            check.args(["check", "perf", "--load=l", "--endpoints", &urls.join(",")]).output().unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        let verdicts: Vec<_> =
            output.lines().filter(|line| line.starts_with("PASS:") || line.starts_with("FAIL:")).collect();
        println!("check perf, {name}: {}", verdicts.join("; "));
    }
}

/// Each lease is a session with its own renewals. Half way through, the owner is killed.
async fn leases() {
    let (cluster, servers) = start_lockd();
    let clients: Vec<_> = (0..10).map(|_| client(&urls(&cluster, &servers))).collect();
    let open = |client: Client| async move { client.session(TTL).await.unwrap() };
    let sessions =
        clients.iter().cloned().cycle().take(LEASES).map(open).collect::<JoinSet<_>>().join_all().await;
    let (began, mut least_left) = (Instant::now(), TTL);
    for kill in [true, false] {
        let half = Instant::now();
        while half.elapsed() < TTL + TTL / 3 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let first_end = sessions.iter().filter_map(|session| session.valid_until()).min().unwrap();
            least_left = least_left.min(first_end.saturating_duration_since(Instant::now()));
        }
        if kill {
            servers[owner(&cluster, &servers)].pid.kill();
        }
    }
    let alive = clients[0].call(LeaseLeasesRequest {}).await.unwrap().leases.len();
    let (time, lost) = (began.elapsed(), LEASES - alive);
    println!(
        "{LEASES} leases of {TTL:?} for {time:.0?}, through a failover: {lost} lost, least time left {least_left:.1?}"
    );
    assert_eq!(lost, 0);
}

/// From the fault to the reply to a write, by a client that knows all servers and was using the owner.
async fn failover() {
    let (cluster, mut servers) = start_lockd();
    for (name, signal) in [("SIGKILL", libc::SIGKILL), ("SIGSTOP", libc::SIGSTOP), ("SIGTERM", libc::SIGTERM)]
    {
        let mut times = Vec::new();
        for _ in 0..FAILOVERS {
            let client = client(&urls(&cluster, &servers));
            let victim = &mut servers[owner(&cluster, &servers)];
            client.call(random_put()).await.unwrap();
            let began = Instant::now();
            match signal {
                libc::SIGKILL => victim.pid.kill(),
                libc::SIGSTOP => victim.pid.pause(),
                _ => assert!(victim.terminate()),
            }
            client.call(random_put()).await.unwrap();
            times.push(began.elapsed());
            if signal == libc::SIGSTOP { victim.pid.resume() } else { victim.restart(&cluster) }
        }
        println!("failover after {name}: {times:.2?}");
    }
}
