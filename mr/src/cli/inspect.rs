//! `mr jobs`, `status`, `logs` and `kill`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::summary::{AttemptSummary, Summary};
use crate::job::{Event, Home, Log, Outcome, now};

#[derive(clap::Args)]
pub struct Which {
    /// A job's id or output, the mount, or the mount and an id [default: your latest job]
    #[arg(value_name = "JOB", num_args = 0..=2)]
    words: Vec<PathBuf>,
}

/// The path with links resolved as far as it exists, and the directory in which it stops existing.
fn resolve(path: &Path) -> Result<(PathBuf, PathBuf)> {
    let path = std::path::absolute(path)?;
    let found =
        path.ancestors().find_map(|above| Some((above.canonicalize().ok()?, path.strip_prefix(above).ok()?)));
    let (existing, rest) = found.with_context(|| format!("cannot find {}", path.display()))?;
    Ok((existing.join(rest), existing))
}

/// The home at or above `place`. With none named, that of the current directory or else of each Cairn mount.
fn homes(place: Option<&Path>) -> Result<Vec<Home>> {
    if let Some(home) = Home::find(&resolve(place.unwrap_or(".".as_ref()))?.1)? {
        return Ok(vec![home]);
    }
    let table = if place.is_none() { std::fs::read_to_string("/proc/self/mounts")? } else { String::new() };
    let mounts = table.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [source, point, kind, ..]
            if kind == "fuse.cairn" || (kind == "fuse" && source.starts_with("cairn")) =>
        {
            Some(point.replace("\\040", " "))
        }
        _ => None,
    });
    Ok(mounts.filter_map(|mount| Home::find(mount.as_ref()).ok().flatten()).collect())
}

/// Oldest first. A job is listed once, though several mounts may show it.
fn all_jobs(place: Option<&Path>) -> Result<Vec<(String, Home)>> {
    let mut jobs = Vec::new();
    for home in homes(place)? {
        jobs.extend(home.jobs()?.into_iter().map(|id| (id, home.clone())));
    }
    jobs.sort_by(|a, b| a.0.cmp(&b.0));
    jobs.dedup_by(|a, b| a.0 == b.0);
    Ok(jobs)
}

fn is_id(word: &Path) -> bool {
    let shape = |(at, c): (usize, char)| if at == 8 || at == 15 { c == '-' } else { c.is_ascii_hexdigit() };
    word.to_str().is_some_and(|text| text.len() > 16 && text.char_indices().all(shape))
}

impl Which {
    /// The latest job that fits. With `unfinished`, that is the only unfinished one, if there is any.
    pub fn find(&self, unfinished: bool) -> Result<(Home, Log)> {
        let id = self.words.iter().find(|word| is_id(word));
        let place = self.words.iter().find(|word| !is_id(word));
        ensure!(
            self.words.len() < 2 || (id.is_some() && place.is_some()),
            "give a mount and a job's id, as `mr jobs` shows it"
        );
        let named = place.map(|place| resolve(place)).transpose()?.map(|(whole, _)| whole);
        let (mut latest, mut open) = (None, Vec::new());
        for (other, home) in all_jobs(place.map(PathBuf::as_path))?.into_iter().rev() {
            let may_matter = latest.is_none() || (unfinished && home.scratch(&other).exists());
            if !may_matter || id.is_some_and(|id| *id != Path::new(&other)) {
                continue;
            }
            let Some(log) = home.open(&other)? else { continue };
            if id.is_some()
                || named
                    .as_ref()
                    .is_none_or(|named| home.root.join(&log.plan.settings.output).starts_with(named))
            {
                if unfinished && log.state.outcome.is_none() {
                    open.push((home, log));
                } else {
                    latest.get_or_insert((home, log));
                }
            }
        }
        if open.len() > 1 {
            let ids: Vec<&str> = open.iter().map(|(_, log)| &*log.plan.settings.id).collect();
            bail!("several jobs are unfinished; name one of {}", ids.join(", "));
        }
        open.pop().or(latest).context("found no such job; `mr jobs MOUNT` lists them")
    }
}

pub fn jobs(mount: Option<&Path>, json: bool) -> Result<()> {
    mount
        .map(|mount| mount.metadata().with_context(|| format!("cannot read {}", mount.display())))
        .transpose()?;
    let mut summaries = Vec::new();
    for (id, home) in all_jobs(mount)? {
        match home.open(&id) {
            Ok(log) => summaries.extend(log.map(|log| Summary::of(&home, &log))),
            Err(error) => writeln!(io::stderr(), "mr: {error:#}")?,
        }
    }
    let mut out = io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&summaries)?)?);
    }
    writeln!(
        out,
        "{:<22}  {:<9}  {:>11}  {:>8}  {:<10}  OUTPUT",
        "JOB", "STATE", "TASKS", "SECONDS", "NAME"
    )?;
    for Summary { id, state, phases, seconds, name, output, .. } in summaries {
        let (done, all) =
            phases.iter().fold((0, 0), |(done, all), phase| (done + phase.done, all + phase.tasks));
        writeln!(
            out,
            "{id:<22}  {state:<9}  {:>11}  {seconds:>8.1}  {name:<10}  {output}",
            format!("{done}/{all}")
        )?;
    }
    Ok(())
}

pub fn status(which: &Which, json: bool) -> Result<()> {
    let (home, log) = which.find(false)?;
    let summary = Summary { attempts: Some(AttemptSummary::all(&log)), ..Summary::of(&home, &log) };
    let text = if json { serde_json::to_string(&summary)? + "\n" } else { summary.to_string() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

pub fn logs(which: &Which) -> Result<()> {
    let mut out = io::stdout().lock();
    for AttemptSummary { attempt, worker, state, note, stderr, .. } in
        AttemptSummary::all(&which.find(false)?.1)
    {
        if !(stderr.is_empty() && note.is_empty()) {
            writeln!(
                out,
                "== {attempt} on {worker}: {state}{}{note}",
                if note.is_empty() { "" } else { ": " }
            )?;
            stderr.lines().try_for_each(|line| writeln!(out, "{line}"))?;
        }
    }
    Ok(())
}

pub fn kill(which: &Which) -> Result<()> {
    let (home, mut log) = which.find(true)?;
    let id = log.plan.settings.id.clone();
    if log.state.outcome.is_none() {
        log.append(&[Event::Kill { at: now() }])?;
    }
    match log.state.outcome {
        Some(Outcome::Killed) => log.sync().and_then(|()| home.clean(&id))?,
        Some(_) => bail!("job {id} has ended already"),
        None => {
            bail!("it is too late to kill job {id}: its output is being committed; `mr resume` finishes that")
        }
    }
    Ok(writeln!(io::stdout(), "killed job {id}")?)
}
