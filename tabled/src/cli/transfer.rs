//! `tabled import` and `tabled export`.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cairn_edge::output::Output;
use cairn_records::{Charset, DelimitedOptions, Format, Rows, Text};
use cairn_tabled_client::interchange::import::{Counts, Importer, Key};
use cairn_tabled_client::interchange::{DEFAULT_FAMILY, export::export};
use cairn_tabled_client::{Client, Query, limits};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

#[derive(clap::Args)]
pub struct Import {
    /// The table
    table: String,
    /// The file, or - for standard input
    file: PathBuf,
    /// The file's format [default: by its name and content]
    #[arg(long)]
    format: Option<Format>,
    /// The field that is the row's key, or several to join with # [default: "row", or else the first column]
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    key: Vec<String>,
    /// The family for fields that are not named FAMILY:QUALIFIER
    #[arg(long, default_value = DEFAULT_FAMILY)]
    family: String,
    /// The file's encoding, such as windows-1250 [default: UTF-8, UTF-16 by its mark, or else detected]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Charset>,
    #[command(flatten)]
    delimited: DelimitedOptions,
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

fn note_older_versions(cells: u64) {
    if cells > 0 {
        super::log(&format!("left out the older versions of cells, which --cells exports: {cells}"));
    }
}

impl Import {
    pub async fn run(self, client: Client, json: bool) -> Result<()> {
        let name = self.file.display();
        let (source, length): (Box<dyn Read + Send>, _) = if self.file == Path::new("-") {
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
        let failed = || format!("cannot import {name}");
        let file_name = self.file.to_string_lossy();
        let text = Text::open(&file_name, bar.wrap_read(source), &self.encoding.unwrap_or(Charset::Guessed));
        let named: Vec<&str> = self.key.iter().map(String::as_str).collect();
        let (format, options) = (self.format.or(Format::of(&file_name)), &self.delimited);
        let rows = text.and_then(|text| Rows::open(text, format, options, &named, limits::REQUEST));
        let mut rows = rows.with_context(failed)?;
        let titles =
            rows.dialect().and_then(|dialect| dialect.header.as_ref()).map_or(0, |header| header.titles);
        let key = Key { fields: self.key, option: "--key", guesses_row: false };
        let mut importer =
            Importer::open(client, &self.table, &self.family, key, cairn_tabled_client::proto::now()).await?;
        let read = importer.read(&mut rows).await;
        let Counts { records, empty, repeated } = importer.end(read).await.with_context(failed)?;
        bar.finish_and_clear();
        if json {
            return Ok(writeln!(
                io::stdout(),
                "{}",
                serde_json::json!({ "records": records, "empty": empty, "repeated": repeated, "titles": titles })
            )?);
        }
        let note =
            |count: u64, what: &str| if count == 0 { String::new() } else { format!(" {what}: {count}.") };
        let notes = [
            note(repeated, "Records that repeat a key, and are later versions of its row"),
            note(empty, "Left out records with nothing but a key"),
            note(titles as u64, "Left out lines above the header"),
        ]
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
            (self.format.or(Format::of(&self.file.to_string_lossy())).unwrap_or(Format::Csv), self.cells),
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
            .await
            .map(note_older_versions);
        }
        let name = self.file.to_string_lossy();
        ensure!(
            !cairn_records::is_named_as_binary(&name),
            "cannot export to {name}, since an export is text; end the name in .csv, .tsv or .jsonl, or pipe it to a compressor"
        );
        let bar = progress(None, "{human_pos} rows")?;
        let write = async {
            let mut out = BufWriter::with_capacity(512 << 10, Output::create(&self.file)?);
            export(&client, &self.table, query, shape, &mut out, || bar.inc(1))
                .await
                .map(note_older_versions)?;
            anyhow::Ok(out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?)
        };
        write.await.with_context(|| format!("cannot export to {}", self.file.display()))
    }
}
