//! The server's certificate, which can be replaced while it runs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, ConfigError, read_text};
use crate::connection::Stream;

/// Encrypted bytes that a connection holds while its socket is full: two records.
const MAX_UNSENT_BYTES: usize = 32 << 10;

pub struct Tls {
    cert: PathBuf,
    key: PathBuf,
    acceptor: Mutex<TlsAcceptor>,
}

impl Tls {
    /// `None` if `config` does not ask for TLS.
    pub fn load(config: &Config) -> Result<Option<Self>, ConfigError> {
        match (config.tls_cert.clone(), config.tls_key.clone()) {
            (None, None) => Ok(None),
            (Some(_), None) => Err(ConfigError::new("tls_cert", "it needs tls_key as well")),
            (None, Some(_)) => Err(ConfigError::new("tls_key", "it needs tls_cert as well")),
            (Some(cert), Some(key)) => {
                Ok(Some(Self { acceptor: acceptor(&cert, &key)?.into(), cert, key }))
            }
        }
    }

    /// Reads the files again, for later handshakes. A failure changes nothing.
    pub fn reload(&self) -> Result<(), ConfigError> {
        let acceptor = acceptor(&self.cert, &self.key)?;
        *self.acceptor.lock() = acceptor;
        Ok(())
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Box<dyn Stream>> {
        let acceptor = self.acceptor.lock().clone();
        let mut stream = acceptor.accept(stream).await?;
        stream.get_mut().1.set_buffer_limit(Some(MAX_UNSENT_BYTES));
        Ok(Box::new(stream))
    }
}

/// The PEM parser's errors are not passed on, since they quote the file.
fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor, ConfigError> {
    let chain = CertificateDer::pem_slice_iter(read_text(cert)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| ConfigError::new(cert.display(), "it is not a PEM file of certificates"))?;
    let private_key = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes()).map_err(|_| {
        ConfigError::new(key.display(), "it is not a PEM file with an unencrypted private key")
    })?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is a light build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|error| {
            let problem = format!("it is not a usable certificate for {}: {error}", key.display());
            ConfigError::new(cert.display(), problem)
        })?;
    Ok(Arc::new(config).into())
}
