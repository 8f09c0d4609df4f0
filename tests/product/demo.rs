//! `cairn demo`.

use crate::harness::{Pid, Sandbox, wait_until};
use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

#[track_caller]
fn leaves_nothing(sandbox: &Sandbox) {
    wait_until("the demo's processes to end", || sandbox.processes().is_empty());
    assert_eq!(sandbox.sh("ls -A tmp; grep -F \"$PWD\" /proc/mounts || true"), "");
}

#[test]
fn it_goes_through_the_whole_system() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir tmp text
        echo 'Free software is coded by cooks.' > 'text/a note'; yes 'cook' | sed 9q > text/other || true");
    let shown = sandbox.sh("TMPDIR=$PWD/tmp cairn demo --text text");
    let mut rest = &shown[..];
    for next in [
        "a note.txt",
        "\n100000\n",
        "$ kill -9 ",
        "\nthe same\n",
        "\ncook\t9\n",
        "\ntoken ",
        "\ntoken ",
        "coded",
        "a%20note.txt",
    ] {
        rest = rest.split_once(next).unwrap_or_else(|| panic!("no {next:?} in its place in:\n{shown}")).1;
    }
    leaves_nothing(&sandbox);
}

#[test]
fn it_clears_up_when_it_is_stopped_or_its_reader_has_gone() {
    for (terminate, code) in [(true, 1), (false, 141)] {
        let sandbox = Sandbox::new();
        sandbox.sh("mkdir tmp");
        let mut command = sandbox.cairn(&["demo"]);
        let mut demo = command.env("TMPDIR", sandbox.path("tmp")).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
        lines.find(|line| line.as_ref().unwrap().starts_with("$ ls ")).unwrap().unwrap();
        if terminate {
            Pid(demo.id()).signal(libc::SIGTERM)
        } else {
            drop(lines)
        }
        assert_eq!(demo.wait().unwrap().code(), Some(code));
        leaves_nothing(&sandbox);
    }
}
