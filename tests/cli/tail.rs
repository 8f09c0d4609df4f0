//! `cairn tail`.

use crate::{
    append::{count_lines, wait_for_more, with_appenders},
    harness::{Cluster, Pid, wait_until},
    refused,
};
use std::{
    fs::{self, File},
    path::PathBuf,
    process::Child,
};

struct Follower {
    child: Child,
    output: PathBuf,
    warnings: PathBuf,
}

impl Follower {
    /// `script` must end in `exec cairn tail`.
    fn start(cluster: &Cluster, name: &str, script: &str) -> Follower {
        let (output, warnings) = (cluster.path(format!("{name}.out")), cluster.path(format!("{name}.log")));
        let mut command = cluster.script(script);
        command.stdout(File::create(&output).unwrap()).stderr(File::create(&warnings).unwrap());
        Follower { child: command.spawn().unwrap(), output, warnings }
    }

    fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    fn printed(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    fn warned(&self) -> String {
        fs::read_to_string(&self.warnings).unwrap()
    }

    #[track_caller]
    fn await_line(&self, line: &str) {
        wait_until(&format!("the line {line}"), || self.printed().lines().any(|found| found == line));
    }

    /// Runs a script between two of its looks, and waits until it has printed a line.
    #[track_caller]
    fn catch_up_after(&self, cluster: &Cluster, script: &str, line: &str) {
        self.pid().pause();
        cluster.sh(script);
        self.pid().resume();
        self.await_line(line);
    }

    /// Gives all that it printed, and its warnings.
    #[track_caller]
    fn stop(mut self) -> (String, String) {
        self.pid().signal(libc::SIGTERM);
        assert!(self.child.wait().unwrap().success(), "{}", self.warned());
        (self.printed(), self.warned())
    }
}

fn two_mounts() -> Cluster {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    cluster.mount("b", &[]);
    cluster
}

#[test]
fn no_line_is_missed_or_repeated_across_many_rotations_under_writers_on_two_mounts() {
    let (cluster, mut followers) = (Cluster::start(&[]), Vec::new());
    cluster.mount("c", &["--read-only"]);
    let sent = with_appenders(&cluster, || {
        for mount in ["a", "b", "c"] {
            let script = format!("exec cairn tail --from-start {mount}/tree/log");
            followers.push(Follower::start(&cluster, &format!("on-{mount}"), &script));
        }
        wait_until("all to follow", || followers.iter().all(|follower| !follower.printed().is_empty()));
        cluster.sh("mkdir 'a/old logs'");
        for round in 0..6 {
            let stopped = followers[round % 3].pid();
            stopped.pause();
            // The names move on, as they do under logrotate, and some of the files are empty.
            cluster.sh(&format!(
                "for n in {{1..10}}; do
                    cd {}; cairn rotate tree/log tree/log.1; mv tree/log.1 'old logs'/{round}.$n; cd ..
                done",
                ["a", "b"][round % 2]
            ));
            wait_for_more(&cluster);
            stopped.resume();
        }
    });
    let all = cluster.sh("cat 'a/old logs'/{0..5}.{1..10} a/tree/log");
    assert_eq!(count_lines(&all), sent);
    for follower in followers {
        wait_until("a follower to catch up", || follower.printed().len() >= all.len());
        let (printed, warned) = follower.stop();
        assert_eq!(warned, "");
        assert!(printed == all);
    }
}

#[test]
fn it_says_when_lines_are_gone_and_only_then() {
    let cluster = two_mounts();
    cluster.sh("echo 1 >> a/log");
    let follower = Follower::start(&cluster, "tail", "exec cairn tail b/log");
    follower.await_line("1");

    // The first had been read. The second is rotated on, and gets a line that was never in the log.
    let script = "cd a; cairn rotate log read; rm read
        echo 2 >> log; cairn rotate log old; cairn rotate old older; rm old; echo stray >> older; echo 3 >> log";
    follower.catch_up_after(&cluster, script, "3");
    assert_eq!(follower.warned(), "");

    let script = "cd a; echo 4 >> log; cairn rotate log x; echo lost >> log; cairn rotate log y; rm y
        echo 5 >> log; cairn rotate log z; echo 6 >> log";
    follower.catch_up_after(&cluster, script, "6");
    let (printed, warned) = follower.stop();
    assert_eq!(printed, "1\n2\n3\n4\n5\n6\n");
    assert_eq!(
        warned,
        "cairn: warning: b/log: lines are missing, because a rotated file with 5 bytes unread is deleted, emptied or out of this mount's reach\n"
    );
}

#[test]
fn it_follows_a_name_that_appears_is_emptied_and_passes_to_another_file() {
    let cluster = two_mounts();
    let follower = Follower::start(&cluster, "tail", "exec cairn tail b/log");
    wait_until("it to wait", || follower.warned().contains("No such file"));
    follower.catch_up_after(&cluster, "cd a; echo 1 >> log; cairn rotate log first; echo 2 >> log", "2");
    // The size alone does not show this.
    follower.catch_up_after(&cluster, "echo 'longer than before' > a/log", "longer than before");
    assert!(follower.warned().contains("it was emptied"));
    let script =
        "cd a; printf unfinished >> log; echo 3 > new; mv new log; cairn rotate log second; echo 4 >> log";
    follower.catch_up_after(&cluster, script, "4");
    let (printed, warned) = follower.stop();
    assert_eq!(printed, "1\n2\nlonger than before\nunfinished\n3\n4\n");
    assert!(warned.contains("another file has taken the name") && warned.lines().count() == 3, "{warned}");
}

#[test]
fn in_a_bind_mount_it_reads_the_rotated_files_that_are_inside() {
    let cluster = two_mounts();
    cluster.sh("mkdir a/logs bound; echo 1 >> a/logs/log");
    let script = "exec unshare -m sh -ec 'mount --bind b/logs bound; umount -l b; exec cairn tail bound/log'";
    let follower = Follower::start(&cluster, "tail", script);
    follower.await_line("1");
    let script = "cd a/logs; echo 2 >> log; cairn rotate log inside
        echo hidden >> log; cairn rotate log ../outside; echo 3 >> log";
    follower.catch_up_after(&cluster, script, "3");
    let (printed, warned) = follower.stop();
    assert_eq!(printed, "1\n2\n3\n");
    assert!(warned.contains("7 bytes were rotated to /outside"), "{warned}");
}

#[test]
fn it_goes_on_when_the_process_of_its_mount_is_killed() {
    let cluster = two_mounts();
    cluster.sh("echo 1 >> a/log");
    let follower = Follower::start(&cluster, "tail", "exec cairn tail b/log");
    follower.await_line("1");
    cluster.mount_pid(&cluster.path("b")).kill();
    cluster.sh("cd a; echo 2 >> log; cairn rotate log old; echo 3 >> log");
    follower.await_line("3");
    assert_eq!(follower.stop().0, "1\n2\n3\n");
}

#[test]
fn it_starts_with_the_last_lines_and_ends_with_its_reader() {
    let cluster = two_mounts();
    cluster.sh("seq 400000 > a/log; touch local");
    for (flags, first) in
        [("", 399991), ("-n 1", 400000), ("-n 300000", 100001), ("-n 400001", 1), ("--from-start", 1)]
    {
        let script =
            format!("set +eo pipefail; cairn tail {flags} b/log | head -n 1; echo ${{PIPESTATUS[0]}}");
        assert_eq!(cluster.sh(&script), format!("{first}\n141\n"), "{flags}");
    }
    let follower = Follower::start(&cluster, "tail", "exec cairn tail -n 0 b/log");
    wait_until("a new line", || {
        cluster.sh("echo new >> a/log");
        !follower.printed().is_empty()
    });
    assert!(follower.stop().0.lines().all(|line| line == "new"));
    refused(&cluster, "cairn tail local", "local is not on a Cairn mount");
    refused(&cluster, "cairn tail b", "b is not a file");
    refused(&cluster, "cairn tail b/nowhere/log", "b/nowhere: No such file");
}
