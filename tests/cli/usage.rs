//! What every command does alike.

use crate::{harness::Sandbox, refused};

#[test]
fn every_command_has_help_with_an_example_and_a_version() {
    let sandbox = Sandbox::new();
    let help = sandbox.sh("cairn --help");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let commands: Vec<String> =
        names.map(|name| format!("cairn {name}")).chain(["cairn".into(), "chunkd".into()]).collect();
    assert!(commands.contains(&"cairn give-up".into()), "{commands:?}");
    for command in commands {
        let help = sandbox.sh(&format!("{command} --help"));
        assert!(help.split_once("Example").is_some_and(|(_, example)| example.contains(&command)), "{help}");
        assert!(sandbox.sh(&format!("{command} --version")).contains(env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn a_value_that_makes_no_sense_is_refused_by_name() {
    let sandbox = Sandbox::new();
    for (line, named) in [
        ("up m --capacity lots", "--capacity"),
        ("up m --replicas 0", "--replicas"),
        ("up m --masters 10", "--masters"),
        ("mount m --timeout 0", "--timeout"),
        ("status --cluster a --dir b", "--dir"),
        ("snapshot a b --every 1h", "--keep"),
        ("snapshot a b --every 1h --keep 0", "--keep"),
        ("snapshot a", "<DST>"),
        ("replicas a 17", "[N]"),
        ("init f --masters a,b", "HOST:PORT"),
    ] {
        let output = sandbox.cairn(&line.split(' ').collect::<Vec<_>>()).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(named), "{line}: {message}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_full_disk_does_not() {
    let (sandbox, (reader, writer)) = (Sandbox::new(), std::os::unix::net::UnixStream::pair().unwrap());
    reader.shutdown(std::net::Shutdown::Both).unwrap();
    let mut command = sandbox.cairn(&["init", "one.toml", "--masters", "127.0.0.1:7000"]);
    let output = command.stdout(std::os::fd::OwnedFd::from(writer)).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(141), &b""[..]));
    refused(&sandbox, "cairn init two.toml --masters 127.0.0.1:7000 > /dev/full", "No space left");
}
