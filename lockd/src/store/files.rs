//! Chubby's tree of small files.
//!
//! A file is the key that is its path. A directory exists while it has children, or its own key, which is
//! its path and a slash. Claims on locks lie among these keys, and are no part of the tree.

use std::sync::Arc;

use bytes::Bytes;
use tonic::Status;

use super::names::validate_name;
use super::{Caller, Result, Right, Store};
use crate::layout::{self, KeyRange, claimed_lock, directory_key};
use crate::proto::etcd::{Done, KeyValue};
use crate::proto::lockd::*;

fn checked(path: &str) -> Result<&str> {
    validate_name(path.as_bytes())?;
    let path = layout::trimmed(path);
    match path.strip_prefix('/') {
        None => Err(Status::invalid_argument(format!("a path must start with a slash, as in /{path}"))),
        Some(rest) if !rest.is_empty() && rest.split('/').any(|part| matches!(part, "" | "." | "..")) => {
            Err(Status::invalid_argument(format!("{path} has an empty, . or .. component")))
        }
        Some(_) => Ok(path),
    }
}

fn is_a_directory(path: &str) -> Status {
    Status::failed_precondition(format!("{path} is a directory"))
}

fn not_a_directory(path: &str) -> Status {
    Status::failed_precondition(format!("{path} is not a directory"))
}

fn node(stat: Stat) -> Node {
    Node { stat: Some(stat), ..Default::default() }
}

impl Store {
    pub fn open(&mut self, caller: &Caller, request: OpenRequest) -> Result<Node> {
        let path = checked(&request.path)?;
        if !request.create {
            self.authorize(caller, path.as_bytes(), Right::Read)?;
            return Ok(node(self.existing(path, 0)?));
        }
        self.authorize(caller, path.as_bytes(), Right::Write)?;
        match self.stat(path) {
            Some(_) if request.exclusive => Err(Status::already_exists(format!("{path} already exists"))),
            Some(stat) if request.directory && !stat.directory => Err(not_a_directory(path)),
            Some(stat) if !request.directory && stat.directory => Err(is_a_directory(path)),
            Some(stat) if stat.instance != 0 || path == "/" => Ok(node(stat)),
            _ => {
                let key = if request.directory { directory_key(path) } else { path.to_owned() };
                self.create(caller, &key, &request.contents, request.lease)?;
                Ok(Node { created: true, ..node(self.existing(path, 0)?) })
            }
        }
    }

    pub fn get(&mut self, caller: &Caller, request: GetRequest) -> Result<Node> {
        let path = checked(&request.path)?;
        self.authorize(caller, path.as_bytes(), Right::Read)?;
        let stat = self.existing(path, request.instance)?;
        if !request.contents {
            return Ok(node(stat));
        }
        let file = self.file(path).ok_or_else(|| is_a_directory(path))?;
        Ok(Node { contents: file.value.clone(), ..node(stat) })
    }

    pub fn read_dir(&mut self, caller: &Caller, request: ReadDirRequest) -> Result<ReadDirResponse> {
        let path = checked(&request.path)?;
        self.authorize(caller, path.as_bytes(), Right::Read)?;
        if !self.existing(path, request.instance)?.directory {
            return Err(not_a_directory(path));
        }
        let prefix = directory_key(path);
        let mut rest = KeyRange::prefix(prefix.clone());
        let mut children = Vec::new();
        while let Some(kv) = self.first_node(&rest) {
            let slash = kv.key[prefix.len()..].iter().position(|&byte| byte == b'/');
            let child = &kv.key[..slash.map_or(kv.key.len(), |slash| prefix.len() + slash)];
            // Step over a whole subtree: `0` is the byte after the slash.
            rest.key = [child, if slash.is_some() { b"0" } else { b"\0" }].concat().into();
            if child.len() > prefix.len() {
                children.extend(str::from_utf8(child).ok().and_then(|child| self.stat(child)));
            }
        }
        children.sort_by(|a, b| a.path.cmp(&b.path));
        children.dedup_by(|a, b| a.path == b.path);
        Ok(ReadDirResponse { header: None, children })
    }

