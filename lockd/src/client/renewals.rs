//! Renews the leases that fall due together in one call. A call for each would swamp a server that has thousands.

use std::time::{Duration, Instant};

use futures::{TryStreamExt, stream};
use tokio::sync::oneshot;

use super::{Client, streaming};
use crate::proto::etcd::{KEEP_ALIVE, LeaseKeepAliveRequest, LeaseKeepAliveResponse};

/// How long a renewal waits for others: a small part of the shortest lease.
const GATHER: Duration = Duration::from_millis(20);

pub(super) enum Renewal {
    /// The lease has its full time, counted from this moment or a later one.
    Since(Instant),
    Ended,
}

/// Leases, each with who waits for its renewal.
pub(super) type Due = Vec<(i64, oneshot::Sender<Renewal>)>;

impl Client {
    /// Gives nothing if no server answered.
    pub(super) async fn renew(&self, id: i64) -> Option<Renewal> {
        let (tell, renewal) = oneshot::channel();
        {
            let mut due = self.0.due.lock();
            if due.is_empty() {
                self.0.runtime.spawn(self.clone().renew_all());
            }
            due.push((id, tell));
        }
        renewal.await.ok()
    }

    async fn renew_all(self) {
        tokio::time::sleep(GATHER).await;
        let due = std::mem::take(&mut *self.0.due.lock());
        let requests: Vec<_> = due.iter().map(|&(id, _)| LeaseKeepAliveRequest { id }).collect();
        let attempt = |channel, metadata| {
            let requests = stream::iter(requests.clone());
            async move {
                let asked = Instant::now();
                let replies =
                    streaming::<_, LeaseKeepAliveResponse>(channel, metadata, KEEP_ALIVE, requests).await?;
                Ok((asked, replies.try_collect::<Vec<_>>().await?))
            }
        };
        let Ok((asked, replies)) = self.persist(Duration::ZERO, attempt).await else { return };
        for ((_, tell), reply) in due.into_iter().zip(replies) {
            let _ = tell.send(if reply.ttl > 0 { Renewal::Since(asked) } else { Renewal::Ended });
        }
    }
}
