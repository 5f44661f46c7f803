//! The TLS handshake.

use std::fmt::Display;
use std::io;
use std::path::Path;

use maybed_protocol::tls::{Trusted, client_config};
use rustls::CertificateError::{Other, UnknownIssuer};
use rustls::pki_types::ServerName;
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
        let trusted = match (trust, ca_file) {
            (Trust::Verified, Some(path)) => Trusted::File(path),
            (Trust::Verified, None) => Trusted::System,
            (Trust::Anyone, _) => Trusted::Anyone,
        };
        let config = client_config(trusted).map_err(setup)?;
        let name = ServerName::try_from(host.clone()).map_err(setup)?;
        Ok(Some(Self { connector: config.into(), name }))
    }

    pub async fn secure(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let outcome = self.connector.connect(self.name.clone(), stream).await;
        outcome.map_err(|error| {
            io::Error::other(format!("the TLS handshake failed: {}", explain(&error)))
        })
    }
}

/// A self-signed certificate fails for one of two causes, and neither says what to do.
fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(cause @ (UnknownIssuer | Other(_)))) => format!(
            "the server's certificate is not trusted: give it, or its issuer's, as the CA file ({cause})"
        ),
        _ => error.to_string(),
    }
}

fn setup(cause: impl Display) -> Error {
    Error::Setup(format!("cannot set up TLS: {cause}"))
}
