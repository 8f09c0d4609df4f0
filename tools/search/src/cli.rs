//! The `search` command.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cairn_edge::peers::{Account, Sharing};
use cairn_edge::report::Report;
use cairn_edge::signals::stop_signal;
use cairn_edge::units::duration;
use clap::Parser;
use serde_json::{Value, json};
use url::Url;

use crate::address::{Scope, resolve};
use crate::crawl::{self, Fetcher, Options, Tally};
use crate::index::{build::build, fresh, job};
use crate::log::log;
use crate::query::{Found, MOST_RESULTS, Request, Run, Searcher};
use crate::read::apart;
use crate::store::{Store, generation};

/// A following crawl builds the index anew, which also renews PageRank, once so many pages have changed.
const REBUILD_AFTER: usize = 2000;
const EXAMPLES: &str = "\
Examples:
  search crawl https://docs.example.org/ ~/papers --index mnt/web
  search query 'distributed systems book' --index mnt/web
  search serve --index mnt/web --listen 127.0.0.1:8080";

/// Crawls, indexes and searches your own sites and documents.
#[derive(Parser)]
#[command(name = "search", version, propagate_version = true, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Common {
    /// The index's directory, usually on a Cairn mount
    #[arg(long, value_name = "DIR")]
    index: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Fetch sites and directories, and index them. A crawl that was stopped goes on where it was.
    #[command(after_help = "Example:\n  search crawl https://docs.example.org/ --index mnt/web --follow")]
    Crawl {
        /// Where to begin. The crawl stays on these sites, and in these directories.
        #[arg(required = true, value_name = "URL", value_parser = seed)]
        seeds: Vec<Url>,
        #[command(flatten)]
        common: Common,
        /// Keep crawling, and keep the index up with each change
        #[arg(long)]
        follow: bool,
        /// The pause between passes [default: 1, or ten times as long as a pass takes if that is more]
        #[arg(long, value_name = "SECONDS", requires = "follow", value_parser = duration)]
        pause: Option<Duration>,
        #[command(flatten)]
        options: Options,
    },
    /// Show the best pages that have all the words. Also: "a phrase", -without, site:example.org
    #[command(
        after_help = "Example:\n  search query '\"hash map\" -java site:example.org' --index mnt/web --json"
    )]
    Query {
        /// The query. Put one that starts with a dash last, after --
        #[arg(required = true)]
        query: Vec<String>,
        #[command(flatten)]
        common: Common,
        /// How many results to show
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=MOST_RESULTS as i64))]
        limit: u16,
    },
    /// List the pages in the index, highest PageRank first
    #[command(after_help = "Example:\n  search pages --index mnt/web")]
    Pages(Common),
    /// Serve a results page at /, and JSON at /api/search?q=WORDS
    #[command(after_help = "Example:\n  search serve --index mnt/web --listen 127.0.0.1:8080")]
    Serve {
        #[command(flatten)]
        common: Common,
        /// Any address but loopback needs --share-with '*'
        #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
        #[command(flatten)]
        sharing: Sharing,
    },
}

fn seed(text: &str) -> Result<Url> {
    let url = match Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "file")) {
        Some(url) if url.scheme() != "file" => url,
        url => {
            let path = url.and_then(|url| url.to_file_path().ok()).unwrap_or(text.into());
            let path = path
                .canonicalize()
                .context("it is neither a path that exists nor a URL that starts with http:// or https://")?;
            Url::from_file_path(path).ok().context("it is not a path")?
        }
    };
    resolve(&url, "").context("it is too long, or holds a user's name")
}

/// The command line's grammar, for man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the command line of this process. The executable also runs the index's job and the readers of documents.
pub fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args_os();
    match (arguments.next().unwrap_or_default(), arguments.next().unwrap_or_default()) {
        (name, first) if name == job::NAME || first == "--run-task" => return Ok(job::main()),
        (name, _) if name == apart::NAME => {
            return Ok(apart::main().map_or(2, |is_read| u8::from(!is_read)).into());
        }
        _ => {}
    }
    let (command, runtime) = (Cli::parse().command, tokio::runtime::Runtime::new()?);
    let outcome = runtime.block_on(run(command));
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

/// `None` if a signal asked for a stop first.
async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let stop = stop_signal()?;
    tokio::select! {
        done = work => done.map(Some),
        _ = stop => Ok(None),
    }
}

