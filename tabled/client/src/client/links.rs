//! The connections to servers, and single attempts at calls on them.

use std::collections::HashMap;

use cairn_edge::grpc::{Credentials, transport};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use tonic::Status;
use tonic::transport::Channel;

use crate::proto::{EXECUTE, Op, Ops, Outcome, Outcomes, Result};

/// The server that a client runs in.
pub trait Home: Send + Sync {
    fn execute(&self, ops: Vec<Op>) -> BoxFuture<'static, Result<Vec<Outcome>>>;
}

pub struct Links {
    ca: Option<Vec<u8>>,
    credentials: Credentials,
    /// In a server: its URL, and itself.
    home: Option<(String, Box<dyn Home>)>,
    channels: Mutex<HashMap<String, Channel>>,
}

impl Links {
    pub fn new(
        ca: Option<Vec<u8>>,
        credentials: Credentials,
        home: Option<(String, Box<dyn Home>)>,
    ) -> Links {
        Links { ca, credentials, home, channels: Mutex::default() }
    }

    pub fn channel(&self, url: &str) -> Result<Channel> {
        let mut channels = self.channels.lock();
        if !channels.contains_key(url) {
            channels.insert(
                url.to_owned(),
                transport::channel(url, self.ca.as_deref()).map_err(Status::invalid_argument)?,
            );
        }
        Ok(channels[url].clone())
    }

    /// The token that it shows, after logging in at `url` if need be.
    pub async fn token(&self, url: &str) -> Result<Option<String>> {
        let metadata = self.credentials.metadata(&self.channel(url)?).await?;
        Ok(metadata.get("token").and_then(|token| token.to_str().ok()).map(str::to_owned))
    }

    /// One attempt.
    pub async fn call<Q: Message + 'static, R: Message + Default + 'static>(
        &self,
        url: &str,
        path: &'static str,
        request: Q,
    ) -> Result<R> {
        let channel = self.channel(url)?;
        let metadata = self.credentials.metadata(&channel).await?;
        match transport::unary(channel, metadata, path, request).await {
            Err(status) if self.credentials.renew_after(&status) => {
                Err(Status::unavailable("the login has run out"))
            }
            reply => reply,
        }
    }

    pub async fn execute(&self, url: &str, ops: Vec<Op>) -> Result<Vec<Outcome>> {
        match &self.home {
            Some((own, home)) if own == url => home.execute(ops).await,
            _ => Ok(self.call::<_, Outcomes>(url, EXECUTE, Ops { ops }).await?.outcomes),
        }
    }
}
