//! `cairn status`, the metrics and the page give one account of space, mounts and what is slow.

use crate::{
    browser::Browser,
    free_ports,
    harness::{Cluster, Pid, metrics, sum_of, wait_for, wait_until},
    refused, replicas,
};
use serde_json::Value;
use std::process::{Child, Stdio};

const SYNCS: &str = "fsync,fdatasync";
const SENDS: &str = "writev,sendto,sendmsg";

fn start(flags: &[&str]) -> (Cluster, u16) {
    let port = free_ports(14);
    (Cluster::start(&[flags, &["--http", &port.to_string()]].concat()), port)
}

/// Makes some system calls of a process slow, until it is dropped.
struct Brake(Child);

impl Brake {
    fn on(cluster: &Cluster, pid: Pid, calls: &str) -> Brake {
        let strace = format!(
            "exec strace -f -p {} -o /dev/null -e trace={calls} -e inject={calls}:delay_enter=150ms",
            pid.0
        );
        Brake(cluster.script(&strace).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Brake {
    fn drop(&mut self) {
        Pid(self.0.id()).signal(libc::SIGTERM);
        let _ = self.0.wait();
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn space_is_as_df_gives_it_with_a_warning_before_it_is_full() {
    let (cluster, port) = start(&["--capacity", "64MiB"]);
    let mut page = Browser::open(&cluster, port);
    assert_eq!(cluster.status()["warnings"], serde_json::json!([]));
    cluster.sh("head -c 55M /dev/urandom > a/large; cairn seal a/large");
    let status = cluster.wait_for_status("the status, the metrics and df to agree", |status| {
        let df = cluster.sh("df -B1 --output=size,used,avail,pcent a | tail -n 1 | tr -d %");
        let (exposed, fields) =
            (metrics(&cluster, port), ["size_bytes", "used_bytes", "free_bytes", "used_percent"]);
        let agrees = |(field, figure): (&str, &str)| {
            let figure: u64 = figure.parse().unwrap();
            status["df"][field] == figure && sum_of(&exposed, &format!("cairn_df_{field}")) == figure
        };
        fields.into_iter().zip(df.split_whitespace()).all(agrees)
            && status["df"]["used_bytes"].as_u64() > Some(55 << 20)
    });
    let percent = &status["df"]["used_percent"];
    let report = cluster.admin(&["status"]);
    assert!(report.contains(&format!("Warning: the cluster is {percent}% full; add a chunkd")), "{report}");
    assert!(report.contains("Space:  55.") && report.contains(&format!("({percent}%)")), "{report}");
    page.await_text("#summary .warn", &format!("{percent}% used 55."));
    page.await_text("#verdict", "with a warning");
    page.assert_readable();

    cluster.sh("! cat /dev/urandom > a/rest");
    let status = cluster.wait_for_status("every chunkd to be full", |status| {
        status["chunkds"].as_array().unwrap().iter().all(|chunkd| chunkd["state"] == "full")
    });
    assert!(!status["warnings"].to_string().contains("% full"), "{status}");
    assert_eq!(sum_of(&metrics(&cluster, port), "cairn_chunkds{state=\"full\"}"), 3);
    page.await_text("#chunk-servers .badge", "full full full");
    page.await_text("#findings", "the cluster is full; add a chunkd");
    page.assert_readable();
}

#[test]
fn a_slow_disk_is_named_and_gets_no_writes_until_it_has_recovered() {
    let (cluster, port) = start(&["--chunkds", "4"]);
    let append = || cluster.sh("head -c 50K /dev/urandom >> a/log; sync a/log");
    cluster.sh("head -c 1M /dev/urandom >> a/log");
    let (index, chunkd) = wait_for("a chunkd to report the log", || {
        let chunkds = cluster.status()["chunkds"].as_array().unwrap().clone();
        chunkds.into_iter().enumerate().find(|(_, chunkd)| chunkd["replicas"] == 1)
    });
    let brake = Brake::on(&cluster, Pid::of(&chunkd), SYNCS);
    cluster.wait_for_status("the disk to be called slow", |status| {
        append();
        status["chunkds"][index]["slow"] == "disk"
    });
    let stored = || -> u64 {
        replicas(text(&chunkd["dir"]).into()).iter().map(|replica| replica.metadata().unwrap().len()).sum()
    };
    wait_until("the log to leave the slow disk", || {
        let before = stored();
        append();
        stored() == before
    });
    cluster.sh("for n in {1..12}; do head -c 1M /dev/urandom >> a/$n; done");
    assert_eq!(replicas(text(&chunkd["dir"]).into()).len(), 1);

    let address = text(&chunkd["address"]);
    let (warning, report) = (format!("the disk of chunkd {address} is slow"), cluster.admin(&["status"]));
    assert!(
        report.contains(&format!("Warning: {warning}")) && report.contains("New chunks avoid it"),
        "{report}"
    );
    let sample = format!(r#"cairn_slow{{server="chunkd",address="{address}",part="disk"}}"#);
    assert_eq!(sum_of(&metrics(&cluster, port), &sample), 1);
    let mut page = Browser::open(&cluster, port);
    page.await_text("#findings", &warning);
    page.await_text("#chunk-servers .warn .badge", "up, slow");
    page.assert_readable();

    drop(brake);
    cluster
        .wait_for_status("the idle disk to be cleared", |status| status["chunkds"][index]["slow"].is_null());
}

#[test]
fn a_slow_chunkd_master_and_mount_are_named() {
    let cluster = Cluster::start(&["--masters", "3"]);
    let far = cluster.mount("b", &["--host", "far"]);
    let status = cluster.status();
    let mut followers =
        status["masters"].as_array().unwrap().iter().filter(|master| master["leader"] == false);
    let (chunkd, master, other) =
        (&status["chunkds"][1], followers.next().unwrap(), followers.next().unwrap());
    let await_warning = |warning: String| {
        cluster.wait_for_status(&warning, |status| {
            cluster.sh("mkdir a/new; rmdir a/new");
            status["warnings"].to_string().contains(&warning)
        })
    };
    let _chunkd_brake = Brake::on(&cluster, Pid::of(chunkd), SENDS);
    let _mount_brake = Brake::on(&cluster, cluster.mount_pid(&far), SENDS);
    let master_brake = Brake::on(&cluster, Pid::of(master), SYNCS);
    await_warning(format!("the disk of master {} is slow: a sync takes", text(&master["address"])));
    drop(master_brake);
    let _master_brake = Brake::on(&cluster, Pid::of(other), SENDS);
    await_warning(format!("master {} is slow: a call takes", text(&other["address"])));
    await_warning(format!("chunkd {} is slow: a call takes", text(&chunkd["address"])));
    let status = await_warning(format!("the mount at {} on far is slow", far.display()));
    assert!(status["warnings"].to_string().contains("Too few others are left to avoid it"), "{status}");
    assert_eq!(status["mounts"].as_array().unwrap().iter().filter(|mount| mount["slow"] == true).count(), 1);
}

#[test]
fn a_mount_is_listed_with_its_rates_and_stays_when_it_hangs_but_not_when_it_ends() {
    let (cluster, port) = start(&[]);
    let point = cluster.mount("b", &["--host", "elsewhere"]);
    let entry = |status: &Value| {
        let mut mounts = status["mounts"].as_array().unwrap().iter();
        mounts.find(|mount| mount["host"] == "elsewhere").cloned().unwrap_or_default()
    };
    cluster.wait_for_status("its rates", |status| {
        cluster.sh("head -c 1M /dev/zero > a/read; dd if=b/read of=b/written bs=64K status=none");
        let rates = ["read_bytes_per_second", "written_bytes_per_second"];
        rates.iter().all(|rate| entry(status)["activity"][rate].as_u64() >= Some(100_000))
    });
    cluster
        .wait_for_status("it to rest", |status| entry(status)["activity"]["written_bytes_per_second"] == 0);
    let report = cluster.admin(&["status"]);
    let row = report.lines().find(|line| line.contains("elsewhere")).unwrap();
    assert!(["operator", "0 B/s", "s ago"].iter().all(|cell| row.contains(cell)), "{report}");

    let server = cluster.mount_pid(&point);
    server.pause();
    let status = cluster.wait_for_status("it to be silent", |status| entry(status)["silent"] == true);
    assert!(entry(&status)["last_contact_seconds"].as_u64() >= Some(6), "{status}");
    assert!(status["warnings"].to_string().contains("on elsewhere is silent"), "{status}");
    let exposed = metrics(&cluster, port);
    assert!(sum_of(&exposed, "cairn_mount_last_contact_seconds") >= 6, "{exposed}");
    assert_eq!(sum_of(&exposed, "cairn_mounts"), 1);

    server.crash();
    cluster.wait_for_status("the next process to take its place", |status| {
        entry(status)["silent"] == false && status["mounts"][2].is_null()
    });
    cluster.unmount(&point);
    cluster.wait_for_status("it to go", |status| {
        assert_ne!(entry(status)["silent"], true);
        entry(status).is_null()
    });
}

#[test]
fn histograms_count_calls_syncs_and_commits_by_their_time() {
    let (cluster, port) = start(&["--chunkds", "1", "--replicas", "1"]);
    let (_master, _chunkd) =
        (Brake::on(&cluster, cluster.leader(), SYNCS), Brake::on(&cluster, cluster.chunkds()[0], SYNCS));
    let names = ["master_call", "master_commit", "master_sync", "chunkd_call", "chunkd_sync"];
    wait_until("each to count a time of over 100 ms", || {
        cluster.sh("mkdir a/new; rmdir a/new; head -c 1M /dev/urandom >> a/log; sync a/log");
        let all = metrics(&cluster, port) + &metrics(&cluster, port + 10);
        let within = |name: &str, bound: &str| {
            let label = format!("le=\"{bound}\"");
            let lines: Vec<&str> = all.lines().filter(|line| line.contains(&label)).collect();
            sum_of(&lines.join("\n"), &format!("cairn_{name}_seconds_bucket"))
        };
        names.iter().all(|name| {
            assert_eq!(within(name, "+Inf"), sum_of(&all, &format!("cairn_{name}_seconds_count")));
            within(name, "0.1") < within(name, "10")
        })
    });
    assert!(cluster.admin(&["status"]).contains("Time:   commits: half within"));
}

#[test]
fn a_deleted_directory_is_shown_by_its_last_path() {
    let (cluster, port) = start(&["--chunkds", "1", "--replicas", "1"]);
    cluster.sh("mkdir -p a/team/data; cairn snapshot a/team/data a/hourly --every 1h --keep 2");
    cluster.wait_for_status("a snapshot", |status| status["schedules"][0]["newest"].is_string());
    cluster.sh("rm -r a/team");
    let advice = "it was /team/data (in the trash); bring it back with cairn trash restore";
    refused(&cluster, "cairn status --dir data", advice);
    cluster.sh("cairn trash empty a");
    let report = refused(&cluster, "cairn status --dir data", "it was /team/data (deleted); name another");
    assert!(!report.contains("inode "), "{report}");
    let mut page = Browser::open(&cluster, port);
    page.await_text("#scheduled-snapshots", "/team/data (deleted)");
    page.assert_readable();
}
