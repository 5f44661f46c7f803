//! Connecting to the other nodes, with TLS if this one has a certificate.

use std::io;

use futures_util::future::BoxFuture;
use maybed_cluster::{Dialer, Socket};
use maybed_protocol::tls::{Trusted, client_config};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::config::{Config, ConfigError};

pub struct TcpDialer {
    tls: Mutex<Option<TlsConnector>>,
}

impl TcpDialer {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let dialer = Self { tls: Mutex::default() };
        dialer.load_roots(config).map(|()| dialer)
    }

    /// Reads the certificates that later connections trust. A failure changes nothing.
    pub fn load_roots(&self, config: &Config) -> Result<(), ConfigError> {
        let trusted = config.tls_cert.as_deref().map(|own| match &config.cluster_ca {
            Some(authorities) => Trusted::File(authorities),
            None => Trusted::FileAndSystem(own),
        });
        let tls = trusted.map(client_config).transpose();
        let tls = tls.map_err(|cause| ConfigError::new("cluster_ca", cause))?;
        *self.tls.lock() = tls.map(Into::into);
        Ok(())
    }
}

impl Dialer for TcpDialer {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let Some(tls) = self.tls.lock().clone() else { return Ok(Box::new(stream) as _) };
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
            Ok(Box::new(tls.connect(name.map_err(io::Error::other)?, stream).await?) as _)
        })
    }
}
