//! etcd's own client, through a standby on another mount.

use crate::harness::{Cluster, Service, assert_lines};
use crate::servers::{owner, sh};

#[track_caller]
fn expect(script: &str, output: &str) {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    let servers = ["a/locks", "b/locks"].map(|dir| Service::start(&cluster, "lockd", dir, &[]));
    let standby = &servers[1 - owner(&cluster, &servers)];
    assert_lines(&sh(&cluster, &standby.url, script), output);
}

#[test]
fn put_get_del_txn_and_compaction() {
    expect(
        r#"
        $E put a 1; $E put b 2; $E put a 3 --prev-kv
        $E get a --rev 2 --print-value-only
        $E get '' --prefix --keys-only --order DESCEND
        printf 'value("a") = "3"\n\nput c yes\nget b\n\nput c no\n\n' | $E txn
        $E del a --from-key
        $E compaction 4
        $E get a --rev 2 2>&1 | tail -1 || true
        $E member list | wc -l
        $E endpoint status | cut -d, -f3,5
        $E endpoint health 2>&1 | grep -o 'is healthy'
        $E alarm list | wc -l
        "#,
        "OK\nOK\nOK\na\n1\n1\nb\na\nSUCCESS\nOK\nb\n2\n3
        compacted revision 4
        Error: etcdserver: mvcc: required revision has been compacted
        2
        3.4.23, false
        is healthy
        0",
    );
}

#[test]
fn watch_and_lease() {
    expect(
        r#"
        $E watch k --prefix --rev 1 >events 2>&1 &
        kept=$($E lease grant 8 | cut -d' ' -f2)
        $E lease keep-alive $kept >renewals 2>&1 &
        $E put k1 kept --lease $kept
        $E put k2 short --lease $($E lease grant 9 | cut -d' ' -f2)
        soon grep DELETE events
        $E lease list | sed -n 1p
        $E lease timetolive $kept --keys | grep -o 'attached.*'
        $E lease revoke $kept | cut -d' ' -f3
        soon '[ $(grep -c DELETE events) = 2 ]'
        cat events
        "#,
        "OK\nOK\nfound 1 leases\nattached keys([k1])\nrevoked\nPUT\nk1\nkept\nPUT\nk2\nshort\nDELETE\nk2\nDELETE\nk1",
    );
}

#[test]
fn lock_excludes_lockd_run_and_elect_hands_over() {
    expect(
        r#"
        for _ in 1 2 3; do
            $E lock l -- sh -c 'mkdir inside && sleep 0.1 && rmdir inside && echo alone' &
            $L run l -- sh -c 'mkdir inside && sleep 0.1 && rmdir inside && echo alone' &
        done
        wait
        $E elect e -l >leaders 2>&1 &
        $E elect e one >/dev/null 2>&1 & first=$!
        soon grep one leaders
        $E elect e two >/dev/null 2>&1 &
        soon '$L queue e | grep waits'
        $L leader e
        kill -INT $first
        soon grep two leaders
        $L leader e
        "#,
        "alone\nalone\nalone\nalone\nalone\nalone\none\ntwo",
    );
}
