//! Where Cairn's tools meet the machine and its users. Each of these things is done here once, so that every
//! tool does it alike. The crate serves Cairn's own tools, and may change in any release.
//!
//! | to | use |
//! |---|---|
//! | Serve gRPC, or call a server | `grpc`, with the feature of that name. It checks who is at the other end. |
//! | Serve HTTP | `http`, with the feature of that name. It checks who is at the other end, too. |
//! | Serve anything else | Flatten [`peers::Sharing`] into the command, and pass each connection to [`peers::admit`]. |
//! | Make a store or a scratch directory | [`store::prepare`], before anything else touches the directory |
//! | Write a file that the user named | [`output::Output`] |
//! | Stop on a signal | [`signals::stop_signal`] in a runtime, and [`signals::StopFlag`] without one |
//! | Read a size or a duration | [`units::size`] and [`units::duration`], as clap's `value_parser` |
//! | Print text or JSON | [`report::Report`] |

#[cfg(feature = "grpc")]
pub mod grpc;
pub mod hex;
#[cfg(feature = "http")]
pub mod http;
pub mod output;
pub mod peers;
pub mod report;
pub mod signals;
mod socket_owner;
pub mod store;
pub mod units;
