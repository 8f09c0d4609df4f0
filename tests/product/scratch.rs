//! What the programs on a mount have finished with stays out of the trash, and what a user deletes does not.

use crate::harness::{Cluster, Service, wait_until};

fn count(cluster: &Cluster, find: &str) -> usize {
    cluster.sh(&format!("find {find}")).lines().count()
}

/// The paths of the items at or below `a/NAME`, from there.
fn trash(cluster: &Cluster, name: &str) -> Vec<String> {
    let listed = cluster.sh(&format!("cairn trash list a/{name} --json"));
    let items: Vec<serde_json::Value> = serde_json::from_str(&listed).unwrap();
    let top = cluster.mnt.join(name).display().to_string();
    items.iter().map(|item| item["path"].as_str().unwrap().strip_prefix(&top).unwrap().to_owned()).collect()
}

#[test]
fn a_job_leaves_only_the_output_that_it_replaced() {
    let cluster = Cluster::start(&[]);
    cluster.sh("mkdir a/job; seq 1000 > a/job/in; mr wordcount a/job/in -o a/job/out");
    assert_eq!(trash(&cluster, "job"), [""; 0]);
    cluster
        .sh("cp -r a/job/out first; echo more >> a/job/in; mr wordcount a/job/in -o a/job/out --overwrite");
    let items = trash(&cluster, "job");
    assert!(items.iter().all(|path| path.starts_with("/.out.replaced")), "{items:?}");
    cluster.sh("cairn trash restore a/job/.out.replaced --to a/job/old; diff -r first a/job/old");
}

#[test]
fn expired_segments_stay_out_and_a_deleted_topic_comes_back() {
    let cluster = Cluster::start(&[]);
    cluster.sh("topic configure a/events --segment-size 4K --keep-size 8K
        for n in {1..8}; do seq -f '%0100g' 50 | topic publish a/events; done
        topic subscribe a/events --no-follow > left");
    assert!((1..400).contains(&cluster.sh("cat left").lines().count()));
    assert_eq!(trash(&cluster, "events"), [""; 0]);
    cluster
        .sh("rm -r a/events; cairn trash restore a/events; topic subscribe a/events --no-follow | cmp left");
}

#[test]
fn the_old_logs_of_lockd_stay_out() {
    let cluster = Cluster::start(&[]);
    let lockd = Service::start(&cluster, "lockd", "a/locks", &["--history-mb", "1"]);
    let fill = format!(
        "head -c 1M /dev/zero | tr '\\0' x > value
        for n in {{1..40}}; do lockd --endpoints {} set /large < value; done",
        lockd.url
    );
    cluster.sh(&fill);
    wait_until("a log to be replaced", || {
        count(&cluster, "a/locks -name '*.checkpoint' ! -name '0000000001-*'") > 0
            && count(&cluster, "a/locks -name '0000000001-*'") == 0
    });
    assert_eq!(trash(&cluster, "locks"), [""; 0]);
}

#[test]
fn the_old_sstables_of_tabled_stay_out() {
    let cluster = Cluster::start(&[]);
    let hql = |server: &Service, statements: &str| {
        cluster.sh(&format!("tabled --endpoints {} shell -e \"{statements}\"", server.url))
    };
    let first = Service::start(&cluster, "tabled", "a/tables", &[]);
    hql(&first, "create table t (f); insert into t values ('row', 'f:q', 'value')");
    first.pid.signal(libc::SIGTERM);
    wait_until("tabled to stop", || !first.pid.is_running());
    let second = Service::start(&cluster, "tabled", "a/tables", &[]);
    wait_until("a flush", || count(&cluster, "a/tables/files -name '*.sst'") > 0);
    hql(&second, "drop table t");
    wait_until("the sweep", || count(&cluster, "a/tables/files -name '*.sst'") == 0);
    // The store's identity file is made under a second name, which takes no room.
    let items = trash(&cluster, "tables");
    assert!(items.iter().all(|path| path.starts_with("/tabled.")), "{items:?}");
}
