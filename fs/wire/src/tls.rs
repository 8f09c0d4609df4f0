//! TLS between a cluster's processes.
//!
//! The cluster has one self-signed certificate, and trusts no other. It proves to a caller that the
//! server belongs to the cluster; the token, sent inside the tunnel, proves the same of the caller.
//! A granted client has no token. It shows a certificate of its own, which the cluster's key has signed for
//! clients only, so it cannot pass for a server.

use crate::{codec::invalid, host::Socket, ids::GrantId};
use bytes::Buf;
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use std::{io, sync::Arc, time::Duration};
use tokio_rustls::{
    TlsAcceptor, TlsConnector, client,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
        server::WebPkiClientVerifier,
        time_provider::TimeProvider,
    },
    server,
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

/// The same for a grant.
pub fn issue(private_key: &str, name: &str) -> io::Result<(String, String)> {
    let issue = || {
        let issuer = Issuer::new(CertificateParams::new([NAME.to_owned()])?, KeyPair::from_pem(private_key)?);
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, format!("grant {name}"));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok::<_, rcgen::Error>((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
    };
    issue().map_err(io::Error::other)
}

fn id_of(certificate: &CertificateDer) -> GrantId {
    GrantId((&blake3::hash(certificate).as_bytes()[..]).get_u64())
}

pub fn id_of_pem(certificate: &str) -> io::Result<GrantId> {
    Ok(id_of(&CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(io::Error::other)?))
}

pub type Accepted = server::TlsStream<Box<dyn Socket>>;

/// The grant whose key the caller has proved to have, if any.
pub fn grant_of(stream: &Accepted) -> Option<GrantId> {
    stream.get_ref().1.peer_certificates()?.first().map(id_of)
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
    /// A grant's holder serves nobody.
    acceptor: Option<TlsAcceptor>,
}

impl Tls {
    /// All are PEM. With a grant's certificate, the key is that grant's.
    pub fn new(certificate: &str, private_key: &str, grant_certificate: Option<&str>) -> io::Result<Tls> {
        let unusable =
            |field, cause: &dyn std::fmt::Display| invalid(format!("{field} is unusable: {cause}"));
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes())
            .map_err(|cause| unusable("certificate", &cause))?;
        let key = PrivateKeyDer::from_pem_slice(private_key.as_bytes())
            .map_err(|cause| unusable("private_key", &cause))?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).map_err(|cause| unusable("certificate", &cause))?;
        #[expect(deprecated, reason = "the other provider needs a much larger C build")]
        let provider = Arc::new(ring::default_provider());
        let (roots, time) = (Arc::new(roots), Arc::new(PlausibleTime));
        let client = ClientConfig::builder_with_details(provider.clone(), time.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots.clone());
        if let Some(grant_certificate) = grant_certificate {
            let own = CertificateDer::from_pem_slice(grant_certificate.as_bytes())
                .map_err(|cause| unusable("the grant's certificate", &cause))?;
            let client = client
                .with_client_auth_cert(vec![own], key)
                .map_err(|cause| unusable("private_key", &cause))?;
            return Ok(Tls { connector: Arc::new(client).into(), acceptor: None });
        }
        let grants =
            WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).allow_unauthenticated();
        let server = ServerConfig::builder_with_details(provider, time)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(grants.build().map_err(io::Error::other)?)
            .with_single_cert(vec![certificate], key)
            .map_err(|cause| unusable("private_key", &cause))?;
        let connector = Arc::new(client.with_no_client_auth()).into();
        Ok(Tls { connector, acceptor: Some(Arc::new(server).into()) })
    }

    pub async fn connect(&self, socket: Box<dyn Socket>) -> io::Result<client::TlsStream<Box<dyn Socket>>> {
        let name = ServerName::try_from(NAME).map_err(io::Error::other)?;
        self.connector.connect(name, socket).await
    }

    pub async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<Accepted> {
        self.acceptor.as_ref().ok_or(io::ErrorKind::Unsupported)?.accept(socket).await
    }
}
