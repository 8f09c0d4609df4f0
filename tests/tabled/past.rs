//! Reads of the past, expiry, and rows with many versions.

use cairn_tabled::{Mutation, Query};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::harness::{Sandbox, Service};
use crate::load::client;
use crate::{expect, sh};

/// `show STATEMENT` prints the values that it finds, or its error.
const SHOW: &str = r#"
    now() { date +%s%6N; }
    show() { { hql "$1" --json 2>&1 || true; } | sed -n 's/.*"value":"\([^"]*\)".*/\1/p; s/.*column 1: //p' | paste -sd' ' | sed 's/$/./'; }
"#;

#[test]
fn a_read_of_the_past_gets_all_of_it_or_an_error() {
    let script = r#"
        hql "create table t (two max_versions 2, n counter, same, erased, plain);
            insert into t values (r, two, 1), (r, n, '+1'), (5, r, same, old), (5, r, erased, secret), (r, plain, p1), (s, two, s1)"
        first=$(now)
        hql "insert into t values (r, two, 2)"
        second=$(now)
        hql "insert into t values (r, two, 3), (r, n, '+1'), (5, r, same, new), (r, plain, p2);
            delete erased from t where row = r timestamp 5"
        third=$(now)
        ask() {
            for family in two n same erased plain; do show "select $family from t as of $first"; done
            show "select two from t where row = s as of $first"
            show "select two from t where row = r revs 1 as of $second"
            show "select * from t as of $third"
        }
        ask | tee before
        hql 'compact table t'
        ask | diff before - | grep '^>' || true
        show "select * from t as of $((third + 60000000))"
        hql 'alter table t drop (same)'
        show "select * from t as of $third"
        show "select plain from t as of $third"
        hql 'alter table t retention 0; alter table t retention 1 day'
        show "select plain from t as of $third"
    "#;
    let gone = "table t cannot be read as of that time: since then it has";
    let output = format!(
        r#"
        {gone} replaced, erased or expired a cell of two: in row "r".
        {gone} replaced, erased or expired a cell of n: in row "r".
        {gone} replaced, erased or expired a cell of same: in row "r".
        {gone} replaced, erased or expired a cell of erased: in row "r".
        p1.
        s1.
        2.
        2 p2 p1 new 3 2 s1.
        > {gone} given up cells of the family "erased".
        a table cannot be read as of a time that has not come.
        {gone} dropped a family; name the families to read.
        p2 p1.
        {gone} had a shorter retention.
    "#
    );
    expect(&format!("{SHOW}{script}"), &output);
}

#[test]
fn a_deleted_cell_still_expires_and_leaves_the_files() {
    let script = r#"
        stored() { grep -ao 'secret\|young' tables/files/$(ls -v tables/files | tail -1) | xargs; }
        hql "create table t (f ttl 1 hour compressor none)"
        written=$(($(now) - 1800000000))
        hql "insert into t values ($written, r, f, secret), (s, f, young)"
        before=$(now)
        hql "delete * from t where row = r; delete * from t where row = s; compact table t"
        show 'select * from t display_timestamps'
        stored
        hql 'alter table t modify (f ttl 1 minute)'
        show 'select * from t display_timestamps'
        show "select * from t as of $before"
        hql 'alter table t modify (f ttl none)'
        show 'select * from t display_timestamps'
        hql 'compact table t'
        stored
    "#;
    let output = r#"
        secret young.
        secret young
        young.
        table t cannot be read as of that time: since then it has replaced, erased or expired a cell of f: in row "r".
        young.
        young
    "#;
    expect(&format!("{SHOW}{script}"), output);
}

