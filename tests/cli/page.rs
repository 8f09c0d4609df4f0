//! The status page in a real browser, on a phone and on a desktop.

use crate::{
    browser::Browser,
    free_ports,
    harness::{Cluster, Pid, wait_until},
    refused,
};
use std::fs;

const MARKUP: &str = "<img src=x onerror=alert(1)><script>document.title='run'<script>&amp;";

fn start(flags: &[&str]) -> (Cluster, Browser) {
    let port = free_ports(13);
    let cluster = Cluster::start(&[flags, &["--http", &port.to_string()]].concat());
    let browser = Browser::open(&cluster, port);
    (cluster, browser)
}

#[test]
fn a_busy_cluster_is_plotted_and_refreshing_keeps_scrolling_and_selection() {
    let (cluster, mut page) = start(&[]);
    cluster.sh("mkdir a/tree; cairn snapshot a/tree a/hourly --every 1h --keep 2");
    let heights =
        "new Set([...document.querySelector('polyline.written').points].map(point => point.y)).size > 1";
    wait_until("writes to show in the plot", || {
        cluster.sh("head -c 200K /dev/urandom >> a/noise");
        page.show(heights) == "True"
    });
    page.await_text("#verdict", "All is well.");
    page.await_text("#latency", "Commits half within");
    let year = cluster.sh("date +%Y-");
    page.await_text("#scheduled-snapshots [data-label=Newest]", year.trim());
    assert!(!page.text("#background-work").contains("rebalance"), "work that was never done has a row");
    page.assert_readable();

    page.step("device 390 light");
    page.show("getSelection().selectAllChildren(document.querySelector('#chunk-servers tbody tr'))");
    page.show("document.querySelector('#chunk-servers').scrollIntoView()");
    let view = "JSON.stringify([
        Math.round(document.querySelector('#chunk-servers').getBoundingClientRect().top / 10),
        getSelection().toString()
    ])";
    let before = page.show(view);
    assert!(before.contains("127.0.0.1") && page.show("scrollY > 300") == "True", "{before}");
    cluster.sh("head -c 3M /dev/urandom >> a/noise");
    cluster.mount("b", &["--host", "elsewhere"]);
    page.await_text("#mounts", "elsewhere");
    assert_eq!(page.show(view), before);
    assert_eq!(page.text(".held h2"), "Chunk servers");
    page.show("getSelection().removeAllRanges()");
    wait_until("the section to be let go", || page.text(".held").is_empty());
}

#[test]
fn a_server_that_is_down_stands_out_and_long_names_stay_text_and_in_view() {
    let (cluster, mut page) = start(&["--grace", "1s"]);
    let long = format!("{0}/{0}", "w".repeat(200));
    fs::create_dir_all(cluster.mnt.join(&long)).unwrap();
    fs::write(
        cluster.mnt.join(&long).join(MARKUP),
        (0..100_000).map(|n| format!("{n}\n")).collect::<String>(),
    )
    .unwrap();
    cluster.sh(&format!("cairn seal a/{long}/*; cairn snapshot a/{long} a/copies --every 1h --keep 1"));
    cluster.mount(&"m".repeat(200), &["--host", MARKUP]);
    let last = cluster.status()["chunkds"][2].clone();
    Pid::of(&last).kill();

    let address = last["address"].as_str().unwrap();
    page.await_text("#findings", &format!("Problem chunkd {address} is down; start it with cairn up"));
    page.await_text("#chunks-at-risk", &format!("/{long}/{MARKUP}"));
    page.await_text("#mounts [data-label=Host]", MARKUP);
    assert_eq!(page.show("document.querySelectorAll('img, body script').length"), "0");
    assert_eq!(page.show("document.title"), "Something needs a person. Cairn");
    let first_row = page.text("#chunk-servers tbody tr:first-child");
    assert!(first_row.starts_with(address) && first_row.contains("down"), "{first_row}");
    let grounds = "[...document.querySelectorAll('#chunk-servers tbody tr')].map(row => getComputedStyle(row).background)";
    assert_eq!(page.show(&format!("{grounds}.map((ground, _, all) => all.indexOf(ground))")), "[0, 1, 1]");
    page.assert_readable();
}

#[test]
fn without_a_leader_the_page_lists_the_masters_and_says_what_to_do() {
    let port = free_ports(13);
    let cluster = Cluster::start(&["--masters", "3", "--http", &port.to_string()]);
    let mut page = Browser::open(&cluster, port);
    page.await_text("#masters", "leader");
    let serves_page = |pid: &Pid| pid.arguments().iter().any(|word| word.ends_with("master-1"));
    let (own, others): (Vec<Pid>, Vec<Pid>) = cluster.masters().into_iter().partition(serves_page);
    assert_eq!(own.len(), 1);
    for master in others {
        master.kill();
    }

    page.await_text("#verdict", "No leader answers.");
    assert_eq!(page.text("#masters .badge"), "down down up");
    let advice = page.text("#findings li:first-child span");
    assert!(advice.starts_with("a leader needs 2 of the 3 masters; start 127.0.0.1:"), "{advice}");
    assert!(advice.find("cairn up").unwrap() < advice.find("cairn recover-master").unwrap(), "{advice}");
    assert!(refused(&cluster, "cairn status --dir data --timeout 1s", "gave up").contains(&advice));
    page.assert_readable();

    own[0].kill();
    page.await_text("#stale:not([hidden])", "out of date");
    page.assert_readable();
    cluster.up();
    page.await_text("#masters", "leader");
    assert_eq!(page.text("#stale:not([hidden])"), "");
}
