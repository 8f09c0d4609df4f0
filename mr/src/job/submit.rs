//! Turns what a user asked for into a job on the mount.

use std::fs::{self, File, Permissions};
use std::hash::BuildHasher;
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cairn_tabled_client::interchange::Address;

use super::{Home, Log, Plan, now, output};
use crate::draft::{Draft, Shipment};
use crate::input::{Split, Splitting};
use crate::options::Options;
use crate::parts::SUCCESS;
use crate::place::Place;
use crate::program::{JobSpec, Program};
use crate::shuffle::MAX_PARTITIONS;
use crate::task::Settings;
use crate::xattr;

pub fn submit(draft: Draft<Program>, options: &Options) -> Result<(Home, Log)> {
    ensure!(draft.reducers <= MAX_PARTITIONS, "a job can have at most {MAX_PARTITIONS} reducers");
    let mut splits = splits_of(&draft, options)?;
    let table = options.table();
    let output = match table {
        Some(url) => {
            ensure!(
                options.compress.is_none() && !options.overwrite,
                "a table takes neither --compress nor --overwrite"
            );
            Address::parse(url)?.check()?;
            // Nothing is made there. It says which mount has the job.
            std::env::current_dir()?.join("table")
        }
        None => output::resolve(options, draft.files.iter().chain(&draft.side))?,
    };
    let parent = output.parent().unwrap_or(&output);
    let home = Home::for_output(parent)?;
    home.tidy();
    if !home.workers()?.is_empty() {
        for split in &mut splits {
            if let Some(piece) = split.pieces.first() {
                split.hosts = xattr::hosts(&piece.path, piece.start.midpoint(piece.end));
            }
        }
    }

    let relative = |path: &Path| Place(path.strip_prefix(&home.root).unwrap_or(path).to_owned());
    let (mut side, mut shared) = (draft.side, !table.is_some_and(Address::is_local));
    for piece in splits.iter_mut().flat_map(|split| &mut split.pieces).chain(&mut side) {
        piece.path = relative(&piece.path);
        shared &= piece.path.is_relative();
    }
    let id = new_id();
    let settings = Settings {
        id: id.clone(),
        name: options.name.clone().unwrap_or(draft.name),
        maps: splits.len(),
        reducers: draft.reducers,
        memory: options.memory,
        max_attempts: options.attempts,
        timeout: (options.task_timeout * 1000.0) as u64,
        backups: !options.no_backups,
        output: relative(&output),
        overwrite: options.overwrite,
        compress: options.compress,
        lazy: draft.lazy,
        files: draft.shipments.iter().map(|shipment| Place(shipment.name.clone().into())).collect(),
        table: table.map(|url| (url.to_owned(), now() as i64 * 1000)),
    };
    let plan = Plan {
        settings: JobSpec { program: draft.program, settings },
        splits,
        side,
        submitted: now(),
        shared,
    };
    let started = prepare(&home.scratch(&id), parent, &draft.shipments)
        .and_then(|()| Log::create(&home.log(&id), &plan));
    if started.is_err() {
        let _ = fs::remove_file(home.log(&id));
        let _ = home.clean(&id);
    }
    Ok((home, started?))
}

fn splits_of(draft: &Draft<Program>, options: &Options) -> Result<Vec<Split>> {
    if let Some(readings) = draft.readings {
        let pieces = draft.files.iter().filter(|file| file.length > 0).cloned().collect();
        return Ok(vec![Split { pieces, ..Split::default() }; readings]);
    }
    let file_cost = if matches!(draft.program, Program::Streaming(_)) { 4 << 20 } else { 32 << 10 };
    let splitting = Splitting { bytes: options.split_size, lines: draft.lines_per_map, file_cost };
    splitting.cut(&draft.files, |file| match &draft.program {
        Program::Pattern(pattern) => pattern.quoting(file),
        Program::Script(script) => script.table.quoting(file),
        _ => Ok(None),
    })
}

/// Ids sort by time, to the millisecond.
fn new_id() -> String {
    let time = jiff::Timestamp::now();
    let random = std::hash::RandomState::new().hash_one(std::process::id()) & 0xfff;
    format!("{}-{:03}{random:03x}", time.strftime("%Y%m%d-%H%M%S"), now() % 1000)
}

fn prepare(scratch: &Path, output_parent: &Path, shipments: &[Shipment]) -> Result<()> {
    let create = || -> std::io::Result<()> {
        fs::create_dir(scratch)?;
        fs::create_dir(scratch.join("shuffle"))?;
        if let Some(replicas) = xattr::replicas(output_parent) {
            xattr::set_replicas(scratch, &replicas)?;
            xattr::set_replicas(&scratch.join("shuffle"), "1")?;
        }
        File::create_new(scratch.join(SUCCESS)).map(drop)
    };
    create().with_context(|| format!("cannot create {}", scratch.display()))?;
    for shipment in shipments {
        let target = scratch.join("files").join(&shipment.name);
        fs::create_dir_all(target.parent().unwrap_or(scratch))?;
        let shipped =
            if shipment.unpack { unpack(&shipment.source, &target) } else { copy(&shipment.source, &target) };
        shipped.with_context(|| format!("cannot ship {}", shipment.source.display()))?;
    }
    Ok(())
}

/// Every file becomes executable, as in Hadoop.
fn copy(source: &Path, target: &Path) -> Result<()> {
    if source.is_dir() {
        ensure!(!target.starts_with(source.canonicalize()?), "it holds the job's own directory");
        fs::create_dir(target)?;
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            copy(&source.join(&name), &target.join(&name))?;
        }
    } else {
        let mut file = File::create_new(target)?;
        std::io::copy(&mut BufReader::with_capacity(512 << 10, File::open(source)?), &mut file)?;
        file.set_permissions(Permissions::from_mode(0o755))?;
        file.sync_all()?;
    }
    Ok(())
}

fn unpack(archive: &Path, target: &Path) -> Result<()> {
    fs::create_dir(target)?;
    let zip = archive
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("zip") || it.eq_ignore_ascii_case("jar"));
    let (program, flags) = if zip { ("unzip", "-q") } else { ("tar", "-xf") };
    let run = Command::new(program).arg(flags).arg(archive.canonicalize()?).current_dir(target).output();
    let run = run.with_context(|| format!("cannot run {program}"))?;
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr).trim());
    Ok(())
}
