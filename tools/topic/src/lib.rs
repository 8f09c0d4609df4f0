//! Publish-subscribe in one total order, with no server.
//!
//! A topic is a directory of logs. Publishers on any mount append to the newest, and the order in which the
//! filesystem took their writes is the order that every subscriber sees.
//!
//! ```
//! use cairn_topic::{Event, Start, Topic};
//! # let dir = tempfile::tempdir().unwrap();
//! let topic = Topic::open(dir.path())?;
//! topic.publisher()?.publish(b"any bytes")?;
//!
//! let mut subscriber = topic.subscribe_as_group("billing", Start::Oldest)?;
//! let Some(Event::Message(message)) = subscriber.read()? else { panic!() };
//! assert_eq!((message.number, &message.data[..]), (0, &b"any bytes"[..]));
//! subscriber.commit()?;
//! # Ok::<(), cairn_topic::Error>(())
//! ```

mod appender;
mod cli;
mod error;
mod expiry;
mod group;
mod log;
mod member;
mod publisher;
mod record;
mod replay;
mod segment;
mod state;
mod subscriber;

#[doc(hidden)]
pub use cli::{command, main};

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use error::{Error, Result};
pub use member::Member;
pub use publisher::Publisher;
pub use state::{Settings, View};
pub use subscriber::{Event, Message, Start, Subscriber};

use log::Log;
use segment::Segment;

/// The most bytes in a message.
pub const MAX_MESSAGE: usize = 16 << 20;

/// A topic's directory.
#[derive(Clone, Debug)]
pub struct Topic {
    dir: PathBuf,
}

/// What a topic holds now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The numbers of the messages that have not expired.
    pub messages: std::ops::Range<u64>,
    /// The present members.
    pub view: View,
    /// When segments roll over and expire.
    pub settings: Settings,
    /// For each group, the number of the next message that it will get.
    pub groups: BTreeMap<String, u64>,
}

impl Topic {
    /// Opens the topic in `dir`, and creates it, for this user alone, if it is missing.
    pub fn open(dir: impl AsRef<Path>) -> Result<Topic> {
        let dir = dir.as_ref();
        if !Segment::FIRST.path(dir).exists() {
            cairn_edge::store::prepare(dir).map_err(Error::io("create", dir))?;
            cairn_journal::Writer::open(Segment::FIRST.path(dir))?;
            segment::sync_directory(&dir.join(".."))?;
        }
        Topic::open_existing(dir)
    }

    /// Opens the topic in `dir`, which must exist.
    pub fn open_existing(dir: impl AsRef<Path>) -> Result<Topic> {
        let dir = dir.as_ref().to_owned();
        match Segment::FIRST.path(&dir).try_exists().map_err(Error::io("open", &dir))? {
            true => Ok(Topic { dir }),
            false => Err(Error::NoTopic(dir)),
        }
    }

    /// A publisher, whose messages keep their order.
    pub fn publisher(&self) -> Result<Publisher> {
        Publisher::open(&self.dir)
    }

    /// A subscriber that remembers nothing.
    pub fn subscribe(&self, start: Start) -> Result<Subscriber> {
        Subscriber::open(&self.dir, start, None)
    }

    /// A subscriber that resumes where `group` last committed. `start` is for a group that is new.
    ///
    /// A group has one subscriber at a time: another gets [`Error::GroupBusy`].
    pub fn subscribe_as_group(&self, group: &str, start: Start) -> Result<Subscriber> {
        Subscriber::open(&self.dir, start, Some(group::Group::lock(&self.dir, group)?))
    }

    /// Enters the view under a name that no other member has.
    pub fn join(&self, name: &str) -> Result<Member> {
        Member::join(&self.dir, name)
    }

    /// Reads the newest segment to say what the topic holds.
    pub fn status(&self) -> Result<Status> {
        let oldest = Log::open(&self.dir, |_| false)?.state.position.message;
        let mut log = Log::open(&self.dir, |_| true)?;
        log.read_to_end()?;
        let state::State { position, view, settings, .. } = log.state;
        Ok(Status { messages: oldest..position.message, view, settings, groups: group::list(&self.dir)? })
    }
}
