//! The Bigtable paper's six benchmarks on a three-replica mount, beside RocksDB on the local disk.
//!
//! `cargo bench --bench tabled -- [paper] [rocksdb] [large] [tablets] [failover]`. `rocksdb` needs Debian's rocksdb-tools.

#[path = "../../tests/harness/mod.rs"]
mod harness;
#[allow(dead_code)]
#[path = "../../tests/tabled/load.rs"]
mod load;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cairn_tabled::{Client, Family, Mutation, Query};
use rand::{RngExt, rngs::SmallRng};
use tokio::task::JoinSet;

use harness::{Cluster, Sandbox, Service};

const VALUE: usize = 1000;
const ROWS: u64 = 1_000_000;
/// Each makes one call for each row, and waits for its answer.
const CALLERS: u64 = 512;
/// Reads stop after this long.
const READING: Duration = Duration::from_secs(10);
/// A prime, so that multiplying by it shuffles the rows.
const STRIDE: u64 = 7_368_787;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |part| asked.is_empty() || asked.iter().any(|asked| asked == part);
    if wanted("paper") {
        paper().await;
    }
    if wanted("rocksdb") {
        rocksdb();
    }
    if wanted("large") {
        large("10 GB in one table", 10 * ROWS, 1, 1).await;
    }
    if wanted("tablets") {
        large("1 GB in 1,000 tablets", ROWS, 1000, STRIDE).await;
    }
    if wanted("failover") {
        failover().await;
    }
}

fn key(row: u64) -> String {
    format!("{row:016}")
}

fn start(flags: &[&str]) -> (Cluster, Service, Client) {
    let cluster = Cluster::start_in(Sandbox::lasting(Duration::from_secs(3600)), flags);
    let server = Service::start(&cluster, "tabled", "a/tables", &[]);
    let client = load::client(std::slice::from_ref(&server));
    (cluster, server, client)
}

/// Rows a second. The callers take the numbers below `count` in turn, and `row` makes each into a row.
async fn each_row(
    client: &Client,
    table: &'static str,
    count: u64,
    writes: bool,
    row: impl Fn(u64) -> u64 + Copy + Send + 'static,
) -> f64 {
    let (began, next) = (Instant::now(), Arc::new(AtomicU64::new(0)));
    let caller = |_| {
        let (client, next, mut random) = (client.clone(), next.clone(), rand::make_rng::<SmallRng>());
        async move {
            let mut done = 0;
            while let number = next.fetch_add(1, Relaxed)
                && number < count
                && (writes || began.elapsed() < READING)
            {
                if writes {
                    let mut value = vec![0; VALUE];
                    random.fill(&mut value[..]);
                    client.mutate(table, key(row(number)), [Mutation::set("f", "", value)]).await.unwrap();
                } else {
                    let found = client.get(table, Query::row(key(row(number)))).await.unwrap();
                    assert_eq!(found.expect("every row was written").cells[0].value.len(), VALUE);
                }
                done += 1;
            }
            done
        }
    };
    let done: u64 = (0..CALLERS).map(caller).collect::<JoinSet<_>>().join_all().await.iter().sum();
    done as f64 / began.elapsed().as_secs_f64()
}

async fn scan(client: &Client, table: &'static str, rows: u64) -> f64 {
    let began = Instant::now();
    let quarter = |part: u64| {
        let mut scan = client.scan(table, Query::range(key(part * rows / 4), key((part + 1) * rows / 4)));
        async move {
            let mut bytes = 0;
            while let Some(row) = scan.next().await.unwrap() {
                bytes += row.cells[0].value.len() as u64;
            }
            bytes
        }
    };
    assert_eq!(
        (0..4).map(quarter).collect::<JoinSet<_>>().join_all().await.iter().sum::<u64>(),
        rows * VALUE as u64
    );
    rows as f64 / began.elapsed().as_secs_f64()
}

