//! Packs messages into records, and looks after the topic while it publishes them.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::appender::Appender;
use crate::member::Sweeper;
use crate::record::{self, Record};
use crate::{Error, MAX_MESSAGE, Result, Settings, expiry, state};

/// Messages are packed into records of about this size, which fit one frame.
const RECORD: usize = 256 << 10;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

/// Appends messages. Each is published once, and after those of earlier calls.
pub struct Publisher {
    appender: Appender,
    sweeper: Sweeper,
    expire_at: Instant,
}

impl Publisher {
    pub(crate) fn open(dir: &Path) -> Result<Publisher> {
        Ok(Publisher {
            appender: Appender::open(dir)?,
            sweeper: Sweeper::new(dir),
            expire_at: Instant::now(),
        })
    }

    /// Publishes one message, and returns its number once it is stable.
    pub fn publish(&mut self, message: &[u8]) -> Result<u64> {
        Ok(self.publish_all([message])?.start)
    }

    /// Publishes messages in few writes, and returns once they are stable.
    ///
    /// The range spans their numbers. Other publishers' messages may lie between them.
    pub fn publish_all<M: AsRef<[u8]>>(
        &mut self,
        messages: impl IntoIterator<Item = M>,
    ) -> Result<Range<u64>> {
        let (mut records, mut packed, mut count, time) = (Vec::new(), Vec::new(), 0, state::now());
        let mut messages = messages.into_iter().peekable();
        let limit = RECORD.min(self.appender.state().settings.segment_size as usize);
        while let Some(message) = messages.next() {
            let message = message.as_ref();
            if message.len() > MAX_MESSAGE {
                return Err(Error::TooLarge(message.len()));
            }
            record::pack(&mut packed, message);
            count += 1;
            if packed.len() >= limit || messages.peek().is_none() {
                let (count, packed) = (std::mem::take(&mut count), std::mem::take(&mut packed).into());
                records.push(Record::Messages { time, count, packed }.encode());
            }
        }
        self.sweeper.sweep_if_due();
        let numbers = self.appender.append(&records)?;
        if self.appender.has_rolled_over || Instant::now() >= self.expire_at {
            // The messages are published, whatever comes of this. `expire` reports its errors.
            let _ = self.expire();
        }
        Ok(numbers)
    }

    /// Changes the topic's settings for all publishers.
    pub fn configure(&mut self, settings: Settings) -> Result<()> {
        self.appender.append(&[Record::Settings(settings).encode()])?;
        self.expire()
    }

    /// Rolls over and deletes what the settings call for. Publishing does so too, so only an idle topic needs it.
    pub fn expire(&mut self) -> Result<()> {
        self.appender.append(&[])?;
        self.expire_at = Instant::now() + EXPIRY_INTERVAL;
        self.appender.has_rolled_over = false;
        let log = &self.appender.log;
        expiry::expire(&log.dir, log.segment, &log.state.settings)
    }
}
