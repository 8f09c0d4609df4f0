//! Who may do what. Root may do everything, and any other user only what was granted.

use std::fmt;

use tonic::Status;

use crate::proto::{Acl, Family, Result, Settings, Table};

/// In a list of users, it stands for all of them.
pub const EVERYBODY: &str = "*";

/// For whom a call is made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum User {
    /// Servers call each other as root. Where a store has no users, every caller is root.
    Root,
    Named(String),
}

impl User {
    /// Messages and the metadata table have an empty name for root.
    pub fn decode(name: &str) -> User {
        if name.is_empty() { User::Root } else { User::Named(name.to_owned()) }
    }

    pub fn encode(&self) -> String {
        match self {
            User::Root => String::new(),
            User::Named(name) => name.clone(),
        }
    }

    /// Whether an entry in a list of users stands for this one.
    pub fn is_meant_by(&self, entry: &str) -> bool {
        entry == EVERYBODY || matches!(self, User::Named(name) if name == entry)
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            User::Root => f.write_str("root"),
            User::Named(name) => f.write_str(name),
        }
    }
}

fn is_listed(users: &[String], user: &User) -> bool {
    *user == User::Root || users.iter().any(|entry| user.is_meant_by(entry))
}

impl Settings {
    pub fn may_create(&self, user: &User) -> bool {
        is_listed(&self.creators, user)
    }
}

impl Table {
    pub fn is_owned_by(&self, user: &User) -> bool {
        match user {
            User::Root => true,
            User::Named(name) => *name == self.owner,
        }
    }

    fn allows(&self, list: &Option<Acl>, user: &User) -> bool {
        match list {
            Some(list) => is_listed(&list.users, user),
            None => self.is_owned_by(user),
        }
    }

    pub fn may_read(&self, family: &Family, user: &User) -> bool {
        self.allows(&family.readers, user)
    }

    pub fn may_write(&self, family: &Family, user: &User) -> bool {
        self.allows(&family.writers, user)
    }

    pub fn has_reader(&self, user: &User) -> bool {
        self.is_owned_by(user) || self.families.iter().any(|family| self.may_read(family, user))
    }

    pub fn has_writer(&self, user: &User) -> bool {
        self.is_owned_by(user) || self.families.iter().any(|family| self.may_write(family, user))
    }

    /// Whether the user has any right in it, and so may see its name, its families and its tablets.
    pub fn admits(&self, user: &User) -> bool {
        self.has_reader(user) || self.has_writer(user)
    }

    pub fn check_admits(&self, user: &User) -> Result<()> {
        if self.admits(user) {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "{user} has no rights in table {}; its maker gives them with READERS and WRITERS",
            self.name
        )))
    }
}
