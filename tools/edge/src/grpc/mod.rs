//! Both ends of a gRPC connection: options, TLS, users and calls.
//!
//! A server flattens [`Listen`] into its command, and binds a [`Listener`] with the [`Access`] that results.
//! Calls from other local users are then refused before the server sees them, unless `--share-with` names those
//! users. A client flattens [`Connect`], and makes its channels with [`transport::channel`].

mod authority;
mod calls;
mod config;
mod credentials;
mod listener;
mod options;
pub mod refusal;
pub mod transport;
pub mod users;

pub use authority::Authority;
pub use calls::{Request, Response, read_one, read_stream, read_within, reply_one, reply_stream};
pub use config::{Access, ClientConfig, Tls};
pub use credentials::Credentials;
pub use listener::{ListenError, Listener};
pub use options::{Connect, Listen};

type Result<T, E = tonic::Status> = std::result::Result<T, E>;
