//! gRPC's three shapes of call, from and to HTTP.

use futures::{Stream, stream};
use prost::Message;
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody, SingleMessageCompressionOverride, Streaming};
use tonic::{Code, Status};
use tonic_prost::{ProstDecoder, ProstEncoder};

use super::{Result, refusal};

/// Room for a transaction that compares one largest value and puts another.
const MAX_REQUEST: usize = 4 << 20;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// Most messages are small, and the buffers grow.
fn buffers() -> BufferSettings {
    BufferSettings::new(512, 32 << 10)
}

pub fn read_stream<M: Message + Default + 'static>(request: Request) -> Result<Streaming<M>> {
    decode(request, MAX_REQUEST)
}

fn decode<M: Message + Default + 'static>(request: Request, limit: usize) -> Result<Streaming<M>> {
    if request.headers().get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
        return Err(Status::unimplemented("compressed requests are not taken"));
    }
    Ok(Streaming::new_request(ProstDecoder::new(buffers()), request.into_body(), None, Some(limit)))
}

pub async fn read_one<M: Message + Default + 'static>(request: Request) -> Result<M> {
    read_within(request, MAX_REQUEST, || refusal::TOO_LARGE.into()).await
}

pub async fn read_within<M: Message + Default + 'static>(
    request: Request,
    limit: usize,
    too_large: fn() -> Status,
) -> Result<M> {
    let mut messages = decode(request, limit)?;
    let message = messages.message().await.map_err(|status| match status.code() {
        Code::OutOfRange => too_large(),
        _ => status,
    });
    let message = message?.ok_or_else(|| Status::invalid_argument("the call has no request"))?;
    // Reads to the end, or the stream would be reset after the reply.
    messages.trailers().await?;
    Ok(message)
}

pub fn reply_stream<M: Message + 'static>(
    replies: impl Stream<Item = Result<M>> + Send + 'static,
) -> Response {
    let inherit = SingleMessageCompressionOverride::default();
    let body = EncodeBody::new_server(ProstEncoder::new(buffers()), replies, None, inherit, None);
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

pub fn reply_one<M: Message + 'static>(reply: M) -> Response {
    reply_stream(stream::iter([Ok(reply)]))
}
