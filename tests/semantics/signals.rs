//! Ctrl-C ends a wait that has changed nothing, in a program that handles it. Other signals end none.

use crate::{
    calls::*,
    harness::{Pid, wait_for, wait_until},
    mounts::Mounts,
};
use std::{fs, process::Child, thread, time::Duration};

/// The calls are the C library's, since Python would try again after `EINTR`.
const PROGRAM: &str = "import ctypes, os, signal, sys
libc = ctypes.CDLL(None, use_errno=True)
number, call = sys.argv[1:]
buffer = ctypes.create_string_buffer(1 << 19)
own = os.open(f'b/{number}/own', os.O_RDWR | os.O_CREAT | os.O_APPEND)
os.write(own, b'x'); os.fsync(own)
unread, sealed, directory = (os.open(f'b/{name}', os.O_RDONLY) for name in ('unread', 'sealed', number))
def fill():
    written = 0
    while (result := libc.write(own, buffer, len(buffer))) > 0: written += result
    open('written', 'w').write(str(written))
    return result
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
signal.signal(signal.SIGINT, lambda *_: None)
signal.signal(signal.SIGALRM, lambda *_: None)
open(f'ready-{number}', 'w').write(str(os.getpid()))
signal.sigwait([signal.SIGUSR1])
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
result = eval(call)
signal.setitimer(signal.ITIMER_REAL, 0)
open(f'ended-{number}', 'w').write(os.strerror(ctypes.get_errno()) if result < 0 else 'done')";

#[test]
fn ctrl_c_ends_only_the_waits_that_have_changed_nothing() {
    let harmless = [
        "libc.access(b'b/missing', 0)",
        "libc.open(b'b/unread', 0)",
        "libc.statvfs(b'b', buffer)",
        "libc.read(unread, buffer, 99)",
        "libc.read(sealed, buffer, 99)",
        "libc.getdents64(directory, buffer, 4096)",
        "fill()",
    ];
    let committed = ["libc.write(own, b'y', 1) and libc.fsync(own)", "libc.flock(own, 2)"];
    let calls = [&harmless[..], &committed].concat();
    let mounts = Mounts::with(&[], &["--timeout", "1000s"]);
    for name in ["unread", "sealed"] {
        put(&mounts.a.join(name), noise(1, 100_000));
    }
    mounts.sh(&format!("cairn seal a/sealed; cd a; mkdir $(seq 0 {})", calls.len()));
    let start = |(number, call): (usize, &&str)| {
        mounts.command("python3").args(["-c", PROGRAM, &number.to_string(), call]).spawn().unwrap()
    };
    let mut programs: Vec<Child> = calls.iter().enumerate().map(start).collect();
    let said = |what: &str, number| fs::read_to_string(mounts.path(format!("{what}-{number}"))).ok();
    let ready = |number| wait_for("a program to start", || said("ready", number)?.parse().ok().map(Pid));
    let pids: Vec<Pid> = (0..calls.len()).map(ready).collect();
    let servers = mounts.all_servers();
    servers.iter().for_each(|server| server.pause());
    // Until its leases have run out, the mount could answer some calls by itself.
    thread::sleep(Duration::from_millis(1100));
    pids.iter().for_each(|pid| pid.signal(libc::SIGUSR1));
    // Long enough for the timers to have ended the waits, if they could.
    thread::sleep(Duration::from_millis(1600));
    assert_eq!((0..calls.len()).find_map(|number| said("ended", number)), None);

    let ending = |number| said("ended", number).filter(|ending| !ending.is_empty());
    wait_until("Ctrl-C to end the harmless calls", || {
        let waiting: Vec<usize> = (0..calls.len()).filter(|number| ending(*number).is_none()).collect();
        waiting.iter().for_each(|number| pids[*number].signal(libc::SIGINT));
        waiting.iter().all(|number| *number >= harmless.len())
    });
    servers.iter().for_each(|server| server.resume());
    for (number, program) in programs.iter_mut().enumerate() {
        program.wait().unwrap();
        let expected = if number < harmless.len() { "Interrupted system call" } else { "done" };
        assert_eq!(ending(number).as_deref(), Some(expected), "{}", calls[number]);
    }
    let written: u64 = text(&mounts.path("written")).parse().unwrap();
    assert_eq!(fresh(&mounts.a.join(format!("{}/own", harmless.len() - 1))).len(), 1 + written);
}