async fn paper() {
    let (_cluster, server, client) = start(&[]);
    for table in ["ordered", "shuffled"] {
        client.create_table(table, [Family::new("f")]).await.unwrap();
    }
    let report = |what: &str, paper: f64, rate: f64| {
        println!("{what:26} {rate:8.0} a second, {:5.1} times the paper's", rate / paper)
    };
    report("sequential writes", 8547.0, each_row(&client, "ordered", ROWS, true, |number| number).await);
    report("sequential reads", 4425.0, each_row(&client, "ordered", ROWS, false, |number| number).await);
    report("scans", 15_385.0, scan(&client, "ordered", ROWS).await);
    report(
        "random writes",
        8850.0,
        each_row(&client, "shuffled", ROWS, true, |number| number * STRIDE % ROWS).await,
    );
    report(
        "random reads",
        1212.0,
        each_row(&client, "shuffled", ROWS, false, |_| rand::random_range(0..ROWS)).await,
    );
    scan(&client, "ordered", ROWS / 10).await;
    report(
        "random reads from memory",
        10_811.0,
        each_row(&client, "ordered", u64::MAX, false, |_| rand::random_range(0..ROWS / 10)).await,
    );
    println!("the server peaked at {} MiB", server.pid.memory("VmHWM") >> 20);
}

/// Its batches are as large as the callers are many, and it has the same cache.
fn rocksdb() {
    let sandbox = Sandbox::new();
    let common = format!(
        "db_bench --db=db --num={ROWS} --value_size={VALUE} --compression_type=none --bloom_bits=10 --cache_size={}",
        256 << 20
    );
    let (synced, again) = (
        format!("--sync=1 --batch_size={CALLERS}"),
        format!("--use_existing_db=1 --duration={}", READING.as_secs()),
    );
    for (what, flags) in [
        ("random writes", format!("--benchmarks=filluniquerandom {synced}")),
        ("random reads", format!("--benchmarks=readrandom {again}")),
        ("sequential writes", format!("--benchmarks=fillseq {synced}")),
        ("scans", "--benchmarks=readseq --use_existing_db=1".to_owned()),
        ("random reads from memory", format!("--benchmarks=readrandom {again} --num={}", ROWS / 10)),
    ] {
        let output =
            sandbox.sh(&format!("{common} {flags} 2>/dev/null | grep -o '[0-9]* ops/sec' | tail -1"));
        println!("RocksDB: {what:26} {}", output.trim());
    }
}

/// With one replica, since it is the server's memory that is measured.
async fn large(what: &str, rows: u64, tablets: u64, stride: u64) {
    let (_cluster, server, client) = start(&["--replicas", "1", "--chunkds", "1"]);
    let splits: Vec<String> =
        (1..tablets).map(|tablet| format!("'{}'", key(tablet * rows / tablets))).collect();
    client.execute(&format!("create table t (f) split at ({})", splits.join(", "))).await.unwrap();
    let written = each_row(&client, "t", rows, true, move |number| number * stride % rows).await;
    let (scanned, read) = (
        scan(&client, "t", rows).await,
        each_row(&client, "t", rows, false, move |_| rand::random_range(0..rows)).await,
    );
    let (tablets, peak) = (client.tablets("t").await.unwrap().len(), server.pid.memory("VmHWM") >> 20);
    println!(
        "{what}: {tablets} tablets; {written:.0} writes, {scanned:.0} scanned and {read:.0} random reads a second; peak {peak} MiB"
    );
    assert!(peak < 1024);
}

/// From the fault until every writer has had a write acknowledged, on tablets all over the table.
async fn failover() {
    let (cluster, mut servers) = load::three_servers();
    let (client, mut load) = (load::client(&servers), load::Load::start(load::client(&servers)).await);
    for (is_master, freezes) in [(true, true), (true, false), (false, false), (false, true)].repeat(2) {
        let victim = (load::master(&cluster, &servers) + usize::from(!is_master)) % servers.len();
        load::until("the victim to have tablets", async || {
            client.tablets("load").await.unwrap().iter().any(|it| it.server == servers[victim].url)
        })
        .await;
        let (starts, began) = (client.tablets("load").await.unwrap(), Instant::now());
        if freezes {
            servers[victim].pid.pause()
        } else {
            servers[victim].pid.kill()
        }
        for tablet in starts {
            client.get("load", Query::range(tablet.start, tablet.end)).await.unwrap();
        }
        load.progress().await;
        let (who, fault) = (
            if is_master { "the master" } else { "a tablet server" },
            if freezes { "SIGSTOP" } else { "SIGKILL" },
        );
        println!("{fault} of {who}: every tablet serves again after {:.1?}", began.elapsed());
        if freezes {
            servers[victim].pid.resume()
        } else {
            servers[victim].restart(&cluster)
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    load.finish().await;
}
