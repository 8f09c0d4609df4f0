//! A server that is started with `PROGRAM serve DIR`, and prints its URL.

use super::{Pid, Sandbox};
use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::Ipv4Addr,
    process::{Child, Stdio},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

pub struct Service {
    pub url: String,
    pub pid: Pid,
    child: Child,
    program: &'static str,
    arguments: Vec<String>,
}

impl Service {
    /// Each has a loopback address of its own, so nobody else takes its port while it is down.
    pub fn start(sandbox: &Sandbox, program: &'static str, dir: &str, flags: &[&str]) -> Service {
        static STARTED: AtomicU8 = AtomicU8::new(1);
        let [_, _, high, low] = std::process::id().to_be_bytes();
        Service::start_at(
            sandbox,
            program,
            &format!("{}:0", Ipv4Addr::new(127, STARTED.fetch_add(1, Relaxed), high, low)),
            dir,
            flags,
        )
    }

    pub fn start_at(
        sandbox: &Sandbox,
        program: &'static str,
        address: &str,
        dir: &str,
        flags: &[&str],
    ) -> Service {
        let arguments: Vec<_> = [&[dir], flags].concat().into_iter().map(String::from).collect();
        let log =
            File::options().append(true).create(true).open(sandbox.path(format!("{program}.log"))).unwrap();
        let mut command = sandbox.command(program);
        command.args(["serve", "--listen", address]).args(&arguments).stdout(Stdio::piped()).stderr(log);
        let mut child = command.spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .expect("the server did not start")
            .unwrap();
        Service { url, pid: Pid(child.id()), child, program, arguments }
    }

    /// Starts a server that has ended again, at the same address.
    pub fn restart(&mut self, sandbox: &Sandbox) {
        self.child.wait().unwrap();
        let arguments: Vec<_> = self.arguments.iter().map(String::as_str).collect();
        *self = Service::start_at(
            sandbox,
            self.program,
            self.url.rsplit('/').next().unwrap(),
            arguments[0],
            &arguments[1..],
        );
    }

    /// Sends SIGTERM, and says whether the server ended well.
    pub fn terminate(&mut self) -> bool {
        self.pid.signal(libc::SIGTERM);
        self.child.wait().unwrap().success()
    }
}

pub fn endpoints(servers: &[Service]) -> String {
    servers.iter().map(|server| &*server.url).collect::<Vec<_>>().join(",")
}
