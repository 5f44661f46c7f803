//! An echo server, which reads a workload's bytes and sends fixed replies. Its speed is an upper
//! bound for any real server, and shows whether the load generator is the bottleneck.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::rounds;
use crate::driver::ConnectionGroup;
use crate::protocol::Target;
use crate::report::Measurement;
use crate::requests::Requests;
use crate::system::process;
use crate::workload::SendPattern;

/// Sends `requests` for `time` to a thread on `core` that answers Yes without parsing it. With
/// `has_barrier`, that first exchanges a byte with another thread on its core, as a group must.
pub fn run_round(
    like: &Target,
    requests: &Requests,
    pattern: SendPattern,
    time: Duration,
    core: Option<usize>,
    has_barrier: bool,
) -> Result<Measurement> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let target = Target { address: listener.local_addr()?.to_string(), ..like.clone() };
    let (command_bytes, reply) =
        (requests.command_bytes(), like.protocol.all_yes(pattern.keys_per_command));
    let (greeting, greeting_reply_bytes) = like.protocol.greeting();

    let server = thread::spawn(move || -> Result<()> {
        process::pin_thread(core)?;
        let mut witness = has_barrier.then(start_witness).transpose()?;
        let replies = reply.repeat(pattern.in_flight);
        let (mut socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        let mut greeting = vec![0; greeting.len()];
        socket.read_exact(&mut greeting)?;
        greeting.resize(greeting_reply_bytes, 0);
        socket.write_all(&greeting)?;

        let (mut input, mut unanswered_bytes) = (vec![0; 256 << 10], 0);
        while let length @ 1.. = read_without_sleeping(&socket, &mut input)? {
            unanswered_bytes += length;
            if let Some(witness) = witness.as_mut().filter(|_| unanswered_bytes >= command_bytes) {
                witness.write_all(&[0])?;
                witness.read_exact(&mut [0])?;
            }
            socket.write_all(&replies[..unanswered_bytes / command_bytes * reply.len()])?;
            unanswered_bytes %= command_bytes;
        }
        Ok(())
    });
    let measurement =
        rounds::run_round(&target, [ConnectionGroup::repeating(requests, pattern)], time);
    if server.is_finished() {
        server.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    }
    measurement
}

/// Connects to a new thread that sends back what it gets. It inherits this one's core.
fn start_witness() -> Result<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let socket = TcpStream::connect(listener.local_addr()?)?;
    let (mut other, _) = listener.accept()?;
    socket.set_nodelay(true).and(other.set_nodelay(true))?;
    thread::spawn(
        move || {
            while other.read_exact(&mut [0]).and_then(|()| other.write_all(&[0])).is_ok() {}
        },
    );
    Ok(socket)
}

/// A server that polls would outrun an echo that had to be woken.
fn read_without_sleeping(socket: &TcpStream, input: &mut [u8]) -> Result<usize> {
    loop {
        match recv(socket, &mut *input, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            outcome => return Ok(outcome?.0),
        }
    }
}
