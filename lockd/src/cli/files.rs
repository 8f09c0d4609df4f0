//! The commands on files, names and counters.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, ensure};
use cairn_edge::report::{Report, json_bytes, printable};
use serde_json::{Value, json};

use super::args::Files;
use crate::layout::{self, KeyRange, hex};
use crate::proto::etcd::event;
use crate::proto::lockd::{Acl, DeleteRequest, OpenRequest, Stat};
use crate::{Client, MAX_VALUE};

pub(super) async fn run(client: Client, command: Files, report: Report) -> Result<()> {
    match command {
        Files::Open { path, create, exclusive, directory, session } => {
            let (create, lease) =
                (create || exclusive || directory || session.is_some(), session.unwrap_or(0));
            let node = client
                .call(OpenRequest { path, create, exclusive, directory, lease, ..Default::default() })
                .await?;
            let stat = node.stat.unwrap_or_default();
            report.line(stat.instance, json!({ "created": node.created, "stat": json_stat(&stat) }))?;
        }
        Files::Close { path, session } => {
            let stat = client.at(&path).stat().await?;
            if stat.lease == session && session != 0 {
                client.call(DeleteRequest { path, instance: stat.instance }).await?;
            }
        }
        Files::Delete { path } => client.at(&path).delete().await?,
        Files::Stat { path } => {
            let stat = json_stat(&client.at(&path).stat().await?);
            let fields = stat.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            let line = |(name, value): (_, &Value)| {
                format!("{name}: {}", value.as_str().map_or(value.to_string(), printable))
            };
            report.line(fields.map(line).collect::<Vec<_>>().join("\n"), stat.clone())?;
        }
        Files::Get { path } => {
            let (contents, stat) = client.at(&path).contents_and_stat().await?;
            if report.json {
                report.line("", json!({ "contents": json_bytes(&contents), "stat": json_stat(&stat) }))?;
            } else {
                io::stdout().write_all(&contents)?;
                io::stdout().flush()?;
            }
        }
        Files::Ls { path } => {
            for child in client.at(&path).read_dir().await? {
                let name = printable(child.path.rsplit('/').next().unwrap_or_default());
                report.line(name + if child.directory { "/" } else { "" }, json_stat(&child))?;
            }
        }
        Files::Set { path, contents, generation } => {
            let contents = contents.map_or_else(read_input, |contents| Ok(contents.into_vec()))?;
            let stat = client.at(&path).set_contents(contents, generation).await?;
            report.line(stat.generation, json_stat(&stat))?;
        }
        Files::SetAcl { path, read, write, admin, inherit } => {
            let [read, write, admin] =
                [read, write, admin].map(|users| users.iter().map(|user| user.trim().to_owned()).collect());
            client.at(&path).set_acl((!inherit).then_some(Acl { read, write, admin })).await?;
        }
        Files::Watch { path, from } => {
            watch(&client, layout::trimmed(&path), from.unwrap_or(0), report).await?
        }
        Files::Lookup { path } => {
            let value = client.lookup(&path).await?;
            report.line(printable(&value), json!({ "value": json_bytes(&value) }))?;
        }
        Files::Advance { path, amount } => print_count(client.advance(&path, amount).await?, report)?,
        Files::Await { path, count } => print_count(client.await_count(&path, count).await?, report)?,
    }
    Ok(())
}

fn read_input() -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    io::stdin().take(MAX_VALUE as u64 + 1).read_to_end(&mut contents)?;
    ensure!(contents.len() <= MAX_VALUE, "the input is over the 1.5 MiB that a file may have");
    Ok(contents)
}

fn print_count(count: u64, report: Report) -> io::Result<()> {
    report.line(count, json!({ "count": count }))
}

async fn watch(client: &Client, path: &str, from: i64, report: Report) -> Result<()> {
    let below = KeyRange::prefix(layout::directory_key(path));
    let mut watch =
        client.watch_range(KeyRange { key: path.to_owned().into(), end: below.end.clone() }, from).await?;
    loop {
        for change in watch.next().await? {
            let kv = change.kv.unwrap_or_default();
            if kv.key == path || below.contains(&kv.key) {
                let kind = if change.kind == event::DELETE { "delete" } else { "set" };
                let text =
                    format!("{}\t{kind}\t{}\t{}", kv.mod_revision, printable(&kv.key), printable(&kv.value));
                let (path, contents) = (json_bytes(&kv.key), json_bytes(&kv.value));
                report.line(
                    text,
                    json!({ "revision": kv.mod_revision, "event": kind, "path": path, "contents": contents }),
                )?;
            }
        }
    }
}

fn json_stat(stat: &Stat) -> Value {
    json!({
        "path": stat.path,
        "directory": stat.directory,
        "instance": stat.instance,
        "generation": stat.generation,
        "length": stat.length,
        "session": (stat.lease != 0).then(|| hex(stat.lease)),
        "lock_token": (stat.lock_token != 0).then_some(stat.lock_token),
        "acl": stat.acl.as_ref().map(|acl| json!({ "read": acl.read, "write": acl.write, "admin": acl.admin })),
    })
}
