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

#[test]
fn the_lock_is_held_until_all_that_the_command_started_has_ended() {
    expect(
        r#"
        left() { $L run l -- sh -c 'ls -d /proc/$(cat orphan) 2>/dev/null | wc -l'; }
        start() {
            rm -f orphan
            $L run l --ttl 4 -- sh -c "(setsid sh -c '$1; echo \$\$ >orphan; while test -e on; do sleep 0.1; done' &); $2" 2>/dev/null &
            front=$!; soon test -s orphan
        }
        touch on
        start : 'exit 3'; status $L run l -n -- true; rm on; left; status wait $front
        touch on
        start : 'sleep 1000'; kill $front; left; status wait $front
        start : 'sleep 1000'; ps -o comm=,args= --ppid $front | xargs; kill -9 $front; left
        start : 'sleep 1000'; kill -9 $(pgrep -P $front); left; status wait $front
        start 'trap \"\" TERM' 'sleep 1000'; kill $front; status $L run l -w 1 -- true; kill -9 $front; left
        start : 'sleep 1000'; kill -STOP $front; status $L run l -w 6 -- true; kill -9 $front; left
        $L run l --leave-running -- sh -c 'sleep 1000 >/dev/null 2>&1 & echo $! >orphan'; left
        "#,
        "1\n0\n3\n0\n143\nlock-holder lock-holder\n0\n0\n137\n1\n0\n1\n0\n1",
    );
}

#[test]
fn a_scheduled_job_runs_once_unless_it_is_cut_short() {
    expect(
        r#"
        for _ in 1 2 3; do $L run job --every 1h -- echo ran & done; wait
        status $L run job --every 1h -n -- echo again
        sleep 1; $L run job --every 2s -- echo next
        status $L run bad --every 1h -- false; status $L run bad --every 1h -- false
        $L run cut --every 1h -- sh -c 'touch began; sleep 1000' & first=$!
        soon test -e began
        kill -9 $first; $L run cut --every 1h -- echo taken over
        "#,
        "ran\n0\nnext\n1\n0\ntaken over",
    );
}
