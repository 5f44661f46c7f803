//! Opening a connection: the socket, TLS, the greeting and the password.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use maybed_protocol::binary::{ClientCodec, CodecError, CommandCall};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::codec::{Decoder, Encoder};

use super::settings::{DialSettings, Trust};
use crate::{Address, Error, Reply, Result};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// An open connection on which the handshake has succeeded.
pub(crate) struct Link {
    pub stream: Box<dyn Stream>,
    pub codec: ClientCodec,
    pub input: BytesMut,
    pub limit_bytes: usize,
    pub is_in_group: bool,
}

/// Opens connections to one server.
pub(super) struct Dialer {
    pub address: Address,
    timeout: Duration,
    user: Option<Vec<u8>>,
    password: Option<Vec<u8>>,
    group_id: Option<String>,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

impl Dialer {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables, reason = "only TLS has trust"))]
    pub fn new(address: Address, settings: &DialSettings, trust: Trust) -> Result<Self> {
        #[cfg(not(feature = "tls"))]
        if matches!(address, Address::Tcp { tls: true, .. }) {
            return Err(Error::Setup("tls:// needs the tls feature of maybed-client".to_owned()));
        }
        if settings.user.is_some() && settings.password.is_none() {
            return Err(Error::Setup("a user needs a password".to_owned()));
        }
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: super::tls::Tls::new(&address, settings.tls_ca.as_deref(), trust)?,
            address,
            timeout: settings.connect_timeout,
            user: settings.user.clone(),
            password: settings.password.clone(),
            group_id: settings.group_id.clone(),
        })
    }

    pub async fn dial(&self) -> Result<Link> {
        let attempt = async {
            let stream = self.open().await.map_err(|error| self.failure(error))?;
            self.handshake(stream).await
        };
        let outcome = tokio::time::timeout(self.timeout, attempt).await;
        outcome.unwrap_or_else(|_| Err(self.failure("it did not answer in time")))
    }

    fn failure(&self, cause: impl Display) -> Error {
        Error::Connect { address: self.address.to_string(), cause: cause.to_string() }
    }

    async fn open(&self) -> io::Result<Box<dyn Stream>> {
        match &self.address {
            Address::Tcp { host, port, .. } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.secure(stream).await?));
                }
                Ok(Box::new(stream))
            }
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Asking for `stats` shows that the server admits this client before any write is sent, and
    /// gives the request limit that applies after authentication.
    async fn handshake(&self, stream: Box<dyn Stream>) -> Result<Link> {
        let (codec, input, limit_bytes, is_in_group) = Default::default();
        let mut link = Link { stream, codec, input, limit_bytes, is_in_group };
        if let Some(password) = &self.password {
            let words = [Some(&b"auth"[..]), self.user.as_deref(), Some(password)];
            self.ask(&mut link, &Vec::from_iter(words.into_iter().flatten())).await?;
        }
        let Reply::Fields(fields) = self.ask(&mut link, &[b"stats"]).await? else {
            return Err(self.failure(CodecError::Malformed));
        };
        let field = |name| fields.iter().find(|(it, _)| it == name).map(|(_, value)| value);
        if self.group_id.is_some() && field("group_id") != self.group_id.as_ref() {
            return Err(self.failure("it is not in the group that the map has at its address"));
        }
        link.is_in_group = field("group_role").is_some();
        let limit_bytes = field("max_request_bytes").and_then(|value| value.parse::<u64>().ok());
        let limit_bytes = limit_bytes.ok_or_else(|| self.failure(CodecError::Malformed))?;
        link.limit_bytes = limit_bytes.try_into().unwrap_or(usize::MAX);
        Ok(link)
    }

    async fn ask(&self, link: &mut Link, words: &[&[u8]]) -> Result<Reply> {
        match link.exchange(words).await {
            Ok(Some(Reply::Error(error))) => Err(error.into()),
            Ok(Some(reply)) => Ok(reply),
            Ok(None) if matches!(self.address, Address::Tcp { tls: false, .. }) => {
                Err(self.failure("it closed the connection; if it speaks TLS, use tls://HOST:PORT"))
            }
            Ok(None) => Err(self.failure("it closed the connection")),
            Err(error) => Err(self.failure(error)),
        }
    }
}

impl Link {
    /// `None` if the server hangs up.
    async fn exchange(&mut self, words: &[&[u8]]) -> Result<Option<Reply>, CodecError> {
        let mut frame = BytesMut::new();
        self.codec.encode(CommandCall(words), &mut frame)?;
        self.stream.write_all(&frame).await?;
        self.stream.flush().await?;
        loop {
            if let Some(reply) = self.codec.decode(&mut self.input)? {
                return Ok(Some(reply));
            }
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Ok(None);
            }
        }
    }
}
