//! TLS between a cluster's processes.
//!
//! The cluster has one self-signed certificate, and trusts no other. It proves to a caller that the
//! server belongs to the cluster; the token, sent inside the tunnel, proves the same of the caller.

use crate::{cluster::Cluster, codec::invalid, host::Socket};
use std::{io, sync::Arc, time::Duration};
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
        time_provider::TimeProvider,
    },
};

/// Servers are known by cluster rather than by host, so that they can move.
const NAME: &str = "cairn";

/// The first byte that a TLS client sends.
pub const HANDSHAKE: u8 = 0x16;

/// A new certificate and its private key, as PEM.
pub fn generate() -> io::Result<(String, String)> {
    let made = rcgen::generate_simple_self_signed([NAME.to_owned()]).map_err(io::Error::other)?;
    Ok((made.cert.pem(), made.signing_key.serialize_pem()))
}

/// A machine whose clock has gone back to 1970 would otherwise take the certificate for not yet valid.
#[derive(Debug)]
struct PlausibleTime;

impl TimeProvider for PlausibleTime {
    fn current_time(&self) -> Option<UnixTime> {
        const START_OF_2026: Duration = Duration::from_secs(1_767_225_600);
        Some(UnixTime::now().max(UnixTime::since_unix_epoch(START_OF_2026)))
    }
}

pub struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Tls {
    pub fn new(cluster: &Cluster) -> io::Result<Tls> {
        let unusable =
            |field, cause: &dyn std::fmt::Display| invalid(format!("{field} is unusable: {cause}"));
        let certificate = CertificateDer::from_pem_slice(cluster.certificate.as_bytes())
            .map_err(|cause| unusable("certificate", &cause))?;
        let key = PrivateKeyDer::from_pem_slice(cluster.private_key.as_bytes())
            .map_err(|cause| unusable("private_key", &cause))?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).map_err(|cause| unusable("certificate", &cause))?;
        #[expect(deprecated, reason = "the other provider needs a much larger C build")]
        let provider = Arc::new(ring::default_provider());
        let client = ClientConfig::builder_with_details(provider.clone(), Arc::new(PlausibleTime))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .map_err(|cause| unusable("private_key", &cause))?;
        Ok(Tls { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub async fn connect(&self, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        let name = ServerName::try_from(NAME).map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, socket).await?))
    }

    pub async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(self.acceptor.accept(socket).await?))
    }
}
