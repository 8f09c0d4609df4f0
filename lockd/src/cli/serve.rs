//! `lockd serve` and `lockd passwd`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cairn_edge::grpc::Connect;
use cairn_edge::grpc::users::{self, Users, first_line};
use cairn_edge::report::Report;
use cairn_edge::signals::{abort_on_panic, stop_signal};

use super::args::{Passwd, Serve};
use super::log;
use crate::{Server, ServerConfig};

/// How long a stop waits for a stalled mount. Stopping without it loses nothing that was acknowledged.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn serve(args: Serve, connect: &Connect, report: Report) -> Result<()> {
    abort_on_panic();
    let mut config = ServerConfig::with_access(args.dir, args.access.access(args.listen, connect)?);
    config.quota = (args.quota_mb.get() as usize) << 20;
    config.history = (args.history_mb.get() as usize) << 20;
    config.log = log;
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut server = tokio::select! {
        server = Server::start(config) => server?,
        _ = &mut stop => return Ok(()),
    };
    report.listening(server.url())?;
    tokio::select! {
        error = server.failed() => return Err(error.into()),
        _ = stop => {}
    }
    Ok(tokio::time::timeout(STOP_PATIENCE, server.stop())
        .await
        .context("stopped with the journal stalled")??)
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
