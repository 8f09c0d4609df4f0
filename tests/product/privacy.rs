//! With no options, another user of the machine gets into no server and no store.

use crate::harness::{Cluster, assert_lines};

/// Ann runs the servers, and Bob tries them. They cannot reach the directory that the executables were built in.
const PRELUDE: &str = r#"
    trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
    umask 022; chmod 1777 a; mkdir bin text; echo secret >text/a.txt
    for name in lockd mr search tabled topic; do cp $(command -v $name) bin; done
    PATH=$PWD/bin:$PATH
    ann() { setpriv --reuid 4001 --regid 4100 --clear-groups "$@"; }
    bob() { setpriv --reuid nobody --regid nogroup --clear-groups "$@"; }
    serve() { ann "$@" --listen 127.0.0.1:0 >$1.url 2>$1.log & until test -s $1.url; do kill -0 $!; sleep 0.1; done; }
    ann search crawl text --index a/web >/dev/null
    serve_all() {
        serve lockd serve a/locks "$@"; serve tabled serve a/tables "$@"; serve search serve --index a/web "$@"
        ann lockd -e $(<lockd.url) set /key secret >/dev/null
        ann tabled --endpoints $(<tabled.url) shell -e 'create table t (f); insert into t values (r, f, secret)' >/dev/null
    }
    outcome() { local said; said=$("$@" 2>&1) || true; grep -om1 -e secret -e 'not shared with nobody' <<<"$said" | sed -n 1p; }
    try_all() {
        outcome "$@" lockd -e $(<lockd.url) get /key
        outcome "$@" etcdctl --endpoints $(<lockd.url) --command-timeout 60s get /key
        outcome "$@" tabled --endpoints $(<tabled.url) shell -e 'select * from t'
        outcome "$@" curl -s "$(<search.url)/api/search?q=a.txt"
        outcome "$@" curl -s "$(<search.url)/file$PWD/text/a.txt"
    }
"#;

#[track_caller]
fn expect(script: &str, output: &str) {
    assert_lines(&Cluster::start(&["--allow-other"]).sh(&format!("{PRELUDE}{script}")), output);
}

#[test]
fn another_user_is_kept_out_of_every_server_and_store() {
    let script = r#"
        serve_all
        echo secret | ann topic publish a/events
        try_all ann | uniq -c; try_all env | uniq -c; try_all bob | uniq -c
        # Every port that Ann's processes listen on: also the lockd in tabled, and the tabled and lockd in search.
        for address in $(ss -Htlnp | grep -Ff <(pgrep -f "^(lockd|tabled|search) serve" | while read pid; do
            [[ $(readlink /proc/$pid/cwd) != $PWD ]] || echo "pid=$pid,"; done) | awk '{ print $4 }'); do
            [[ http://$address == $(<search.url) ]] || outcome bob lockd -e $address status
        done | uniq -c
        ann mr run -input text -output a/out -mapper "cat; touch $PWD/a/mapped; sleep 600" -q >mr.log 2>&1 &
        until test -e a/mapped; do sleep 0.1; done
        bob find a -type f -size +0 -readable 2>/dev/null || true
    "#;
    expect(script, "5 secret\n5 secret\n5 not shared with nobody\n5 not shared with nobody");
}

#[test]
fn one_option_shares_a_server_with_a_group() {
    expect("serve_all --share-with @nogroup; try_all bob | uniq -c", "5 secret");
}

#[test]
fn no_store_begins_where_a_mount_is_away() {
    let cluster = Cluster::start(&[]);
    let script = r#"
        mkdir text; cairn down --dir data >/dev/null
        for command in 'lockd serve a/l --listen 127.0.0.1:0' 'tabled serve a/deep/t --listen 127.0.0.1:0' \
            'topic publish a/e' 'topic subscribe a/e' 'search crawl text --index a/w'; do
            timeout 60 $command 2>&1 | grep -c "nothing is mounted on $PWD/a" || true
        done | uniq -c
        ls -A a
    "#;
    assert_lines(&cluster.sh(script), "5 1");
}
