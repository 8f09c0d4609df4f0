//! Connections to a server, for clients and for standbys.

use std::error::Error;
use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

/// A server that is paused, or whose machine is gone, is noticed after the sum of these.
const PING: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(2));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// What one unread stream can hold back. The connection's window is the largest there is, so that
/// watchers who do not read never hold up a keep-alive.
pub const STREAM_WINDOW: u32 = 256 << 10;
pub const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// `address` as a URL. A bare `HOST:PORT` gets the scheme that `tls` calls for.
pub fn url(address: &str, tls: bool) -> String {
    match (address.contains("://"), tls) {
        (true, _) => address.to_owned(),
        (false, true) => format!("https://{address}"),
        (false, false) => format!("http://{address}"),
    }
}

/// A channel that connects when it is used. `ca` holds the PEM certificates that vouch for the server.
pub fn channel(url: &str, ca: Option<&[u8]>) -> Result<Channel, String> {
    let invalid = |error: tonic::transport::Error| format!("cannot use {url}: {}", root_cause(&error));
    let endpoint = Endpoint::from_shared(url.to_owned())
        .map_err(invalid)?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING.0)
        .keep_alive_timeout(PING.1)
        .max_frame_size(STREAM_WINDOW)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    match (endpoint.uri().scheme_str(), ca) {
        (Some("http"), None) => Ok(endpoint.connect_lazy()),
        (Some("https"), Some(ca)) => {
            let tls =
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).timeout(CONNECT_TIMEOUT);
            Ok(endpoint.tls_config(tls).map_err(invalid)?.connect_lazy())
        }
        (Some("https"), None) => Err(format!("{url} needs the certificate that vouches for it: pass --ca")),
        (Some("http"), Some(_)) => Err(format!("{url} has no TLS, though a certificate was given")),
        _ => Err(format!("cannot use {url}: it must start with http:// or https://")),
    }
}

pub async fn ready(channel: Channel) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(channel).max_decoding_message_size(usize::MAX);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc)
}

pub async fn unary<Q: Message + 'static, R: Message + Default + 'static>(
    channel: Channel,
    metadata: MetadataMap,
    path: &'static str,
    request: Q,
) -> Result<R, Status> {
    let (request, path) =
        (Request::from_parts(metadata, Default::default(), request), PathAndQuery::from_static(path));
    Ok(ready(channel).await?.unary(request, path, ProstCodec::default()).await?.into_inner())
}

/// Whether a call failed before any of it was sent.
pub fn never_connected(status: &Status) -> bool {
    causes(status).any(|cause| cause.is::<tonic::ConnectError>())
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
