//! `cairn grant`, `grants` and `revoke`.

use super::{Admin, Target};
use crate::{
    output::{Table, printable, say, warn},
    units,
};
use anyhow::{Context, Result, bail};
use cairn_wire::{
    cluster::Cluster,
    grant::{Grant, ListedGrant, User},
    ids::Inode,
    master_api::{Change, Question, Reply, Request},
    node::{Kind, Place},
    refusal::Refusal,
    version::Level,
};
use serde_json::json;
use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

/// Write a file with which one client can mount the cluster, or a part of it
///
/// The file has a key of its own, and nothing that lets its holder act as a server or as the operator.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cairn grant lab lab.toml --path /teams/lab\n  cairn mount mnt --cluster lab.toml"
)]
pub struct Give {
    /// What `cairn grants` and `cairn status` call it
    name: String,
    /// The file to make
    file: PathBuf,
    /// The directory that its mounts show, as a path from the root of the cluster
    #[arg(long, value_name = "/DIR", default_value = "/")]
    path: PathBuf,
    /// Allow no change
    #[arg(long)]
    read_only: bool,
    /// Make every call this user's, whoever makes it
    #[arg(long = "as", value_name = "UID:GID", value_parser = parse_user)]
    user: Option<User>,
    #[command(flatten)]
    target: Target,
}

fn parse_user(text: &str) -> Result<User, String> {
    let (uid, gid) = text.split_once(':').unwrap_or_default();
    match (uid.parse(), gid.parse()) {
        (Ok(uid), Ok(gid)) => Ok(User { uid, gid }),
        _ => Err("expected two numbers, such as 1000:1000".into()),
    }
}

fn is_refusal(error: &anyhow::Error, refusal: &Refusal) -> bool {
    error.downcast_ref() == Some(refusal)
}

async fn find_directory(admin: &Admin, path: &Path) -> Result<Inode> {
    let mut directory = Inode::ROOT;
    for step in path.components() {
        let name = match step {
            Component::Normal(name) => name.as_bytes(),
            Component::RootDir | Component::CurDir => continue,
            Component::ParentDir | Component::Prefix(_) => bail!("it must not have .. in it"),
        };
        let question =
            Question::Lookup { place: Place::new(directory, name), lease: None, level: Level::OWN };
        directory = match admin.call(&Request::Ask(question)).await {
            Ok(Reply::View(view)) if view.attr.kind == Kind::Directory => view.attr.inode,
            Ok(_) => bail!("{} is not a directory", step.as_os_str().display()),
            Err(error) if is_refusal(&error, &Refusal::NotFound) => {
                bail!(
                    "the cluster has no such directory; give its path from the cluster's root, not from this machine's"
                )
            }
            Err(error) => return Err(error),
        };
    }
    Ok(directory)
}

impl Give {
    pub async fn run(self) -> Result<()> {
        let (admin, file) = (self.target.connect()?, self.file.display());
        admin.cluster.check_is_operators()?;
        if self.file.symlink_metadata().is_ok() {
            bail!("{file} exists; delete it, or name another file");
        }
        let root = find_directory(&admin, &self.path)
            .await
            .with_context(|| format!("--path {}", self.path.display()))?;
        let mut cluster = admin.cluster.clone();
        cluster.masters = admin.status().await?.masters.into_iter().map(|master| master.address).collect();
        while !self.try_new_key(&admin, &cluster, root).await? {}
        if cluster.masters.iter().all(|address| units::is_loopback(address)) {
            warn("the masters listen on loopback, so the file works only on this machine");
        }
        let access = if self.read_only { "read" } else { "read and write" };
        let user = self.user.map_or("any user".into(), |User { uid, gid }| format!("user {uid}:{gid}"));
        say!(
            "{} may {access} {}, as {user}.",
            self.name,
            printable(Path::new("/").join(&self.path).display().to_string())
        );
        say!("Wrote {file}. Keep it private, and mount with: cairn mount MOUNT --cluster {file}");
        Ok(())
    }

    /// Says whether it worked. Few keys do not: their grant would have another's mark.
    async fn try_new_key(&self, admin: &Admin, cluster: &Cluster, root: Inode) -> Result<bool> {
        let (name, read_only, user) = (self.name.clone(), self.read_only, self.user);
        let own = cluster.with_grant(&name, read_only, user)?;
        let id = own.grant_id()?.context("the grant has no certificate")?;
        // First, so that no grant is left that nobody has the key of.
        own.save(&self.file).with_context(|| format!("cannot write {}", self.file.display()))?;
        let grant = Grant { id, name, root, read_only, user, issuer: cluster.issuer()? };
        let Err(error) = admin.change(Change::Grant(grant)).await else { return Ok(true) };
        if error.is::<Refusal>() {
            fs::remove_file(&self.file)?;
        }
        if is_refusal(&error, &Refusal::Exists) {
            Ok(false)
        } else {
            Err(error.context(format!("cannot grant {}", self.name)))
        }
    }
}

/// List the grants
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn grants --cluster cluster.toml")]
pub struct List {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let admin = self.target.connect()?;
        let mut grants = match admin.call(&Request::Ask(Question::Grants)).await? {
            Reply::Grants(grants) => grants,
            other => return Err(other.unexpected().into()),
        };
        grants.sort_by(|a, b| a.grant.name.cmp(&b.grant.name));
        let issuer = admin.cluster.issuer()?;
        if self.json {
            let describe = |ListedGrant { grant, path }: &ListedGrant| {
                let Grant { name, read_only, user, .. } = grant;
                json!({ "name": name, "path": path, "read_only": read_only, "as": user, "valid": grant.issuer == issuer })
            };
            say!("{}", serde_json::to_string_pretty(&grants.iter().map(describe).collect::<Vec<_>>())?);
        } else if grants.is_empty() {
            say!("There are no grants. Make one with `cairn grant NAME FILE`.");
        } else {
            let row = |ListedGrant { grant, path }: ListedGrant| {
                let access = match grant.read_only {
                    _ if grant.issuer != issuer => "none: the keys have been replaced; grant it again",
                    true => "read",
                    false => "read and write",
                };
                let user = grant.user.map_or("any".into(), |User { uid, gid }| format!("{uid}:{gid}"));
                vec![grant.name, path.unwrap_or("(deleted)".into()), user, access.into()]
            };
            Table {
                headings: &["Name", "Path", "User", "Access"],
                rows: grants.into_iter().map(row).collect(),
            }
            .print();
        }
        Ok(())
    }
}

/// End a grant; within 10 s its mounts can do nothing, even with files that are open
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn revoke lab --cluster cluster.toml")]
pub struct Revoke {
    /// As `cairn grants` lists it
    name: String,
    #[command(flatten)]
    target: Target,
}

impl Revoke {
    pub async fn run(self) -> Result<()> {
        match self.target.connect()?.change(Change::Revoke { name: self.name.clone() }).await {
            Err(error) if is_refusal(&error, &Refusal::NotFound) => {
                bail!("no grant is called {}; see `cairn grants`", self.name)
            }
            revoked => revoked?,
        }
        say!("Revoked {}.", self.name);
        Ok(())
    }
}
