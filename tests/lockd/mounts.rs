//! Servers on real mounts.

use std::time::Duration;

use cairn_lockd::proto::etcd::*;
use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::faults::{client, get, put, value, withstand};
use crate::harness::Cluster;
use crate::servers::{Server, owner};

#[test]
fn histories_are_linearizable_on_two_mounts() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    withstand(&cluster, ["a/locks", "b/locks", "b/locks"], &[&|| {}, &|| cluster.chunkds()[0].kill()]);
}

#[test]
fn a_paused_owner_that_wakes_on_another_mount_answers_nothing_stale() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    let servers = ["a/locks", "b/locks"].map(|dir| Server::start(&cluster, dir, &[]));
    let first = owner(&cluster, &servers);
    Runtime::new().unwrap().block_on(async {
        let (old, new) = (client([&servers[first]]), client([&servers[1 - first]]));
        old.call(put(0, 1)).await.unwrap();
        let id = old.call(LeaseGrantRequest { ttl: 1000, id: 0 }).await.unwrap().id;
        servers[first].pid.pause();
        new.call(put(0, 2)).await.unwrap();
        new.call(LeaseRevokeRequest { id }).await.unwrap();
        // These lie in the old owner's socket when it wakes.
        let (read, renewal, ()) =
            tokio::join!(old.call_once(get(0)), old.call_once(LeaseKeepAliveRequest { id }), async {
                sleep(Duration::from_millis(100)).await;
                servers[first].pid.resume();
            });
        assert!(read.is_err() || value(&read.unwrap().kvs[0]) == 2);
        assert!(renewal.is_err() || renewal.unwrap().ttl == 0);
        assert_eq!(value(&old.call(get(0)).await.unwrap().kvs[0]), 2);
    });
}

#[test]
fn no_lease_ends_while_the_mount_stalls() {
    let cluster = Cluster::start(&[]);
    let server = Server::start(&cluster, "a/locks", &[]);
    Runtime::new().unwrap().block_on(async {
        let client = client([&server]);
        let id = client.call(LeaseGrantRequest { ttl: 5, id: 0 }).await.unwrap().id;
        let mount = cluster.mount_pid(&cluster.mnt);
        mount.pause();
        sleep(Duration::from_secs(6)).await;
        mount.resume();
        assert_eq!(client.call(LeaseKeepAliveRequest { id }).await.unwrap().ttl, 5);
    });
}
