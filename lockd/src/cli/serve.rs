//! `lockd serve` and `lockd passwd`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::args::{Listen, Passwd, Serve};
use super::{Report, first_line, log, read, stop_signal};
use crate::server::users::{self, Users};
use crate::{Server, ServerConfig, Tls};

/// How long a stop waits for a stalled mount. Stopping without it loses nothing that was acknowledged.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn serve(args: Serve, ca: Option<&Path>, report: Report) -> Result<()> {
    abort_on_panic();
    let mut config = ServerConfig::new(args.dir, args.listen);
    args.access.apply(&mut config, ca)?;
    config.quota = (args.quota_mb.get() as usize) << 20;
    config.history = (args.history_mb.get() as usize) << 20;
    config.log = log;
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut server = tokio::select! {
        server = Server::start(config) => server?,
        _ = &mut stop => return Ok(()),
    };
    report.line(server.url(), json!({ "url": server.url() }))?;
    tokio::select! {
        error = server.failed() => return Err(error.into()),
        _ = stop => {}
    }
    Ok(tokio::time::timeout(STOP_PATIENCE, server.stop())
        .await
        .context("stopped with the journal stalled")??)
}

impl Listen {
    pub fn apply(self, config: &mut ServerConfig, ca: Option<&Path>) -> Result<()> {
        (config.advertise, config.users) = (self.advertise, self.users);
        ensure!(ca.is_none() || self.cert.is_some(), "a server with --ca needs --cert and --key too");
        if let Some((cert, key)) = self.cert.zip(self.key) {
            config.tls =
                Some(Tls { certificate: read(&cert)?, key: read(&key)?, ca: read(ca.unwrap_or(&cert))? });
        }
        Ok(())
    }
}

/// A server that has lost one task must not go on answering with the rest. A standby takes over instead.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

pub(super) fn passwd(Passwd { file, name, delete, iterations }: Passwd) -> Result<()> {
    ensure!(users::is_valid_name(&name), "a user's name has 1 to 64 letters, digits and ._-@");
    let shown = file.display();
    let text = match fs::read_to_string(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !delete => users::FORMAT.to_owned(),
        text => text.with_context(|| format!("cannot read {shown}"))?,
    };
    Users::parse(&text).map_err(|why| anyhow!("cannot change {shown}: {why}"))?;
    let prefix = format!("{name}:");
    let mut lines: Vec<_> =
        text.lines().filter(|line| !line.trim().starts_with(&prefix)).map(str::to_owned).collect();
    if delete {
        ensure!(lines.len() < text.lines().count(), "{shown} has no user {name}");
    } else {
        let password = read_password()?;
        ensure!(!password.is_empty(), "the password is empty; give it on standard input");
        lines.push(users::line(&name, &password, iterations)?);
    }
    let draft = file.with_added_extension(format!("{}.new", std::process::id()));
    let replace = || {
        let mut new = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        new.write_all((lines.join("\n") + "\n").as_bytes())?;
        new.sync_all()?;
        fs::rename(&draft, &file)
    };
    replace().with_context(|| format!("cannot write {shown}"))
}

fn read_password() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password("Password: ");
    }
    Ok(first_line(&io::read_to_string(io::stdin())?).to_owned())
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
