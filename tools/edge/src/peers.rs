//! Who may be at the other end of a connection.
//!
//! Loopback is open to every user of a machine, so a server asks the kernel whose its client's socket is. A client
//! needs to do nothing for that, and so stock clients work.
//!
//! A server calls [`admit`] on each connection before it reads from it. If that fails, it answers with the
//! error's text in its own protocol, such as HTTP's 403, and closes the connection.

use std::ffi::CString;
use std::io;
use std::str::FromStr;

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use tokio::net::TcpStream;

use crate::socket_owner;

// The one option that lets others in, for every server to flatten into its command.
#[derive(clap::Args, Clone, Default)]
pub struct Sharing {
    /// Let these local users or @groups connect, besides you and root; `*` is everyone
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    pub share_with: Vec<Account>,
}

/// Some of this machine's users. It is parsed from `USER`, `@GROUP` or `*`, with names or numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    User(u32),
    /// The members of a group, as the system lists them when a connection is made.
    Group(u32),
    Everyone,
}

impl FromStr for Account {
    type Err = String;

    fn from_str(text: &str) -> Result<Account, String> {
        let text = text.trim();
        if text == "*" {
            return Ok(Account::Everyone);
        }
        let cannot_look_up = |error| format!("cannot look up {text}: {error}");
        if let Some(name) = text.strip_prefix('@') {
            let gid = Group::from_name(name).map_err(cannot_look_up)?.map(|group| group.gid.as_raw());
            return gid.or(name.parse().ok()).map(Account::Group).ok_or(format!("there is no group {name}"));
        }
        let uid = User::from_name(text).map_err(cannot_look_up)?.map(|user| user.uid.as_raw());
        let unknown = format!("there is no user {text}; a group is written @{text}");
        uid.or(text.parse().ok()).map(Account::User).ok_or(unknown)
    }
}

impl Account {
    fn includes(self, uid: Uid) -> bool {
        match self {
            Account::User(user) => user == uid.as_raw(),
            Account::Group(group) => groups_of(uid).is_some_and(|all| all.contains(&Gid::from_raw(group))),
            Account::Everyone => true,
        }
    }
}

fn groups_of(uid: Uid) -> Option<Vec<Gid>> {
    let user = User::from_uid(uid).ok()??;
    getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()
}

fn name_of(uid: Uid) -> String {
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

fn denied(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

fn cannot_ask(error: io::Error) -> io::Error {
    denied(format!("cannot ask the kernel whose a connection is: {error}"))
}

/// Whether a client is this user, root, or among `shared_with`. One on another machine is only among everyone.
pub async fn admit(stream: &TcpStream, shared_with: &[Account]) -> io::Result<()> {
    if shared_with.contains(&Account::Everyone) {
        return Ok(());
    }
    let owner = socket_owner::of_connection(stream.peer_addr()?, stream.local_addr()?).map_err(cannot_ask)?;
    let Some(uid) = owner else {
        let why =
            "this server takes only users of its own machine; its owner can start it with --share-with '*'";
        return Err(denied(why.to_owned()));
    };
    if uid == Uid::effective() || uid.is_root() {
        return Ok(());
    }
    // Looking up users may wait for a directory server.
    let shared_with = shared_with.to_vec();
    let check = move || {
        if shared_with.iter().any(|account| account.includes(uid)) {
            return Ok(());
        }
        let (owner, name) = (name_of(Uid::effective()), name_of(uid));
        Err(denied(format!(
            "this server is not shared with {name}; {owner} can start it with --share-with {name}"
        )))
    };
    tokio::task::spawn_blocking(check).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_are_users_groups_or_everyone() {
        assert_eq!("root".parse(), Ok(Account::User(0)));
        assert_eq!("@root".parse(), Ok(Account::Group(0)));
        assert_eq!("4242".parse(), Ok(Account::User(4242)));
        assert_eq!("*".parse(), Ok(Account::Everyone));
        for text in ["", "@", "no such user", "@no such group"] {
            assert!(text.parse::<Account>().is_err(), "{text}");
        }
        assert!(Account::Group(0).includes(Uid::from_raw(0)));
        assert!(!Account::Group(0).includes(Uid::from_raw(65534)));
    }
}
