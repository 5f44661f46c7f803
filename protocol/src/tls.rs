//! Which servers to trust, for a client and for a node that calls another.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

/// Whose certificates are accepted.
#[derive(Clone, Copy, Debug)]
pub enum Trusted<'a> {
    /// Those in this PEM file, and those that they sign.
    File(&'a Path),
    /// The same, whichever host they are for.
    FileUnderAnyName(&'a Path),
    /// Those that the system trusts.
    System,
    /// Those of both sorts.
    FileAndSystem(&'a Path),
    /// Any.
    Anyone,
}

/// The settings for connecting with TLS. The error gives the cause.
pub fn client_config(trusted: Trusted) -> Result<Arc<ClientConfig>, String> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is a light build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let authorities = match trusted {
        Trusted::File(path) | Trusted::FileUnderAnyName(path) => {
            Some(Authorities::read(Some(path), false, &provider)?)
        }
        Trusted::System => Some(Authorities::read(None, true, &provider)?),
        Trusted::FileAndSystem(path) => Some(Authorities::read(Some(path), true, &provider)?),
        Trusted::Anyone => None,
    };
    let checks_name = !matches!(trusted, Trusted::FileUnderAnyName(_));
    let verifier = Verifier { authorities, checks_name, provider: provider.clone() };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    certificates.map_err(|error| format!("{}: {error}", path.display()))
}

/// The usual checks, but a certificate that is itself in the CA file needs no chain. That admits
/// what `openssl req -x509` makes, and lets a command trust its own server by any address.
/// The server must still prove that it has the certificate's key.
#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    authorities: Option<Authorities>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

#[derive(Debug)]
struct Authorities {
    pinned: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Authorities {
    fn read(
        ca_file: Option<&Path>,
        with_system: bool,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, String> {
        let pinned = ca_file.map(read_certificates).transpose()?.unwrap_or_default();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pinned.clone());
        if with_system {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if roots.is_empty() {
            return Err(match ca_file {
                Some(path) => format!("{} holds no PEM certificate", path.display()),
                None => "this system has no trusted certificates, so give a CA file".to_owned(),
            });
        }
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        Ok(Self { pinned, chains: chains.build().map_err(|error| error.to_string())? })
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
                match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
                    // The name is checked last, so the chain is sound.
                    Err(rustls::Error::InvalidCertificate(
                        CertificateError::NotValidForName
                        | CertificateError::NotValidForNameContext { .. },
                    )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
                    other => other,
                }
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
