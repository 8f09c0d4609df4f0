//! TLS, users and access lists.

use crate::harness::{Sandbox, Service, assert_lines};
use crate::sh;

#[test]
fn access_lists_bind_users_on_every_server() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=tabled -keyout key.pem \
            -out cert.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        for user in root ann bob; do echo "secret of $user" | tee $user.password | lockd passwd users $user --iterations 100; done
    "#);
    let secure = ["--cert", "cert.pem", "--key", "key.pem", "--users", "users"];
    let [_master, other] =
        [(); 2].map(|()| Service::start_at(&sandbox, "tabled", "127.0.0.1:0", "tables", &secure));
    let script = r#"
        as() { local user=$1; shift; $T --ca cert.pem --user $user --password-file $user.password "$@"; }
        try() { status as $1 shell -e "$2" | sed -n 's/.*column 1: //; 1p'; }
        status tabled serve tables --listen 0.0.0.0:0
        status $T --ca cert.pem shell -e 'show tables' | grep -c 'needs a user and a password'
        status $T --ca cert.pem --user ann --password-file bob.password shell -e 'show tables' | grep -c 'authentication failed'
        try root 'create table private (f) split at (name); insert into private values (r, f, secret)'
        for statement in 'show tables' 'select * from private' 'describe private' 'show tablets private' \
            'insert into private values (r, f, 1)' 'create table own (f)' 'grant create to bob' \
            "alter instance 'projects/b/instances/b'"; do
            try bob "$statement"
        done
        try root 'grant create to ann, bob; revoke create from bob; alter table private modify (f writers (bob))'
        try bob 'insert into private values (r, f, 1)'
        try bob 'select * from private'
        load() { printf "row,$2\\nr,1\\n" | status as bob import $1 - | sed -n 1p; }
        load private f:; load private new:; load own f:
        try root 'alter table private add (closed)'; load private closed:
        as root shell -e 'show grants'
        try ann "create table t (open readers (*) writers (*), secret readers (ann) writers (ann), notice readers (ann, bob) writers ()) split at (m);
            insert into t values (a, open, 1), (a, secret, 2), (z, open, 3), (z, secret, 4)"
        as bob export t
        for statement in 'select secret from t' 'insert into t values (z, secret, 5)' 'delete * from t where row = a' \
            'begin; insert into t values (a, open, 6), (z, notice, 6); commit' 'alter table t modify (secret)' 'drop table t'; do
            try bob "$statement" | sed 's/.*column [0-9]*: //'
        done
        status as bob snapshot t copy
        try root 'insert into t values (a, notice, 7)'
        as ann export t
        python3 - $ADDRESS $(as bob token) <<'END'
import sys, grpc
from google.cloud import bigtable_v2 as v2
trust = grpc.ssl_channel_credentials(open("cert.pem", "rb").read())
channel = grpc.secure_channel(sys.argv[1], grpc.composite_channel_credentials(trust, grpc.access_token_call_credentials(sys.argv[2])))
client = v2.BigtableClient(transport=v2.BigtableClient.get_transport_class("grpc")(channel=channel))
print(*(chunk.value for reply in client.read_rows(table_name="projects/p/instances/i/tables/t") for chunk in reply.chunks))
END
    "#;
    let output = r#"
        tabled: 0.0.0.0:0 is not loopback, so it needs TLS and authentication: pass --cert, --key and --users
        1
        1
        1
        0
        0
        bob has no rights in table private; its maker gives them with READERS and WRITERS
        bob has no rights in table private; its maker gives them with READERS and WRITERS
        bob has no rights in table private; its maker gives them with READERS and WRITERS
        bob has no rights in table private; its maker gives them with READERS and WRITERS
        bob may not make tables; root allows it with GRANT CREATE TO bob
        only root may do that
        only root may do that
        0
        0
        bob may not read table private
        Imported 1 record into private.
        tabled: cannot import -: line 2: only root and the user who made table private may do that
        tabled: bob may not make tables; root allows it with GRANT CREATE TO bob
        0
        tabled: cannot import -: line 2: bob may not change the column family "closed"
        USER  RIGHT
        ann   create
        0
        row,open:
        a,1
        z,3
        bob may not read the column family "secret"
        bob may not change the column family "secret"
        bob may not change the column family "notice"
        bob may not change the column family "notice"
        only root and the user who made table t may do that
        only root and the user who made table t may do that
        tabled: bob may not make tables; root allows it with GRANT CREATE TO bob
        1
        0
        row,notice:,open:,secret:
        a,7,1,2
        z,,3,4
        b'7' b'1' b'3'
    "#;
    assert_lines(&sh(&sandbox, &other, script), output);
}
