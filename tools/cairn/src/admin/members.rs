//! `cairn add-master` and `cairn remove-master`.

use super::{Admin, Target};
use crate::{
    daemon::POLL,
    output::{say, warn},
    units,
};
use anyhow::{Context, Result, bail};
use cairn_wire::{cluster::Cluster, master_api::Request};
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// A master that was started by the command before may not listen yet.
const STARTING_TIME: Duration = Duration::from_secs(5);
/// A new master copies the whole namespace before it votes.
const CATCHING_UP_TIME: Duration = Duration::from_secs(600);

/// Bring a running master into the group, in place of any other at its address
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn add-master 10.0.0.4:7000 --cluster cluster.toml")]
pub struct Add {
    /// The master, started on an empty directory
    #[arg(value_name = "ADDR", value_parser = units::address)]
    address: String,
    #[command(flatten)]
    target: Target,
}

impl Add {
    pub async fn run(self) -> Result<()> {
        let (admin, address) = (self.target.connect()?, self.address);
        let members = admin.status().await?.masters;
        if let Some(member) =
            members.iter().find(|member| units::is_loopback(&member.address) != units::is_loopback(&address))
        {
            bail!(
                "cannot add {address} beside {}: other machines cannot reach a master on loopback; see `cairn up --advertise`",
                member.address
            );
        }
        let deadline = Instant::now() + STARTING_TIME;
        let identity = loop {
            match admin.identify(&address).await {
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                answer => break answer,
            }
        };
        let identity =
            identity.with_context(|| format!("cannot add {address}; start `cairn master` there first"))?;
        let request = Request::AddMaster { id: identity.id, address: address.clone() };
        change(&admin, &request).await.with_context(|| format!("cannot add {address}"))?;
        report(&admin).await
    }
}

/// Take a master out of the group, dead or alive
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn remove-master 10.0.0.2:7000 --cluster cluster.toml")]
pub struct Remove {
    /// The master, as `cairn status` shows it
    #[arg(value_name = "ADDR", value_parser = units::address)]
    address: String,
    #[command(flatten)]
    target: Target,
}

impl Remove {
    pub async fn run(self) -> Result<()> {
        let (admin, address) = (self.target.connect()?, self.address);
        let members = admin.status().await?.masters;
        let Some(leaving) = members.iter().find(|member| member.address == address) else {
            let known: Vec<&str> = members.iter().map(|member| member.address.as_str()).collect();
            bail!("{address} is not a master of this cluster, which has {}", known.join(", "));
        };
        let left: Vec<_> =
            members.iter().filter(|member| member.voter && member.address != address).collect();
        if left.is_empty() {
            bail!("cannot remove {address}: it is the last master");
        }
        if left.iter().filter(|member| member.up).count() * 2 <= left.len() {
            bail!(
                "cannot remove {address}: too few of the others are up to elect a leader; remove a dead one first"
            );
        }
        let request = Request::RemoveMaster { address: address.clone() };
        change(&admin, &request).await.with_context(|| format!("cannot remove {address}"))?;
        report(&admin).await?;
        if leaving.up {
            say!(
                "Stop the master at {address}, which is process {} there. It does not stop by itself.",
                leaving.pid
            );
        }
        Ok(())
    }
}

pub async fn change(admin: &Admin, request: &Request) -> Result<()> {
    admin.call_within(CATCHING_UP_TIME, request).await.map(drop)
}

/// Writes the group's members into the cluster file, if they differ, and returns them.
pub async fn record(admin: &Admin) -> Result<Vec<String>> {
    let sorted = |mut addresses: Vec<String>| {
        addresses.sort();
        addresses
    };
    let members = sorted(admin.status().await?.masters.into_iter().map(|master| master.address).collect());
    let mut cluster = Cluster::load(&admin.file)?;
    if sorted(std::mem::replace(&mut cluster.masters, members.clone())) != members
        && let Err(error) = cluster.save(&admin.file)
    {
        warn(format!("cannot update masters in {}: {error}; edit it by hand", admin.file.display()));
    }
    Ok(members)
}

async fn report(admin: &Admin) -> Result<()> {
    let members = record(admin).await?;
    say!("The masters are now {}.", members.join(", "));
    say!("Copy {} to the other machines before they next restart.", admin.file.display());
    Ok(())
}
