//! Servers on real mounts.

use std::time::Duration;

use cairn_lockd::Mode;
use cairn_lockd::proto::etcd::*;
use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::faults::{client, get, put, value, withstand};
use crate::harness::{Cluster, PATIENCE, Pid, Service, wait_until};
use crate::servers::owner;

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
    let servers = ["a/locks", "b/locks"].map(|dir| Service::start(&cluster, "lockd", dir, &[]));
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
    let server = Service::start(&cluster, "lockd", "a/locks", &[]);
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

#[test]
fn an_owner_whose_mount_was_frozen_while_its_log_was_replaced_answers_nothing_stale() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    let servers =
        ["a/locks", "b/locks"].map(|dir| Service::start(&cluster, "lockd", dir, &["--history-mb", "1"]));
    Runtime::new().unwrap().block_on(async {
        let (old, new) = (client([&servers[0]]), client([&servers[1]]));
        old.call(put(0, 1)).await.unwrap();
        let mount = cluster.mount_pid(&cluster.mnt);
        mount.pause();
        new.call(put(0, 2)).await.unwrap();
        while cluster.path("b/locks/0000000001-1.log").exists() {
            new.call(PutRequest { value: vec![0; 1 << 20].into(), ..put(1, 0) }).await.unwrap();
        }
        let (read, write, ()) = tokio::join!(old.call_once(get(0)), old.call_once(put(2, 3)), async {
            sleep(Duration::from_millis(100)).await;
            mount.resume();
        });
        assert!(read.is_err() || value(&read.unwrap().kvs[0]) == 2);
        assert!(write.is_err() || value(&new.call(get(2)).await.unwrap().kvs[0]) == 3);
        assert_eq!(value(&old.call(get(0)).await.unwrap().kvs[0]), 2);
    });
}

#[test]
fn a_server_outlasts_its_mount_and_the_state_outlasts_every_process() {
    let cluster = Cluster::start(&[]);
    let mut server = Service::start(&cluster, "lockd", cluster.path("a/locks").to_str().unwrap(), &[]);
    Runtime::new().unwrap().block_on(async {
        let client = client([&server]);
        let lock = client.session(PATIENCE).await.unwrap().acquire("l", Mode::Exclusive).await.unwrap();
        cluster.kill_mount(&cluster.mnt);
        cluster.unmount(&cluster.mnt);
        wait_until("the server to find its directory gone", || {
            assert_eq!(cluster.sh("ls a"), "", "a second journal was begun under the mount point");
            cluster.sh("cat lockd.log").contains("No such file or directory")
        });
        cluster.up();
        client.call(put(0, 1)).await.unwrap();
        cluster.kill_mount(&cluster.mnt);
        cluster.processes().into_iter().for_each(Pid::kill);
        cluster.up();
        server.restart(&cluster);
        assert_eq!(value(&client.call(get(0)).await.unwrap().kvs[0]), 1);
        assert!(client.check("l", lock.token()).await.unwrap());
    });
}
