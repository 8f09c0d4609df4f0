//! The options that every client and every server has.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::users::first_line;
use super::{Access, ClientConfig, Tls};
use crate::peers::Sharing;
use crate::units::duration;

/// A server that was started by the command before may not listen yet.
const STARTING_TIME: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// The servers to ask, separated by commas
    #[arg(
        long,
        short,
        global = true,
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "127.0.0.1:2379"
    )]
    pub endpoints: Vec<String>,
    /// The PEM certificate that vouches for the servers; turns TLS on
    #[arg(long, global = true, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// The user to log in as
    #[arg(long, global = true, value_name = "NAME", requires = "password_file")]
    pub user: Option<String>,
    /// A file whose first line is the user's password
    #[arg(long, global = true, value_name = "FILE", requires = "user")]
    pub password_file: Option<PathBuf>,
    /// How long to go on looking for a server that answers
    #[arg(long, global = true, value_name = "SECONDS", default_value = "30", value_parser = duration)]
    pub patience: Duration,
    /// Report as JSON, one value a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Connect {
    pub fn config(&self) -> Result<ClientConfig> {
        let mut config = ClientConfig::new(&self.endpoints);
        config.patience = self.patience;
        config.starting_time = STARTING_TIME;
        config.ca = self.ca.as_deref().map(read).transpose()?;
        if let (Some(user), Some(file)) = (&self.user, &self.password_file) {
            let text =
                String::from_utf8(read(file)?).with_context(|| format!("{} is not UTF-8", file.display()))?;
            config.login = Some((user.clone(), first_line(&text).to_owned()));
        }
        Ok(config)
    }
}

#[derive(Args)]
#[command(about = None)]
pub struct Listen {
    /// Where others reach this server, if not at --listen
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// The server's PEM certificate, which vouches for the other servers too unless --ca is given
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// A file made by `lockd passwd`; turns authentication on for good
    #[arg(long, value_name = "FILE")]
    pub users: Option<PathBuf>,
    #[command(flatten)]
    pub sharing: Sharing,
}

impl Listen {
    /// A server calls others too, so it takes `--ca` from a client's options.
    pub fn access(self, listen: SocketAddr, connect: &Connect) -> Result<Access> {
        let ca = connect.ca.as_deref();
        ensure!(ca.is_none() || self.cert.is_some(), "a server with --ca needs --cert and --key too");
        let tls = match self.cert.zip(self.key) {
            Some((cert, key)) => {
                Some(Tls { certificate: read(&cert)?, key: read(&key)?, ca: read(ca.unwrap_or(&cert))? })
            }
            None => None,
        };
        Ok(Access {
            listen,
            advertise: self.advertise,
            tls,
            users: self.users,
            shared_with: self.sharing.share_with,
        })
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
