//! What reading single rows costs on a mount.

use cairn_tabled::{Mutation, Query};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::task::JoinSet;

use crate::harness::{Cluster, Service};
use crate::load::client;

const ROWS: u64 = 2000;

fn key(row: u64) -> String {
    format!("{row:04}")
}

/// Bytes that do not compress.
fn value(row: u64) -> Vec<u8> {
    SmallRng::seed_from_u64(row).random::<[u8; 1000]>().to_vec()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_costs_one_small_read_of_a_sealed_file() {
    let cluster = Cluster::start(&[]);
    let mut server = Service::start(&cluster, "tabled", "a/tables", &[]);
    let client = client(std::slice::from_ref(&server));
    client.execute("create table t (f)").await.unwrap();
    let write = |row| {
        let client = client.clone();
        async move { client.mutate("t", key(row), [Mutation::set("f", "", value(row))]).await.unwrap() }
    };
    (0..ROWS).map(write).collect::<JoinSet<_>>().join_all().await;
    assert!(server.terminate());
    assert_eq!(cluster.sh("getfattr --only-values -n user.cairn.sealed a/tables/files/*.sst"), "1");

    server.restart(&cluster);
    let read = |row| {
        let client = client.clone();
        async move {
            let found = client.get("t", Query::row(key(row))).await.unwrap().unwrap();
            assert_eq!(found.cells[0].value, value(row));
        }
    };
    let bytes_read = || {
        let counter = cluster.sh(&format!("sed -n 's/^rchar: //p' /proc/{}/io", server.pid.0));
        counter.trim().parse::<usize>().unwrap()
    };
    // The server reads its old log and the file's index before it answers.
    read(0).await;
    let before = bytes_read();
    let rows = (0..ROWS).step_by(40).map(read).collect::<JoinSet<_>>().join_all().await.len();
    let each = (bytes_read() - before) / rows;
    assert!((1000..8 << 10).contains(&each), "{each} bytes for a row");
}
