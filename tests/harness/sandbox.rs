//! A temporary directory that owns the processes started through it and the mounts under it.

use super::{Pid, succeed};
use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

const CAIRN: &str = env!("CARGO_BIN_EXE_cairn");
/// Where `scripts/prepare` installs the suites' Python packages.
const VENV: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/venv/bin");
/// Every process of a sandbox inherits this variable, which is how daemons are found again.
const MARK: &str = "TEST_SANDBOX";
/// A test that is this old is taken to hang.
const LIFETIME: Duration = Duration::from_secs(300);
const LOG_LINES_SHOWN: usize = 25;

pub struct Sandbox {
    root: PathBuf,
    /// A process of its own, so that it cleans up after a test that was killed, too.
    reaper: Child,
}

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox::lasting(LIFETIME)
    }

    /// For a test that is meant to take longer than others may.
    pub fn lasting(lifetime: Duration) -> Sandbox {
        Sandbox::below(&env::temp_dir(), lifetime)
    }

    /// For a test of the page cache. `/tmp` may be a tmpfs, whose files never leave it.
    pub fn on_a_disk() -> Sandbox {
        Sandbox::below(Path::new("/var/tmp"), LIFETIME)
    }

    fn below(directory: &Path, lifetime: Duration) -> Sandbox {
        let root = tempfile::Builder::new().prefix("cairn-test-").tempdir_in(directory).unwrap().keep();
        let root = root.canonicalize().unwrap();
        // Some tests act as a second user.
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        let reaper = Command::new("bash")
            .args(["-c", include_str!("reap.sh"), "reap.sh"])
            .arg(&root)
            .arg(lifetime.as_secs().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Sandbox { root, reaper }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// A command that runs in the root, with the executables under test first on its PATH and a
    /// default cluster of its own. It and all that it starts are killed with the sandbox.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let built = Path::new(CAIRN).parent().unwrap();
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env(MARK, &self.root)
            .env("XDG_DATA_HOME", self.path("xdg"))
            .env("LC_ALL", "C")
            .env("PATH", format!("{}:{VENV}:{}", built.display(), env::var("PATH").unwrap()))
            .stdin(Stdio::null());
        command
    }

    pub fn cairn(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(CAIRN);
        command.args(arguments);
        command
    }

    /// A bash script that stops at its first failure.
    pub fn script(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command.args(["-euo", "pipefail", "-c", script]);
        command
    }

    /// Runs a bash script that must succeed, and gives its standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeed(&mut self.script(script))
    }

    /// Every live process that was started through this sandbox, or by one that was.
    pub fn processes(&self) -> Vec<Pid> {
        let mark = format!("{MARK}={}", self.root.display());
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid))
            .filter(|pid| pid.strings("environ").contains(&mark))
            .collect()
    }

    /// The one process that has all of `words` among its arguments.
    #[track_caller]
    pub fn process_with(&self, words: &[&str]) -> Pid {
        let mut found = self.processes();
        found.retain(|pid| {
            let arguments = pid.arguments();
            words.iter().all(|word| arguments.iter().any(|argument| argument == word))
        });
        assert_eq!(found.len(), 1, "processes with the arguments {words:?}: {found:?}");
        found[0]
    }

    fn show_logs(&self) {
        let directories = [self.path("data/logs"), self.root.clone()];
        for entry in directories.iter().flat_map(fs::read_dir).flatten().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "log") {
                let text = fs::read_to_string(entry.path()).unwrap_or_default();
                let lines: Vec<&str> = text.lines().collect();
                let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
                eprintln!("--- {}\n{}", entry.path().display(), last.join("\n"));
            }
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_logs();
        }
        // `wait` closes the reaper's input first, which sets it to work.
        let _ = self.reaper.wait();
    }
}
