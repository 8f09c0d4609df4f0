//! Three servers on two mounts, killed and frozen under load.

use std::time::Duration;

use cairn_tabled::{Family, Mutation, Query};

use crate::harness::{Sandbox, Service, wait_until};
use crate::load::{Load, TABLET_BYTES, client, master, three_servers, until};

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_write_is_lost_and_no_read_is_stale() {
    let (cluster, mut servers) = three_servers();
    let (watcher, mut load) = (client(&servers), Load::start(client(&servers)).await);
    for (is_master, freezes) in [(false, false), (true, false), (false, true), (true, true)] {
        let victim = (master(&cluster, &servers) + usize::from(!is_master)) % servers.len();
        let tablets = async || watcher.tablets("load").await.unwrap();
        until("the victim to have tablets", async || {
            tablets().await.iter().any(|it| it.server == servers[victim].url)
        })
        .await;
        let outdated = client(&servers);
        load.read_through(&outdated).await;
        // A tablet is too large, and so about to be released, or has just been.
        let splits = |it: &cairn_tabled::Tablet| {
            it.server.is_empty() || it.bytes > TABLET_BYTES && (is_master || it.server == servers[victim].url)
        };
        until("a split", async || tablets().await.iter().any(splits)).await;
        if freezes {
            servers[victim].pid.pause()
        } else {
            servers[victim].pid.kill()
        }
        load.progress().await;
        until("its tablets to move", async || {
            tablets().await.iter().all(|it| it.server != servers[victim].url)
        })
        .await;
        load.progress().await;
        if freezes {
            // These reads wait at the frozen server, which still has its old tablets when it wakes.
            tokio::join!(load.read_through(&outdated), async {
                tokio::time::sleep(Duration::from_millis(100)).await;
                servers[victim].pid.resume();
            });
        } else {
            servers[victim].restart(&cluster);
        }
    }
    cluster.chunkds()[0].kill();
    load.progress().await;
    load.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_share_the_tablets_through_a_separate_lockd_and_delete_unused_files() {
    let sandbox = Sandbox::new();
    let lockd = Service::start(&sandbox, "lockd", "locks", &[]);
    let start = || Service::start(&sandbox, "tabled", "tables", &["--lockd", &lockd.url]);
    let (mut first, files) = (start(), || sandbox.path("tables/files").read_dir().unwrap().count());
    let client = client(std::slice::from_ref(&first));
    client.execute("create table t (f) split at ('b', 'c', 'd')").await.unwrap();
    for row in ["a", "b", "c", "d"] {
        client.mutate("t", row, [Mutation::set("f", "", row)]).await.unwrap();
    }
    let second = start();
    until("half to move", async || {
        client.tablets("t").await.unwrap().iter().filter(|it| it.server == second.url).count() == 2
    })
    .await;
    assert!(first.terminate());
    client.snapshot("t", "copy").await.unwrap();
    assert_eq!(files(), 4, "a snapshot shares the table's files");
    client.execute("drop table t").await.unwrap();
    client.create_table("t", [Family::new("f")]).await.unwrap();
    client.mutate("copy", "a", [Mutation::set("f", "", "new")]).await.unwrap();
    client.execute("compact table copy").await.unwrap();
    wait_until("the replaced files to go", || files() == 4);
    assert_eq!(
        client.scan("copy", Query::prefix("")).all().await.unwrap().iter().flat_map(|row| &row.cells).count(),
        5
    );
    assert_eq!(client.get("t", Query::prefix("")).await.unwrap(), None);
    client.execute("drop table copy").await.unwrap();
    wait_until("all files to go", || files() == 0);

    let refusal =
        sandbox.command("tabled").args(["serve", "tables", "--listen", "127.0.0.1:0"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("is separate, so pass --lockd"), "{refusal:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_file_gives_an_error_that_names_it() {
    let sandbox = Sandbox::new();
    let server = [Service::start(&sandbox, "tabled", "tables", &[])];
    let client = client(&server);
    client
        .execute("create table t (f); insert into t values ('k', 'f', 'v'); compact table t")
        .await
        .unwrap();
    sandbox.sh(
        "for file in tables/files/*; do printf X | dd of=$file bs=1 seek=25 conv=notrunc status=none; done",
    );
    let error = client.get("t", Query::row("k")).await.unwrap_err().to_string();
    assert!(error.contains(".sst: the block at byte 12 fails its checksum"), "{error}");
}
