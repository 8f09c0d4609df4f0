//! The messages on the wire: the part of etcd's v3 API that lockd serves, and its own service. They are generated
//! from the files in `lockd/proto`.
#![allow(missing_docs)]

pub mod etcd;
pub mod lockd;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

pub(crate) use generated::cairn::lockd::journal;

/// A message that the server sends.
pub trait Reply: prost::Message + Default + 'static {
    fn header_mut(&mut self) -> &mut etcd::ResponseHeader;
}

/// A request of a call with one reply.
pub trait Call: prost::Message + Clone + Default + 'static {
    type Reply: Reply;
    /// The call's HTTP path.
    const PATH: &'static str;
    /// Whether making the call twice could differ from making it once.
    const WRITES: bool;
}
