//! `cairn demo`.

use crate::{
    daemon,
    layout::Layout,
    mount_table,
    output::{CLOSED_PIPE, say},
    process,
};
use anyhow::{Context, Result, ensure};
use std::{
    env,
    io::{self, Write},
    net::TcpListener,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::Stdio,
};
use tokio::process::{Child, Command};

/// A line that starts with `#` is said, and any other is run. One that ends in `&` runs until the demo ends.
const SCRIPT: &str = r#"
# Start a master and three chunkds, and mount them twice.
cairn up a --dir data
cairn mount b --dir data
# Copy files in through one mount, and see them through the other.
mkdir a/text; for file in "$TEXT"/*; do [ ! -f "$file" ] || cp "$file" "a/text/${file##*/}.txt"; done
ls b/text
# Append to one file from both at once. Every line lands whole, and once.
seq 1 50000 | cairn append a/log & seq 50001 100000 | cairn append b/log; wait $!
sort -n a/log | uniq | wc -l
# Kill a chunkd, and read on.
cat a/text/* a/log | tee expected > a/all; cairn locate a/all
kill -9 $CHUNKD
cmp expected b/all && echo 'the same'
# It is started again by itself.
cairn status --dir data --wait 30s
# Count words.
mr wordcount a/text -o a/counts --quiet
sort -k2nr b/counts/part-* | sed -n 1,5p
# Take a lock. Each grant has a higher token.
lockd serve a/locks --listen $LOCKD &
for turn in 1 2; do lockd --endpoints $LOCKD run demo -- sh -c 'echo token $LOCKD_TOKEN'; done
# Fill a table, and query it.
tabled serve a/tables --listen $TABLED &
(echo word,count; grep -hE '^[a-z]+\s' b/counts/part-* | tr '\t' ,) > a/words.csv
tabled --endpoints $TABLED import words b/words.csv
tabled --endpoints $TABLED shell -e "select * from words where row =^ 'co' limit 5"
# Search.
search crawl b/text --index b/web
search query "$WORDS" --index b/web --limit 2
"#;

/// Go through the whole system on a cluster that is thrown away, printing each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn demo")]
pub struct Args {
    /// A directory of text files to use
    #[arg(long, value_name = "DIR", default_value = "/usr/share/common-licenses")]
    text: PathBuf,
    /// What to search them for
    #[arg(long, default_value = "free software")]
    words: String,
}

struct Stage {
    dir: PathBuf,
    variables: Vec<(&'static str, std::ffi::OsString)>,
    servers: Vec<Child>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let stop = process::stop_requested()?;
        ensure!(
            self.text.is_dir(),
            "{} is no directory; name one of text files with --text",
            self.text.display()
        );
        let beside = env::current_exe()?.with_file_name("");
        for program in ["chunkd", "lockd", "mr", "search", "tabled"] {
            ensure!(beside.join(program).exists(), "the demo needs {program} in {}", beside.display());
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let [lockd, tabled] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0"));
        let variables = vec![
            ("PATH", env::join_paths([beside].into_iter().chain(env::split_paths(&path)))?),
            ("TEXT", std::path::absolute(&self.text)?.into()),
            ("WORDS", self.words.into()),
            ("LOCKD", lockd?.local_addr()?.to_string().into()),
            ("TABLED", tabled?.local_addr()?.to_string().into()),
        ];
        // Not removed on drop, which could reach into a mount.
        let dir = mount_table::resolve(&tempfile::Builder::new().prefix("cairn-demo-").tempdir()?.keep())?;
        let mut stage = Stage { dir, variables, servers: Vec::new() };
        let played = tokio::select! {
            played = stage.play() => played,
            () = stop => Err(anyhow::anyhow!("the demo was stopped")),
        };
        played.and(stage.clear().await)?;
        say!("\n# That cluster is gone again. `cairn up MOUNT` starts one to keep.");
        Ok(())
    }
}

impl Stage {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", line]).current_dir(&self.dir).envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn play(&mut self) -> Result<()> {
        // Not `say!`, which on a closed pipe would end the process before it has cleared up.
        let show = |text: &str| io::stdout().write_all(text.as_bytes());
        show(&format!("$ cd {}\n", self.dir.display()))?;
        for line in SCRIPT.trim().lines() {
            if line.starts_with('#') {
                show(&format!("\n{line}\n"))?;
                continue;
            }
            let mut line = line.to_owned();
            if line.contains("$CHUNKD") {
                let chunkd = daemon::holder(&Layout::new(Some(&self.dir.join("data")))?.lock("chunkd-1"))?;
                line = line
                    .replace("$CHUNKD", &chunkd.context("chunkd-1 has ended")?.as_raw_nonzero().to_string());
            }
            show(&format!("$ {line}\n"))?;
            if let Some(server) = line.strip_suffix('&') {
                let mut server = self.command(&format!("exec {server}"));
                self.servers.push(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
            } else {
                let status = self.command(&line).status().await?;
                if status.code() == Some(CLOSED_PIPE.into()) || status.signal() == Some(libc::SIGPIPE) {
                    return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
                }
                ensure!(status.success(), "that command ended with {status}");
            }
        }
        Ok(())
    }

    async fn clear(mut self) -> Result<()> {
        for server in &mut self.servers {
            server.kill().await?;
        }
        let mounts = mount_table::all()?.into_iter();
        for ours in mounts.filter(|mounted| mounted.point.starts_with(&self.dir)) {
            ours.detach()?;
        }
        if Layout::around(&self.dir.join("data/cluster.toml")).is_some() {
            let status = self.command("cairn down --dir data").stdout(Stdio::null()).status().await?;
            ensure!(status.success(), "cannot stop the demo's cluster in {}", self.dir.display());
        }
        std::fs::remove_dir_all(&self.dir).with_context(|| format!("cannot remove {}", self.dir.display()))
    }
}