    pub fn set_contents(&mut self, caller: &Caller, request: SetContentsRequest) -> Result<Node> {
        let path = checked(&request.path)?;
        self.authorize(caller, path.as_bytes(), Right::Write)?;
        let stat = if request.instance == 0 {
            self.stat(path)
        } else {
            Some(self.existing(path, request.instance)?)
        };
        let generation = stat.as_ref().map_or(0, |stat| stat.generation);
        if let Some(expected) = request.generation.filter(|&expected| expected != generation) {
            return Err(Status::aborted(format!("{path} is at generation {generation}, not {expected}")));
        }
        match stat {
            Some(stat) if stat.directory => return Err(is_a_directory(path)),
            Some(stat) => {
                self.check_write(caller, path.as_bytes(), &request.contents, 0)?;
                self.set(path.as_bytes(), &request.contents, stat.lease);
            }
            None => self.create(caller, path, &request.contents, 0)?,
        }
        Ok(node(self.existing(path, 0)?))
    }

    pub fn delete(&mut self, caller: &Caller, request: DeleteRequest) -> Result<Done> {
        let path = checked(&request.path)?;
        self.authorize(caller, path.as_bytes(), Right::Write)?;
        let mut key = path.to_owned();
        if self.existing(path, request.instance)?.directory {
            key = directory_key(path);
            let children = KeyRange { key: format!("{key}\0").into(), ..KeyRange::prefix(key.clone()) };
            if self.first_node(&children).is_some() {
                return Err(Status::failed_precondition(format!("{path} is not empty")));
            }
        }
        self.remove(key.as_bytes());
        Ok(Done::default())
    }

    /// Adds to a counter: a file that holds a decimal number, or counts as 0 while it is missing.
    pub fn add(&mut self, caller: &Caller, request: AddRequest) -> Result<AddResponse> {
        let path = checked(&request.path)?;
        self.authorize(caller, path.as_bytes(), Right::Read)?;
        let old = self.file(path).map_or(Ok(0), |file| layout::counter_value(path, &file.value))?;
        let overflow = || Status::out_of_range(format!("the counter {path} would pass {}", u64::MAX));
        let value = old.checked_add(request.amount).ok_or_else(overflow)?;
        let contents = Bytes::from(value.to_string());
        self.set_contents(caller, SetContentsRequest { path: request.path, contents, ..Default::default() })?;
        Ok(AddResponse { header: None, value })
    }

    fn create(&mut self, caller: &Caller, key: &str, contents: &[u8], lease: i64) -> Result<()> {
        self.check_write(caller, key.as_bytes(), contents, lease)?;
        let mut ancestors = key.match_indices('/').map(|(slash, _)| &key[..slash]);
        if let Some(file) = ancestors.find(|ancestor| self.file(ancestor).is_some()) {
            return Err(not_a_directory(file));
        }
        let looks_like_a_claim = lease != 0 && key.ends_with(&format!("/{}", layout::hex(lease)));
        if looks_like_a_claim || self.history.get(key.as_bytes()).is_some() {
            return Err(Status::invalid_argument(format!(
                "the name {key} is reserved for a claim on a lock"
            )));
        }
        self.set(key.as_bytes(), contents, lease);
        Ok(())
    }

    fn file(&self, path: &str) -> Option<&Arc<KeyValue>> {
        self.history.get(path.as_bytes()).filter(|kv| claimed_lock(kv).is_none() && path != "/")
    }

    fn first_node(&self, range: &KeyRange) -> Option<&Arc<KeyValue>> {
        self.history.range(range).find(|kv| claimed_lock(kv).is_none())
    }

    fn stat(&self, path: &str) -> Option<Stat> {
        let file = self.file(path);
        let directory = KeyRange::prefix(directory_key(path));
        if file.is_none() && path != "/" {
            self.first_node(&directory)?;
        }
        let own = file.or(self.history.get(&directory.key)).cloned().unwrap_or_default();
        Some(Stat {
            path: path.to_owned(),
            directory: file.is_none(),
            instance: own.create_revision,
            generation: own.mod_revision,
            length: own.value.len() as u64,
            lease: own.lease,
            lock_token: self.queues.claims(path.as_bytes()).next().map_or(0, |holder| holder.create_revision),
            acl: self.governing_acl(path.as_bytes()).cloned(),
        })
    }

    fn existing(&self, path: &str, instance: i64) -> Result<Stat> {
        match self.stat(path) {
            Some(stat) if instance == 0 || instance == stat.instance => Ok(stat),
            Some(_) => Err(Status::not_found(format!("{path} was deleted after it was opened"))),
            None => Err(Status::not_found(format!("{path} does not exist"))),
        }
    }
}
