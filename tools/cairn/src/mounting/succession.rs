//! `cairn keep-mount`: after a swap the keeper runs the new executable in its own place, so that the old one is
//! no longer in use. The process, its lock file and its child stay.

use super::{
    child::Child,
    keeper::Keeper,
    messages::{Link, Setup},
    program::{self, Program, inherit},
    swap::Answer,
};
use crate::process;
use anyhow::{Context, Result};
use cairn_mount::Connection;
use rustix::{fs::MemfdFlags, io::FdFlags, process::Pid};
use serde::{Deserialize, Serialize};
use std::{
    convert::Infallible,
    fs::File,
    io::{BufReader, Seek, Write},
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    path::PathBuf,
};
use tokio::net::UnixListener;

/// Go on as the keeper of a mount; only a keeper runs this
#[derive(clap::Args)]
pub struct Args {
    mount: PathBuf,
    /// The descriptor of a file that holds the keeper's state, with the cluster's secrets
    state: RawFd,
}

/// Another release reads this, so a field that is added must be optional.
#[derive(Serialize, Deserialize)]
struct State {
    setup: Setup,
    server: i32,
    is_asked_to_stop: bool,
    device: RawFd,
    ledger: RawFd,
    program: RawFd,
    listener: RawFd,
    link: RawFd,
    channel: RawFd,
    /// The command that asked for the swap, which is still waiting.
    asker: RawFd,
}

impl Keeper {
    /// Returns only if it has failed.
    pub fn pass_on(&self, child: &mut Child, asker: &mut Link) -> anyhow::Error {
        let Err(error) = self.execute(State {
            setup: self.setup.clone(),
            server: child.pid.as_raw_nonzero().get(),
            is_asked_to_stop: child.is_asked_to_stop,
            device: self.connection.device.as_raw_fd(),
            ledger: self.connection.ledger.as_raw_fd(),
            program: self.program.0.as_raw_fd(),
            listener: self.listener.as_raw_fd(),
            link: child.link.descriptor(),
            channel: child.channel.as_raw_fd(),
            asker: asker.descriptor(),
        });
        error
    }

    fn execute(&self, state: State) -> Result<Infallible> {
        let mut file = File::from(rustix::fs::memfd_create("cairn-keeper", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(&state)?)?;
        file.rewind()?;
        let State { device, ledger, program, listener, link, channel, asker, .. } = state;
        let descriptors = vec![file.as_raw_fd(), device, ledger, program, listener, link, channel, asker];
        let mut command = self.program.command("keep-mount", descriptors.clone());
        let error = command.arg(&self.point).arg(file.as_raw_fd().to_string()).exec();
        program::set_flags(&descriptors, FdFlags::CLOEXEC)?;
        Err(error.into())
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        program::take_own_name();
        let state: State = serde_json::from_reader(BufReader::new(inherit(self.state)?))?;
        state.setup.settings.become_server_anyway();
        process::block_on(async {
            let stop = process::stop_requested()?;
            let (device, ledger) = (inherit(state.device)?, inherit(state.ledger)?);
            let keeper = Keeper {
                point: self.mount,
                connection: Connection { device, ledger, terms: state.setup.terms },
                setup: state.setup,
                program: Program(inherit(state.program)?),
                listener: UnixListener::from_std(OwnedFd::from(inherit(state.listener)?).into())?,
            };
            let child = Child {
                pid: Pid::from_raw(state.server).context("the keeper's state names no server")?,
                link: Link::new(inherit(state.link)?)?,
                channel: inherit(state.channel)?,
                is_asked_to_stop: state.is_asked_to_stop,
            };
            drop(Link::new(inherit(state.asker)?)?.send(&Answer::Done).await);
            keeper.run(child, stop).await
        })
    }
}
