//! A blocking connection for the commands that carry no keys.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::socket::Socket;
use crate::protocol::{Command, Outcome, Target};

/// How long a server may be silent before the run fails.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// The most commands to send at once. Their replies must fit the sockets' buffers.
pub const MAX_COMMANDS: usize = 1000;

/// The longest that a reply may grow before any of it can be used.
pub const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct ControlConnection<'a> {
    target: &'a Target,
    socket: Socket<TcpStream>,
}

impl<'a> ControlConnection<'a> {
    pub fn connect(target: &'a Target) -> Result<Self> {
        let socket = TcpStream::connect(&target.address)
            .with_context(|| format!("cannot connect to {}", target.address))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let mut socket = Socket::new(socket, target)?;

        let (greeting, reply_bytes) = target.protocol.greeting();
        let mut reply = vec![0; reply_bytes];
        socket.write_all(greeting)?;
        socket.flush()?;
        socket.read_exact(&mut reply).context("the server did not return the greeting")?;
        ensure!(reply.starts_with(greeting), "the server does not speak this protocol");
        let mut connection = Self { target, socket };
        if target.login.password.is_some()
            && let Some(Err(refusal)) = connection.run(&[Command::Auth])?.pop()
        {
            bail!("cannot log in to {}: {refusal}", target.address);
        }
        Ok(connection)
    }

    /// Sends the commands in one write and returns their outcomes.
    pub fn run(&mut self, commands: &[Command]) -> Result<Vec<Outcome>> {
        let protocol = self.target.protocol;
        let mut output = Vec::new();
        for &command in commands {
            protocol.write_command(self.target, command, &mut output)?;
        }
        self.socket.write_all(&output)?;
        self.socket.flush()?;

        let mut outcomes = Vec::new();
        let mut input = Vec::new();
        while outcomes.len() < commands.len() {
            let mut chunk = [0; 4096];
            let length = match self.socket.read(&mut chunk) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                length => length.context("no reply")?,
            };
            ensure!(length > 0, "the server closed the connection");
            input.extend_from_slice(&chunk[..length]);
            while let Some((outcome, length)) = protocol.read_outcome(&input) {
                outcomes.push(outcome);
                input.drain(..length);
            }
            ensure!(input.len() < MAX_REPLY_BYTES, "the server's reply does not end");
        }
        Ok(outcomes)
    }

    pub fn into_socket(self) -> Socket<TcpStream> {
        self.socket
    }
}
