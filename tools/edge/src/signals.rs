//! How a process is asked to stop: by SIGTERM or SIGINT. It should then exit with 0 if it is a server, and
//! with 128 and the signal's number if its work was cut short.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tokio::signal::unix::{SignalKind, signal};

/// The number of the signal that Ctrl-C sends.
pub const INTERRUPT: u8 = SIGINT as u8;

/// Catches the signals from now on. The future gives the number of the first. Call it within a runtime.
pub fn stop_signal() -> io::Result<impl Future<Output = u8>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => SIGTERM as u8,
            _ = interrupt.recv() => INTERRUPT,
        }
    })
}

/// The same for code without a runtime, which looks from time to time. Clones share the flag.
#[derive(Clone)]
pub struct StopFlag(Arc<AtomicUsize>);

impl StopFlag {
    /// Catches the signals from now on.
    pub fn catch() -> io::Result<StopFlag> {
        let number = Arc::new(AtomicUsize::new(0));
        for signal in [SIGTERM, SIGINT] {
            flag::register_usize(signal, number.clone(), signal as usize)?;
        }
        Ok(StopFlag(number))
    }

    /// The number of the last signal that came.
    pub fn signal(&self) -> Option<u8> {
        match self.0.load(Ordering::SeqCst) {
            0 => None,
            number => Some(number as u8),
        }
    }

    pub fn is_set(&self) -> bool {
        self.signal().is_some()
    }
}

/// Lets a second signal end a process that cannot finish, as when it waits on a mount or a full pipe.
pub fn die_of_a_second_signal() -> io::Result<()> {
    let has_come = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        flag::register_conditional_default(signal, has_come.clone())?;
        flag::register(signal, has_come.clone())?;
    }
    Ok(())
}

/// A child's status as a shell would give it.
pub fn code_of(status: ExitStatus) -> u8 {
    status.code().unwrap_or(128 + status.signal().unwrap_or_default()) as u8
}

/// A server that has lost one task must not go on answering with the rest. A standby takes over instead.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Resource, Rlimit, setrlimit};

    /// Runs itself again, as the process that panics.
    #[test]
    fn a_panic_on_any_thread_ends_the_process() {
        if std::env::var_os("PANIC_HERE").is_some() {
            setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
            super::abort_on_panic();
            return drop(std::thread::spawn(|| panic!("a fault")).join());
        }
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            again.args(["a_panic_on_any_thread", "--nocapture"]).env("PANIC_HERE", "1").output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
        assert!(String::from_utf8_lossy(&output.stderr).contains("a fault"));
    }
}
