//! Opening a connection: the socket, TLS and the password.

use std::io;
use std::sync::Arc;

use bytes::Buf;
use maybed_protocol::tls::{Trusted, client_config};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::database::{Database, SslMode};
use super::{Connection, Socket};
use crate::error::{Error, Result, refused};

/// The methods by which PostgreSQL asks for a password.
mod request {
    pub const ACCEPTED: u32 = 0;
    pub const CLEARTEXT: u32 = 3;
    pub const MD5: u32 = 5;
    pub const SASL: u32 = 10;
    pub const SASL_CONTINUE: u32 = 11;
    pub const SASL_FINAL: u32 = 12;
}

impl Database {
    /// `parameters` are settings of the session, such as `application_name`.
    pub(crate) async fn connect(&self, parameters: &[(&str, &str)]) -> Result<Connection> {
        let connect = async {
            let mut connection = Connection::new(self.open_socket().await?);
            let login =
                [("user", &*self.user), ("database", &self.name), ("client_encoding", "UTF8")];
            let options = self.options.as_deref().map(|options| ("options", options));
            let all = login.into_iter().chain(options).chain(parameters.iter().copied());
            connection.send(|out| frontend::startup_message(all, out)).await?;
            self.authenticate(&mut connection).await?;
            while connection.message().await?.0 != b'Z' {}
            Ok(connection)
        };
        let outcome = timeout(self.connect_timeout, connect).await;
        match outcome.unwrap_or_else(|late| Err(Error::Connection(late.into()))) {
            Err(Error::Connection(error)) => {
                Err(io::Error::other(format!("{self}: {error}")).into())
            }
            other => other,
        }
    }

    async fn open_socket(&self) -> Result<Box<dyn Socket>> {
        let Self { host, port, .. } = self;
        if host.starts_with('/') {
            return Ok(Box::new(UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await?));
        }
        let mut stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        if self.ssl_mode == SslMode::Disable {
            return Ok(Box::new(stream));
        }
        let mut request = bytes::BytesMut::new();
        frontend::ssl_request(&mut request);
        stream.write_all(&request).await?;
        match (stream.read_u8().await?, self.ssl_mode) {
            (b'S', _) => {
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                Ok(Box::new(TlsConnector::from(self.tls()?).connect(name, stream).await?))
            }
            (b'N', SslMode::Prefer) => Ok(Box::new(stream)),
            (b'N', _) => refused(format!("{self} has no TLS, which sslmode asks for")),
            _ => Err(Error::Malformed),
        }
    }

    fn tls(&self) -> Result<Arc<ClientConfig>> {
        let trusted = match (self.ssl_mode, self.root_certificates.as_deref()) {
            (SslMode::VerifyFull, Some(file)) => Trusted::File(file),
            (SslMode::VerifyFull, None) => Trusted::System,
            (SslMode::VerifyCa, Some(file)) => Trusted::FileUnderAnyName(file),
            (SslMode::VerifyCa, None) => return refused("sslmode=verify-ca needs sslrootcert"),
            _ => Trusted::Anyone,
        };
        let mut config = Arc::unwrap_or_clone(client_config(trusted).map_err(Error::Refused)?);
        if let Some((certificate, key)) = &self.identity {
            let unusable = |error: String| Error::Refused(format!("sslcert or sslkey: {error}"));
            let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
            let files = chain.and_then(|chain| Ok((chain, PrivateKeyDer::from_pem_file(key)?)));
            let (chain, key) = files.map_err(|error| unusable(error.to_string()))?;
            let key = CertifiedKey::from_der(chain, key, config.crypto_provider());
            let key = key.map_err(|error| unusable(error.to_string()))?;
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
        }
        Ok(config.into())
    }

    async fn authenticate(&self, connection: &mut Connection) -> Result<()> {
        // It is kept until the server has proved that it knows the password too.
        let mut scram = None;
        loop {
            let (b'R', mut body) = connection.message().await? else {
                return Err(Error::Malformed);
            };
            match (body.try_get_u32()?, &mut scram) {
                (request::ACCEPTED, None) => return Ok(()),
                (request::CLEARTEXT, None) => {
                    let password = self.password()?;
                    connection
                        .send(|out| frontend::password_message(password.as_bytes(), out))
                        .await?;
                }
                (request::MD5, None) => {
                    let salt = body.try_get_u32()?.to_be_bytes();
                    let hash = md5_hash(self.user.as_bytes(), self.password()?.as_bytes(), salt);
                    connection.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (request::SASL, None) => {
                    let new = ScramSha256::new(
                        self.password()?.as_bytes(),
                        ChannelBinding::unsupported(),
                    );
                    let first = scram.insert(new).message();
                    connection
                        .send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, first, out))
                        .await?;
                }
                (request::SASL_CONTINUE, Some(scram)) => {
                    scram.update(body)?;
                    connection.send(|out| frontend::sasl_response(scram.message(), out)).await?;
                }
                (request::SASL_FINAL, Some(exchange)) => {
                    exchange.finish(body)?;
                    scram = None;
                }
                _ => {
                    return refused(
                        "PostgreSQL asks for something other than a password or a certificate",
                    );
                }
            }
        }
    }
}
