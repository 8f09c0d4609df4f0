//! The commands that hold something while another command runs: `run`, `elect`, `register`, `join`, `session`.

use std::time::Duration;

use anyhow::Result;
use cairn_edge::report::Report;
use cairn_edge::signals::stop_signal;
use serde_json::json;

use super::args::{Holding, session_id};
use super::log;
use super::process::{self, Ending};
use super::schedule::Turn;
use crate::layout::hex;
use crate::{Client, Lock, Session};

/// The status when the session could not be kept: `EX_TEMPFAIL`.
const LOST: u8 = 75;
/// Tells a command its session, and so tells a `lockd` within it which session waits for it.
const SESSION: &str = "LOCKD_SESSION";
const TOKEN: &str = "LOCKD_TOKEN";
/// How long the end waits to close the session, which otherwise runs out by itself.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn open_session(client: &Client, ttl: Duration) -> Result<Session> {
    let outer = std::env::var(SESSION).ok().and_then(|id| session_id(&id).ok());
    Ok(client.session_within(ttl, outer.unwrap_or(0)).await?)
}

pub(super) async fn close_session(session: Session) {
    if !matches!(tokio::time::timeout(CLOSE_PATIENCE, session.close()).await, Ok(Ok(()))) {
        log("cannot close the session; it will run out by itself");
    }
}

pub(super) async fn run(client: Client, command: Holding, report: Report) -> Result<u8> {
    let turn = match &command {
        Holding::Run { name, every: Some(period), .. } => Some(Turn::begin(&client, name, *period)),
        _ => None,
    };
    let session = open_session(&client, command.hold().ttl).await?;
    let outcome = take_and_hold(&session, &command, turn, report).await;
    close_session(session).await;
    outcome
}

enum Taken {
    Lock(Lock),
    Other,
    Refused { status: u8 },
}

async fn take_if_due(session: &Session, command: &Holding, turn: Option<&Turn>) -> Result<Taken> {
    match (take(session, command).await?, turn) {
        (Taken::Lock(_), Some(turn)) if turn.is_done().await? => Ok(Taken::Refused { status: 0 }),
        (taken, _) => Ok(taken),
    }
}

async fn take(session: &Session, command: &Holding) -> Result<Taken> {
    Ok(match command {
        Holding::Run { name, sharing, nonblock, wait, conflict_exit_code, .. } => {
            let acquire = session.acquire(name, sharing.mode());
            let lock = match wait.or(nonblock.then_some(Duration::ZERO)) {
                None => Some(acquire.await?),
                // A lock that is free is taken, however short the time and however slow the server.
                Some(wait) => match session.try_acquire(name, sharing.mode()).await? {
                    None if !wait.is_zero() => tokio::time::timeout(wait, acquire).await.ok().transpose()?,
                    lock => lock,
                },
            };
            lock.map_or(Taken::Refused { status: *conflict_exit_code }, Taken::Lock)
        }
        Holding::Elect { name, value, .. } => Taken::Lock(session.campaign(name, value.clone()).await?),
        Holding::Register { path, value, .. } => {
            session.register(path, value.clone()).await.map(|_| Taken::Other)?
        }
        Holding::Join { group, member, value, .. } => {
            session.join(group, member, value.clone()).await.map(|()| Taken::Other)?
        }
        Holding::Session(_) => Taken::Other,
    })
}

async fn take_and_hold(
    session: &Session,
    command: &Holding,
    turn: Option<Turn>,
    report: Report,
) -> Result<u8> {
    let hold = command.hold();
    let mut stop = std::pin::pin!(stop_signal()?);
    let taken = tokio::select! {
        biased;
        signal = &mut stop => return Ok(128 + signal),
        taken = take_if_due(session, command, turn.as_ref()) => taken?,
    };
    let token = match &taken {
        Taken::Lock(lock) => Some(lock.token().0),
        Taken::Other => None,
        Taken::Refused { status } => return Ok(*status),
    };
    let id = hex(session.id());
    if let [program, arguments @ ..] = &hold.command[..] {
        let mut child = std::process::Command::new(program);
        child.args(arguments).env(SESSION, id).envs(token.map(|token| (TOKEN, token.to_string())));
        return Ok(match process::supervise(child, session, !hold.leave_running).await? {
            Ending::Finished(status) => {
                if let Some(turn) = turn {
                    turn.mark_done().await?;
                }
                status
            }
            Ending::CutShort(status) => status,
            Ending::Lost => LOST,
        });
    }
    report.line(
        token.map_or(id.clone(), |token| token.to_string()),
        json!({ "session": id, "token": token }),
    )?;
    tokio::select! {
        _ = stop => Ok(0),
        () = session.endangered(Duration::ZERO) => {
            log("cannot renew the session in time");
            Ok(LOST)
        }
    }
}
