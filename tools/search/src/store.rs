//! An index's directory, and the tabled that serves it.
//!
//! ```text
//! search       "search 1"
//! tables/      a tabled store: `pages`, `state`, `frontier` while a crawl lasts, and `index-N`
//! changes/     a topic, with the key of each page that a following crawl has changed
//! crawling     locked by the one crawl
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cairn_tabled::{Client, ClientConfig, Mutation, Query, Server, ServerConfig};

const FORMAT: &str = "search 1";
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS pages (contents MAX_VERSIONS 3, anchor, links, meta, text) MAX_VERSIONS 1 RETENTION 0;
    CREATE TABLE IF NOT EXISTS state (value MAX_VERSIONS 1) RETENTION 0";
/// A crawl outlasts the death of a server, and of a chunkd under it.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Store {
    pub dir: PathBuf,
    pub client: Client,
    /// As `HOST:PORT`.
    pub address: String,
    server: Option<Server>,
}

fn check(dir: &Path) -> Result<()> {
    let path = dir.join("search");
    let format = fs::read_to_string(&path)
        .with_context(|| format!("{} is not an index; make one with `search crawl`", dir.display()))?;
    ensure!(
        format.trim() == FORMAT,
        "{} has the format {:?}, which this release cannot read; upgrade",
        path.display(),
        format.trim()
    );
    Ok(())
}

pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

impl Store {
    /// Makes the index if it is missing. The file that is returned keeps other crawls out.
    pub async fn for_crawl(dir: &Path) -> Result<(Store, File)> {
        cairn_edge::store::prepare(dir).with_context(|| format!("cannot use {}", dir.display()))?;
        let lock = File::options().create(true).append(true).open(dir.join("crawling"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => bail!("another crawl is at work on {}", dir.display()),
            locked => locked?,
        }
        if !dir.join("search").exists() {
            let draft = dir.join("search.new");
            fs::write(&draft, format!("{FORMAT}\n"))?;
            File::open(&draft)?.sync_all()?;
            fs::rename(draft, dir.join("search"))?;
        }
        let store = Store::serve(dir).await?;
        store.client.execute(TABLES).await?;
        Ok((store, lock))
    }

    /// Runs a tablet server in this process. It shares the work with any others on the directory.
    pub async fn serve(dir: &Path) -> Result<Store> {
        check(dir)?;
        let server = Server::start(ServerConfig::new(dir.join("tables"), ([127, 0, 0, 1], 0).into())).await?;
        let store = Store::at(dir, server.url(), PATIENCE)?;
        Ok(Store { server: Some(server), ..store })
    }

    /// Uses a server that is running already, if one answers.
    pub async fn join(dir: &Path) -> Result<Option<Store>> {
        check(dir)?;
        for url in cairn_tabled::servers_of(dir.join("tables")) {
            let store = Store::at(dir, &url, Duration::from_secs(10))?;
            if store.client.execute("SHOW TABLES").await.is_ok() {
                return Ok(Some(store));
            }
        }
        Ok(None)
    }

    fn at(dir: &Path, url: &str, patience: Duration) -> Result<Store> {
        let mut config = ClientConfig::new([url]);
        config.patience = patience;
        let address = url.trim_start_matches("http://").to_owned();
        Ok(Store { dir: dir.canonicalize()?, client: Client::new(config)?, address, server: None })
    }

    pub async fn close(self) {
        if let Some(server) = self.server {
            server.stop().await;
        }
    }
}

/// When the index that is in use was begun, which also names its table.
pub async fn generation(client: &Client) -> Result<Option<i64>> {
    let row = match client.get("state", Query::row("generation")).await {
        Err(cairn_tabled::Error::NotFound(_)) => None,
        row => row?,
    };
    row.map(|row| Ok(str::from_utf8(&row.cells[0].value)?.parse()?)).transpose()
}

pub async fn set_generation(client: &Client, generation: i64) -> Result<()> {
    Ok(client
        .mutate("state", "generation", [Mutation::set("value", "", generation.to_string())])
        .await
        .map(drop)?)
}