#[test]
fn a_looser_rule_brings_no_version_back() {
    let script = r#"
        hql "create table t (f max_versions 1); insert into t values (r, f, 1); insert into t values (r, f, 2);
            alter table t modify (f max_versions all); insert into t values (r, f, 3)"
        show 'select * from t'
    "#;
    expect(&format!("{SHOW}{script}"), "3 2.");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_newest_version_is_read_without_the_others() {
    const MIB: usize = 1 << 20;
    let sandbox = Sandbox::new();
    let mut server = Service::start(&sandbox, "tabled", "tables", &["--memory-mb", "16"]);
    let client = client(std::slice::from_ref(&server));
    client.execute("create table t (f compressor none)").await.unwrap();
    for version in 1..=48u8 {
        client
            .mutate("t", "r", [Mutation::set("f", "big", vec![version; MIB]).at(version.into())])
            .await
            .unwrap();
    }
    client.mutate("t", "r", [Mutation::set("f", "small", "1")]).await.unwrap();
    client.mutate("t", "s", [Mutation::set("f", "big", "2")]).await.unwrap();
    client.execute("compact table t").await.unwrap();
    assert!(server.terminate());
    server.restart(&sandbox);
    let bytes_read = || {
        let counter = sh(&sandbox, &server, &format!("sed -n 's/^rchar: //p' /proc/{}/io", server.pid.0));
        counter.trim().parse::<usize>().unwrap()
    };
    let firsts = async |query: Query| -> Vec<u8> {
        let rows = client.scan("t", query).all().await.unwrap();
        rows.iter().flat_map(|row| &row.cells).map(|cell| cell.value[0]).collect()
    };
    // The server reads its old log before it answers.
    assert_eq!(firsts(Query::row("s")).await, [b'2']);
    let before = bytes_read();
    assert_eq!(firsts(Query::row("r").versions(1)).await, [48, b'1']);
    assert_eq!(firsts(Query::row("r").column("f", "big").versions(2)).await, [48, 47]);
    assert_eq!(firsts(Query::prefix("").versions(1)).await, [48, b'1', b'2']);
    assert_eq!(firsts(Query::prefix("").versions(1).reversed()).await, [b'2', 48, b'1']);
    client.mutate("t", "r", [48, 47].map(|version| Mutation::delete("f", "big").at(version))).await.unwrap();
    assert_eq!(firsts(Query::row("r").versions(1)).await, [46, b'1']);
    assert!(bytes_read() - before < 24 * MIB, "{} MiB", (bytes_read() - before) / MIB);

    // To find that all are deleted it has to look at each, but it holds few at a time.
    let peak = server.pid.memory("VmHWM");
    client.mutate("t", "r", [Mutation::delete("f", "big")]).await.unwrap();
    assert_eq!(firsts(Query::row("r").versions(1)).await, [b'1']);
    assert!(server.pid.memory("VmHWM") < peak + 24 * MIB as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_newest_versions_are_the_first_of_all_versions() {
    let sandbox = Sandbox::new();
    let server = Service::start(&sandbox, "tabled", "tables", &["--tablet-mb", "1"]);
    let (client, mut random) = (client(std::slice::from_ref(&server)), SmallRng::seed_from_u64(1));
    client.execute("create table t (all, some max_versions 6)").await.unwrap();
    for step in 0..1200 {
        let (family, qualifier) =
            (["all", "some"][random.random_range(0..2)], ["", "q"][random.random_range(0..2)]);
        let mutation = match random.random_range(0..60) {
            0 => Mutation::delete_family(family),
            1 => Mutation::delete(family, qualifier),
            2..15 => Mutation::delete(family, qualifier).at(step / 8 + random.random_range(0..8)),
            _ => Mutation::set(family, qualifier, format!("{step:6000}"))
                .at(step / 8 + random.random_range(0..8)),
        };
        client.mutate("t", ["a", "b"][random.random_range(0..2)], [mutation]).await.unwrap();
        if step % 500 == 499 {
            client.execute("compact table t").await.unwrap();
        }
        if step % 12 == 0 {
            let query =
                [Query::prefix(""), Query::prefix("").reversed(), Query::row("a").column(family, qualifier)];
            let (query, versions) = (query[random.random_range(0..3)].clone(), random.random_range(1..4));
            let mut expected = client.scan("t", query.clone()).all().await.unwrap();
            for row in &mut expected {
                let columns =
                    row.cells.chunk_by(|a, b| (&a.family, &a.qualifier) == (&b.family, &b.qualifier));
                row.cells = columns.flat_map(|column| column.iter().take(versions.into())).cloned().collect();
            }
            assert!(
                client.scan("t", query.versions(versions)).all().await.unwrap() == expected,
                "step {step}"
            );
        }
    }
}

#[test]
fn a_name_that_is_used_again_has_no_past_and_many_rules_bring_nothing_back() {
    let script = r#"
        hql "create table t (f, one max_versions 1); insert into t values (r, f, old), (r, one, 1); insert into t values (r, one, 2)"
        before=$(now)
        hql 'alter table t drop (f); alter table t add (f); alter table t modify (one max_versions all)'
        show "select f from t as of $before"
        for days in {1..40}; do
            hql "alter table t modify (one ttl $days days)" 2>/dev/null || hql 'compact table t'
        done
        show 'select one from t'
    "#;
    let gone = "table t cannot be read as of that time: since then it has";
    expect(&format!("{SHOW}{script}"), &format!("{gone} been given the family \"f\".\n2."));
}

#[test]
fn a_transaction_updates_a_cell_from_a_fast_clock() {
    let script = r#"
        hql "create table t (f max_versions 1); insert into t values ($(($(now) + 60000000)), r, f, 100)"
        hql 'begin; insert into t values (r, f, 90); commit'
        show 'select * from t'
    "#;
    expect(&format!("{SHOW}{script}"), "90.");
}
