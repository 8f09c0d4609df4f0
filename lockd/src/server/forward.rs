//! Finds the owner for a request. A standby passes the call on as it is, without decoding it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use cairn_edge::grpc::{Request, Response};
use futures::{FutureExt, StreamExt, stream};
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, timeout_at};
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use super::term::Term;
use super::{Node, Role};
use crate::refusal;
use crate::store::Result;

/// Metadata of a forwarded call: the id of the owner that it is meant for, and the standby's member id.
/// So a call makes one hop, and never reaches another cluster that has since taken a dead owner's port.
const FORWARDED: &str = "lockd-forwarded";
/// How long a request waits for a failover before it is refused.
const PATIENCE: Duration = Duration::from_secs(7);
const RECONNECT: Duration = Duration::from_millis(100);

pub(super) enum Route {
    /// This server owns the journal. `member` is the server that the client called.
    Here {
        term: Arc<Term>,
        member: u64,
        request: Request,
    },
    Forwarded(Response),
}

pub(super) async fn route(node: &Node, mut request: Request) -> Result<Route> {
    let forwarded = request.headers().get(FORWARDED).and_then(|value| {
        let (owner, member) = value.to_str().ok()?.split_once(' ')?;
        Some((owner.parse::<u64>().ok()?, member.parse::<u64>().ok()?))
    });
    let mut roles = node.role.subscribe();
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline && !node.stopping.is_cancelled() {
        let role = roles.borrow_and_update().clone();
        match (role, forwarded) {
            (Role::Owner(term), None) => return Ok(Route::Here { term, member: node.member, request }),
            (Role::Owner(term), Some((owner, member))) if term.owner == owner => {
                return Ok(Route::Here { term, member, request });
            }
            (Role::Standby { owner, channel }, None) => {
                let (parts, body) = request.into_parts();
                let body = Arc::new(Mutex::new(Some(body)));
                let mut copy = Request::from_parts(parts.clone(), Body::new(Unsent(body.clone(), None)));
                copy.headers_mut().extend(
                    HeaderValue::try_from(format!("{owner} {}", node.member))
                        .map(|value| (http::HeaderName::from_static(FORWARDED), value)),
                );
                tokio::select! {
                    response = channel.oneshot(copy) => if let Ok(response) = response {
                        return Ok(Route::Forwarded(response.map(|body| until_the_owner_changes(body, roles))));
                    },
                    _ = roles.changed() => {}
                }
                // A call of which no byte has left can wait for the next owner.
                request = Request::from_parts(parts, body.lock().take().ok_or(refusal::OWNER_CHANGED)?);
                tokio::time::sleep(RECONNECT).await;
            }
            (Role::Undecided, _) => _ = timeout_at(deadline, roles.changed()).await,
            (_, Some(_)) => break,
        }
    }
    Err(refusal::NO_OWNER.into())
}

/// A body that stays in the shared place until it is first read.
struct Unsent(Arc<Mutex<Option<Body>>>, Option<Body>);

impl http_body::Body for Unsent {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let Unsent(shared, taken) = &mut *self;
        if taken.is_none() {
            *taken = shared.lock().take();
        }
        match taken {
            Some(body) => Pin::new(body).poll_frame(context),
            None => Poll::Ready(Some(Err(refusal::NO_OWNER.into()))),
        }
    }
}

/// Ends a reply with a status that clients retry on, since a paused owner would leave it open for ever.
fn until_the_owner_changes(body: Body, roles: Receiver<Role>) -> Body {
    if http_body::Body::is_end_stream(&body) {
        return body;
    }
    let frames = stream::unfold(Some((body, roles)), |state| async {
        let (mut body, mut roles) = state?;
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame?.ok(),
            () = roles.changed().map(drop) => None,
        };
        Some(match frame {
            Some(frame) => (frame, Some((body, roles))),
            None => {
                let mut trailers = HeaderMap::new();
                Status::from(refusal::OWNER_CHANGED).add_header(&mut trailers).ok()?;
                (Frame::trailers(trailers), None)
            }
        })
    });
    Body::new(StreamBody::new(frames.map(Ok::<_, Status>)))
}
