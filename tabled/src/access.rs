//! Who may do what. Root, whose name is empty here, may do everything, and any other user only what was granted.

use tonic::Status;

use crate::proto::{Acl, Family, Result, Settings, Table};

/// In a list of users, it stands for all of them.
pub const EVERYBODY: &str = "*";

fn is_listed(users: &[String], user: &str) -> bool {
    user.is_empty() || users.iter().any(|listed| listed == user || listed == EVERYBODY)
}

impl Settings {
    pub fn may_create(&self, user: &str) -> bool {
        is_listed(&self.creators, user)
    }
}

impl Table {
    pub fn is_owned_by(&self, user: &str) -> bool {
        user.is_empty() || user == self.owner
    }

    fn allows(&self, list: &Option<Acl>, user: &str) -> bool {
        match list {
            Some(list) => is_listed(&list.users, user),
            None => self.is_owned_by(user),
        }
    }

    pub fn may_read(&self, family: &Family, user: &str) -> bool {
        self.allows(&family.readers, user)
    }

    pub fn may_write(&self, family: &Family, user: &str) -> bool {
        self.allows(&family.writers, user)
    }

    pub fn has_reader(&self, user: &str) -> bool {
        self.is_owned_by(user) || self.families.iter().any(|family| self.may_read(family, user))
    }

    pub fn has_writer(&self, user: &str) -> bool {
        self.is_owned_by(user) || self.families.iter().any(|family| self.may_write(family, user))
    }

    /// Whether the user has any right in it, and so may see its name, its families and its tablets.
    pub fn admits(&self, user: &str) -> bool {
        self.has_reader(user) || self.has_writer(user)
    }

    pub fn check_admits(&self, user: &str) -> Result<()> {
        if self.admits(user) {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "{user} has no rights in table {}; its maker gives them with READERS and WRITERS",
            self.name
        )))
    }
}
