//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use cairn_edge::grpc::{Connect, Listen};
use cairn_edge::units::{duration, period};
use clap::{Args, Parser, Subcommand};

use crate::Mode;

const EXAMPLES: &str = "\
Examples:
  lockd serve mnt/locks &                 # start more on the same directory as standbys
  lockd run backup -- ./backup.sh         # one at a time in the whole cluster
  lockd set /config/colour blue
  etcdctl get /config/colour";

/// Locks, elections, small files and watches for a cluster, served through etcd's API.
#[derive(Parser)]
#[command(name = "lockd", version, propagate_version = true, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connect: Connect,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve the journal in a directory, as its owner or as a standby
    #[command(after_help = "Example:\n  lockd serve mnt/locks --listen 127.0.0.1:2380")]
    Serve(Serve),
    /// Set a user's password, which is read from standard input
    #[command(after_help = "Example:\n  lockd passwd users ann")]
    Passwd(Passwd),
    #[command(flatten)]
    Holding(Holding),
    #[command(flatten)]
    Locks(Locks),
    #[command(flatten)]
    Files(Files),
}

#[derive(Args)]
pub struct Serve {
    /// The journal's directory, usually on a Cairn mount
    pub dir: PathBuf,
    /// Any address but loopback needs --cert, --key and --users
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:2379")]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub access: Listen,
    /// Refuse writes while keys and leases take more memory than this
    #[arg(long, value_name = "MIB", default_value = "1024")]
    pub quota_mb: NonZeroU32,
    /// Compact past revisions once they take more memory than this
    #[arg(long, value_name = "MIB", default_value = "64")]
    pub history_mb: NonZeroU32,
}

#[derive(Args)]
pub struct Passwd {
    /// The users file, which is created if it is missing
    pub file: PathBuf,
    /// The user; access lists do not bind `root`
    pub name: String,
    /// Remove the user
    #[arg(long)]
    pub delete: bool,
    /// The rounds of PBKDF2
    #[arg(long, value_name = "N", default_value = "600000")]
    pub iterations: NonZeroU32,
}

/// Commands that hold something while a command runs.
#[derive(Subcommand)]
pub enum Holding {
    /// Run a command while holding a lock; its fencing token is in LOCKD_TOKEN
    #[command(mut_arg("command", |command| command.required(true)))]
    #[command(after_help = "Example:\n  lockd run backup --wait 60 -- ./backup.sh")]
    Run {
        name: String,
        #[command(flatten)]
        sharing: Sharing,
        /// Fail at once if the lock is taken
        #[arg(long, short, conflicts_with = "wait")]
        nonblock: bool,
        /// Fail if the lock is not granted within this time
        #[arg(long, short, value_name = "SECONDS", value_parser = duration)]
        wait: Option<Duration>,
        /// The exit status when --nonblock or --wait fails
        #[arg(long, short = 'E', value_name = "N", default_value = "1")]
        conflict_exit_code: u8,
        /// For a job that several machines start at this interval: one runs it, and the others exit with 0
        #[arg(long, value_name = "PERIOD", value_parser = period, conflicts_with_all = ["shared", "permits"])]
        every: Option<Duration>,
        #[command(flatten)]
        hold: Hold,
    },
    /// Wait to lead an election, and lead it with a value
    #[command(after_help = "Example:\n  lockd elect scheduler host-a -- ./schedule.sh")]
    Elect {
        name: String,
        value: String,
        #[command(flatten)]
        hold: Hold,
    },
    /// Bind a path to a value, such as an address
    #[command(after_help = "Example:\n  lockd register /services/web 10.0.0.1:80 -- ./web.sh")]
    Register {
        path: String,
        value: String,
        #[command(flatten)]
        hold: Hold,
    },
    /// Be a member of a group
    #[command(after_help = "Example:\n  lockd join workers host-a -- ./work.sh")]
    Join {
        group: String,
        member: String,
        #[arg(default_value = "")]
        value: String,
        #[command(flatten)]
        hold: Hold,
    },
    /// Keep a session open for `acquire` and `open`; its id is in LOCKD_SESSION
    #[command(after_help = "Example:\n  lockd session -- sh")]
    Session(Hold),
}

impl Holding {
    pub fn hold(&self) -> &Hold {
        let (Holding::Run { hold, .. }
        | Holding::Elect { hold, .. }
        | Holding::Register { hold, .. }
        | Holding::Join { hold, .. }
        | Holding::Session(hold)) = self;
        hold
    }
}

#[derive(Args)]
pub struct Hold {
    /// How long after this process dies the session ends
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = duration)]
    pub ttl: Duration,
    /// Let go when the command ends, even if processes that it started run on
    #[arg(long)]
    pub leave_running: bool,
    /// What to run meanwhile; with none, print the token or the session and hold on until interrupted
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Sharing {
    /// Share the lock with others who pass --shared
    #[arg(long, short, conflicts_with = "permits")]
    shared: bool,
    /// Let this many hold it at once: a counting semaphore
    #[arg(long, value_name = "N")]
    permits: Option<NonZeroU32>,
}

impl Sharing {
    pub fn mode(&self) -> Mode {
        self.permits.map_or(if self.shared { Mode::Shared } else { Mode::Exclusive }, Mode::Permits)
    }
}

#[derive(Args)]
pub struct Claim {
    pub name: String,
    /// The id of an open session
    #[arg(long, value_name = "ID", value_parser = session_id)]
    pub session: i64,
    #[command(flatten)]
    pub sharing: Sharing,
}

