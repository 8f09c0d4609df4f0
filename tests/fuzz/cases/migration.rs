//! Each server takes over what 0.1.0 left when it was killed, and dies at each of its disk operations in turn.

use cairn_client::{Client, Options};
use cairn_fuzz::{
    bench::{self, Bench},
    targets::{read_file, write_file},
};
use cairn_simulation::{dice::Dice, disk::SimDisk};
use cairn_wire::{cluster::Cluster, disk::Disk};
use std::{fs, process::Command, sync::Arc, time::Duration};
use tokio::time::sleep;

/// Long enough for a lone master to replay its log and lead.
const FIRST_RUN: Duration = Duration::from_secs(3);

struct Server {
    /// Also the name of the file that says whose directory it is.
    kind: &'static str,
    address: String,
    disk: SimDisk,
}

impl Server {
    async fn start(&self, bench: &Bench, cluster: &Cluster, disk: &SimDisk) {
        match self.kind {
            "master" => bench.start_master_of(cluster, &self.address, disk).await.unwrap(),
            _ => bench.start_chunkd_of(cluster, &self.address, disk).await.unwrap(),
        }
    }

    /// Whether 0.1.0, which reads only version 1 of that file, would use the directory.
    fn is_open_to_0_1_0(&self, disk: &SimDisk) -> bool {
        read_file(disk, self.kind)[8] == 1
    }
}

fn unpack(fixture: &str) -> (Cluster, Vec<Server>) {
    let data = tempfile::tempdir().unwrap();
    let archive = format!("{}/../fixture/{fixture}.tar.zst", env!("CARGO_MANIFEST_DIR"));
    assert!(Command::new("tar").args(["-xf", &archive, "-C"]).arg(data.path()).status().unwrap().success());
    let cluster = Cluster::load(&data.path().join("cluster.toml")).unwrap();
    let chunkds: Vec<String> = (1..=3).map(|number| format!("chunkd:{number}")).collect();
    let mut servers = Vec::new();
    for (kind, addresses) in [("master", &cluster.masters), ("chunkd", &chunkds)] {
        for (number, address) in (1..).zip(addresses) {
            let disk = SimDisk::default();
            for file in fs::read_dir(data.path().join(format!("{kind}-{number}"))).unwrap().flatten() {
                write_file(&disk, file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap());
            }
            servers.push(Server { kind, address: address.clone(), disk });
        }
    }
    (cluster, servers)
}

fn files(disk: &SimDisk) -> Vec<(String, Vec<u8>)> {
    disk.list().unwrap().into_iter().map(|(name, _)| (name.clone(), read_file(disk, &name))).collect()
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

/// Starts the whole cluster, with `disk` as that of its server `victim`, and reads and writes.
fn assert_whole(cluster: &Cluster, servers: &[Server], victim: usize, disk: SimDisk) {
    bench::run(async |bench| {
        for (place, server) in servers.iter().enumerate() {
            let disk = if place == victim { disk.clone() } else { server.disk.hand_over() };
            server.start(&bench, cluster, &disk).await;
            assert!(!server.is_open_to_0_1_0(&disk));
        }
        let client = Client::with_host(Arc::new(bench.clone()), cluster, Options::default()).unwrap();
        let text = client.open("files/text").await.unwrap();
        assert!(text.read(0, usize::MAX).await.unwrap() == numbers(30_000) + "more\n");
        let log = client.open("log").await.unwrap();
        log.append(b"5001\n").await.unwrap();
        assert!(log.read(0, usize::MAX).await.unwrap() == numbers(5001));
    });
}

fn cut_short_everywhere(fixture: &str) {
    let (cluster, servers) = unpack(fixture);
    for kind in ["master", "chunkd"] {
        let victim = servers.iter().position(|server| server.kind == kind).unwrap();
        let server = &servers[victim];
        for operations in 0.. {
            let disk = server.disk.hand_over();
            disk.light_fuse(operations);
            let left = bench::run(async |bench| {
                server.start(&bench, &cluster, &disk).await;
                sleep(FIRST_RUN).await;
                disk.has_blown().then(|| disk.hand_over())
            });
            let Some(crashed) = left else {
                assert!(operations > 0, "the {kind} changed nothing");
                break;
            };
            let unpowered = crashed.hand_over();
            unpowered.lose_power(&mut Dice::new(operations as u64));
            for disk in [crashed, unpowered] {
                if server.is_open_to_0_1_0(&disk) {
                    assert!(files(&disk) == files(&server.disk), "0.1.0 would read what the {kind} changed");
                }
                assert_whole(&cluster, &servers, victim, disk);
            }
        }
    }
}

#[test]
fn the_migration_of_one_master_with_a_checkpoint_can_be_cut_short_anywhere() {
    cut_short_everywhere("0.1.0");
}

#[test]
fn the_migration_of_three_masters_that_were_killed_at_work_can_be_cut_short_anywhere() {
    cut_short_everywhere("0.1.0-killed");
}
