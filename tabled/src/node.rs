//! What a server has in both of its roles, as the server of some tablets and as the master.

use std::sync::Arc;
use std::time::Duration;

use cairn_lockd::proto::etcd::{KeyValue, RangeRequest};
use cairn_tabled_client::Router;
use cairn_tabled_client::proto::Range;

use crate::config::ServerConfig;
use crate::layout::Layout;

/// The pause before work in the background is tried again.
pub const AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Node {
    pub config: ServerConfig,
    pub url: String,
    pub layout: Layout,
    pub lockd: cairn_lockd::Client,
    pub router: Arc<Router>,
    pub runtime: tokio::runtime::Handle,
}

impl Node {
    pub fn report(&self, line: impl AsRef<str>) {
        (self.config.access.log)(line.as_ref());
    }

    /// The keys and values of the locks whose names start so.
    pub async fn locks(&self, prefix: &str) -> cairn_lockd::Result<Vec<KeyValue>> {
        let Range { start, end } = Range::prefix(prefix.as_bytes());
        Ok(self.lockd.call(RangeRequest { key: start, range_end: end, ..RangeRequest::default() }).await?.kvs)
    }
}
