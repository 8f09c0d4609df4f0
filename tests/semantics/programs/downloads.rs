//! Programs that fetch a file in pieces, or complete it once it has arrived.

use super::run;

/// Git keeps a fetch of over 100 objects as a pack. A thin one lacks the bases of its deltas, so git adds
/// them, and then corrects the count in the header.
#[test]
fn git_completes_a_thin_pack() {
    let script = "git config --global user.name test; git config --global user.email test@example.org
        commit() { git add .; git commit -qm $1; }
        mkdir $HOME/template; export GIT_TEMPLATE_DIR=$HOME/template
        git init -q -b main $LOCAL; (cd $LOCAL; seq 5000 >base; commit one)
        git clone -q file://$LOCAL repo; cd repo
        (cd $LOCAL; sed -i 1,9d base; for n in $(seq 110); do echo $n >f$n; done; commit two)
        says 'completed with 1 local object' git fetch --progress; git -C $B/repo fsck --no-progress
        git merge -q; echo last >>base; commit three; git gc -q
        cd $B/repo; git fsck --no-progress; git status --short; git log --format=%s";
    assert_eq!(run(script), "three\ntwo\none\n");
}

/// Restic cuts a file into blobs of about 1 MiB, and writes them in the order of the packs that hold them.
/// The second backup puts the file's start in a later pack than its end.
#[test]
fn restic_restores_files_from_blobs_in_any_order() {
    let script = "export RESTIC_REPOSITORY=$LOCAL/repository RESTIC_PASSWORD=test; mkdir $LOCAL/tree
        (cd $LOCAL; restic init; noise 1 6000000 >tree/large; restic backup tree
            { noise 2 3000000; noise 1 6000000; } >tree/large; echo small >tree/small; restic backup tree)
        restic restore latest --target restored; diff -r $LOCAL/tree $B/restored/tree";
    run(script);
}

/// Left alone, these programs split only far larger files. aria2 first fills the file with zeros.
#[test]
fn rclone_and_aria2_download_over_several_connections() {
    let script = r#"noise 1 9000001 >$LOCAL/f
        exec {server}< <(exec python3 "$RANGE_SERVER" $LOCAL/f 2>>$LOCAL/requests)
        trap "kill $!" EXIT; read -ru $server url
        says Multi-thread rclone copyto -v --multi-thread-cutoff 1M --http-url $url :http:f rclone
        cmp $LOCAL/f $B/rclone
        : >$LOCAL/requests
        aria2c --max-connection-per-server 4 --min-split-size 1M --out aria2 $url/f
        cmp $LOCAL/f $B/aria2; grep -q ' 206 ' $LOCAL/requests"#;
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/semantics/programs/range_server.py");
    run(&format!("RANGE_SERVER='{server}'\n{script}"));
}

/// boto3 writes parts as they arrive, through one handle, and then renames the file. Others open the file
/// anew for each part. Here the part at offset 0 comes neither first nor last.
#[test]
fn parts_land_in_any_order_through_one_handle_or_many() {
    let script = r#"noise 1 2000000 >$LOCAL/f; python3 - <<'END'
import concurrent.futures, os, pathlib
whole = pathlib.Path(os.environ["LOCAL"], "f").read_bytes()
PART = 250_001
starts = [n * PART for n in (5, 7, 2, 0, 6, 1, 4, 3)]

def write_part(file, start):
    file.seek(start)
    file.write(whole[start : start + PART])

def open_and_write_part(name, start):
    with open(name, "r+b") as file:
        write_part(file, start)

with open("one-handle.partial", "wb") as file:
    for start in starts:
        write_part(file, start)
os.rename("one-handle.partial", "one-handle")

for name, threads in ("in-turn", 1), ("at-once", 4):
    with open(name, "wb") as file:
        file.truncate(len(whole))
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(open_and_write_part, [name] * len(starts), starts))
END
        for name in one-handle in-turn at-once; do cmp $LOCAL/f $B/$name; done"#;
    run(script);
}
