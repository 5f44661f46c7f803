//! A server that does nothing but move a workload's bytes: no server can be faster, and a load
//! generator that cannot outrun a real one against it would be the bottleneck.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::driver::{Flow, Lane};
use super::report::Figures;
use super::script::Script;
use super::target::Target;
use super::{measure, process};

/// Plays `script` for `time` to a thread on `core` that says Yes to everything without reading it.
pub fn play(
    like: &Target,
    script: &Script,
    flow: Flow,
    time: Duration,
    core: Option<usize>,
) -> Result<Figures> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let target = Target { address: listener.local_addr()?.to_string(), ..like.clone() };
    let (command_bytes, reply) = (script.command_bytes(), like.wire.all_yes(flow.keys_per_command));
    let (greeting, greeting_reply_bytes) = like.wire.greeting();

    let server = thread::spawn(move || -> Result<()> {
        process::pin_thread(core)?;
        let replies = reply.repeat(flow.in_flight);
        let (mut socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        let mut greeting = vec![0; greeting.len()];
        socket.read_exact(&mut greeting)?;
        greeting.resize(greeting_reply_bytes, 0);
        socket.write_all(&greeting)?;

        let (mut input, mut unanswered_bytes) = (vec![0; 256 << 10], 0);
        while let length @ 1.. = read_without_sleeping(&socket, &mut input)? {
            unanswered_bytes += length;
            socket.write_all(&replies[..unanswered_bytes / command_bytes * reply.len()])?;
            unanswered_bytes %= command_bytes;
        }
        Ok(())
    });
    let figures = measure::play(&target, [Lane::repeating(script, flow)], time);
    if server.is_finished() {
        server.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    }
    figures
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
