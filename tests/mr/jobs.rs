//! A job's life: its output, its workers, and the commands that look after it.

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::harness::{Pid, succeed, wait_until};
use crate::{Dir, assert_mentions};

/// Starts a worker with one slot, and waits until it is listed.
pub fn worker(dir: &Dir, mount: &Path) -> Pid {
    let pid = dir.sh(&format!("mr worker {} --slots 1 >> workers.log 2>&1 & echo $!", mount.display()));
    let listed = format!("ls {}/.mr-*/workers | grep -e -{}-", mount.display(), pid.trim());
    wait_until("the worker to be listed", || dir.script(&listed).output().unwrap().status.success());
    Pid(pid.trim().parse().unwrap())
}

pub fn start(dir: &Dir, arguments: &str) -> Child {
    dir.script(&format!("exec mr {arguments} --json")).stdout(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
pub fn finish(job: Child) -> Value {
    let output = job.wait_with_output().unwrap();
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The attempts of the job with this output, or none if there is no such job yet.
pub fn attempts(dir: &Dir, output: &str) -> Vec<Value> {
    let status = dir.command("mr").args(["status", "--json", output]).output().unwrap();
    serde_json::from_slice::<Value>(&status.stdout)
        .map_or(Vec::new(), |it| it["attempts"].as_array().unwrap().clone())
}

pub fn is_by(attempt: &Value, worker: Pid) -> bool {
    attempt["worker"].as_str().unwrap().contains(&format!("-{}-", worker.0))
}

pub fn wait_for_running(dir: &Dir, output: &str, phase: &str, count: usize) {
    let counts = |it: &&Value| it["state"] == "running" && it["attempt"].as_str().unwrap().starts_with(phase);
    wait_until("attempts to be running", || attempts(dir, output).iter().filter(counts).count() >= count);
}

/// A command like `cat` that waits until the file `name` exists.
pub fn gate(dir: &Dir, name: &str) -> String {
    format!("'until test -e {}; do sleep 0.05; done; cat'", dir.path(name).display())
}

/// `cargo test` builds the example, unless it is asked for some tests only.
fn example() -> PathBuf {
    let built = Path::new(env!("CARGO_BIN_EXE_mr")).with_file_name("examples/visits");
    if !built.exists() {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let mut cargo = std::process::Command::new(env!("CARGO"));
        succeed(
            cargo
                .args(["build", "--workspace", "--example", "visits", "--profile", profile])
                .current_dir(env!("CARGO_MANIFEST_DIR")),
        );
    }
    built
}

#[test]
fn a_rust_job_runs_on_a_worker() {
    let dir = Dir::mounted();
    let expected = "Ann\t/c*1 /a*2 /b*1\nBob\t/x*1\nu3\t/y*1\n";
    dir.write("clicks", "u1 100 /b\nu2 5 /x\nu1 20 /a\nu1 20 /a\nu1 30 /health\nu1 3 /c\nu3 1 /y\n");
    dir.write("users", "u1 Ann\nu2 Bob\n");
    let pid = worker(&dir, &dir.cluster().mount("b", &[]));
    let command = format!(
        "{} clicks --users users -D ignore=/health --reducers 2 --split-size 30",
        example().display()
    );
    assert_eq!(dir.sh(&format!("{command} -o out; sort out/part-*")), expected);
    assert!(attempts(&dir, "out").iter().any(|attempt| is_by(attempt, pid)));
    assert_mentions(&dir.sh("mr status"), &["ignored=1"]);
    dir.write("clicks", "u1 1 /a\nu1 soon /b\n");
    assert_mentions(
        &dir.sh(&format!("! {command} -o bad 2>&1")),
        &["failed 4 times", "clicks, line 2: invalid digit"],
    );
}

#[test]
fn an_existing_output_is_refused_or_kept_until_the_new_one_is_whole() {
    let dir = Dir::mounted();
    dir.sh("echo new > in; echo old > old; mr sort old -o out -q");
    assert_mentions(&dir.sh("! mr wordcount in -o out 2>&1"), &["already exists", "--overwrite"]);
    assert_mentions(
        &dir.sh("cd out; ! mr wordcount ../in -o ../out --overwrite 2>&1"),
        &["will not overwrite"],
    );
    dir.sh("! mr run -input in -mapper false -output out --overwrite");
    let job = start(&dir, &format!("run -input in -reducer {} -output out --overwrite", gate(&dir, "go")));
    wait_for_running(&dir, "out", "reduce", 1);
    assert_eq!(dir.sh("cat out/*; touch go"), "old\n");
    finish(job);
    assert_eq!(dir.sh("ls -A out; cat out/*; ls -A .mr-*/active"), "_SUCCESS\npart-00000\nnew\t\n");
}

#[test]
fn overwrite_follows_a_link_and_keeps_the_modes() {
    let dir = Dir::local();
    let script = "echo x > in; mr sort in -o real -q; chmod 750 real; chmod 600 real/part-*; ln -s real link
        echo y > in; mr sort in -o link --overwrite -q; test -L link; cat real/part-*; stat -c %a real real/part-*";
    assert_eq!(dir.sh(script), "y\n750\n600\n");
}

#[test]
fn overwrite_replaces_only_an_earlier_output_that_holds_no_input() {
    let dir = Dir::local();
    dir.sh("echo x > in; echo mine > file; mkdir notes parts links; touch notes/a parts/part-00000
        mr sort in -o job -q; cp -r job noted; touch noted/README; ln -s ../job/part-00000 links/part");
    let before = dir.sh("find [a-z]* | sort");
    for (arguments, why) in [
        ("in -o file", "not a directory"),
        ("in -o notes", "it holds a,"),
        ("in -o parts", "no _SUCCESS"),
        ("in -o noted", "README"),
        ("job -o job", "holds the input job/part-00000"),
        ("links -o job", "holds the input links/part"),
    ] {
        assert_mentions(
            &dir.sh(&format!("! mr sort {arguments} --overwrite 2>&1")),
            &["will not overwrite", why],
        );
    }
    assert_eq!(dir.sh("find [a-z]* | sort"), before);
    let late = "! mr run -input in -mapper \"touch $PWD/job/late\" -output job --overwrite 2>&1; ls job/late";
    assert_mentions(&dir.sh(late), &["will not overwrite", "it holds late"]);
}

#[test]
fn an_output_that_appears_meanwhile_is_left_alone() {
    let dir = Dir::mounted();
    let error = dir.sh("echo x > in; ! mr run -input in -mapper \"mkdir $PWD/out\" -output out 2>&1; ls out");
    assert!(error.contains("appeared while the job ran") && !error.contains("part-"), "{error}");
}

#[test]
fn kill_and_sigint_end_a_job_with_its_processes_and_scratch_files() {
    let dir = Dir::mounted();
    dir.sh("echo x > in");
    for output in ["killed", "interrupted"] {
        let mut job = start(&dir, &format!("run -input in -mapper {} -output {output}", gate(&dir, "never")));
        wait_for_running(&dir, output, "map", 1);
        match output {
            "killed" => assert_mentions(&dir.sh("mr kill killed"), &["killed job"]),
            _ => Pid(job.id()).signal(libc::SIGINT),
        }
        assert_eq!(job.wait().unwrap().code(), Some(1));
        wait_until("the mapper to be ended", || dir.is_idle());
        assert_eq!(dir.sh("ls; ls -A .mr-*/active"), "in\n");
    }
    assert_eq!(dir.sh("mr jobs --json | grep -o '\"state\":\"killed\"' | wc -l; mr jobs | wc -l"), "2\n3\n");
    assert_mentions(&dir.sh("! mr kill $(mr jobs | awk 'NR == 2 { print $1 }')x 2>&1"), &["no such job"]);
}

#[test]
fn sigterm_leaves_a_job_for_resume() {
    let dir = Dir::mounted();
    dir.sh("echo x > in");
    let mut job = start(&dir, &format!("run -input in -mapper {} -output out", gate(&dir, "go")));
    wait_for_running(&dir, "out", "map", 1);
    Pid(job.id()).signal(libc::SIGTERM);
    assert_eq!(job.wait().unwrap().code(), Some(1));
    assert_eq!(
        dir.sh("touch go; mr resume $(mr jobs | awk 'NR == 2 { print $1 }'); cat out/part-*"),
        "x\t\n"
    );
}

#[test]
fn jobs_share_the_workers() {
    let dir = Dir::mounted();
    dir.sh("seq 1000 1199 > long; echo x > short");
    let pid = worker(&dir, dir.root());
    let mut long = start(&dir, "run -input long -mapper 'sleep 0.5; cat' --split-size 5 -output first");
    wait_for_running(&dir, "first", "map", 1);
    finish(start(&dir, "wordcount short -o second"));
    assert!(attempts(&dir, "second").iter().any(|attempt| is_by(attempt, pid)));
    assert!(attempts(&dir, "first").len() < 200);
    pid.signal(libc::SIGTERM);
    wait_until("the worker to stop", || !pid.is_running());
    assert_eq!(dir.sh("mr kill first >&2; ls .mr-*/workers"), "");
    long.wait().unwrap();
}

#[test]
fn a_job_does_not_wait_for_a_dead_worker() {
    let dir = Dir::mounted();
    dir.sh("echo x > in");
    worker(&dir, dir.root()).kill();
    assert_eq!(dir.mr("wordcount in"), "x\t1\n");
    assert_eq!(dir.sh("ls .mr-*/workers"), "");
}

#[test]
fn a_worker_runs_only_its_own_users_jobs() {
    let dir = Dir::mounted();
    dir.sh("echo x > in");
    let mut job = start(&dir, &format!("run -input in -mapper {} -output out", gate(&dir, "go")));
    wait_for_running(&dir, "out", "map", 1);
    Pid(job.id()).signal(libc::SIGTERM);
    job.wait().unwrap();
    assert_mentions(
        &dir.sh("touch go; chmod 777 .mr-*; ! mr worker . 2>&1; chmod 700 .mr-*"),
        &["others can write"],
    );
    dir.sh("chown nobody .mr-*/jobs/*");
    worker(&dir, dir.root());
    wait_until("the worker to refuse", || dir.sh("cat workers.log").contains("belongs to another user"));
    assert!(!dir.path("out").exists());
    dir.sh("chown $(id -u) .mr-*/jobs/*");
    wait_until("the worker to finish the job alone", || dir.path("out/_SUCCESS").exists());
}

#[test]
fn progress_shows_only_on_a_terminal() {
    let dir = Dir::mounted();
    dir.sh("echo x > in");
    let job = "mr run -input in -mapper 'sleep 0.3; cat' -output out --overwrite";
    assert_mentions(
        &dir.sh(&format!("TERM=xterm script -qec \"stty cols 120; {job}\" /dev/null")),
        &["%", "1 running"],
    );
    let plain = dir.sh(&format!("{job} 2>&1"));
    assert_mentions(&plain, &["succeeded", "map ", "reduce ", "input records=1"]);
    assert!(!plain.contains('%') && !plain.contains('\x1b'));
}
