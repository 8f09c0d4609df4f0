//! The command line of `mr run`, which is that of Hadoop's streaming jar.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgMatches;

use super::config::Config;
use super::keys::{Cut, Keys};
use super::selection::Selection;
use super::{Stage, Streaming, command, shipped};
use crate::draft::{Draft, Shipment};
use crate::input;
use crate::options::Options;
use crate::parts::Codec;

const OPTIONS: [&str; 20] = [
    "input",
    "output",
    "mapper",
    "combiner",
    "reducer",
    "numReduceTasks",
    "partitioner",
    "file",
    "files",
    "archives",
    "cmdenv",
    "jobconf",
    "inputformat",
    "outputformat",
    "lazyOutput",
    "verbose",
    "help",
    "overwrite",
    "memory",
    "info",
];
const JAVA_ONLY: [&str; 8] = ["inputreader", "libjars", "conf", "fs", "jt", "io", "mapdebug", "reducedebug"];

/// Hadoop's long options have one dash.
pub fn respell(argument: OsString) -> Result<OsString> {
    Ok(match argument.to_str().and_then(|text| text.strip_prefix('-')) {
        Some("numReduceTasks") => "--reducers".into(),
        Some("info") => "--help".into(),
        Some(name) if OPTIONS.contains(&name) => format!("--{name}").into(),
        Some(name) if JAVA_ONLY.contains(&name) => bail!("mr does not support Hadoop's -{name}"),
        _ => argument,
    })
}

#[derive(clap::Args)]
#[group(id = "streaming")]
pub struct Args {
    /// Files, directories or globs
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    input: Vec<PathBuf>,
    /// The mapper; give one after each -input if they differ [default: cat]
    #[arg(long, value_name = "COMMAND")]
    mapper: Vec<String>,
    /// Runs on each map's sorted output
    #[arg(long, value_name = "COMMAND")]
    combiner: Option<String>,
    /// The reducer, NONE or aggregate [default: cat]
    #[arg(long, value_name = "COMMAND")]
    reducer: Option<String>,
    /// HashPartitioner or KeyFieldBasedPartitioner
    #[arg(long, value_name = "CLASS")]
    partitioner: Option<String>,
    /// Files for each task's directory, as PATH or PATH#NAME; those that a command names go without asking
    #[arg(long, visible_alias = "file", num_args = 1.., value_delimiter = ',', value_name = "PATHS")]
    files: Vec<String>,
    /// Tar or zip archives to unpack there
    #[arg(long, value_delimiter = ',', value_name = "PATHS")]
    archives: Vec<String>,
    /// A variable for the commands' environment
    #[arg(long, value_name = "NAME=VALUE", value_parser = crate::options::assignment)]
    cmdenv: Vec<(String, String)>,
    /// A Hadoop setting, under its old or its new name
    #[arg(short = 'D', long = "jobconf", value_name = "NAME=VALUE", value_parser = crate::options::assignment)]
    settings: Vec<(String, String)>,
    /// TextInputFormat, KeyValueTextInputFormat or NLineInputFormat
    #[arg(long, value_name = "CLASS")]
    inputformat: Option<String>,
    #[arg(long, hide = true)]
    outputformat: Option<String>,
    /// Leave out empty parts
    #[arg(long = "lazyOutput")]
    lazy: bool,
    #[arg(long, hide = true)]
    verbose: bool,
    #[command(flatten)]
    options: Options,
}

fn stage(text: &str) -> Result<Stage> {
    ensure!(!text.trim().is_empty(), "a mapper, combiner or reducer cannot be empty");
    let Some(class) = text.strip_prefix("org.apache.hadoop.").and_then(|name| name.rsplit('.').next()) else {
        return Ok(if text == "aggregate" { Stage::Aggregate } else { Stage::Command(text.to_owned()) });
    };
    Ok(match class {
        "IdentityMapper" | "IdentityReducer" => Stage::Identity,
        "FieldSelectionMapReduce" => Stage::FieldSelection,
        "ValueAggregatorReducer" | "ValueAggregatorCombiner" => Stage::Aggregate,
        _ => bail!("mr cannot run the Java class {text}"),
    })
}

