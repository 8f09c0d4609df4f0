//! What every executable does alike.

use crate::{
    PROGRAMS,
    harness::{Cluster, Sandbox, Service},
    isolated,
};
use std::os::{fd::OwnedFd, unix::net::UnixStream};

#[test]
fn every_command_has_help_with_an_example_and_a_version() {
    let (sandbox, mut commands) = (Sandbox::new(), Vec::from(PROGRAMS.map(String::from)));
    let mut seen = Vec::new();
    while let Some(command) = commands.pop() {
        let help = sandbox.sh(&format!("{command} --help"));
        assert!(help.split_once("Example").is_some_and(|(_, example)| example.contains(&command)), "{help}");
        assert!(sandbox.sh(&format!("{command} --version")).contains(env!("CARGO_PKG_VERSION")));
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        commands.extend(names.map(|name| format!("{command} {name}")));
        seen.push(command);
    }
    assert!(
        ["cairn give-up", "lockd await", "mr nest"].iter().all(|command| seen.contains(&command.to_string()))
    );
}

#[test]
fn an_error_is_on_standard_error_and_names_its_cause() {
    let sandbox = Sandbox::new();
    for line in [
        "cairn status --cluster absent",
        "chunkd --cluster absent --dir d --listen 127.0.0.1:0",
        "lockd status --ca absent",
        "mr wordcount absent -o out",
        "search query word --index absent",
        "tabled import t absent.csv",
        "topic status absent",
    ] {
        let output = sandbox.script(line).output().unwrap();
        let (message, program) = (String::from_utf8_lossy(&output.stderr), line.split(' ').next().unwrap());
        assert!(!output.status.success() && output.stdout.is_empty(), "{line}");
        assert!(
            message.starts_with(&format!("{program}: ")) && message.contains("absent"),
            "{line}: {message}"
        );
    }
}

#[test]
fn a_report_comes_as_json_and_ends_quietly_on_a_closed_pipe_but_not_on_a_full_disk() {
    let cluster = Cluster::start(&[]);
    let [lockd, tabled] =
        ["lockd", "tabled"].map(|name| Service::start(&cluster, name, &format!("a/{name}"), &[]));
    cluster.sh(
        "mkdir text; seq 50000 > text/numbers.txt; cp text/numbers.txt a/; echo one | topic publish a/topic
        mr wordcount a/numbers.txt -o a/counts -q; search crawl text --index a/web",
    );
    for line in [
        "cairn status --dir data",
        "cairn fsck --dir data",
        "cairn locate a/numbers.txt",
        &format!("lockd --endpoints {} status", lockd.url),
        "mr jobs a",
        "mr status a/counts",
        "search query 777 --index a/web",
        &format!(
            "tabled --endpoints {} shell -e 'create table if not exists t (f); show tables'",
            tabled.url
        ),
        "topic status a/topic",
        "topic subscribe a/topic --no-follow",
    ] {
        let json = cluster.sh(&format!("{line} --json"));
        let values = serde_json::Deserializer::from_str(&json).into_iter::<serde_json::Value>();
        assert!(
            values.collect::<Result<Vec<_>, _>>().is_ok_and(|values| !values.is_empty()),
            "{line}: {json}"
        );

        let (reader, writer) = UnixStream::pair().unwrap();
        reader.shutdown(std::net::Shutdown::Both).unwrap();
        let output = cluster.script(line).stdout(OwnedFd::from(writer)).output().unwrap();
        assert_eq!(
            (output.status.code(), &*String::from_utf8_lossy(&output.stderr)),
            (Some(141), ""),
            "{line}"
        );

        let output = cluster.script(&format!("{line} > /dev/full")).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("No space"),
            "{line}"
        );
    }
}

#[test]
fn progress_shows_only_on_a_terminal() {
    let cluster = Cluster::start(&[]);
    let tabled = Service::start(&cluster, "tabled", "a/tables", &[]);
    cluster.sh("(echo n,m; seq 20000 | sed 's/$/,1/') > a/n.csv; mkdir text; seq 9 > text/n.txt");
    for line in [
        "cairn fsck --dir data",
        "mr run -input a/n.csv -output a/out --overwrite -mapper 'sleep 1' -reducer NONE",
        "search crawl text --index a/web",
        &format!("tabled --endpoints {} import t a/n.csv", tabled.url),
    ] {
        std::fs::write(cluster.path("line"), line).unwrap();
        let rewrites = |how: &str| cluster.sh(how).replace("\r\n", "\n").contains('\r');
        assert!(rewrites("TERM=xterm script -qec 'stty cols 100 rows 24; sh line' /dev/null"), "{line}");
        assert!(!rewrites("sh line 2>&1"), "{line}");
    }
}

#[test]
fn a_command_waits_for_a_server_that_is_still_starting() {
    let script = "
        late() { (sleep 0.5; exec \"$@\") & }
        late lockd serve locks; lockd set /f one; test $(lockd get /f) = one
        late tabled serve tables; tabled shell -e 'create table t (f)'
        echo two > line; late sh -c 'topic publish events < line'; test $(topic subscribe events --count 1) = two";
    isolated(&Sandbox::new(), script);
}

#[test]
fn every_server_stops_cleanly_on_sigterm() {
    let script = "
        running=()
        start() { \"$@\" & running=($! \"${running[@]}\"); }
        await() { until \"$@\"; do sleep 0.1; done; }
        cairn init c.toml --masters 127.0.0.1:7000 --replicas 1
        start cairn master --cluster c.toml --dir master --listen 127.0.0.1:7000
        start chunkd --cluster c.toml --dir chunkd --listen 127.0.0.1:7100
        cairn status --cluster c.toml --wait 1m
        start cairn mount m --cluster c.toml --foreground; await mountpoint m
        mkdir text; echo word > text/page.txt; search crawl text --index m/web
        start lockd serve m/locks; lockd status
        start tabled serve m/tables; tabled shell -e 'show tables'
        start search serve --index m/web; await wget -qO- 127.0.0.1:8080
        echo one | topic publish m/topic; start topic subscribe m/topic > heard; await test -s heard
        start mr worker m > worker.log 2>&1; await grep -v ^+ worker.log
        for pid in \"${running[@]}\"; do kill $pid; wait $pid; done
        test -z \"$(ls m)\"";
    let sandbox = Sandbox::new();
    isolated(&sandbox, script);
    assert_eq!(sandbox.processes(), []);
}
