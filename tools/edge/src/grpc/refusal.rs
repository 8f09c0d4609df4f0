//! Errors that clients recognise by their code and their exact text. Logins follow etcd's, and so do these.

use tonic::{Code, Status};

#[derive(Clone, Copy, Debug)]
pub struct Refusal(pub Code, pub &'static str);

impl Refusal {
    pub fn is(self, status: &Status) -> bool {
        status.code() == self.0 && status.message() == self.1
    }

    /// Refuses if `condition` holds.
    pub fn when(self, condition: bool) -> Result<(), Status> {
        if condition { Err(self.into()) } else { Ok(()) }
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Status {
        Status::new(refusal.0, refusal.1)
    }
}

pub const fn invalid(text: &'static str) -> Refusal {
    Refusal(Code::InvalidArgument, text)
}

pub const TOO_LARGE: Refusal = invalid("etcdserver: request is too large");
pub const BUSY: Refusal = Refusal(Code::ResourceExhausted, "etcdserver: too many requests");
pub const NO_USER: Refusal = invalid("etcdserver: user name is empty");
pub const WRONG_PASSWORD: Refusal = invalid("etcdserver: authentication failed, invalid user ID or password");
pub const BAD_TOKEN: Refusal = Refusal(Code::Unauthenticated, "etcdserver: invalid auth token");