fn local(path: &Path) -> PathBuf {
    path.to_str().and_then(|text| text.strip_prefix("file://")).map_or(path, Path::new).to_owned()
}

/// Hadoop also takes several inputs in one, between commas.
fn separated(input: &Path) -> Vec<PathBuf> {
    match input.to_str().filter(|text| {
        !input.exists() && !text.contains('{') && !text.starts_with(cairn_tabled_client::interchange::SCHEME)
    }) {
        Some(text) => text.split(',').map(|path| local(path.as_ref())).collect(),
        None => vec![local(input)],
    }
}

/// Carries the settings that concern the engine over to its own options.
fn apply(config: &Config, options: &mut Options, input_bytes: u64) -> Result<()> {
    options.name = options.name.take().or(config.get("mapreduce.job.name").map(str::to_owned));
    options.reducers = options.reducers.or(config.parsed("mapreduce.job.reduces")?);
    let split = |bound| config.parsed::<u64>(&format!("mapreduce.input.fileinputformat.split.{bound}"));
    let by_maps = config.parsed::<u64>("mapreduce.job.maps")?.map(|maps| input_bytes.div_ceil(maps.max(1)));
    let most = split("maxsize")?.into_iter().chain(by_maps).min();
    options.split_size =
        options.split_size.or(most.max(split("minsize")?.filter(|&least| least > 1 << 20 || most.is_some())));
    if let Some(millis) = config.parsed::<u64>("mapreduce.task.timeout")? {
        options.task_timeout = millis as f64 / 1000.0;
    }
    let [map, reduce] =
        ["map", "reduce"].map(|phase| config.parsed::<u32>(&format!("mapreduce.{phase}.maxattempts")));
    options.attempts = map?.max(reduce?).unwrap_or(options.attempts);
    options.no_backups |= ["map", "reduce"]
        .iter()
        .any(|phase| config.get(&format!("mapreduce.{phase}.speculative")) == Some("false"));
    if config.parsed("mapreduce.output.fileoutputformat.compress")? == Some(true) {
        options.compress = Some(match config.class("mapreduce.output.fileoutputformat.compress.codec") {
            None | Some("GzipCodec") => Codec::Gzip,
            Some("BZip2Codec") => Codec::Bzip2,
            Some("ZStandardCodec") => Codec::Zstd,
            Some(other) => bail!("mr has no {other}; it has GzipCodec, BZip2Codec and ZStandardCodec"),
        });
    }
    Ok(())
}

impl Args {
    pub fn draft(mut self, matches: &ArgMatches) -> Result<(Draft<Streaming>, Options)> {
        let mut config = Config::default();
        self.settings.iter().for_each(|(name, value)| config.set(name, value));
        if let Some(class) = &self.partitioner {
            config.set("mapreduce.job.partitioner.class", class);
        }
        if let Some(class) = &self.inputformat {
            config.set("mapreduce.job.inputformat.class", class);
        }
        let lines_per_map = match config.class("mapreduce.job.inputformat.class") {
            None | Some("TextInputFormat" | "KeyValueTextInputFormat" | "CombineTextInputFormat") => None,
            Some("NLineInputFormat") => {
                Some(config.parsed("mapreduce.input.lineinputformat.linespermap")?.unwrap_or(1).max(1))
            }
            Some(other) => bail!("mr has no input format {other}"),
        };
        if let Some(class) =
            self.outputformat.as_ref().filter(|class| class.rsplit('.').next() != Some("TextOutputFormat"))
        {
            bail!("mr has no output format {class}");
        }
        let mut files = Vec::new();
        for (input, mapper) in self.input.iter().zip(self.mapper_of_each_input(matches)?) {
            files.extend(input::list(&separated(input), mapper, &self.options.byte_charset())?);
        }
        self.options.output = local(&self.options.output);
        apply(&config, &mut self.options, files.iter().map(|file| file.length).sum())?;

        let none = self.reducer.as_deref() == Some("NONE");
        let reducers = if none { 0 } else { self.options.reducers.unwrap_or(1) };
        let reducer = match self.reducer.as_deref() {
            Some(reducer) if !none => stage(reducer)?,
            _ => Stage::Identity,
        };
        let combiner = self.combiner.as_deref().map(stage).transpose()?;
        let combiner = combiner.or((reducer == Stage::Aggregate).then_some(Stage::Aggregate));
        let mut mappers = self.mapper.iter().map(|text| stage(text)).collect::<Result<Vec<_>>>()?;
        if mappers.is_empty() {
            mappers.push(Stage::Identity);
        }
        let job = Streaming { mappers, combiner, reducer, config, environment: self.cmdenv.clone() };
        // A slip in the settings should show now, and not in a task.
        Keys::new(&job)?;
        Cut::of_map(&job.config).and(Cut::of_reduce(&job.config))?;
        Selection::new(&job.config, "map").and(Selection::new(&job.config, "reduce"))?;
        let shipments = self.shipments()?;
        let draft = Draft::new("streaming", job, files, reducers);
        Ok((Draft { shipments, lines_per_map, lazy: self.lazy, ..draft }, self.options))
    }

