//! One non-blocking connection of the driver.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::control::{ControlConnection, MAX_REPLY_BYTES};
use super::group::ConnectionGroup;
use super::socket::Socket;
use crate::protocol::{Command, Protocol, ReplyState, Target, resp};
use crate::workload::{SendPattern, Shape};

/// The most to read or write in one turn, so that a bulk group adds little to another's latency.
const TURN_BYTES: usize = 64 << 10;
/// Every server lets this many connections wait to be accepted.
const MIN_BACKLOG: usize = 64;

pub struct Connection {
    socket: Socket<TcpStream>,
    protocol: &'static dyn Protocol,
    readable: bool,
    writable: bool,
    closed: bool,
    /// The request bytes that are still to be written.
    unsent: Range<usize>,
    bursts: VecDeque<Burst>,
    in_flight: usize,
    input: Vec<u8>,
    input_length: usize,
    state: ReplyState,
}

/// Commands that were sent together.
struct Burst {
    /// The keys that are still to be answered.
    keys: Range<usize>,
    sent_at: Duration,
}

impl Connection {
    pub fn open(
        target: &Target,
        pattern: SendPattern,
        registry: &Registry,
        token: Token,
    ) -> Result<Self> {
        let mut control = ControlConnection::connect(target)?;
        if pattern.connections > MIN_BACKLOG {
            // Any reply shows that it was accepted, so the server's backlog cannot overflow.
            control.run(&[Command::Ping])?;
        }
        let mut socket = control.into_socket().into_nonblocking()?;
        registry.register(&mut socket.tcp, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            socket,
            protocol: target.protocol,
            readable: false,
            writable: true,
            closed: false,
            unsent: 0..0,
            bursts: VecDeque::new(),
            in_flight: 0,
            input: vec![0; TURN_BYTES],
            input_length: 0,
            state: ReplyState::default(),
        })
    }

    pub fn on_event(&mut self, event: &Event) {
        self.closed |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable();
        self.writable |= event.is_writable();
    }

    /// Reads once and writes once. Returns whether there is more to do before the next event.
    pub fn advance(&mut self, group: &mut ConnectionGroup, start: Instant) -> Result<bool> {
        if self.readable || self.closed {
            self.receive(group, start)?;
        }
        if self.writable && !self.closed {
            self.send(group, start)?;
        }
        let has_output =
            !self.unsent.is_empty() || self.socket.needs_flush() || group.has_room(self.in_flight);
        Ok(self.readable || self.closed || self.writable && has_output)
    }

    fn send(&mut self, group: &mut ConnectionGroup, start: Instant) -> Result<()> {
        let requests = group.requests;
        if self.unsent.is_empty() && group.has_room(self.in_flight) {
            let sent_at = start.elapsed();
            if let Some(commands) = group.take(sent_at) {
                let scaled = |size| commands.start * size..commands.end * size;
                self.unsent = scaled(requests.command_bytes());
                self.bursts.push_back(Burst { keys: scaled(requests.keys_per_command), sent_at });
                self.in_flight += commands.len();
            }
        }
        if !self.unsent.is_empty() {
            let bytes = &requests.bytes[self.unsent.clone()];
            match self.socket.write(&bytes[..bytes.len().min(TURN_BYTES)]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                written => self.unsent.start += written.context("cannot send")?,
            }
        }
        match self.socket.flush() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
            outcome => outcome.context("cannot send")?,
        }
        Ok(())
    }

    fn receive(&mut self, group: &mut ConnectionGroup, start: Instant) -> Result<()> {
        if self.input_length == self.input.len() {
            ensure!(self.input_length < MAX_REPLY_BYTES, "the server's reply does not end");
            self.input.resize(self.input_length + TURN_BYTES, 0);
        }
        let length = match self.socket.read(&mut self.input[self.input_length..]) {
            Ok(0) => bail!("the server closed the connection"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            length => length.context("cannot receive")?,
        };
        self.input_length += length;
        self.readable =
            self.input_length == self.input.len() || length > 0 && self.socket.has_tls();

        let input = &self.input[..self.input_length];
        let (keys, state) = (group.requests.keys_per_command, &mut self.state);
        let used = match group.requests.shape {
            Shape::Plain => self.protocol.read_answers(input, keys, state),
            Shape::CheckThenAdd | Shape::AddThenExpire | Shape::CreateThenDrop => {
                self.protocol.read_answers(input, 1, state)
            }
            Shape::Transaction => resp::read_transactions(input, keys, state),
        }?;
        self.input.copy_within(used..self.input_length, 0);
        self.input_length -= used;
        self.match_answers(group, start.elapsed())
    }

    /// Matches the answers that have arrived with their commands.
    fn match_answers(&mut self, group: &mut ConnectionGroup, now: Duration) -> Result<()> {
        let keys_per_command = group.requests.keys_per_command;
        let mut answers = &self.state.answers[..];
        while !answers.is_empty() {
            let burst = self.bursts.front_mut().context("the server sent a surplus reply")?;
            let (first, count) = (burst.keys.start, burst.keys.len().min(answers.len()));
            group.verify_answers(first, &answers[..count])?;
            answers = &answers[count..];
            burst.keys.start += count;

            let answered = burst.keys.start / keys_per_command - first / keys_per_command;
            self.in_flight -= answered;
            group.stats.elapsed = now;
            if answered > 0 {
                let latency_ns = (now - burst.sent_at).as_nanos() as u64;
                group.stats.latency_ns.record_n(latency_ns, answered as u64)?;
            }
            if burst.keys.is_empty() {
                self.bursts.pop_front();
            }
        }
        self.state.answers.clear();
        Ok(())
    }
}
