//! Chubby's files and directories, and what is made of one file: names and counters.

use bytes::Bytes;

use super::{Client, Error, Lock, Mode, Result, Session};
use crate::layout::{self, KeyRange};
use crate::proto::lockd::*;

/// What [`Client::create`] makes. The default is an empty, permanent file, or the one that is there.
#[derive(Clone, Default)]
pub struct Create {
    request: OpenRequest,
    session: Option<Session>,
}

impl Create {
    /// A file that starts with these contents.
    pub fn file(contents: impl Into<Bytes>) -> Create {
        Create { request: OpenRequest { contents: contents.into(), ..Default::default() }, session: None }
    }

    /// A directory that stays when it is empty.
    pub fn directory() -> Create {
        Create { request: OpenRequest { directory: true, ..Default::default() }, session: None }
    }

    /// Fails with [`Error::Exists`] if the path is taken.
    pub fn exclusive(mut self) -> Create {
        self.request.exclusive = true;
        self
    }

    /// Deletes the node when its handle is closed or `session` ends.
    pub fn ephemeral(self, session: &Session) -> Create {
        Create {
            request: OpenRequest { lease: session.id(), ..self.request },
            session: Some(session.clone()),
        }
    }
}

/// A file or directory. Once that is deleted, calls fail with [`Error::NotFound`], even if the path is used again.
#[derive(Clone)]
pub struct Handle {
    client: Client,
    path: String,
    /// 0 for whatever is at the path.
    instance: i64,
    /// The session of an ephemeral node that this handle created.
    keeper: Option<Session>,
}

impl Client {
    /// A handle on whatever is at `path` at the time of each call. Setting its contents creates a file.
    pub fn at(&self, path: &str) -> Handle {
        Handle { client: self.clone(), path: layout::trimmed(path).to_owned(), instance: 0, keeper: None }
    }

    /// Opens a file or directory that exists.
    pub async fn open(&self, path: &str) -> Result<Handle> {
        Ok(Handle { instance: self.at(path).stat().await?.instance, ..self.at(path) })
    }

    /// Opens a file or directory, and creates it if it is missing. Its parents need not exist.
    pub async fn create(&self, path: &str, how: Create) -> Result<Handle> {
        let node = self.call(OpenRequest { path: path.to_owned(), create: true, ..how.request }).await?;
        let keeper = if node.created { how.session } else { None };
        Ok(Handle { instance: node.stat.unwrap_or_default().instance, keeper, ..self.at(path) })
    }

    /// Waits until the file at `path` exists, and returns its contents.
    pub async fn lookup(&self, path: &str) -> Result<Bytes> {
        self.until(KeyRange::single(self.at(path).path), || self.contents(path)).await
    }

    /// Adds to the counter at `path`, which starts at 0, and returns its new value.
    ///
    /// As a sequencer, it gives each caller `amount` numbers of its own, up to and including that value.
    pub async fn advance(&self, path: &str, amount: u64) -> Result<u64> {
        Ok(self.call(AddRequest { path: path.to_owned(), amount }).await?.value)
    }

    /// Waits until the counter at `path` is at least `target`, and returns it. A target of 0 only reads.
    pub async fn await_count(&self, path: &str, target: u64) -> Result<u64> {
        let reached = || async {
            let count = layout::counter_value(path, &self.contents(path).await?.unwrap_or_default())?;
            Ok((count >= target).then_some(count))
        };
        self.until(KeyRange::single(self.at(path).path), reached).await
    }

    async fn contents(&self, path: &str) -> Result<Option<Bytes>> {
        match self.at(path).contents_and_stat().await {
            Err(Error::NotFound(_)) => Ok(None),
            result => result.map(|(contents, _)| Some(contents)),
        }
    }
}

impl Session {
    /// Binds `path` to `value`, such as an address, for as long as the session lasts. See [`Client::lookup`].
    pub async fn register(&self, path: &str, value: impl Into<Bytes>) -> Result<Handle> {
        self.client().create(path, Create::file(value).exclusive().ephemeral(self)).await
    }
}

impl Handle {
    /// Chubby's GetStat.
    pub async fn stat(&self) -> Result<Stat> {
        Ok(self.get(false).await?.1)
    }

    /// Chubby's GetContentsAndStat.
    pub async fn contents_and_stat(&self) -> Result<(Bytes, Stat)> {
        self.get(true).await
    }

    async fn get(&self, contents: bool) -> Result<(Bytes, Stat)> {
        let node = self
            .client
            .call(GetRequest { path: self.path.clone(), instance: self.instance, contents })
            .await?;
        Ok((node.contents, node.stat.unwrap_or_default()))
    }

    /// A directory's children, by name.
    pub async fn read_dir(&self) -> Result<Vec<Stat>> {
        Ok(self
            .client
            .call(ReadDirRequest { path: self.path.clone(), instance: self.instance })
            .await?
            .children)
    }

    /// Replaces the contents. Given a `generation`, it fails with [`Error::Conflict`] unless the file is at that one.
    pub async fn set_contents(&self, contents: impl Into<Bytes>, generation: Option<i64>) -> Result<Stat> {
        let (path, instance) = (self.path.clone(), self.instance);
        let node = self
            .client
            .call(SetContentsRequest { path, instance, contents: contents.into(), generation })
            .await?;
        Ok(node.stat.unwrap_or_default())
    }

    /// Sets the access list of the path and all below it. With `None` it inherits again.
    pub async fn set_acl(&self, acl: Option<Acl>) -> Result<()> {
        self.client.call(SetAclRequest { path: self.path.clone(), acl }).await.map(drop)
    }

    /// Waits for the lock that has the node's path as its name.
    pub async fn acquire(&self, session: &Session, mode: Mode) -> Result<Lock> {
        let lock = session.acquire(&self.path, mode).await?;
        self.stat().await.map(|_| lock)
    }

    /// Takes that lock if it needs no waiting.
    pub async fn try_acquire(&self, session: &Session, mode: Mode) -> Result<Option<Lock>> {
        let lock = session.try_acquire(&self.path, mode).await?;
        self.stat().await.map(|_| lock)
    }

    /// Deletes a file or an empty directory.
    pub async fn delete(&self) -> Result<()> {
        self.client.call(DeleteRequest { path: self.path.clone(), instance: self.instance }).await.map(drop)
    }

    /// Deletes the node if this handle created it as ephemeral. Other handles hold nothing on the server.
    pub async fn close(self) -> Result<()> {
        if self.keeper.is_none() {
            return Ok(());
        }
        match self.delete().await {
            Err(Error::NotFound(_)) => Ok(()),
            result => result,
        }
    }
}
