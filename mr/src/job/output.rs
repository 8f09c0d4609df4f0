//! Where a job's output goes, and what it may replace.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cairn_edge::output::copy_rights;
use cairn_edge::store::check_mounted;

use crate::input::Piece;
use crate::options::Options;
use crate::parts::{FORMAT, SUCCESS, is_part};

/// Where the output goes, with links resolved, once its parent exists.
pub fn resolve<'a>(options: &Options, inputs: impl Iterator<Item = &'a Piece>) -> Result<PathBuf> {
    let named = &options.output;
    let absolute = std::path::absolute(named).context("the output has no name")?;
    let (Some(parent), Some(name)) = (absolute.parent(), absolute.file_name()) else {
        bail!("{} cannot be an output; name a new directory", named.display());
    };
    check_mounted(parent)
        .and_then(|()| fs::create_dir_all(parent))
        .with_context(|| format!("cannot create {}", parent.display()))?;
    let mut output = parent.canonicalize()?.join(name);
    if output.is_symlink() {
        output =
            output.canonicalize().with_context(|| format!("cannot follow the link {}", named.display()))?;
    }
    let parent = output.parent().unwrap_or(&output);
    let Ok(existing) = output.symlink_metadata() else { return Ok(output) };
    ensure!(
        options.overwrite,
        "the output {} already exists; --overwrite replaces that of an earlier job",
        named.display()
    );
    let check = || {
        ensure!(existing.dev() == parent.metadata()?.dev(), "it is a mount");
        let holds_us = std::env::current_dir().is_ok_and(|here| here.starts_with(&output));
        ensure!(!holds_us, "it holds the current directory");
        for input in inputs.filter(|input| input.rows.is_none()) {
            ensure!(!input.path.canonicalize()?.starts_with(&output), "it holds the input {}", input.name);
        }
        check_replaceable(&output)
    };
    check().with_context(|| format!("will not overwrite {}", named.display()))?;
    Ok(output)
}

/// Only an empty directory may be replaced, or one with nothing but what a job writes. Hadoop and Spark add a checksum
/// `.NAME.crc` for each of those.
pub fn check_replaceable(output: &Path) -> Result<()> {
    ensure!(output.symlink_metadata()?.is_dir(), "it is not a directory that a job made");
    let (mut is_empty, mut has_success) = (true, false);
    for entry in fs::read_dir(output)? {
        let entry = entry?;
        let name = entry.file_name();
        let checksummed = name.as_bytes().strip_prefix(b".").and_then(|rest| rest.strip_suffix(b".crc"));
        let own = checksummed.unwrap_or(name.as_bytes());
        let is_output =
            (own == SUCCESS.as_bytes() || name == FORMAT || is_part(own)) && entry.file_type()?.is_file();
        ensure!(is_output, "it holds {}, which is no part of a job's output", name.display());
        is_empty = false;
        has_success |= name == SUCCESS;
    }
    ensure!(is_empty || has_success, "it has no {SUCCESS}, so it is not a job's output");
    Ok(())
}

/// Gives a new output the rights of the one that it replaces, and its parts those of the first old part.
pub fn keep_rights(old: &Path, new: &Path) -> io::Result<()> {
    let parts_of = |output: &Path| -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(output)?.collect::<io::Result<Vec<_>>>()?;
        Ok(entries
            .iter()
            .filter(|entry| is_part(entry.file_name().as_bytes()))
            .map(|entry| entry.path())
            .collect())
    };
    if let Some(model) = parts_of(old)?.into_iter().min() {
        for part in parts_of(new)? {
            copy_rights(&model, &File::open(part)?)?;
        }
    }
    copy_rights(old, &File::open(new)?)
}
