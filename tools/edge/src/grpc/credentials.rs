//! How a caller shows who it is.

use std::sync::Arc;

use parking_lot::Mutex;
use tonic::Status;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::Channel;

use super::users::Users;
use super::{refusal, transport};

/// The call with which etcd's clients log in, and the parts of its messages that a client needs.
const LOG_IN: &str = "/etcdserverpb.Auth/Authenticate";

#[derive(prost::Message)]
struct Login {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    password: String,
}

#[derive(prost::Message)]
struct LoggedIn {
    #[prost(string, tag = 2)]
    token: String,
}

#[derive(Default)]
pub struct Credentials {
    login: Option<(String, String)>,
    /// A server has the users file, and signs its own tokens.
    users: Option<Arc<Users>>,
    token: Mutex<Option<AsciiMetadataValue>>,
    logging_in: tokio::sync::Mutex<()>,
}

impl Credentials {
    pub fn of_user(login: Option<(String, String)>) -> Credentials {
        Credentials { login, ..Credentials::default() }
    }

    pub fn of_root(users: Option<Arc<Users>>) -> Credentials {
        Credentials { users, ..Credentials::default() }
    }

    /// What to send with a call. It logs in through `channel` if it has no token yet.
    pub async fn metadata(&self, channel: &Channel) -> Result<MetadataMap, Status> {
        let mut metadata = MetadataMap::new();
        if self.login.is_none() && self.users.is_none() {
            return Ok(metadata);
        }
        let _alone = self.logging_in.lock().await;
        let known = self.token.lock().clone();
        let token = match known {
            Some(token) => token,
            None => {
                let token = self.new_token(channel).await?.parse().map_err(|_| refusal::BAD_TOKEN)?;
                self.token.lock().insert(token).clone()
            }
        };
        metadata.insert("token", token);
        Ok(metadata)
    }

    async fn new_token(&self, channel: &Channel) -> Result<String, Status> {
        if let Some(users) = &self.users {
            return Ok(users.token_for("root").ok_or(refusal::NO_USER)?);
        }
        let (name, password) = self.login.clone().unwrap_or_default();
        let reply: LoggedIn =
            transport::unary(channel.clone(), MetadataMap::new(), LOG_IN, Login { name, password }).await?;
        Ok(reply.token)
    }

    /// Whether a call failed for a token that has run out. The next call gets a new one.
    pub fn renew_after(&self, status: &Status) -> bool {
        let has_a_way_in = self.login.is_some() || self.users.is_some();
        refusal::BAD_TOKEN.is(status) && has_a_way_in && {
            *self.token.lock() = None;
            true
        }
    }
}
