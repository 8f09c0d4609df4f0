//! `lockd run`.

use crate::harness::{Sandbox, Service, assert_lines};
use crate::servers::{expect, sh};

#[test]
fn it_passes_the_token_the_status_and_signals() {
    expect(
        r#"
        $L run l -- sh -c '$L check l $LOCKD_TOKEN'
        echo input | $L run l -- cat
        status $L run l -- sh -c 'exit 7'
        status $L run l -- sh -c 'kill -9 $$'
        status $L run l -- ./missing
        $L run l -- sh -c 'trap "exit 9" TERM; touch ready; while sleep 0.05; do :; done' & holder=$!
        soon test -e ready
        status $L run l --nonblock -- echo no
        status $L run l --wait 0.2 -E 42 -- echo no
        kill $holder; status wait $holder
        $L run l --shared -- $L run l --shared --wait 0 -- echo shared
        status $L run s --permits 2 -- $L run s --permits 2 -- $L run s --permits 2 -n -- echo no
        "#,
        "valid\ninput\n7\n137\nlockd: cannot run ./missing: No such file or directory (os error 2)\n127
        1\n42\n9\nshared\n1",
    );
}

#[test]
fn a_dead_holders_command_dies_and_its_lock_is_freed() {
    expect(
        r#"
        $L run l --ttl 5 -- sh -c 'echo $$ $LOCKD_TOKEN >held; exec sleep 1000' & holder=$!
        soon test -s held; read pid token <held
        kill -9 $holder
        $L run l -- sh -c "test \$LOCKD_TOKEN -gt $token && ! grep -qs 'S (sleeping)' /proc/$pid/status && echo next"
        "#,
        "next",
    );
}

#[test]
fn it_stops_all_that_the_command_started_before_the_lease_can_end() {
    let sandbox = Sandbox::new();
    let [owner, standby] = [(); 2].map(|()| Service::start(&sandbox, "lockd", "locks", &[]));
    // The holder knows only the standby, so pausing that cuts it off while the lease runs out.
    let script = format!(
        r#"
        lockd -e {} run l --ttl 6 -- sh -c '
            trap "" TERM; (setsid sleep 1000 & echo $! >orphan); echo $$ >shell; while :; do sleep 1; done' 2>error &
        holder=$!
        soon test -s shell
        kill -STOP {}
        $L run l -- sh -c 'ls -d /proc/$(cat orphan) /proc/$(cat shell) 2>/dev/null | wc -l'
        status wait $holder; head -1 error
        "#,
        standby.url, standby.pid.0
    );
    let expected = "0\n75\nlockd: cannot renew the session in time, so the command was stopped";
    assert_lines(&sh(&sandbox, &owner.url, &script), expected);
}

#[test]
fn nested_runs_that_would_deadlock_are_told_the_cycle() {
    expect(
        r#"
        nest() { $L run $1 -- sh -c "$L barrier both 2; $L run $2 -- echo got"; }
        nest a b >ab 2>&1 & nest b a >ba 2>&1 & wait
        sed -E 's/lease [0-9a-f]+/lease N/g; s/for [ab],/for X,/g' ab ba | sort
        "#,
        "got\nlockd: deadlock: lease N waits for X, held by lease N, which runs the command of lease N, \
         which waits for X, held by lease N, which runs the command of lease N",
    );
}
