//! TLS, users and access lists.

use crate::harness::{Sandbox, Service, assert_lines};
use crate::servers::sh;

const SECURE: [&str; 6] = ["--cert", "cert.pem", "--key", "key.pem", "--users", "users"];

fn secrets() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"
        for name in cert other; do
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lockd -keyout key.pem.$name \
                -out $name.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        done
        mv key.pem.cert key.pem
        for user in root ann bob gone; do
            printf 'secret of %s\r\n' $user | tee $user.password | lockd passwd users $user --iterations 100
        done
        lockd passwd users gone --delete
    "#);
    sandbox
}

#[test]
fn access_lists_bind_users_through_both_apis_and_a_standby() {
    let sandbox = secrets();
    let [_owner, standby] =
        [(); 2].map(|()| Service::start_at(&sandbox, "lockd", "127.0.0.1:0", "locks", &SECURE));
    let script = r#"
        as() { local user=$1; shift; $L --ca cert.pem --user $user --password-file $user.password "$@"; }
        etcd_as() { local user=$1; shift; $E --cacert cert.pem --user "$user:secret of $user" "$@" 2>&1 | tail -1 || true; }
        stat -c %a users
        status $L --ca cert.pem ls
        status as gone ls
        status $L --ca cert.pem --user ann --password-file bob.password ls
        status $L --ca other.pem --user ann --password-file ann.password ls | grep -c 'invalid peer certificate'
        for command in 'get /f' 'set /f x' ls 'session -- true' 'set-acl / --admin ann'; do
            status as ann $command | sed -n 1p
        done | uniq -c
        as root set-acl / --read '*' --write '*' --admin root
        as root set-acl /ann --read ann --write ann --admin ann
        as ann set /ann/f private >/dev/null
        for command in 'get /ann/f' 'set /ann/f x' 'delete /ann/f' 'ls /ann' 'watch /ann' 'run /ann/l -- true' \
            'set-acl /ann --inherit' 'set-acl /x --read bob' 'join /ann/g bob'; do
            status as bob $command | sed -n 1p
        done | uniq -c
        etcd_as bob get /ann/f; etcd_as bob get / --prefix; etcd_as bob del acl:/ann; etcd_as bob put /bob yes
        etcd_as ann get /ann/f
        as ann run l -- sh -c '$L --ca cert.pem --user bob --password-file bob.password release l --session $LOCKD_SESSION' 2>&1 || true
        as ann set-acl /ann --read 'ann, bob' --write ann
        as bob get /ann/f; echo; status as bob set /ann/f x
    "#;
    let wrong = "lockd: authentication failed, invalid user ID or password\n2";
    let denied = "Error: etcdserver: permission denied";
    let expected = format!(
        "600\nlockd: the server needs a user and a password\n2\n{wrong}\n{wrong}\n1\n5 lockd: permission denied\n9 lockd: permission denied
        {denied}\n{denied}\n{denied}\nOK\nprivate\nlockd: permission denied\nprivate\nlockd: permission denied\n2"
    );
    assert_lines(&sh(&sandbox, &standby.url, script), &expected);
}

#[test]
fn a_server_refuses_to_start_less_protected_than_it_must_be() {
    let sandbox = secrets();
    let refusal = |arguments: &[&str]| {
        let output = sandbox.command("lockd").args(["serve", "locks"]).args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    };
    for flags in [&SECURE[..0], &SECURE[..4], &SECURE[4..]] {
        assert!(
            refusal(&[&["--listen", "0.0.0.0:0"], flags].concat()).contains("needs TLS and authentication")
        );
    }
    assert!(refusal(&[&["--listen", "0.0.0.0:0"][..], &SECURE].concat()).contains("pass --advertise"));
    assert!(
        refusal(&["--listen", "127.0.0.1:0", "--users", "ann.password"])
            .contains("make it with `lockd passwd`")
    );
    assert!(Service::start_at(&sandbox, "lockd", "127.0.0.1:0", "locks", &SECURE).terminate());
    assert!(refusal(&["--listen", "127.0.0.1:0"]).contains("is served with authentication"));
}
