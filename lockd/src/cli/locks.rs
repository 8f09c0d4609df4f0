//! The commands on locks, elections and groups that hold nothing themselves.

use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_edge::report::{Report, json_bytes, printable};
use cairn_edge::signals::stop_signal;
use serde_json::{Map, json};

use super::args::{Claim, Locks};
use super::holding::{close_session, open_session};
use super::log;
use crate::layout::hex;
use crate::proto::etcd::{MemberListRequest, StatusRequest};
use crate::proto::lockd::{EnqueueRequest, QueueRequest, ReleaseRequest};
use crate::{Client, Holder, Token, View};

/// How long a party that was killed still counts at a barrier.
const BARRIER_TTL: Duration = Duration::from_secs(10);
const NO: u8 = 1;

pub(super) async fn run(client: Client, command: Locks, report: Report) -> Result<u8> {
    match command {
        Locks::Acquire(claim) => return acquire(&client, claim, false, report).await,
        Locks::TryAcquire(claim) => return acquire(&client, claim, true, report).await,
        Locks::Release { name, session } => {
            let reply =
                client.call(ReleaseRequest { name: name.clone().into(), lease: session, token: 0 }).await?;
            ensure!(reply.released, "session {} has no claim on {name}", hex(session));
        }
        Locks::Check { name, token } => {
            let holds = client.check(&name, Token(token)).await?;
            report.line(if holds { "valid" } else { "stale" }, json!({ "valid": holds }))?;
            return Ok(if holds { 0 } else { NO });
        }
        Locks::Queue { name } => {
            for claim in client.call(QueueRequest { name: name.into(), holders_only: false }).await?.claims {
                let (token, session, held) = (claim.token, hex(claim.lease), claim.held);
                let text = format!(
                    "{}\t{token}\t{session}\t{}",
                    if held { "holds" } else { "waits" },
                    printable(&claim.value)
                );
                report.line(text, json!({ "held": held, "token": token, "session": session, "value": json_bytes(&claim.value) }))?;
            }
        }
        Locks::Leader { name, follow: false } => {
            let Some(leader) = client.leader(&name).await? else {
                log(&format!("{name} has no leader"));
                return Ok(NO);
            };
            print_leader(&leader, report)?;
        }
        Locks::Leader { name, follow: true } => {
            let mut known = None;
            loop {
                let leader = client.next_leader(&name, known.as_ref()).await?;
                print_leader(known.insert(leader), report)?;
            }
        }
        Locks::Members { group, follow: false } => print_view(&client.view(&group).await?, report)?,
        Locks::Members { group, follow: true } => {
            let mut views = client.views(&group).await?;
            loop {
                print_view(&views.next().await?, report)?;
            }
        }
        Locks::Barrier { name, parties } => {
            let session = open_session(&client, BARRIER_TTL).await?;
            let outcome = tokio::select! {
                signal = stop_signal()? => Ok(128 + signal),
                opened = session.barrier(&name, parties.get()) => opened.map(|()| 0),
            };
            close_session(session).await;
            return Ok(outcome?);
        }
        Locks::Status => status(&client, report).await?,
    }
    Ok(0)
}

async fn acquire(client: &Client, claim: Claim, only_if_free: bool, report: Report) -> Result<u8> {
    let Claim { name, session: lease, sharing } = claim;
    let stop = stop_signal()?;
    let ticket = client.call(EnqueueRequest { only_if_free, ..sharing.mode().request(&name, lease) }).await?;
    let token = ticket.token;
    if !ticket.held {
        if only_if_free {
            return Ok(NO);
        }
        tokio::select! {
            granted = client.await_grant(&name, lease, token) => granted?,
            signal = stop => {
                client.call(ReleaseRequest { name: name.clone().into(), lease, token }).await?;
                return Ok(128 + signal);
            }
        }
    }
    report.line(token, json!({ "token": token }))?;
    Ok(0)
}

fn print_leader(leader: &Holder, report: Report) -> std::io::Result<()> {
    let json = json!({ "value": json_bytes(&leader.value), "token": leader.token.0, "session": hex(leader.session) });
    report.line(printable(&leader.value), json)
}

fn print_view(view: &View, report: Report) -> std::io::Result<()> {
    let names: String = view.members.keys().map(|name| format!("\t{}", printable(name))).collect();
    let members: Map<_, _> =
        view.members.iter().map(|(name, value)| (name.clone(), json_bytes(value))).collect();
    report.line(format!("{}{names}", view.number), json!({ "view": view.number, "members": members }))
}

async fn status(client: &Client, report: Report) -> Result<()> {
    let status = client.call(StatusRequest {}).await?;
    let members = client.call(MemberListRequest {}).await?.members;
    let (revision, epoch, bytes) =
        (status.header.unwrap_or_default().revision, status.raft_term, status.db_size);
    let mut text = format!("epoch {epoch}, revision {revision}, {bytes} bytes");
    let mut servers = Vec::new();
    for member in members {
        let (url, owner) = (member.client_urls.concat(), member.id == status.leader);
        text += &format!("\n{url}\t{}", if owner { "owner" } else { "standby" });
        servers.push(json!({ "url": url, "owner": owner }));
    }
    Ok(report
        .line(text, json!({ "epoch": epoch, "revision": revision, "bytes": bytes, "servers": servers }))?)
}
