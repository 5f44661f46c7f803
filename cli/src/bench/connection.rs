//! One non-blocking connection of the driver.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::control::{Control, MAX_REPLY_BYTES};
use super::driver::{Flow, Lane};
use super::target::Target;
use super::wire::{Command, Progress, Wire};

/// The most to read or write in one turn, so that a bulk lane adds little to another's latency.
const TURN_BYTES: usize = 64 << 10;

pub struct Connection {
    socket: TcpStream,
    wire: &'static dyn Wire,
    readable: bool,
    writable: bool,
    closed: bool,
    /// The script's bytes that are still to be written.
    unsent: Range<usize>,
    bursts: VecDeque<Burst>,
    in_flight: usize,
    input: Vec<u8>,
    input_length: usize,
    progress: Progress,
}

/// Commands that were sent together.
struct Burst {
    /// The script's keys that are still to be answered.
    keys: Range<usize>,
    sent_at: Duration,
}

impl Connection {
    pub fn open(target: &Target, flow: Flow, registry: &Registry, token: Token) -> Result<Self> {
        let mut control = Control::connect(target)?;
        if flow.connections > 1 {
            // Any reply shows that it was accepted, so the server's backlog cannot overflow.
            control.run(&[Command::Ping])?;
        }
        let socket = control.into_socket();
        socket.set_nonblocking(true)?;
        let mut socket = TcpStream::from_std(socket);
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            socket,
            wire: target.wire,
            readable: false,
            writable: true,
            closed: false,
            unsent: 0..0,
            bursts: VecDeque::new(),
            in_flight: 0,
            input: vec![0; TURN_BYTES],
            input_length: 0,
            progress: Progress::default(),
        })
    }

    pub fn notice(&mut self, event: &Event) {
        self.closed |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable();
        self.writable |= event.is_writable();
    }

    /// Reads once and writes once. Returns whether there is more to do before the next event.
    pub fn advance(&mut self, lane: &mut Lane, start: Instant) -> Result<bool> {
        if self.readable || self.closed {
            self.receive(lane, start)?;
        }
        if self.writable && !self.closed {
            self.send(lane, start)?;
        }
        let has_output = !self.unsent.is_empty() || lane.has_room(self.in_flight);
        Ok(self.readable || self.closed || self.writable && has_output)
    }

    fn send(&mut self, lane: &mut Lane, start: Instant) -> Result<()> {
        let script = lane.script;
        if self.unsent.is_empty() && lane.has_room(self.in_flight) {
            let sent_at = start.elapsed();
            if let Some(commands) = lane.take(sent_at) {
                let scaled = |size| commands.start * size..commands.end * size;
                self.unsent = scaled(script.command_bytes());
                self.bursts.push_back(Burst { keys: scaled(script.keys_per_command), sent_at });
                self.in_flight += commands.len();
            }
        }
        if !self.unsent.is_empty() {
            let bytes = &script.bytes[self.unsent.clone()];
            match self.socket.write(&bytes[..bytes.len().min(TURN_BYTES)]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                written => self.unsent.start += written.context("cannot send")?,
            }
        }
        Ok(())
    }

    fn receive(&mut self, lane: &mut Lane, start: Instant) -> Result<()> {
        if self.input_length == self.input.len() {
            ensure!(self.input_length < MAX_REPLY_BYTES, "the server's reply does not end");
            self.input.resize(self.input_length + TURN_BYTES, 0);
        }
        match self.socket.read(&mut self.input[self.input_length..]) {
            Ok(0) => bail!("the server closed the connection"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            length => self.input_length += length.context("cannot receive")?,
        }
        self.readable = self.input_length == self.input.len();

        let input = &self.input[..self.input_length];
        let used =
            self.wire.read_answers(input, lane.script.keys_per_command, &mut self.progress)?;
        self.input.copy_within(used..self.input_length, 0);
        self.input_length -= used;
        self.settle(lane, start.elapsed())
    }

    /// Matches the answers that have arrived with the commands that earned them.
    fn settle(&mut self, lane: &mut Lane, now: Duration) -> Result<()> {
        let keys_per_command = lane.script.keys_per_command;
        let mut answers = &self.progress.answers[..];
        while !answers.is_empty() {
            let burst = self.bursts.front_mut().context("the server sent a surplus reply")?;
            let (first, count) = (burst.keys.start, burst.keys.len().min(answers.len()));
            lane.judge(first, &answers[..count])?;
            answers = &answers[count..];
            burst.keys.start += count;

            let answered = burst.keys.start / keys_per_command - first / keys_per_command;
            self.in_flight -= answered;
            lane.tally.elapsed = now;
            if answered > 0 {
                let latency_ns = (now - burst.sent_at).as_nanos() as u64;
                lane.tally.latency_ns.record_n(latency_ns, answered as u64)?;
            }
            if burst.keys.is_empty() {
                self.bursts.pop_front();
            }
        }
        self.progress.answers.clear();
        Ok(())
    }
}
