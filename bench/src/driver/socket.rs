//! A connection to a server, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Error, Result};
use maybed_protocol::tls::{Trusted, client_config};
use rustls::ClientConnection;

use crate::protocol::Target;

pub struct Socket<Tcp> {
    pub tcp: Tcp,
    tls: Option<Box<ClientConnection>>,
}

impl Socket<TcpStream> {
    pub fn new(mut tcp: TcpStream, target: &Target) -> Result<Self> {
        let Some(ca_file) = &target.tls_ca else { return Ok(Self { tcp, tls: None }) };
        let config = client_config(Trusted::File(ca_file)).map_err(Error::msg)?;
        let host = target.address.rsplit_once(':').map_or("", |(host, _)| host);
        let name = host.trim_matches(['[', ']']).to_owned().try_into()?;
        let mut tls = Box::new(ClientConnection::new(config, name)?);
        tls.complete_io(&mut tcp).context("the TLS handshake failed")?;
        Ok(Self { tcp, tls: Some(tls) })
    }

    pub fn into_nonblocking(self) -> Result<Socket<mio::net::TcpStream>> {
        self.tcp.set_nonblocking(true)?;
        Ok(Socket { tcp: mio::net::TcpStream::from_std(self.tcp), tls: self.tls })
    }
}

impl<Tcp> Socket<Tcp> {
    /// With TLS, a short read does not show that nothing more has arrived.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn needs_flush(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }
}

// `rustls::Stream` reads nothing while a write is blocked, and the server may be waiting for that read.
impl<Tcp: Read> Read for Socket<Tcp> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.tcp.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            tls.read_tls(&mut self.tcp)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl<Tcp: Write> Write for Socket<Tcp> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(bytes),
            None => self.tcp.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.tcp)?;
        }
        Ok(())
    }
}
