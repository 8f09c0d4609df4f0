//! gRPC's three shapes of call, from and to HTTP.

use futures::{Stream, stream};
use prost::Message;
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody, SingleMessageCompressionOverride, Streaming};
use tonic::{Code, Status};
use tonic_prost::{ProstDecoder, ProstEncoder};

use crate::refusal;
use crate::store::Result;

/// Room for a transaction that compares one largest value and puts another.
const MAX_REQUEST: usize = 4 << 20;

pub(super) type Request = http::Request<Body>;
pub(super) type Response = http::Response<Body>;

/// Most messages are small, and the buffers grow.
fn buffers() -> BufferSettings {
    BufferSettings::new(512, 32 << 10)
}

pub(super) fn read_stream<M: Message + Default + 'static>(request: Request) -> Result<Streaming<M>> {
    if request.headers().get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
        return Err(Status::unimplemented("lockd does not take compressed requests"));
    }
    Ok(Streaming::new_request(ProstDecoder::new(buffers()), request.into_body(), None, Some(MAX_REQUEST)))
}

pub(super) async fn read_one<M: Message + Default + 'static>(request: Request) -> Result<M> {
    let mut messages = read_stream(request)?;
    let message = messages.message().await.map_err(|status| match status.code() {
        Code::OutOfRange => refusal::TOO_LARGE.into(),
        _ => status,
    });
    let message = message?.ok_or_else(|| Status::invalid_argument("the call has no request"))?;
    // Reads to the end, or the stream would be reset after the reply.
    messages.trailers().await?;
    Ok(message)
}

pub(super) fn reply_stream<M: Message + 'static>(
    replies: impl Stream<Item = Result<M>> + Send + 'static,
) -> Response {
    let inherit = SingleMessageCompressionOverride::default();
    let body = EncodeBody::new_server(ProstEncoder::new(buffers()), replies, None, inherit, None);
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

pub(super) fn reply_one<M: Message + 'static>(reply: M) -> Response {
    reply_stream(stream::iter([Ok(reply)]))
}
