//! The subcommands other than `run`.

use crate::harness::{Sandbox, Service};
use crate::servers::{expect, owner};

#[test]
fn files() {
    expect(
        r#"
        $L watch /d --from 1 >events 2>&1 &
        g=$($L set /d/f one); $L set /d-not x >/dev/null
        printf 'two\n' | $L set /d/f --generation $g
        status $L set /d/f three --generation $g
        $L get /d/f; $L get /d/f --json | grep -o '"contents":"two\\n"'
        $L open /d/sub --directory; $L ls /d; $L stat /d/f | grep length
        status $L delete /d; $L delete /d/f; status $L get /d/f; status $L get d
        head -c 1572865 /dev/zero | status $L set /big
        head -c 1572864 /dev/zero | $L set /big >/dev/null; $L get /big | wc -c
        soon grep delete events; cat events
        "#,
        "4
        lockd: /d/f is at generation 4, not 2\n2
        two\n\"contents\":\"two\\n\"
        5\nf\nsub/\nlength: 4
        lockd: /d is not empty\n2\nlockd: /d/f does not exist\n2\nlockd: a path must start with a slash, as in /d\n2
        lockd: the input is over the 1.5 MiB that a file may have\n2\n1572864
        2\tset\t/d/f\tone\n4\tset\t/d/f\ttwo\\n\n5\tset\t/d/sub/\n6\tdelete\t/d/f",
    );
}

#[test]
fn a_session_holds_locks_and_ephemeral_files_across_commands() {
    expect(
        r#"
        $L session >id & keeper=$!
        soon test -s id; s=$(cat id)
        token=$($L acquire l --session $s); $L check l $token
        status $L session -- sh -c '$L try-acquire l --shared --session $LOCKD_SESSION'
        $L release l --session $s; status $L check l $token
        $L try-acquire l --session $s >/dev/null
        for file in /closed /left; do $L open $file --session $s >/dev/null; done
        $L close /closed --session $s; $L ls
        kill $keeper; wait $keeper
        $L ls; $L queue l; status $L acquire l --session $s
        "#,
        "valid\n1\nstale\n1\nleft\nlockd: the session has ended\n2",
    );
}

#[test]
fn elections_names_groups_barriers_and_counters() {
    expect(
        r#"
        status $L leader e; $L elect e me -- $L leader e
        $L lookup /db >found & looking=$!
        $L register /db host:1 -- sh -c 'until test -s found; do sleep 0.05; done'; wait $looking; cat found
        $L join g a -- $L join g b -- $L members g; $L members g --json
        $L await /n 3 & $L barrier b 2 && $L advance /n 2 >/dev/null &
        $L next /n >first; $L barrier b 2; wait; cat first
        "#,
        "lockd: e has no leader\n1\nme\nhost:1\n2\ta\tb\n{\"members\":{},\"view\":4}\n3\n1",
    );
}

#[test]
fn a_server_that_is_told_to_stop_hands_over() {
    let sandbox = Sandbox::new();
    let mut servers = [(); 2].map(|()| Service::start(&sandbox, "lockd", "locks", &[]));
    let first = owner(&sandbox, &servers);
    assert!(servers[first].terminate());
    assert_eq!(owner(&sandbox, &servers[1 - first..][..1]), 0);
    assert!(servers[1 - first].terminate());

    let output = sandbox.command("lockd").args(["status", "-e", &servers[0].url]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && error.contains("cannot reach lockd at"), "{error}");
}