/// Through a server that is running, or if there is none or it ends meanwhile, through one that is started for this.
async fn look<T>(dir: &Path, work: impl AsyncFn(Searcher) -> Result<T>) -> Result<T> {
    if let Some(store) = Store::join(dir).await? {
        match work(Searcher::new(store.client)).await {
            Err(error) if matches!(error.downcast_ref(), Some(cairn_tabled::Error::Unknown(_))) => {}
            done => return done,
        }
    }
    let store = Store::serve(dir).await?;
    let done = work(Searcher::new(store.client.clone())).await;
    store.close().await;
    done
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Crawl { seeds, common, follow, pause, options } => {
            let (store, _alone) = Store::for_crawl(&common.index).await?;
            let scope = Scope(seeds);
            let fetcher = Arc::new(Fetcher::new(&options, &scope, &store.dir)?);
            let done = if follow {
                let crawl = keep_crawling(&store, &fetcher, &options, &scope, pause, common.json);
                until_stopped(crawl).await.map(drop)
            } else {
                let crawl = crawl_once(&store, &fetcher, &options, &scope, common.json);
                until_stopped(crawl).await.and_then(|done| done.context("stopped; run it again to go on"))
            };
            store.close().await;
            done
        }
        Command::Query { query, common, limit } => {
            let request = Request::parse(&query.join(" "))?;
            let (found, _) =
                look(&common.index, async |searcher| searcher.search(&request, 0..limit.into(), 0).await)
                    .await?;
            Ok(print_results(&found, common.json)?)
        }
        Command::Pages(common) => {
            let mut pages = look(&common.index, async |searcher| searcher.pages().await).await?;
            pages.sort_by(|a, b| b.1.total_cmp(&a.1));
            Ok(print_pages(&pages, common.json)?)
        }
        Command::Serve { common, listen, sharing } => {
            ensure!(
                listen.ip().to_canonical().is_loopback() || sharing.share_with.contains(&Account::Everyone),
                "{listen} is not loopback, so whoever reaches it could search and open the indexed files; if you mean that, pass --share-with '*'"
            );
            let listener = tokio::net::TcpListener::bind(listen)
                .await
                .with_context(|| format!("cannot listen on {listen}"))?;
            let store = Store::serve(&common.index).await?;
            let url = format!("http://{}", listener.local_addr()?);
            let done = until_stopped(async {
                Report { json: common.json }.listening(&url)?;
                crate::web::serve(listener, Searcher::new(store.client.clone()), sharing.share_with).await;
                bail!("the server has stopped")
            });
            let done: Result<Option<()>> = done.await;
            store.close().await;
            done.map(drop)
        }
    }
}

fn print_results(results: &[Found], as_json: bool) -> io::Result<()> {
    let mut out = io::stdout();
    if as_json {
        return writeln!(out, "{}", Value::from_iter(results.iter().map(Found::json)));
    }
    if results.is_empty() {
        log("no page matches");
    }
    let (bold, plain) = if out.is_terminal() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    for found in results {
        writeln!(out, "{bold}{}{plain}\n{}", found.title, found.url)?;
        for run in found.runs() {
            match run {
                Run::Plain(text) => write!(out, "{text}")?,
                Run::Marked(word) => write!(out, "{bold}{word}{plain}")?,
            }
        }
        writeln!(out, "\n")?;
    }
    Ok(())
}

fn print_pages(pages: &[(String, f64)], as_json: bool) -> io::Result<()> {
    if as_json {
        let pages = pages.iter().map(|(url, rank)| json!({ "url": url, "rank": rank }));
        return writeln!(io::stdout(), "{}", Value::from_iter(pages));
    }
    for (url, rank) in pages {
        writeln!(io::stdout(), "{rank:.9}  {url}")?;
    }
    Ok(())
}

fn report(tally: &Tally, pages: Option<usize>, as_json: bool) -> io::Result<()> {
    if as_json {
        let mut report = json!(tally);
        report["pages"] = json!(pages);
        return writeln!(io::stdout(), "{report}");
    }
    let Tally { changed, unchanged, removed, absent, skipped, limited } = tally;
    let pages = pages
        .map(|pages| format!(" The index has {pages} page{}.", if pages == 1 { "" } else { "s" }))
        .unwrap_or_default();
    if *limited {
        log("some links were not followed; see --max-depth and --max-pages");
    }
    writeln!(
        io::stdout(),
        "{changed} new or changed, {unchanged} unchanged, {removed} removed, {absent} missing or of other kinds, {skipped} skipped.{pages}"
    )
}

async fn crawl_once(
    store: &Store,
    fetcher: &Arc<Fetcher>,
    options: &Options,
    scope: &Scope,
    as_json: bool,
) -> Result<()> {
    let tally = crawl::pass(store, fetcher, options, scope, None).await?;
    Ok(report(&tally, Some(build(store).await?), as_json)?)
}

async fn keep_crawling(
    store: &Store,
    fetcher: &Arc<Fetcher>,
    options: &Options,
    scope: &Scope,
    pause: Option<Duration>,
    as_json: bool,
) -> Result<()> {
    if generation(&store.client).await?.is_some() {
        build(store).await?;
    } else {
        crawl_once(store, fetcher, options, scope, as_json).await?;
    }
    let (changes, subscriber) = fresh::Changes::open(&store.dir)?;
    let passes = async {
        loop {
            let began = std::time::Instant::now();
            match crawl::pass(store, fetcher, options, scope, Some(&changes)).await {
                Ok(tally) if tally.changed + tally.removed > 0 => report(&tally, None, as_json)?,
                Ok(_) => {}
                Err(error) => log(&format!("{error:#}")),
            }
            let usual = (began.elapsed() * 10).max(Duration::from_secs(1));
            if fresh::count(&store.client).await? > REBUILD_AFTER {
                build(store).await?;
            }
            tokio::time::sleep(pause.unwrap_or(usual)).await;
        }
    };
    tokio::select! {
        ended = passes => ended,
        ended = fresh::follow(&store.client, subscriber) => ended,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::command().debug_assert();
    }
}