#[derive(Subcommand)]
pub enum Locks {
    /// Wait for a lock on behalf of a session, and print its token
    #[command(after_help = "Example:\n  lockd acquire backup --session $LOCKD_SESSION")]
    Acquire(Claim),
    /// The same, but exit with 1 if the lock is taken
    #[command(after_help = "Example:\n  lockd try-acquire backup --shared --session $LOCKD_SESSION")]
    TryAcquire(Claim),
    /// Release a session's lock
    #[command(after_help = "Example:\n  lockd release backup --session $LOCKD_SESSION")]
    Release {
        name: String,
        /// The id of the session
        #[arg(long, value_name = "ID", value_parser = session_id)]
        session: i64,
    },
    /// Exit with 0 if the grant with this token still holds, and with 1 if not
    #[command(after_help = "Example:\n  lockd check backup $LOCKD_TOKEN")]
    Check { name: String, token: i64 },
    /// List who holds a lock and who waits for it
    #[command(after_help = "Example:\n  lockd queue backup")]
    Queue { name: String },
    /// Print the value of an election's leader
    #[command(after_help = "Example:\n  lockd leader scheduler --follow")]
    Leader {
        name: String,
        /// Go on printing each new leader
        #[arg(long, short)]
        follow: bool,
    },
    /// Print a group's view: its number and its members
    #[command(after_help = "Example:\n  lockd members workers")]
    Members {
        group: String,
        /// Go on printing each new view
        #[arg(long, short)]
        follow: bool,
    },
    /// Wait until this many have arrived
    #[command(after_help = "Example:\n  lockd barrier loaded 3")]
    Barrier { name: String, parties: NonZeroU64 },
    /// List the servers
    #[command(after_help = "Example:\n  lockd status --json")]
    Status,
}

#[derive(Subcommand)]
pub enum Files {
    /// Open a file or directory, and print its instance number
    #[command(after_help = "Example:\n  lockd open /config --directory")]
    Open {
        path: String,
        /// Create it if it is missing
        #[arg(long)]
        create: bool,
        /// Create it, and fail if it exists
        #[arg(long)]
        exclusive: bool,
        /// Create a directory
        #[arg(long)]
        directory: bool,
        /// Create it as ephemeral: it is deleted when it is closed or this session ends
        #[arg(long, value_name = "ID", value_parser = session_id)]
        session: Option<i64>,
    },
    /// Close a file, which deletes it if it is ephemeral in this session
    #[command(after_help = "Example:\n  lockd close /alive/host-a --session $LOCKD_SESSION")]
    Close {
        path: String,
        /// The id of the session
        #[arg(long, value_name = "ID", value_parser = session_id)]
        session: i64,
    },
    /// Delete a file or an empty directory
    #[command(visible_alias = "rm")]
    #[command(after_help = "Example:\n  lockd delete /config/colour")]
    Delete { path: String },
    /// Print what is known of a file or directory
    #[command(alias = "get-stat")]
    #[command(after_help = "Example:\n  lockd stat /config/colour")]
    Stat { path: String },
    /// Print a file's contents; with --json, its stat too
    #[command(alias = "get-contents-and-stat")]
    #[command(after_help = "Example:\n  lockd get /config/colour")]
    Get { path: String },
    /// List a directory
    #[command(alias = "read-dir")]
    #[command(after_help = "Example:\n  lockd ls /config")]
    Ls {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Replace a file's contents, or create it, and print its new generation
    #[command(alias = "set-contents")]
    #[command(after_help = "Example:\n  lockd set /config/colour blue --generation 0")]
    Set {
        path: String,
        /// The contents; with none, standard input
        contents: Option<OsString>,
        /// Fail unless the file is at this generation; 0 means that it must not exist
        #[arg(long, value_name = "N")]
        generation: Option<i64>,
    },
    /// Say who may use a path or lock and all below it; `*` is every user
    #[command(after_help = "Example:\n  lockd set-acl /ann --read '*' --write ann --admin ann")]
    SetAcl {
        path: String,
        /// Who may read and watch
        #[arg(long, value_name = "USERS", value_delimiter = ',', required_unless_present_any = ["write", "admin", "inherit"])]
        read: Vec<String>,
        /// Who may write, delete and lock
        #[arg(long, value_name = "USERS", value_delimiter = ',')]
        write: Vec<String>,
        /// Who may change the list
        #[arg(long, value_name = "USERS", value_delimiter = ',')]
        admin: Vec<String>,
        /// Remove the list, so that the one above applies
        #[arg(long, conflicts_with_all = ["read", "write", "admin"])]
        inherit: bool,
    },
    /// Print each change to a file, or to anything below a directory
    #[command(after_help = "Example:\n  lockd watch /config")]
    Watch {
        path: String,
        /// Start at this past revision
        #[arg(long, value_name = "REVISION")]
        from: Option<i64>,
    },
    /// Wait until a path is registered, and print its value
    #[command(after_help = "Example:\n  lockd lookup /services/web")]
    Lookup { path: String },
    /// Add to a counter and print it: a sequencer, or the advance of an event counter
    #[command(visible_alias = "next")]
    #[command(after_help = "Example:\n  lockd advance /counters/orders")]
    Advance {
        path: String,
        #[arg(default_value = "1")]
        amount: u64,
    },
    /// Wait until a counter has reached a number, and print it
    #[command(after_help = "Example:\n  lockd await /counters/orders 100")]
    Await { path: String, count: u64 },
}

pub fn session_id(text: &str) -> Result<i64, String> {
    i64::from_str_radix(text, 16).map_err(|_| "expected the hex digits that `lockd session` gives".to_owned())
}
