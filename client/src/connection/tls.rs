//! Which servers to trust, and the handshake.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::settings::Trust;
use crate::{Address, Error, Result};

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    /// `None` for an address without TLS.
    pub fn new(address: &Address, ca_file: Option<&Path>, trust: Trust) -> Result<Option<Self>> {
        let host = match (address, ca_file) {
            (Address::Tcp { host, tls: true, .. }, _) => host,
            // Whoever names a CA expects the password to be protected.
            (Address::Tcp { .. }, Some(_)) => {
                return Err(setup(format!("a CA file is given, so use tls://{address}")));
            }
            _ => return Ok(None),
        };
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is a light build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let authorities = match trust {
            Trust::Verified => Some(Authorities::read(ca_file, &provider)?),
            Trust::Anyone => None,
        };
        let verifier = Verifier { authorities, provider: provider.clone() };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(setup)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let name = ServerName::try_from(host.clone()).map_err(setup)?;
        Ok(Some(Self { connector: Arc::new(config).into(), name }))
    }

    pub async fn secure(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let outcome = self.connector.connect(self.name.clone(), stream).await;
        outcome.map_err(|error| io::Error::other(format!("the TLS handshake failed: {error}")))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    certificates.map_err(|error| setup(format!("{}: {error}", path.display())))
}

fn setup(cause: impl Display) -> Error {
    Error::Setup(format!("cannot set up TLS: {cause}"))
}

/// The usual checks, but a certificate that is itself in the CA file needs no chain. That admits
/// what `openssl req -x509` makes, and lets a command trust its own server by any address.
/// The server must still prove that it has the certificate's key.
#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    authorities: Option<Authorities>,
    provider: Arc<CryptoProvider>,
}

#[derive(Debug)]
struct Authorities {
    pinned: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Authorities {
    fn read(ca_file: Option<&Path>, provider: &Arc<CryptoProvider>) -> Result<Self> {
        let pinned = ca_file.map(read_certificates).transpose()?.unwrap_or_default();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match ca_file {
            Some(_) => pinned.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(setup(match ca_file {
                Some(path) => format!("{} holds no PEM certificate", path.display()),
                None => "this system has no trusted certificates, so give a CA file".to_owned(),
            }));
        }
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        Ok(Self { pinned, chains: chains.build().map_err(setup)? })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.authorities {
            Some(Authorities { pinned, chains }) if !pinned.contains(certificate) => {
                chains.verify_server_cert(certificate, intermediates, name, ocsp, now)
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
