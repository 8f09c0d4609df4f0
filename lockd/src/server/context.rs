//! What every call on the owner has.

use std::sync::Arc;

use futures::FutureExt;

use super::term::{State, Term};
use crate::proto::Reply;
use crate::proto::etcd::ResponseHeader;
use crate::store::{Caller, Result};

/// One call on the owner.
#[derive(Clone)]
pub(super) struct Context {
    pub term: Arc<Term>,
    pub caller: Caller,
    pub member: u64,
}

impl Context {
    pub fn header(&self, revision: i64) -> ResponseHeader {
        ResponseHeader { member_id: self.member, revision, ..self.term.header }
    }

    /// Like [`Term::execute`], and fills in the reply's header.
    pub fn execute<R: Reply, F: FnOnce(&mut State) -> Result<R>>(
        &self,
        operation: F,
    ) -> impl Future<Output = Result<R>> + use<R, F> {
        let common = self.header(0);
        self.term.execute(operation).map(move |result| {
            let (mut reply, revision) = result?;
            // The reply from a receipt has the revision of the attempt that took effect.
            let revision = Some(reply.header_mut().revision).filter(|&own| own > 0).unwrap_or(revision);
            *reply.header_mut() = ResponseHeader { revision, ..common };
            Ok(reply)
        })
    }
}
