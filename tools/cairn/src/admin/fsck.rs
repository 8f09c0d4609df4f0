//! `cairn fsck`: walks the namespace, and reports what `verify` finds.

use super::{
    Admin, Target,
    harm::Harm,
    verify::{Finding, Verifier},
};
use crate::{
    output::{count, printable, progress, say},
    units::show_size,
};
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    master_api::{Question, Reply, Request},
    node::{Entry, Kind},
    refusal::Refusal,
};
use futures::{StreamExt, stream};
use serde::Serialize;

/// Enough to hide the round trips to the master when files are small.
const FILES_AT_ONCE: usize = 16;

/// Read every replica and shard of every file; exit 0 only if all is whole
///
/// It runs while the cluster serves. Damage that it finds is repaired if a sound copy exists.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn fsck --cluster cluster.toml")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    whole: bool,
    files: u64,
    bytes: u64,
    replicas_read: u64,
    shards_read: u64,
    files_with_faults: u64,
    under_replicated: u64,
    /// Kept only for `--json`; text is printed as it is found.
    findings: Vec<Located>,
}

#[derive(Serialize)]
struct Located {
    path: String,
    #[serde(flatten)]
    finding: Finding,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (admin, mut report) = (self.target.connect()?, Report::default());
        let walked = self.walk(&admin, &mut report).await;
        progress("");
        walked?;
        let mut status = admin.known_status().await?;
        // Each call takes the count a step further.
        while status.chunks.is_partial {
            status = admin.known_status().await?;
        }
        report.under_replicated = status.chunks.under_replicated;
        report.whole = report.files_with_faults + status.chunks.under_replicated + status.chunks.lost == 0;
        if self.json {
            say!("{}", serde_json::to_string_pretty(&report)?);
        } else {
            for risk in &status.at_risk {
                say!(
                    "{}: chunk {} has {} of {} {}",
                    printable(&risk.path),
                    risk.chunk,
                    risk.copies,
                    risk.wanted,
                    if risk.code.is_some() { "shards" } else { "copies" }
                );
            }
            if status.chunks.lost > 0 && status.trash.items > 0 {
                say!("To give up a file that is in the trash, use cairn trash empty.");
            }
            let (files, mut replicas) = (count(report.files, "file"), count(report.replicas_read, "replica"));
            if report.shards_read > 0 {
                replicas += &format!(" and {}", count(report.shards_read, "shard"));
            }
            let verdict = if report.whole { " All is whole." } else { "" };
            say!("Checked {files} of {} in {replicas}.{verdict}", show_size(report.bytes));
        }
        match report.files_with_faults {
            _ if report.whole => Ok(()),
            0 => bail!(
                "copies are lacking for {}",
                count(status.chunks.under_replicated + status.chunks.lost, "chunk")
            ),
            files => bail!("found faults in {}", count(files, "file")),
        }
    }

    async fn walk(&self, admin: &Admin, report: &mut Report) -> Result<()> {
        let verifier = Verifier::new(admin);
        let mut pages = vec![(Inode::ROOT, Vec::new(), Bytes::new())];
        while let Some((directory, path, after)) = pages.pop() {
            let listed = unless_deleted(list(admin, directory, after).await);
            let (entries, more) = listed.with_context(|| format!("cannot list {}/", printable(&path)))?;
            if more && let Some(last) = entries.last() {
                pages.push((directory, path.clone(), last.name.clone()));
            }
            let path_of = |entry: &Entry| [&path[..], b"/", &entry.name].concat();
            let of_kind = |kind| entries.iter().filter(move |entry| entry.kind == kind);
            pages.extend(
                of_kind(Kind::Directory).rev().map(|entry| (entry.inode, path_of(entry), Bytes::new())),
            );
            let checks = stream::iter(of_kind(Kind::File))
                .map(async |entry| (entry, verifier.file(entry.inode).await));
            let mut checks = checks.buffered(FILES_AT_ONCE);
            while let Some((entry, checked)) = checks.next().await {
                let path = path_of(entry);
                let (size, findings) =
                    unless_deleted(checked).with_context(|| format!("cannot check {}", printable(&path)))?;
                report.files += 1;
                report.bytes = report.bytes.saturating_add(size);
                report.files_with_faults +=
                    u64::from(findings.iter().any(|finding| finding.harm != Harm::Incomplete));
                report.replicas_read = verifier.replicas_read.get();
                report.shards_read = verifier.stripes.shards_read.get();
                for finding in findings {
                    self.note(report, &path, finding);
                }
            }
            progress(&format!("{}, {}", count(report.files, "file"), show_size(report.bytes)));
        }
        Ok(())
    }

    fn note(&self, report: &mut Report, path: &[u8], finding: Finding) {
        if self.json {
            return report
                .findings
                .push(Located { path: String::from_utf8_lossy(path).into_owned(), finding });
        }
        let Finding { harm, range, chunkd, detail } = finding;
        let harm = match harm {
            Harm::Lost => "LOST",
            Harm::Damaged => "damaged",
            Harm::Unchecked => "unchecked",
            Harm::Incomplete => "incomplete",
        };
        let end = if range.is_empty() { "end".into() } else { (range.end - 1).to_string() };
        let place = chunkd.map(|address| format!(" on {address}")).unwrap_or_default();
        progress("");
        say!("{}: bytes {}-{end} {harm}{place} ({})", printable(path), range.start, printable(detail));
    }
}

async fn list(admin: &Admin, inode: Inode, after: Bytes) -> Result<(Vec<Entry>, bool)> {
    match admin.call(&Request::Ask(Question::List { inode, after, lease: None, detail: None })).await? {
        Reply::Page { entries, more, .. } => Ok((entries, more)),
        other => Err(other.unexpected().into()),
    }
}

/// What was deleted during the walk has nothing wrong with it.
fn unless_deleted<T: Default>(outcome: Result<T>) -> Result<T> {
    match outcome {
        Err(error) if error.downcast_ref() == Some(&Refusal::NotFound) => Ok(T::default()),
        other => other,
    }
}