    /// Each mapper is for the inputs just before it, or if a mapper comes first, for those just after it.
    fn mapper_of_each_input(&self, matches: &ArgMatches) -> Result<Vec<usize>> {
        let places = |id| matches.indices_of(id).map_or_else(Vec::new, Iterator::collect);
        let (inputs, mappers): (Vec<usize>, Vec<usize>) = (places("input"), places("mapper"));
        if mappers.len() <= 1 {
            return Ok(vec![0; inputs.len()]);
        }
        let lead = usize::from(mappers[0] < inputs[0]);
        let chosen: Vec<usize> =
            inputs.iter().map(|input| mappers.partition_point(|mapper| mapper < input) - lead).collect();
        let paired =
            (0..mappers.len()).all(|mapper| chosen.contains(&mapper)) && !chosen.contains(&mappers.len());
        ensure!(
            paired,
            "with several mappers, give each after its inputs: -input A -mapper M -input B -mapper N"
        );
        Ok(chosen)
    }

    fn shipments(&self) -> Result<Vec<Shipment>> {
        let mut shipments: Vec<Shipment> = Vec::new();
        for (text, unpack) in
            self.files.iter().map(|it| (it, false)).chain(self.archives.iter().map(|it| (it, true)))
        {
            let (source, name) = match text.rsplit_once('#') {
                Some(parts) if !Path::new(text).exists() => parts,
                _ => (text.as_str(), text.as_str()),
            };
            let source = local(source.as_ref());
            source.metadata().with_context(|| format!("cannot ship {}", source.display()))?;
            let name = Path::new(name)
                .file_name()
                .with_context(|| format!("give {text} a name, as in {text}#NAME"))?;
            match shipments.iter().find(|other| other.name == name) {
                Some(other) => {
                    ensure!(other.source == source, "two shipped files are named {}", name.display())
                }
                None => shipments.push(Shipment { source, name: name.into(), unpack }),
            }
        }
        for text in self.mapper.iter().chain(&self.combiner).chain(&self.reducer) {
            // The second splitting finds a script inside `sh -c '…'`.
            let inner =
                text.split(|c: char| c.is_whitespace() || "'\"|&;<>()=".contains(c)).map(str::to_owned);
            for word in command::split(text).words.into_iter().chain(inner) {
                let name: PathBuf =
                    Path::new(&word).components().filter(|part| *part != Component::CurDir).collect();
                let inside = name.components().all(|part| matches!(part, Component::Normal(_)));
                if inside
                    && name.is_file()
                    && !shipped::is_mere_namesake(&name, text)
                    && !shipments.iter().any(|other| name.starts_with(&other.name))
                {
                    shipments.push(Shipment { source: name.clone(), name: name.into(), unpack: false });
                }
            }
        }
        Ok(shipments)
    }
}
