//! `tabled import` and `tabled export`.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cairn_edge::output::Output;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::interchange::import::Importer;
use crate::interchange::{DEFAULT_FAMILY, Format, export::export};
use crate::{Client, Query};

#[derive(clap::Args)]
pub struct Import {
    /// The table
    table: String,
    /// The file, or - for standard input
    file: PathBuf,
    /// The file's format [default: by its name and content]
    #[arg(long)]
    format: Option<Format>,
    /// The field that is the row's key [default: "row", or else the first column]
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// The family for fields that are not named FAMILY:QUALIFIER
    #[arg(long, default_value = DEFAULT_FAMILY)]
    family: String,
}

#[derive(clap::Args)]
pub struct Export {
    /// The table
    table: String,
    /// The file to create, or - for standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The format [default: by the file's name, or else csv]
    #[arg(long)]
    format: Option<Format>,
    /// Write a record for each version of each cell, with its timestamp
    #[arg(long)]
    cells: bool,
    /// Only the rows whose keys start so
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
}

/// It shows only on a terminal.
fn progress(length: Option<u64>, template: &str) -> Result<ProgressBar> {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
}

impl Import {
    pub async fn run(self, client: Client, json: bool) -> Result<()> {
        let name = self.file.display();
        let (source, length): (Box<dyn Read>, _) = if self.file == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(&self.file).with_context(|| format!("cannot read {name}"))?;
            let length = file.metadata()?.len();
            (Box::new(file), Some(length))
        };
        let bar = progress(
            length,
            if length.is_some() {
                "{bar:40} {bytes}/{total_bytes}, {eta} left"
            } else {
                "{bytes}, {bytes_per_sec}"
            },
        )?;
        let mut importer =
            Importer::open(client, &self.table, &self.family, self.key, crate::proto::now()).await?;
        let read = importer.read(bar.wrap_read(source), self.format.or(Format::of(&self.file))).await;
        let stored = importer.finish().await;
        bar.finish_and_clear();
        let Importer { records, empty, titles, .. } = importer;
        stored.with_context(|| format!("cannot import all of {name}"))?;
        let after = if records == 0 { String::new() } else { format!(" after record {records}") };
        read.with_context(|| format!("cannot import {name}{after}"))?;
        if json {
            return Ok(writeln!(
                io::stdout(),
                "{}",
                serde_json::json!({ "records": records, "empty": empty, "titles": titles })
            )?);
        }
        let note = |count: u64, what: &str| {
            if count == 0 { String::new() } else { format!(" Left out {what}: {count}.") }
        };
        let notes =
            [note(empty, "records with nothing but a key"), note(titles as u64, "lines above the header")]
                .concat();
        Ok(writeln!(
            io::stdout(),
            "Imported {records} record{} into {}.{notes}",
            if records == 1 { "" } else { "s" },
            self.table
        )?)
    }
}

impl Export {
    pub async fn run(self, client: Client) -> Result<()> {
        let (query, shape) = (
            Query::prefix(&self.prefix),
            (self.format.or(Format::of(&self.file)).unwrap_or(Format::Csv), self.cells),
        );
        if self.file == Path::new("-") {
            let bar = if io::IsTerminal::is_terminal(&io::stdout()) {
                ProgressBar::hidden()
            } else {
                progress(None, "{human_pos} rows")?
            };
            return export(&client, &self.table, query, shape, &mut BufWriter::new(io::stdout()), || {
                bar.inc(1)
            })
            .await;
        }
        let bar = progress(None, "{human_pos} rows")?;
        let write = async {
            let mut out = BufWriter::with_capacity(512 << 10, Output::create(&self.file)?);
            export(&client, &self.table, query, shape, &mut out, || bar.inc(1)).await?;
            anyhow::Ok(out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?)
        };
        write.await.with_context(|| format!("cannot export to {}", self.file.display()))
    }
}
