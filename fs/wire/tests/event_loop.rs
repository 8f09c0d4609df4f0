//! An errand runs on the event loop's own thread, and the loop goes on meanwhile.

use cairn_wire::{
    event_loop,
    host::{Host, Listener, run_errand},
    os::OsHost,
};
use futures::executor::block_on;
use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};
use tokio::{net::TcpListener, runtime::Handle, task::JoinHandle};

const MOMENT: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(60);

/// A loop that echoes what is sent on `caller`.
struct Server {
    runtime: Handle,
    host: Arc<dyn Host>,
    caller: TcpStream,
}

impl Server {
    fn start(longest_unattended: Duration) -> Server {
        let runtime = event_loop::start_with(longest_unattended).unwrap();
        let _inside = runtime.enter();
        let mut listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        caller.set_read_timeout(Some(PATIENCE)).unwrap();
        runtime.spawn(async move {
            let (mut from, mut to) = tokio::io::split(Listener::accept(&mut listener).await.unwrap().socket);
            drop(tokio::io::copy(&mut from, &mut to).await);
        });
        Server { runtime: runtime.clone(), host: OsHost::shared(None).unwrap(), caller }
    }

    fn assert_echoes(&self, byte: u8) {
        let (mut caller, mut echo) = (&self.caller, [0]);
        caller.write_all(&[byte]).unwrap();
        caller.read_exact(&mut echo).unwrap();
        assert_eq!(echo, [byte]);
    }

    fn errand<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        let host = self.host.clone();
        self.runtime.spawn(async move { run_errand(&host, work).await })
    }

    /// Keeps the loop's own thread in an errand, which ends with the number that is sent to it.
    fn send_away(&self) -> (mpsc::Sender<u8>, JoinHandle<u8>) {
        for _ in 0..100 {
            let ((tell_thread, thread), (release, released)) = (mpsc::channel(), mpsc::channel());
            let errand = self.errand(move || {
                tell_thread.send(thread::current()).unwrap();
                released.recv().unwrap()
            });
            if is_loops_own(&thread.recv_timeout(PATIENCE).unwrap()) {
                return (release, errand);
            }
            release.send(0).unwrap();
            outcome(errand);
        }
        panic!("the loop's own thread takes no errands");
    }
}

fn is_loops_own(thread: &thread::Thread) -> bool {
    thread.name() == Some("event-loop")
}

fn outcome<T: Send + 'static>(task: JoinHandle<T>) -> T {
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || done.send(block_on(task).unwrap()));
    outcome.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn a_call_alone_brings_in_the_deputy() {
    let server = Server::start(100 * PATIENCE);
    server.assert_echoes(0);
    for number in 1..=3 {
        let (release, errand) = server.send_away();
        server.assert_echoes(number);
        release.send(number).unwrap();
        assert_eq!(outcome(errand), number);
    }
}

#[test]
fn timers_and_other_errands_go_on_during_an_errand() {
    let server = Server::start(MOMENT);
    let others: [&dyn Fn(); 2] = [
        &|| outcome(server.runtime.spawn(async { tokio::time::sleep(Duration::from_millis(20)).await })),
        &|| assert_eq!(outcome(server.errand(|| 2)), 2),
    ];
    for (number, other) in (1..).zip(others) {
        let (release, errand) = server.send_away();
        other();
        release.send(number).unwrap();
        assert_eq!(outcome(errand), number);
    }
}

#[test]
fn nothing_is_lost_while_the_loop_keeps_changing_hands() {
    let server = Server::start(MOMENT);
    let host = server.host.clone();
    let errands = server.runtime.spawn(async move {
        let mut ran_here = Vec::new();
        for number in 0..5000 {
            let work = move || {
                thread::sleep(Duration::from_micros(number % 100));
                (number, is_loops_own(&thread::current()))
            };
            let (returned, is_own) = run_errand(&host, work).await;
            assert_eq!(returned, number);
            ran_here.push(is_own);
        }
        ran_here
    });
    for byte in (0..=u8::MAX).cycle().take(20_000) {
        server.assert_echoes(byte);
    }
    // The errands come one at a time, so one goes to another thread only after the deputy has stepped in.
    let ran_here = outcome(errands);
    assert!(ran_here.windows(2).any(|pair| pair == [true, false]));
    assert!(ran_here.windows(2).any(|pair| pair == [false, true]));
}
